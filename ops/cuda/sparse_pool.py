"""Pooling over the rows of a neighbour list. Its gradient pools over the transposed list."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from brew.ops.cuda.launch import Tiling, jit, launch, tile_place
from brew.ops.points.neighbour_list import grouped, rows_of

_ELEMENTS = 2048


@jit
def _sparse_pool(
    x: tl.tensor,
    y: tl.tensor,
    inputs: tl.tensor,
    splits: tl.tensor,
    own: tl.tensor,
    maxima: tl.tensor,
    lengths: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    RULE: tl.constexpr,
    ROWS: tl.constexpr,
    LINKS: tl.constexpr,
    COLUMNS: tl.constexpr,
    SUM: tl.constexpr,
    WIDE: tl.constexpr,
) -> None:
    """A tile's axes are rows, links of each row, and channels.

    The rule "ties" adds the values of `x` where `maxima` equals the row's `own` value, and
    "shares" adds them over their `lengths`.
    """
    down, column = tile_place(columns, COLUMNS, WIDE)
    row = (down * ROWS + tl.arange(0, ROWS))[:, None]
    inside, place = (row < rows) & (column < columns), row * columns + column
    start = tl.load(splits + row, row < rows, other=0)
    length = tl.load(splits + row + 1, row < rows, other=0) - start
    total = tl.full((ROWS, COLUMNS), float("-inf") if RULE == "max" else 0.0, SUM)
    done, longest = tl.zeros((), tl.int64), tl.max(length)
    while done < longest:
        step = done + tl.arange(0, LINKS)[None, :]
        source = tl.load(inputs + start + step, step < length, other=0).to(down.dtype)
        live = (step < length)[:, :, None] & (column < columns)[:, None, :]
        at = source[:, :, None] * columns + column[:, None, :]
        value = tl.load(x + at, live, other=0.0).to(SUM)
        if RULE == "max":
            # `tl.max` passes over a NaN, so those are summed apart.
            nans = tl.sum(tl.where(value != value, value, 0.0), 1)
            best = tl.max(tl.where(live, value, float("-inf")), 1)
            total = tl.where(nans != nans, nans, tl.where(best > total, best, total))
        else:
            if RULE == "ties":
                mine = tl.load(own + place, inside, other=0.0).to(SUM)[:, None, :]
                value = tl.where(tl.load(maxima + at, live, other=0.0).to(SUM) == mine, value, 0.0)
            if RULE == "shares":
                value /= tl.load(lengths + source, step < length, other=1).to(SUM)[:, :, None]
            total += tl.sum(value, 1)
        done += LINKS
    if RULE == "mean":
        total /= tl.maximum(length, 1).to(SUM)
    tl.store(y + place, tl.where(length > 0, total, 0.0), inside)


def _reduce(
    rule: str, x: Tensor, y: Tensor, inputs: Tensor, splits: Tensor, *others: Tensor | None
) -> None:
    if not y.numel():
        return
    # Long rows, as in global pooling, get a program each.
    long_rows = len(inputs) > 64 * len(y)
    tiling = Tiling.of(len(y), y.shape[1], _ELEMENTS)
    rows, links = (1, tiling.rows) if long_rows else (tiling.rows, 1)
    launch(
        _sparse_pool,
        triton.cdiv(len(y), rows) * tiling.across,
        x,
        y,
        inputs,
        splits,
        *others,
        *y.shape,
        RULE=rule,
        ROWS=rows,
        LINKS=links,
        COLUMNS=tiling.columns,
        SUM=tl.float64 if x.dtype == torch.float64 else tl.float32,
    )


def pool(inputs: Tensor, splits: Tensor, x: Tensor, y: Tensor, maximum: bool) -> None:
    _reduce("max" if maximum else "mean", x, y, inputs, splits, None, None, None)


def pool_gradient(
    inputs: Tensor, splits: Tensor, x: Tensor | None, y: Tensor | None, dy: Tensor, dx: Tensor
) -> None:
    order, by_input = grouped(inputs.long(), len(dx))
    rule, lengths = ("shares", splits.diff()) if y is None else ("ties", None)
    _reduce(rule, dy, dx, rows_of(order, splits).int(), by_input, x, y, lengths)
