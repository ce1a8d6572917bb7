"""The innermost loop of every matrix product, written in LLVM's vector instructions.

torch's CPU product is MKL's, which on AMD processors reaches less than half of the machine's
peak, and which cannot be called from inside a kernel. LLVM's own vectoriser does not keep a block
of sums in registers, so this module spells that out.

The left operand is reached through two tables of byte offsets, one for its rows and one for its
steps. So it can as well be a matrix, its transpose, or the windows of a convolution.
"""

import itertools
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from brew.ops.base.spec import type_name
from brew.ops.cpu.elementwise.tail import InRegisters
from brew.ops.cpu.machine.halves import FLOAT32, STORAGES, load_as
from brew.ops.cpu.machine.launch import WORD, routine
from brew.ops.cpu.machine.vector import (
    FLOAT,
    FLOATS,
    INDEX,
    LANES,
    UNROLLED,
    ZEROS,
    Emitter,
    F,
    calling,
    instruction,
)

# Registers across a tile: as many as leave room for its six rows.
_VECTORS = 4 if LANES == 16 else 2
ROWS, COLUMNS = 6, LANES * _VECTORS
# As `onto`: add the product to what the result holds.
ITSELF = 1
_CACHE_LINE = 64


def _emit_tile(
    emit: Emitter, storage: int, rows: int, vectors: int, arguments: tuple[Any, ...]
) -> None:
    columns, depth, a, a_rows, a_steps, b, b_step, c, c_rows, onto, *others = arguments
    ahead, stride, tail, channel = others
    builder, cells = emit.builder, list(itertools.product(range(rows), range(vectors)))

    def entry(table: Any, index: Any) -> Any:
        return builder.load(builder.gep(builder.inttoptr(table, INDEX.as_pointer()), [index]))

    sums = {cell: cgutils.alloca_once_value(builder, ZEROS) for cell in cells}
    starts = [builder.add(a, entry(a_rows, INDEX(i))) for i in range(rows)]
    for i, j in cells:
        # The result's rows lie too far apart for the processor to foresee them.
        if not j * LANES * F % _CACHE_LINE:
            row = builder.add(c, entry(c_rows, INDEX(i)))
            emit.prefetch(builder.add(row, INDEX(j * LANES * F)), to_write=True)

    b_row = builder.mul(b_step, INDEX(size := STORAGES[storage].itemsize))

    def take_steps(first: Any, count: int) -> None:
        panel = builder.add(b, builder.mul(first, b_row))
        for k in range(count):
            step = entry(a_steps, builder.add(first, INDEX(k)))
            if not k:
                emit.prefetch(builder.add(ahead, builder.mul(first, stride)))
            line = builder.add(panel, builder.mul(INDEX(k), b_row))
            places = (builder.add(line, INDEX(j * LANES * size)) for j in range(vectors))
            right = [load_as(emit, storage, place) for place in places]
            for i in range(rows):
                left = emit.spread(builder.load(emit.pointer(builder.add(starts[i], step))))
                for j in range(vectors):
                    terms = left, right[j], builder.load(sums[i, j])
                    total = emit.call(f"llvm.fmuladd.v{LANES}f32", FLOATS, *terms)
                    builder.store(emit.in_turn(total) if count > 1 else total, sums[i, j])

    done = INDEX(0)
    if (rows, vectors) == (ROWS, _VECTORS) and UNROLLED > 1:
        with emit.rolled_loop(INDEX(0), rounds := builder.udiv(depth, INDEX(UNROLLED))) as k:
            take_steps(builder.mul(k, INDEX(UNROLLED)), UNROLLED)
        done = builder.mul(rounds, INDEX(UNROLLED))
    with emit.rolled_loop(done, depth) as k:
        take_steps(k, 1)

    def write(mask: Any, adding: bool, finishing: InRegisters | None = None) -> None:
        masks = [None] * (vectors - 1) + [mask]
        firsts = [builder.add(channel, INDEX(j * LANES * F)) for j in range(vectors)]
        factors = list(map(finishing.factors, firsts, masks)) if finishing else []
        # A row at a time, since the rows of the result may overlap.
        for i in range(rows):
            row = builder.add(c, entry(c_rows, INDEX(i)))
            old = builder.select(builder.icmp_unsigned("==", onto, INDEX(ITSELF)), row, other)
            for j, lanes in enumerate(masks):
                total = builder.load(sums[i, j])
                source, place = (builder.add(each, INDEX(j * LANES * F)) for each in (old, row))
                if adding:
                    total = builder.fadd(total, emit.load(emit.pointer(source), lanes))
                if finishing:
                    total = finishing.finished(total, factors[j], place, lanes)
                emit.store(total, emit.pointer(place), lanes)

    def is_set(word: Any) -> Any:
        return builder.icmp_unsigned("!=", word, INDEX(0))

    def write_whole() -> None:
        if rows < ROWS - 2 or vectors < _VECTORS - 1:
            write(None, True, InRegisters(emit, tail))
            return
        with builder.if_else(is_set(tail)) as (finishing, unfinished):
            with finishing:
                write(None, True, InRegisters(emit, tail))
            with unfinished, builder.if_else(is_set(onto)) as (adding, replacing):
                with adding:
                    write(None, True)
                with replacing:
                    write(None, False)

    zeros = emit.constant("row_of_zeros", ir.ArrayType(FLOAT, COLUMNS)([0.0] * COLUMNS))
    other = builder.select(is_set(onto), onto, zeros)
    # Edges are rare, and have only the general form, since each takes time to compile.
    emit.for_lanes(
        builder.sub(columns, INDEX((vectors - 1) * LANES)),
        lambda mask: write_whole() if mask is None else write(mask, True, InRegisters(emit, tail)),
    )


