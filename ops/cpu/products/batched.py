"""Products of stacks of matrices that lie with any strides, as the heads of attention do."""

import math
from typing import NamedTuple

import numpy as np

from brew.ops.base.spec import Shape
from brew.ops.cpu.elementwise.tail import Tail
from brew.ops.cpu.machine.launch import WORD, routine, task
from brew.ops.cpu.machine.vector import LANES, F, integers
from brew.ops.cpu.products.dense import MOST_DOTTED, four_dots
from brew.ops.cpu.products.gemm import BLOCK_ROWS, DEPTH, Gathered, even, multiply, reads_in_place
from brew.ops.cpu.products.panels import Matrix, pack
from brew.ops.cpu.products.tile import COLUMNS, ITSELF, ROWS, panel_product
from brew.ops.cpu.site import Site, offsets
from brew.proto.tensors import Array


class Stack(NamedTuple):
    """Matrices on the last two axes. Strides are in floats."""

    address: int
    shape: Shape
    strides: Shape
    # The input that it is, if it may be a parameter.
    source: int | None = None

    @property
    def T(self) -> "Stack":
        shape, strides = ((*each[:-2], each[-1], each[-2]) for each in (self.shape, self.strides))
        return Stack(self.address, shape, strides, self.source)

    def turned(self, transposed: bool) -> "Stack":
        return self.T if transposed else self

    @property
    def matrix(self) -> Matrix:
        """The first one. An axis of size 1 counts as contiguous."""
        axes = zip(self.shape[-2:], self.strides[-2:], strict=True)
        return Matrix(self.address, *(stride if size > 1 else 1 for size, stride in axes))

    def batch_strides(self, rank: int) -> Array:
        """They are 0 along the axes over which it is broadcast."""
        axes = zip(self.shape[:-2], self.strides[:-2], strict=True)
        own = [stride * (size > 1) for size, stride in axes]
        return np.array([0] * (rank - len(own)) + own, np.int64)


class _Stacks(NamedTuple):
    a: Matrix
    b: Matrix
    c: Matrix
    # The bytes to each matrix. Each of `c` is the sum of `terms` products in a row.
    a_starts: int
    b_starts: int
    c_starts: int
    terms: int
    rows: int
    depth: int
    columns: int
    # An item is this many rows and columns of one result.
    height: int
    width: int


class Pair(NamedTuple):
    """How to multiply any one pair of matrices from two stacks."""

    # Its address does not count.
    b: Matrix
    depth: int
    a_rows: int
    a_steps: int
    c_rows: int
    block_depth: int
    in_place: int
    # A panel for each thread.
    scratch: int


def pair_of(site: Site, a: Stack, b: Stack, c_row: int, height: int) -> Pair:
    """For `height` rows at a time."""
    (rows, depth), left, right = a.shape[-2:], a.matrix, b.matrix
    block_depth = even(depth, DEPTH)
    return Pair(
        right._replace(address=0),
        depth,
        site.table(offsets([rows], [left.row])),
        site.table(offsets([depth], [left.column])),
        site.table(offsets([rows], [c_row])),
        block_depth,
        reads_in_place(right, height),
        site.scratch(site.threads * block_depth * COLUMNS),
    )


