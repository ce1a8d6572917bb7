"""Sparse convolution as products of gathered rows. No sum is atomic, so results repeat.

Sums are float32, or float64 for float64. Half values are exact in tensor cores' TF32.
"""

import itertools
from collections.abc import Iterator
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from brew.ops.base.spec import HALF_TYPES
from brew.ops.cuda.launch import flat_block, jit, launch, launch_flat, program
from brew.ops.points.neighbour_list import Links, grouped, rows_of
from brew.ops.points.plain_kernels import column_sums

__all__ = ["column_sums", "convolve", "correlate"]

_ROWS = 64
# The filter's gradient is summed by passes of this many links, whatever the scratch limit.
_PASS = 8192
# What sorting takes for each link, in keys, positions and copies of the list.
_LINK_BYTES = 96


@jit
def scale_of(
    by_link: tl.tensor,
    by_row: tl.tensor,
    by_input: tl.tensor,
    link: tl.tensor,
    row: tl.tensor,
    source: tl.tensor,
    live: tl.tensor,
    SUM: tl.constexpr,
) -> tl.tensor:
    scale = tl.where(live, 1, 0).to(SUM)
    if by_link is not None:
        scale *= tl.load(by_link + link, live, other=0)
    if by_row is not None:
        scale *= tl.load(by_row + row, live, other=0)
    if by_input is not None:
        scale *= tl.load(by_input + source, live, other=0)
    return scale


@jit
def _sparse_convolve(
    x: tl.tensor,
    w: tl.tensor,
    bias: tl.tensor,
    y: tl.tensor,
    inputs: tl.tensor,
    taps: tl.tensor,
    splits: tl.tensor,
    by_link: tl.tensor,
    by_row: tl.tensor,
    by_input: tl.tensor,
    rows: tl.tensor,
    depth: tl.tensor,
    columns: tl.tensor,
    tap_count: tl.tensor,
    w_tap: tl.tensor,
    w_row: tl.tensor,
    w_column: tl.tensor,
    ROWS: tl.constexpr,
    DEPTH: tl.constexpr,
    COLUMNS: tl.constexpr,
    SUM: tl.constexpr,
    PRECISION: tl.constexpr,
    WIDE: tl.constexpr,
) -> None:
    """Each row has a cursor in its links. The rows that are at the lowest tap take a step."""
    across, number = tl.cdiv(columns, COLUMNS), program(WIDE)
    row = number // across * ROWS + tl.arange(0, ROWS)
    column = (number % across * COLUMNS + tl.arange(0, COLUMNS))[None, :]
    link = tl.load(splits + row, row < rows, other=0)
    end = tl.load(splits + row + 1, row < rows, other=0)
    total = tl.zeros((ROWS, COLUMNS), SUM)
    waiting = tl.where(
        link < end, tl.load(taps + link, link < end, other=0).to(tl.int32), tap_count
    )
    tap = tl.min(waiting)
    while tap < tap_count:
        live = waiting == tap
        source = tl.load(inputs + link, live, other=0).to(number.dtype)
        product = tl.zeros((ROWS, COLUMNS), SUM)
        for start in range(0, depth, DEPTH):
            k = start + tl.arange(0, DEPTH)
            left = tl.load(
                x + source[:, None] * depth + k[None, :],
                live[:, None] & (k[None, :] < depth),
                other=0.0,
            )
            place = tap.to(number.dtype) * w_tap + k[:, None] * w_row + column * w_column
            right = tl.load(w + place, (k[:, None] < depth) & (column < columns), other=0.0)
            product = tl.dot(
                left.to(SUM), right.to(SUM), product, input_precision=PRECISION, out_dtype=SUM
            )
        scale = scale_of(by_link, by_row, by_input, link, row, source, live, SUM)
        # An infinite weight must not reach the rows that do not use it.
        total += tl.where(live[:, None], scale[:, None] * product, 0.0)
        link += live.to(tl.int64)
        waiting = tl.where(
            link < end, tl.load(taps + link, link < end, other=0).to(tl.int32), tap_count
        )
        tap = tl.min(waiting)
    if bias is not None:
        total += tl.load(bias + column, column < columns, other=0.0).to(SUM)
    tl.store(y + row[:, None] * columns + column, total, (row[:, None] < rows) & (column < columns))


