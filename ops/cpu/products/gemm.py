"""Matrix products, in blocks that stay in the caches."""

from typing import NamedTuple

import numpy as np

from brew.ops.cpu.elementwise.sums import sum_rows
from brew.ops.cpu.elementwise.tail import Epilogue, Tail, apply_tail, follow
from brew.ops.cpu.machine.halves import FLOAT32, STORAGES
from brew.ops.cpu.machine.launch import WORD, address_of_routine, routine, task
from brew.ops.cpu.machine.vector import LANES, F, address_of, integers, load, store
from brew.ops.cpu.products.panels import (
    PANEL_BYTES,
    Matrix,
    pack,
    packed,
    panel_table,
    storage_for,
    stored_panels,
)
from brew.ops.cpu.products.tile import COLUMNS, ITSELF, PANEL_PRODUCTS, ROWS, call_product
from brew.ops.cpu.site import Site, offsets
from brew.proto.tensors import Array

# A panel of the right operand, `DEPTH` by `COLUMNS`, stays in the first-level cache, and a
# block of the left one, `BLOCK_ROWS` by `DEPTH`, in the second.
DEPTH, BLOCK_ROWS = 256, 32 * ROWS
# With no more rows than this, packing the right operand costs more than it saves.
FEW_ROWS = 3 * ROWS
# How the right operand is read: from panels made beforehand, made as needed, or as it lies.
_PACKED, _PACKING, _DIRECT = range(3)


class Gathered(NamedTuple):
    """A left operand, whose element `[i, k]` is `rows[i] + steps[k]` bytes past its address."""

    address: int
    rows: Array
    steps: Array

    @staticmethod
    def of(matrix: Matrix, rows: int, depth: int) -> "Gathered":
        return Gathered(
            matrix.address, offsets([rows], [matrix.row]), offsets([depth], [matrix.column])
        )

    @property
    def T(self) -> "Gathered":
        return Gathered(self.address, self.steps, self.rows)


class Operands(NamedTuple):
    a: int
    a_rows: int
    a_steps: int
    depth: int
    b: Matrix
    reading: int
    # The bytes of an element of `b`, and a table with the address of the product that reads such.
    itemsize: int
    product: int
    panels: int
    block_depth: int
    # Tables for a block of the left operand that has been copied to scratch; 0 to leave it.
    copy_rows: int
    copy_steps: int
    scratch: int
    scratch_size: int


@routine
def block_product(
    job: Operands,
    top: int,
    rows: int,
    left: int,
    right: int,
    near: int,
    far: int,
    c: int,
    c_rows: int,
    onto: int,
    tail: int,
    thread: int,
) -> None:
    """The product's rows from `top` on, for the panels `left:right`, over the steps `near:far`."""
    own, b = job.scratch + thread * job.scratch_size * F, job.b
    for k in range(near, far, job.block_depth):
        depth = min(job.block_depth, far - k)
        a, a_rows, a_steps = job.a, job.a_rows + top * WORD, job.a_steps + k * WORD
        if job.copy_rows:
            copied = own + job.block_depth * COLUMNS * F
            for step in range(depth):
                source = a + integers(a_rows)[0] + integers(a_steps)[step]
                for i in range(0, rows, LANES):
                    store(
                        copied + (i * job.block_depth + step * LANES) * F,
                        LANES,
                        load(source + i * F, rows - i),
                    )
            a, a_rows, a_steps = copied, job.copy_rows, job.copy_steps
        for p in range(left, right):
            panel = integers(job.panels + p * PANEL_BYTES)
            column, columns = panel[0], panel[1]
            if job.reading == _PACKED:
                here, step = b.address + (p * job.depth + k) * COLUMNS * job.itemsize, COLUMNS
                jump = job.depth if p + 1 < right else (left - p) * job.depth + depth
                ahead = here + jump * COLUMNS * job.itemsize
            elif job.reading == _DIRECT and columns % LANES == 0:
                here, step, ahead = b.address + (k * b.row + column) * F, b.row, own
            else:
                pack(b, k * b.row + column * b.column, depth, columns, own, COLUMNS)
                here, step, ahead = own, COLUMNS, own
            start = ITSELF if k > near else onto + column * F if onto > ITSELF else onto
            call_product(
                integers(job.product)[0],
                rows,
                columns,
                depth,
                a,
                a_rows,
                a_steps,
                here,
                step,
                c + panel[2],
                c_rows,
                start,
                ahead,
                tail if k + depth == far else 0,
                column,
            )