@routine
def multiply_pair(
    job: Pair,
    a: int,
    b: int,
    c: int,
    top: int,
    rows: int,
    left: int,
    right: int,
    onto: int,
    thread: int,
) -> None:
    """The rows from `top` on of `c = onto + a @ b`, for the columns `left:right`."""
    own = job.scratch + thread * job.block_depth * COLUMNS * F
    for k in range(0, job.depth, job.block_depth):
        depth = min(job.block_depth, job.depth - k)
        for j in range(left, right, COLUMNS):
            columns, at = min(COLUMNS, right - j), b // F + k * job.b.row + j * job.b.column
            if job.in_place and columns % LANES == 0:
                panel, step = at * F, job.b.row
            else:
                panel, step = own, -(-columns // LANES) * LANES
                pack(job.b, at, depth, columns, own, step)
            panel_product(
                rows,
                columns,
                depth,
                a,
                job.a_rows + top * WORD,
                job.a_steps + k * WORD,
                panel,
                step,
                c + j * F,
                job.c_rows + top * WORD,
                ITSELF if k else onto,
                own,
                0,
                0,
            )


class _Tiles(NamedTuple):
    stacks: _Stacks
    pair: Pair


@task
def _multiply_tiles(job: _Tiles, first: int, last: int, thread: int) -> None:
    s = job.stacks
    down, across = -(-s.rows // s.height), -(-s.columns // s.width)
    for item in range(first, last):
        result, top = item // (down * across), item // across % down * s.height
        left, c = item % across * s.width, s.c.address + integers(s.c_starts)[result]
        rows, right, onto = min(s.height, s.rows - top), min(left + s.width, s.columns), 0
        for term in range(result * s.terms, (result + 1) * s.terms):
            a, b = (
                s.a.address + integers(s.a_starts)[term],
                s.b.address + integers(s.b_starts)[term],
            )
            multiply_pair(job.pair, a, b, c, top, rows, left, right, onto, thread)
            onto = ITSELF


@task
def _multiply_dots(job: _Stacks, first: int, last: int, thread: int) -> None:
    """For a few rows and one term, where both operands are contiguous along the sum."""
    across = -(-job.columns // job.width)
    for item in range(first, last):
        result, left = item // across, item % across * job.width
        a = job.a.address + integers(job.a_starts)[result]
        b = job.b.address + integers(job.b_starts)[result]
        c = job.c.address + integers(job.c_starts)[result]
        right = min(left + job.width, job.columns)
        for j in range(left, right, 4):
            for i in range(job.rows):
                x, y = a + i * job.a.row * F, c + (i * job.c.row + j) * F
                four_dots(x, b + j * job.b.column * F, job.b.column, right - j, job.depth, y)


def multiply_stacks(site: Site, a: Stack, b: Stack, c: Stack) -> None:
    """`c = a @ b`, summed over the leading axes along which `c` is broadcast.

    Each matrix of `c` must be contiguous along its rows or its columns.
    """
    if c.shape[-2] > 1 and (c.shape[-1] == 1 or c.strides[-1] != 1):
        a, b, c = b.T, a.T, c.T
    (rows, depth), columns = a.shape[-2:], b.shape[-1]
    left, right, out = a.matrix, b.matrix, c.matrix
    a_starts, b_starts, c_starts = starts = _starts(a, b, c)
    results, terms = len(c_starts), len(a_starts) // len(c_starts)
    row = out.row if rows > 1 else columns
    # One right operand for all makes one product, whose rows are those of the whole stack.
    is_tall = terms == 1 and not b_starts.any() and _evenly(c_starts, rows * row)
    few_rows = rows * (results if is_tall and columns > 1 else 1) <= MOST_DOTTED
    dotted = few_rows and terms == left.column == right.row == 1 and (depth >= 8 or columns == 1)
    if not dotted and (is_tall or (results == 1 and _evenly(b_starts, depth * right.row))):
        own = Gathered.of(left, rows, depth)
        if is_tall:
            own = own._replace(rows=np.add.outer(a_starts, own.rows).ravel())
        else:
            own = own._replace(steps=np.add.outer(a_starts, own.steps).ravel())
        multiply(site, own, right, columns, Tail(c.address), row, b.source)
        return
    height, width = (rows, 64) if dotted else _item_size(site.threads, results, rows, columns)
    a_table, b_table, c_table = map(site.table, starts)
    stacks = _Stacks(
        left, right, out, a_table, b_table, c_table, terms, rows, depth, columns, height, width
    )
    items = results * -(-rows // height) * -(-columns // width)
    if dotted:
        cycles = rows * min(width, columns) * (depth / 4 + 4)
        site.run(_multiply_dots, stacks, items, cycles=cycles)
        return
    job = _Tiles(stacks, pair_of(site, a, b, row, height))
    cycles = terms * (height + 8) * (depth + 8) * -(-min(width, columns) // LANES) / 2
    site.run(_multiply_tiles, job, items, cycles=cycles)


def _starts(a: Stack, b: Stack, c: Stack) -> tuple[Array, Array, Array]:
    """The bytes to each matrix, in the order of `c`'s memory and with the summed axes last."""
    batch = np.array(np.broadcast_shapes(a.shape[:-2], b.shape[:-2], c.shape[:-2]), np.int64)
    left, right, out = (each.batch_strides(len(batch)) for each in (a, b, c))
    order = np.argsort(-out, kind="stable")
    kept = order[: np.count_nonzero(out)]

    def along(axes: Array, strides: Array) -> Array:
        return offsets(batch[axes].tolist(), strides[axes].tolist())

    return along(order, left), along(order, right), along(kept, out)


def _evenly(starts: Array, floats: int) -> bool:
    return bool((np.diff(starts) == floats * F).all())


def _item_size(threads: int, results: int, rows: int, columns: int) -> tuple[int, int]:
    """As large as the cache holds, unless that would leave threads idle."""
    height, width = even(rows, 2 * BLOCK_ROWS, ROWS), even(columns, 512, COLUMNS)
    while True:
        items = math.prod([results, -(-rows // height), -(-columns // width)])
        if items % threads == 0 or items >= 6 * threads:
            break
        # Items that share columns each pack them, so rows are cut last.
        if width > COLUMNS:
            width = even(columns, width - COLUMNS, COLUMNS)
        elif height > 4 * ROWS:
            height = even(rows, height - ROWS, ROWS)
        else:
            break
    return min(height, rows), width