def _product_for(storage: int) -> Any:
    """The routine whose right operand is stored so. Each is compiled only once it is used."""
    line = COLUMNS * STORAGES[storage].itemsize

    @instruction(types.void, *[types.int64] * 15)
    def any_tile(emit: Emitter, rows: Any, *others: Any) -> None:
        """A loop of its own for each size of tile."""
        builder = emit.builder
        vectors = builder.udiv(builder.add(others[0], INDEX(LANES - 1)), INDEX(LANES))
        done = builder.append_basic_block()
        switch = builder.switch(builder.add(builder.mul(vectors, INDEX(ROWS + 1)), rows), done)
        for height, width in itertools.product(range(1, ROWS + 1), range(1, _VECTORS + 1)):
            builder.position_at_end(block := builder.append_basic_block())
            switch.add_case(width * (ROWS + 1) + height, block)
            _emit_tile(emit, storage, height, width, others)
            builder.branch(done)
        builder.position_at_end(done)

    def product(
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
        tail: int,
        channel: int,
    ) -> None:
        """`c = onto + a @ b`, for at most `COLUMNS` columns.

        The rows of `b` are `b_step` elements apart, and are read in whole vectors. Those of `c` lie
        at the offsets in `c_rows`. `onto` is 0, `ITSELF`, or the address of one row. The panel at
        `ahead` is fetched meanwhile. `tail` is 0, or the address of a `Tail` to apply from
        `channel` on, all but its epilogue.
        """
        tiles = (rows + ROWS - 1) // ROWS
        stride, i = (line + tiles - 1) // tiles, 0
        while i < rows:
            # Under four rows, too few sums are in flight to keep the processor busy.
            height = ROWS - 2 if ROWS < rows - i <= ROWS + 2 else min(ROWS, rows - i)
            any_tile(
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
                tail,
                channel * F,
            )
            i, ahead = i + height, ahead + stride * depth

    product.__name__ = product.__qualname__ = f"product_with_{type_name(STORAGES[storage])}"
    return routine(product)


PANEL_PRODUCTS = tuple(map(_product_for, range(len(STORAGES))))
panel_product = PANEL_PRODUCTS[FLOAT32]
# It takes the address of one of those, and then its arguments.
call_product = calling(14)
