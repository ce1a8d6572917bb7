"""Sparse convolution and its gradients: gather, multiply and add in one loop.

The list is read in passes of a fixed number of links. Each pass is sorted by tap into buckets,
so that one tap's weights serve many rows while they are in cache. A thread owns a range of the
result, and takes from each pass the links that add to it. So every sum has one order on any
number of threads, nothing is transposed, and scratch memory does not grow with the list.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from brew.ops.cpu.sparse.shares import cuts_by_row, cuts_by_value
from brew.ops.cpu.sparse.threads import even_cuts, in_shares, kernel, piece, share_count
from brew.ops.cpu.sparse.tiles import MOST_AHEAD, ROWS, add_outer_products, add_products
from brew.ops.points.neighbour_list import Links
from brew.proto.tensors import Array

_PASS = 2048
# The columns of a filter are packed in multiples of this.
_PANEL = 32
_ALL = np.iinfo(np.int32).max


class _List(NamedTuple):
    """`Links` as arrays. Of the two arrays of taps, one is empty."""

    inputs: Array
    narrow_taps: Array
    wide_taps: Array
    splits: Array
    link_scales: Array
    row_scales: Array
    input_scales: Array
    input_sums: Array
    input_splits: Array
    divides_rows: bool
    weighted: bool


class _Scratch(NamedTuple):
    # A pass's links in order of tap, and where each tap's links end.
    inputs: Array
    rows: Array
    scales: Array
    ends: Array
    # In the list's order: the links that were picked, and each link's row.
    picked: Array
    row_of: Array
    # The last row whose importances were summed, and their sum: a row may span many passes.
    summed: Array
    # A thread picks its links by their taps, or else by their inputs.
    by_tap: bool


def _as_arrays(links: Links) -> _List:
    taps, narrow = links.taps.numpy(), links.taps.dtype == torch.uint8
    return _List(
        links.inputs.numpy(),
        taps if narrow else np.empty(0, np.uint8),
        np.empty(0, np.int32) if narrow else taps,
        links.splits.numpy(),
        links.link_scales.numpy(),
        links.row_scales.numpy(),
        links.input_scales.numpy(),
        links.input_sums.numpy(),
        links.input_splits.numpy(),
        links.divides_rows,
        links.weighted,
    )


def _scratch(taps: int, like: Array, by_tap: bool = False) -> _Scratch:
    inputs, rows, picked, row_of = np.zeros((4, _PASS + MOST_AHEAD), np.int32)
    scales, ends = np.ones(_PASS, like.dtype), np.empty(taps + 1, np.int32)
    return _Scratch(inputs, rows, scales, ends, picked, row_of, np.full(2, -1.0), by_tap)


@piece
def _tap(links: _List, link: int) -> int:
    at = np.uint64(link)
    return links.narrow_taps[at] if links.narrow_taps.size else links.wide_taps[at]


@piece
def _scale(links: _List, link: int, row: int, summed: Array) -> float:
    source, scale, divisor = links.inputs[link], 1.0, 0.0
    if links.link_scales.size:
        scale *= links.link_scales[link]
    if links.row_scales.size:
        scale *= links.row_scales[row]
    if links.input_scales.size:
        scale *= links.input_scales[source]
    if links.input_sums.size:
        divisor = links.input_sums[source]
    elif links.input_splits.size:
        divisor = links.input_splits[source + 1] - links.input_splits[source]
    elif links.divides_rows and links.link_scales.size:
        if summed[0] != row:
            summed[0], summed[1] = row, 0.0
            for each in range(links.splits[row], links.splits[row + 1]):
                summed[1] += links.link_scales[each]
        divisor = summed[1]
    elif links.divides_rows:
        divisor = links.splits[row + 1] - links.splits[row]
    return scale / divisor if divisor != 0 else scale


@piece
def _sort_pass(
    links: _List, start: int, stop: int, row: int, low: int, high: int, to: _Scratch
) -> int:
    """Bucket the links from `start` to `stop` whose tap, or input, is from `low` to `high`.

    `row` is at most the first link's row. Returns such a row for the next pass. The loops have no
    branch that depends on the list, and unsigned subscripts spare numba's check for negative ones.
    """
    u = np.uint64
    count = 0
    for link in range(start, stop):
        key = _tap(links, link) if to.by_tap else links.inputs[u(link)]
        to.picked[u(count)] = link - start
        count += (key >= low) & (key < high)
    for tap in range(to.ends.size):
        to.ends[tap] = 0
    if not count:
        return row
    for at in range(stop - start):
        to.row_of[u(at)] = 0
    while links.splits[row + 1] <= start:
        row += 1
    to.row_of[0] = row
    while links.splits[row + 1] < stop:
        row += 1
        to.row_of[u(links.splits[row] - start)] = row
    latest = 0
    for at in range(stop - start):
        latest = max(latest, to.row_of[u(at)])
        to.row_of[u(at)] = latest
    for at in range(count):
        to.ends[u(_tap(links, start + to.picked[u(at)]) + 1)] += 1
    for tap in range(1, to.ends.size):
        to.ends[tap] += to.ends[tap - 1]
    for at in range(count):
        offset = to.picked[u(at)]
        link, own_row = start + offset, to.row_of[u(offset)]
        bucket = u(_tap(links, link))
        place = u(to.ends[bucket])
        to.ends[bucket] += 1
        to.inputs[place], to.rows[place] = links.inputs[u(link)], own_row
        if links.weighted:
            to.scales[place] = _scale(links, link, own_row, to.summed)
    return row


@kernel
def _convolve(
    first: int,
    last: int,
    links: _List,
    backward: bool,
    x: Array,
    panel: Array,
    bias: Array,
    y: Array,
    column: int,
    scratch: _Scratch,
) -> None:
    """Rows `first` to `last` of `y`, in as many columns from `column` on as `panel` has."""
    if backward:
        start, end, row, low, high = 0, links.inputs.size, 0, first, last
        bucket = scratch.rows, scratch.inputs, scratch.scales
    else:
        start, end, row, low, high = links.splits[first], links.splits[last], first, 0, _ALL
        bucket = scratch.inputs, scratch.rows, scratch.scales
    begun = first
    while begun < last or start < end:
        stop = min(end, (start // _PASS + 1) * _PASS)
        row = _sort_pass(links, start, stop, row, low, high, scratch)
        # A row gets its first value just before it is needed, so that it stays in cache.
        needed = last if stop == end else begun
        for at in range(scratch.ends[-1]):
            needed = max(needed, bucket[1][np.uint64(at)] + 1)
        for target in range(begun, needed):
            for j in range(bias.size):
                y[np.uint64(target), np.uint64(column + j)] = bias[np.uint64(j)]
        begun, start, done = needed, stop, 0
        for tap in range(len(panel)):
            add_products(bucket, done, scratch.ends[tap], x, panel[tap], y, column)
            done = scratch.ends[tap]


@kernel
def _correlate(
    first: int, last: int, links: _List, x: Array, dy: Array, dw: Array, scratch: _Scratch
) -> None:
    """Add to rows `first` to `last` of `dw`, counted through all its taps."""
    depth, total = x.shape[1], links.inputs.size
    row: Any = np.int64(0)  # Not a literal, for which numba would compile the sort again.
    low, high = first // depth, (last - 1) // depth + 1
    bucket = scratch.inputs, scratch.rows, scratch.scales
    for start in range(0, total, _PASS):
        stop = min(start + _PASS, total)
        row = _sort_pass(links, start, stop, row, low, high, scratch)
        done = 0
        for tap in range(low, high):
            top, bottom = max(first - tap * depth, 0), min(last - tap * depth, depth)
            while top < bottom and done < scratch.ends[tap]:
                left = bottom - top
                height = ROWS if left == ROWS or left >= ROWS + 4 else 4 if left >= 4 else 1
                end, weighted = scratch.ends[tap], links.weighted
                add_outer_products(bucket, done, end, x, dy, dw[tap], top, height, weighted)
                top += height
            done = scratch.ends[tap]


def convolve(
    links: Links, x: Tensor, w: Tensor, bias: Tensor | None, y: Tensor, room: int, backward: bool
) -> None:
    """`y = bias + sum(scale * x[input] @ w[tap])` by row; `backward` swaps inputs and rows."""
    taps, depth, columns = w.shape
    arrays, source, target = _as_arrays(links), x.numpy(), y.numpy()
    start = np.zeros(columns, target.dtype) if bias is None else bias.numpy()
    cuts = cuts_by_value(arrays.inputs, len(y)) if backward else cuts_by_row(arrays.splits)
    width = max(1, room // 2 // max(1, taps * depth * _PANEL * w.itemsize)) * _PANEL

    def fill(column: int) -> None:
        # A copy, which torch aligns for vector loads.
        panel = w[..., column : column + width].clone(memory_format=torch.contiguous_format)
        job = arrays, backward, source, panel.numpy(), start[column : column + width], target
        in_shares(lambda a, b: _convolve(a, b, *job, column, _scratch(taps, target)), cuts)

    for column in range(0, columns, width):
        fill(column)


def correlate(links: Links, x: Tensor, dy: Tensor, dw: Tensor, room: int) -> None:
    """`dw[tap] = sum(scale * outer(x[input], dy[row]))`. It needs no `room`."""
    taps, depth, _ = dw.shape
    job = _as_arrays(links), x.numpy(), dy.numpy(), dw.zero_().numpy()
    cuts = cuts_by_value(links.taps.numpy(), taps, parts=depth)
    in_shares(lambda a, b: _correlate(a, b, *job, _scratch(taps, job[1], by_tap=True)), cuts)


def column_sums(dy: Tensor) -> Tensor:
    """The sum of the rows, by blocks that do not depend on the number of threads."""
    rows, blocks = dy.numpy(), min(64, len(dy) // _PASS + 1)
    edges, sums = even_cuts(len(rows), blocks), np.zeros((blocks, dy.shape[1]))

    def add_up(first: int, last: int) -> None:
        for block in range(first, last):
            _add_rows(rows[edges[block] : edges[block + 1]], sums[block])

    in_shares(add_up, even_cuts(blocks, share_count(len(rows))))
    return torch.from_numpy(sums.sum(0).astype(rows.dtype))


@kernel
def _add_rows(rows: Array, total: Array) -> None:
    for i in range(len(rows)):
        for j in range(total.size):
            total[j] += rows[i, j]
