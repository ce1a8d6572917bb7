"""The innermost loop of every matrix product, written in LLVM's vector instructions.

torch's CPU product is MKL's, which on AMD processors reaches less than half of the machine's
peak, and which cannot be called from inside a numba kernel. LLVM's own vectoriser does not keep
a block of sums in registers, so this module spells that out.

Matrices are given by address, with strides counted in float32 elements.
"""

import itertools
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from brew.ops.cpu.launch import routine
from brew.ops.cpu.vector import (
    FLOAT,
    FLOATS,
    INDEX,
    INT32,
    LANES,
    ZEROS,
    Emitter,
    F,
    floats,
    instruction,
    load,
    store,
)

# Registers across a tile: as many as leave room for its six rows.
_VECTORS = 4 if LANES == 16 else 2
ROWS, COLUMNS = 6, LANES * _VECTORS


def _emit_tile(emit: Emitter, rows: int, vectors: int, arguments: tuple[Any, ...]) -> None:
    columns, depth, a, a_row, a_step, b, b_step, c, c_row, start, start_row = arguments
    builder, cells = emit.builder, list(itertools.product(range(rows), range(vectors)))
    has_start = builder.icmp_unsigned("!=", start, INDEX(0))
    a, b, c, start = map(emit.pointer, (a, b, c, start))
    sums = {cell: cgutils.alloca_once_value(builder, ZEROS) for cell in cells}
    last = builder.sub(columns, INDEX((vectors - 1) * LANES))

    def read(mask: Any) -> None:
        for i, j in cells:
            place = emit.at(start, (i, start_row), (j, LANES))
            builder.store(emit.load(place, mask if j == vectors - 1 else None), sums[i, j])

    def write(mask: Any) -> None:
        for i, j in cells:
            place = emit.at(c, (i, c_row), (j, LANES))
            emit.store(builder.load(sums[i, j]), place, mask if j == vectors - 1 else None)

    with builder.if_then(has_start):
        emit.for_lanes(last, read)
    with cgutils.for_range(builder, depth) as loop:
        right = [emit.load(emit.at(b, (loop.index, b_step), (j, LANES))) for j in range(vectors)]
        for i in range(rows):
            left = emit.spread(builder.load(emit.at(a, (loop.index, a_step), (i, a_row))))
            for j in range(vectors):
                terms = left, right[j], builder.load(sums[i, j])
                builder.store(emit.call(f"llvm.fmuladd.v{LANES}f32", FLOATS, *terms), sums[i, j])
    emit.for_lanes(last, write)


@instruction(types.void, *[types.int64] * 12)
def _any_tile(emit: Emitter, rows: Any, *others: Any) -> None:
    """A loop of its own for each size of tile."""
    builder = emit.builder
    vectors = builder.udiv(builder.add(others[0], INDEX(LANES - 1)), INDEX(LANES))
    done = builder.append_basic_block()
    switch = builder.switch(builder.add(builder.mul(vectors, INDEX(ROWS + 1)), rows), done)
    for height, width in itertools.product(range(1, ROWS + 1), range(1, _VECTORS + 1)):
        builder.position_at_end(block := builder.append_basic_block())
        switch.add_case(width * (ROWS + 1) + height, block)
        _emit_tile(emit, height, width, others)
        builder.branch(done)
    builder.position_at_end(done)


@instruction(types.void, *[types.int64] * 4)
def _transpose(emit: Emitter, source: Any, source_row: Any, target: Any, target_row: Any) -> None:
    """Eight by eight elements."""
    builder, eight = emit.builder, ir.VectorType(FLOAT, 8).as_pointer()

    def row(address: Any, index: int, stride: Any) -> Any:
        return builder.bitcast(emit.at(emit.pointer(address), (index, stride)), eight)

    rows = [builder.load(row(source, i, source_row), align=F) for i in range(8)]
    halves = [
        ir.VectorType(INT32, 8)([first + i // 2 + i % 2 * 8 for i in range(8)]) for first in (0, 4)
    ]
    # Three perfect shuffles of the upper rows with the lower ones transpose them.
    for _ in range(3):
        rows = [
            builder.shuffle_vector(rows[i], rows[i + 4], half) for i in range(4) for half in halves
        ]
    for i, values in enumerate(rows):
        builder.store(values, row(target, i, target_row), align=F)


@routine
def tile(
    rows: int,
    columns: int,
    depth: int,
    a: int,
    a_row: int,
    a_step: int,
    b: int,
    b_step: int,
    c: int,
    c_row: int,
    start: int,
    start_row: int,
) -> None:
    """`c = start + a @ b`, for at most `ROWS` by `COLUMNS` results.

    The rows of `b`, `c` and `start` are contiguous, and those of `b` are read in whole vectors.
    `start` may be `c`, or one row with a stride of 0, or the address 0 for zeros.
    """
    _any_tile(rows, columns, depth, a, a_row, a_step, b, b_step, c, c_row, start, start_row)


@routine
def pack(
    source: int, depth: int, columns: int, step: int, column: int, target: int, width: int
) -> None:
    """Copy `depth` by `columns` elements into contiguous rows of `width`, padded with zeros."""
    old, new = floats(source), floats(target)
    whole_depth, whole_columns = (depth // 8 * 8, columns // 8 * 8) if step == 1 else (0, 0)
    for j in range(0, whole_columns, 8):
        for k in range(0, whole_depth, 8):
            _transpose(source + (j * column + k) * F, column, target + (k * width + j) * F, width)
    for k in range(depth):
        if column == 1:
            for j in range(0, width, LANES):
                store(
                    target + (k * width + j) * F,
                    width - j,
                    load(source + (k * step + j) * F, columns - j),
                )
        else:
            for j in range(whole_columns if k < whole_depth else 0, width):
                new[k * width + j] = old[k * step + j * column] if j < columns else 0