@jit
def _sparse_correlate(
    x: tl.tensor,
    dy: tl.tensor,
    parts: tl.tensor,
    links: tl.tensor,
    rows: tl.tensor,
    ends: tl.tensor,
    inputs: tl.tensor,
    by_link: tl.tensor,
    by_row: tl.tensor,
    by_input: tl.tensor,
    depth: tl.tensor,
    columns: tl.tensor,
    ROWS: tl.constexpr,
    DEPTH: tl.constexpr,
    COLUMNS: tl.constexpr,
    SUM: tl.constexpr,
    PRECISION: tl.constexpr,
    WIDE: tl.constexpr,
) -> None:
    """A tile of the outer products of one bucket: the links of one pass that have one tap."""
    across, down, number = tl.cdiv(columns, COLUMNS), tl.cdiv(depth, DEPTH), program(WIDE)
    column = (number % across * COLUMNS + tl.arange(0, COLUMNS))[None, :]
    k = (number // across % down * DEPTH + tl.arange(0, DEPTH))[:, None]
    bucket = number // across // down
    start, end = tl.load(ends + bucket), tl.load(ends + bucket + 1)
    total = tl.zeros((DEPTH, COLUMNS), SUM)
    while start < end:
        at = start + tl.arange(0, ROWS)
        live = at < end
        link, row = tl.load(links + at, live, other=0), tl.load(rows + at, live, other=0)
        source = tl.load(inputs + link, live, other=0).to(number.dtype)
        left = tl.load(x + source[None, :] * depth + k, live[None, :] & (k < depth), other=0.0)
        right = tl.load(
            dy + row[:, None] * columns + column, live[:, None] & (column < columns), other=0.0
        )
        scale = scale_of(by_link, by_row, by_input, link, row, source, live, SUM)
        total = tl.dot(
            left.to(SUM),
            scale[:, None] * right.to(SUM),
            total,
            input_precision=PRECISION,
            out_dtype=SUM,
        )
        start += ROWS
    tl.store(
        parts + (bucket * depth + k) * columns + column, total, (k < depth) & (column < columns)
    )


@jit
def _add_in_order(
    total: tl.tensor,
    parts: tl.tensor,
    count: tl.tensor,
    size: tl.tensor,
    BLOCK: tl.constexpr,
    WIDE: tl.constexpr,
) -> None:
    at = flat_block(BLOCK, WIDE)
    value, part = tl.load(total + at, at < size), parts + at
    for _ in range(count):
        value += tl.load(part, at < size)
        part += size
    tl.store(total + at, value, at < size)


def _constants(x: Tensor, depth: int, columns: int) -> dict[str, Any]:
    def side(size: int, most: int) -> int:
        return min(max(triton.next_power_of_2(size), 16), most)

    return {
        "ROWS": _ROWS,
        "DEPTH": side(depth, 32),
        "COLUMNS": side(columns, 64 if x.dtype in HALF_TYPES else 32),
        "SUM": tl.float64 if x.dtype == torch.float64 else tl.float32,
        "PRECISION": "tf32" if x.dtype in HALF_TYPES else "ieee",
    }


def _present(*tensors: Tensor) -> list[Tensor | None]:
    return [tensor if len(tensor) else None for tensor in tensors]


def _by_rows(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    y: Tensor,
    rows: tuple[Tensor, ...],
    scales: tuple[Tensor, ...],
) -> None:
    taps, depth, columns = w.shape
    constants = _constants(x, depth, columns)
    if programs := triton.cdiv(len(y), _ROWS) * triton.cdiv(columns, constants["COLUMNS"]):
        sizes = len(y), depth, columns, taps, *w.stride()
        launch(
            _sparse_convolve,
            programs,
            x,
            w,
            bias,
            y,
            *rows,
            *_present(*scales),
            *sizes,
            **constants,
        )


def _ranges(inputs: Tensor, count: int, most: int) -> Iterator[tuple[int, int, Tensor]]:
    """Ranges of the `count` inputs that about `most` links read, and those links."""
    if len(inputs) <= most:
        yield 0, count, torch.arange(len(inputs), device=inputs.device)
        return
    ends = torch.bincount(inputs, minlength=count).cumsum_(0)
    marks = torch.arange(most, len(inputs), most, device=inputs.device)
    # Between tiles, so that the same programs run whatever the limit.
    inner = torch.searchsorted(ends, marks, right=True) // _ROWS * _ROWS
    cuts = sorted({0, *inner.tolist(), count})
    # Looking through the list takes three bytes for each link.
    step = most * _LINK_BYTES // 6
    for first, last in itertools.pairwise(cuts):
        masks = ((part >= first) & (part < last) for part in inputs.split(step))
        yield (
            first,
            last,
            torch.cat([mask.nonzero()[:, 0] + at * step for at, mask in enumerate(masks)]),
        )


def convolve(
    links: Links, x: Tensor, w: Tensor, bias: Tensor | None, y: Tensor, room: int, backward: bool
) -> None:
    """Going `backward`, it transposes as much of the list at a time as there is room for."""
    by_row, by_input = links.factors()
    if not backward:
        _by_rows(x, w, bias, y, links[:3], (links.link_scales, by_row, by_input))
        return
    for first, last, picked in _ranges(links.inputs, len(y), max(room // _LINK_BYTES, _PASS)):
        picked = picked[links.taps[picked].argsort(stable=True)]
        order, splits = grouped(links.inputs[picked].long() - first, last - first)
        picked = picked[order]
        by_link = links.link_scales[picked] if len(links.link_scales) else links.link_scales
        transposed = rows_of(picked, links.splits).int(), links.taps[picked], splits
        _by_rows(x, w, bias, y[first:last], transposed, (by_link, by_input[first:last], by_row))


def correlate(links: Links, x: Tensor, dy: Tensor, dw: Tensor, room: int) -> None:
    """As many passes at a time as there is room for. Their sums are added in the list's order."""
    if not dw.zero_().numel():
        return
    taps, depth, columns = dw.shape
    constants, scales = _constants(x, depth, columns), _present(links.link_scales, *links.factors())
    tiles = triton.cdiv(depth, constants["DEPTH"]) * triton.cdiv(columns, constants["COLUMNS"])
    step = max(1, room // (_PASS * _LINK_BYTES + dw.nbytes)) * _PASS
    for start in range(0, len(links.inputs), step):
        own = links.taps[start : start + step]
        passes = triton.cdiv(len(own), _PASS)
        order, ends = grouped(
            torch.arange(len(own), device=x.device) // _PASS * taps + own, passes * taps
        )
        picked, parts = order.add_(start), dw.new_empty((passes, *dw.shape))
        buckets = picked, rows_of(picked, links.splits), ends, links.inputs
        launch(
            _sparse_correlate,
            passes * taps * tiles,
            x,
            dy,
            parts,
            *buckets,
            *scales,
            depth,
            columns,
            **constants,
        )
        launch_flat(_add_in_order, dw.numel(), dw, parts, passes)
