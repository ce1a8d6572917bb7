"""The innermost loop of every matrix product, written in LLVM's vector instructions.

torch's CPU product is MKL's, which on AMD processors reaches less than half of the machine's
peak, and which cannot be called from inside a kernel. LLVM's own vectoriser does not keep a block
of sums in registers, so this module spells that out.

The left operand is reached through two tables of byte offsets, one for its rows and one for its
steps. So it can as well be a matrix, its transpose, or the windows of a convolution.
"""

import itertools
from typing import Any

from numba import types
from numba.core import cgutils

from brew.ops.cpu.machine.launch import WORD, routine
from brew.ops.cpu.machine.vector import FLOATS, INDEX, LANES, ZEROS, Emitter, F, instruction

# Registers across a tile: as many as leave room for its six rows.
_VECTORS = 4 if LANES == 16 else 2
ROWS, COLUMNS = 6, LANES * _VECTORS
# As `onto`: add the product to what the result holds.
ITSELF = 1


def _emit_tile(emit: Emitter, rows: int, vectors: int, arguments: tuple[Any, ...]) -> None:
    columns, depth, a, a_rows, a_steps, b, b_step, c, c_rows, onto, ahead, stride = arguments
    builder, cells = emit.builder, list(itertools.product(range(rows), range(vectors)))

    def entry(table: Any, index: Any) -> Any:
        return builder.load(builder.gep(builder.inttoptr(table, INDEX.as_pointer()), [index]))

    sums = {cell: cgutils.alloca_once_value(builder, ZEROS) for cell in cells}
    starts = [builder.add(a, entry(a_rows, INDEX(i))) for i in range(rows)]
    with emit.rolled_loop(INDEX(0), depth) as k:
        step = entry(a_steps, k)
        emit.prefetch(builder.add(ahead, builder.mul(k, stride)))
        right = [
            emit.load(emit.at(emit.pointer(b), (k, b_step), (j, LANES))) for j in range(vectors)
        ]
        for i in range(rows):
            left = emit.spread(builder.load(emit.pointer(builder.add(starts[i], step))))
            for j in range(vectors):
                terms = left, right[j], builder.load(sums[i, j])
                builder.store(emit.call(f"llvm.fmuladd.v{LANES}f32", FLOATS, *terms), sums[i, j])

    def write(mask: Any, adding: bool) -> None:
        # A row at a time, since the rows of the result may overlap.
        for i in range(rows):
            row = builder.add(c, entry(c_rows, INDEX(i)))
            old = builder.select(builder.icmp_unsigned("==", onto, INDEX(ITSELF)), row, onto)
            for j in range(vectors):
                total, lanes = builder.load(sums[i, j]), mask if j == vectors - 1 else None
                if adding:
                    total = builder.fadd(
                        total, emit.load(emit.at(emit.pointer(old), (j, LANES)), lanes)
                    )
                emit.store(total, emit.at(emit.pointer(row), (j, LANES)), lanes)

    last = builder.sub(columns, INDEX((vectors - 1) * LANES))
    with builder.if_else(builder.icmp_unsigned("!=", onto, INDEX(0))) as (adding, replacing):
        with adding:
            emit.for_lanes(last, lambda mask: write(mask, True))
        with replacing:
            emit.for_lanes(last, lambda mask: write(mask, False))


@instruction(types.void, *[types.int64] * 13)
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


@routine
def panel_product(
    rows: int,
    columns: int,
    depth: int,
    a: int,
    a_rows: int,
    a_steps: int,
    b: int,
    b_step: int,
    c: int,
    c_rows: int,
    onto: int,
    ahead: int,
) -> None:
    """`c = onto + a @ b`, for at most `COLUMNS` columns.

    The rows of `b` are `b_step` floats apart, and are read in whole vectors. Those of `c` lie at
    the offsets in `c_rows`. `onto` is 0, `ITSELF`, or the address of one row. The panel at `ahead`
    is fetched meanwhile.
    """
    tiles = (rows + ROWS - 1) // ROWS
    stride, i = (COLUMNS * F + tiles - 1) // tiles, 0
    while i < rows:
        # Under four rows, too few sums are in flight to keep the processor busy.
        height = ROWS - 2 if ROWS < rows - i <= ROWS + 2 else min(ROWS, rows - i)
        _any_tile(
            height,
            columns,
            depth,
            a,
            a_rows + i * WORD,
            a_steps,
            b,
            b_step,
            c,
            c_rows + i * WORD,
            onto,
            ahead,
            stride,
        )
        i, ahead = i + height, ahead + stride * depth