class _Product(NamedTuple):
    operands: Operands
    rows: int
    columns: int
    panel_count: int
    c_rows: int
    onto: int
    # An item's rows, panels and steps. Each range of steps has a result of its own.
    height: int
    span: int
    reach: int
    block_rows: int
    # Floats between the result's rows, if it has an epilogue.
    row: int
    # Whether the tail has more for the tile to do than `onto`.
    finishes: int
    tail: Tail


@task
def _multiply(job: _Product, first: int, last: int, thread: int) -> None:
    down, across = -(-job.rows // job.height), -(-job.panel_count // job.span)
    for item in range(first, last):
        split, start, left = (
            item // (down * across),
            item // across % down * job.height,
            item % across * job.span,
        )
        stop, right = min(start + job.height, job.rows), min(left + job.span, job.panel_count)
        near, far = split * job.reach, min((split + 1) * job.reach, job.operands.depth)
        c = job.tail.y + split * job.rows * job.columns * F
        for top in range(start, stop, job.block_rows):
            rows = min(job.block_rows, stop - top)
            block_product(
                job.operands,
                top,
                rows,
                left,
                right,
                near,
                far,
                c,
                job.c_rows + top * WORD,
                job.onto,
                address_of(job.tail) if job.finishes else 0,
                thread,
            )
            column = left * COLUMNS
            at, count = (top * job.row + column) * F, min(right * COLUMNS, job.columns) - column
            follow(job.tail.epilogue, rows, count, at, job.row, column)


def even(size: int, most: int, unit: int = 1) -> int:
    """The size, in whole units, of equal blocks of about `most` or less."""
    return -(-size // (-(-size // most) * unit)) * unit


def reads_in_place(b: Matrix, rows: int) -> bool:
    """Whether a right operand is best read as it lies, by that many rows of the left one."""
    return b.column == 1 and (rows <= FEW_ROWS or b.row <= 2 * COLUMNS)


def operands(
    site: Site,
    a: Gathered,
    b: Matrix,
    panels: Array,
    block_rows: int,
    source: int | None = None,
    *,
    reused: bool = False,
    storage: int = FLOAT32,
) -> Operands:
    """`source` is the input that `b` is, if it may be a parameter. `reused` has it packed.

    In another `storage` than float32, `b` is in panels already.
    """
    rows, depth, block_depth = len(a.rows), len(a.steps), even(len(a.steps), DEPTH)
    steady = source is not None and site.is_steady(source)
    if storage != FLOAT32:
        reading = _PACKED
    elif steady or reused or (rows > 2 * block_rows and depth * len(panels) * COLUMNS <= 1 << 22):
        with site.preparing(source):
            b, reading = Matrix(packed(site, b, depth, panels), COLUMNS), _PACKED
    elif reads_in_place(b, rows):
        # Memory is read fastest in long runs, along a few of its rows at a time.
        reading, block_depth = _DIRECT, even(depth, 16) if b.row > 512 else block_depth
    else:
        reading = _PACKING
    # Steps of a power of two would all fall into a few sets of the cache.
    far_apart = depth > 32 and a.steps[1] - a.steps[0] >= 1024
    copying = bool(far_apart and len(panels) > 2 and (np.diff(a.rows) == F).all())
    vectors = -(-block_rows // LANES)
    copy_tables = (
        offsets([vectors, LANES], [block_depth * LANES, 1]),
        offsets([block_depth], [LANES]),
    )
    size = block_depth * (COLUMNS + copying * vectors * LANES)
    return Operands(
        a.address,
        site.table(a.rows),
        site.table(a.steps),
        depth,
        b,
        reading,
        STORAGES[storage].itemsize,
        site.table(np.array([address_of_routine(PANEL_PRODUCTS[storage])], np.int64)),
        site.table(panels),
        block_depth,
        site.table(copy_tables[0]) if copying else 0,
        site.table(copy_tables[1]) if copying else 0,
        site.scratch(site.threads * size),
        size,
    )


def _cycles(rows: int, panels: int, depth: int) -> float:
    return max(rows, 4) * panels * (depth + 8) * COLUMNS / (2 * LANES)


def multiply(
    site: Site,
    a: Gathered,
    b: Matrix,
    columns: int,
    tail: Tail,
    row: int | Array,
    source: int | None = None,
) -> None:
    """`tail(a @ b)`, into rows that are `row` floats apart.

    `row` may also be a table of their byte offsets, if the tail has no epilogue.
    """
    rows, depth, panels = len(a.rows), len(a.steps), panel_table(columns)
    c_rows, row = (row, 0) if isinstance(row, np.ndarray) else (offsets([rows], [row]), row)
    is_few = rows <= FEW_ROWS and not tail.scale
    if storage := storage_for(site, source, depth * columns) if is_few else FLOAT32:
        with site.preparing(source):
            address, scale = stored_panels(site, b, depth, columns, COLUMNS, storage)
        b, tail = Matrix(address, COLUMNS), tail._replace(scale=scale)
    threads, count, target, whole_tail = site.threads, len(panels), tail.y, tail
    height, span, reach = (
        even(rows, BLOCK_ROWS, ROWS),
        even(count, 512 // COLUMNS if rows > FEW_ROWS else count),
        depth,
    )
    if (
        depth > 8 * (rows + columns)
        and depth >= 4 * DEPTH
        and tail._replace(epilogue=Epilogue()) == Tail(target)
        and row == columns
    ):
        # A small result of a long sum: each thread takes a part of the sum.
        height, span, reach = (
            rows,
            count,
            even(depth, -(-depth // min(2 * threads, depth // DEPTH))),
        )
    else:
        while (items := -(-rows // height) * -(-count // span)) % threads and items < 6 * threads:
            if span > 1 and (span * COLUMNS >= height or height <= FEW_ROWS):
                span = even(count, span - 1)
            elif height > ROWS:
                height = even(rows, height - ROWS, ROWS)
            else:
                break
    if storage != FLOAT32:
        # A panel at a time, so that the weights are one run of memory.
        span = 1
    splits, block_rows = -(-depth // reach), min(height, even(rows, 4 * BLOCK_ROWS, ROWS))
    if splits > 1:
        tail = Tail(site.scratch(splits * rows * columns))
    only_shift = tail._replace(epilogue=Epilogue()).only_shifts
    job = _Product(
        operands(site, a, b, panels, block_rows, source, storage=storage),
        rows,
        columns,
        count,
        site.table(c_rows),
        tail.shift if only_shift else 0,
        height,
        span,
        reach,
        block_rows,
        row,
        not only_shift,
        tail,
    )
    site.run(
        _multiply,
        job,
        splits * -(-rows // height) * -(-count // span),
        cycles=_cycles(height, span, reach),
    )
    if splits > 1:
        sum_rows(site, tail.y, splits, rows * columns, target)
        if whole_tail.epilogue.table:
            apply_tail(site, target, rows * columns, whole_tail, columns)


def scatter_product(
    site: Site,
    a: Gathered,
    b: Matrix,
    panels: Array,
    c: int,
    c_rows: Array,
    height: int,
    source: int | None = None,
) -> None:
    """Add the rows of `a @ b` into `c`. They may overlap, but only within a group of `height`."""
    rows, depth, count = len(a.rows), len(a.steps), len(panels)
    height = height * max(min(BLOCK_ROWS // height, rows // height // site.threads), 1)
    block_rows = even(height, BLOCK_ROWS, ROWS)
    job = _Product(
        operands(site, a, b, panels, block_rows, source),
        rows,
        0,
        count,
        site.table(c_rows),
        ITSELF,
        height,
        count,
        depth,
        block_rows,
        0,
        False,
        Tail(c),
    )
    site.run(_multiply, job, -(-rows // height), cycles=_cycles(height, count, depth))
