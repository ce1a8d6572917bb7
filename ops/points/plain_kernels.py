"""The sparse kernels in plain torch, for any device. `cpu.sparse` has the same functions.

A GPU always finds its rulebooks here. It convolves and pools here only if Triton is missing.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from brew.ops.base.spec import widened
from brew.ops.points.neighbour_list import Links, rows_of
from brew.ops.points.voxel_keys import Reach, Sites, coords_of

# How many taps of sites are looked up at a time, and how many links are multiplied.
_MOST_CELLS = 1 << 22
_PASS = 1 << 14


def _windows(keys: Tensor, reach: Reach) -> Iterator[tuple[Tensor, Tensor]]:
    """For some sites at a time, the key that each tap reaches, and whether there is such a cell."""
    for part in keys.split(max(1, _MOST_CELLS // reach.taps)):
        reached, *cells = coords_of(part, reach.size).long()[:, :, None].unbind(1)
        exists = torch.ones_like(reached, dtype=torch.bool)
        for cell, _, size, kernel, dilation, step, to_step, shift in zip(
            cells, *reach[:7], strict=True
        ):
            taps = torch.arange(kernel, device=keys.device)
            place = cell * step + shift + (taps.flip(0) if reach.mirrored else taps) * dilation
            to = place // to_step
            inside = (to * to_step == place) & (to >= 0) & (to < size)
            reached = (reached[:, :, None] * size + to[:, None]).flatten(1)
            exists = (exists[:, :, None] & inside[:, None]).flatten(1)
        yield reached, exists


def reached_keys(sites: Sites, reach: Reach) -> Tensor:
    return torch.cat([keys[exists] for keys, exists in _windows(sites.keys, reach)]).unique()


def link(sites: Sites, others: Sites, reach: Reach) -> tuple[Tensor, Tensor, Tensor]:
    own = sites.keys if sites.order is None else sites.keys.scatter(0, sites.order, sites.keys)
    known = torch.cat([others.keys, others.keys.new_full((1,), -1)])
    inputs, taps, lengths = [], [], [own.new_zeros(1)]
    for keys, exists in _windows(own, reach):
        places = torch.searchsorted(others.keys, keys)
        exists &= known[places] == keys
        row, tap = exists.nonzero().unbind(1)
        found = places[row, tap]
        inputs.append((found if others.order is None else others.order[found]).int())
        taps.append(tap.to(reach.tap_type))
        lengths.append(exists.sum(1))
    return torch.cat(inputs), torch.cat(taps), torch.cat(lengths).cumsum(0)


def _buckets(links: Links) -> Iterator[tuple[int, Tensor, Tensor, Tensor]]:
    """A tap, and the inputs, rows and scales of some of its links."""
    by_row, by_input = links.factors()
    for start in range(0, len(links.inputs), _PASS):
        taps, order = links.taps[start : start + _PASS].sort(stable=True)
        used, counts = taps.unique_consecutive(return_counts=True)
        for tap, picked in zip(used.tolist(), (order + start).split(counts.tolist()), strict=True):
            inputs, rows = links.inputs[picked].long(), rows_of(picked, links.splits)
            scales = links.link_scales.new_ones(len(picked))
            for factors, at in ((links.link_scales, picked), (by_row, rows), (by_input, inputs)):
                scales = scales * factors[at] if len(factors) else scales
            yield tap, inputs, rows, scales[:, None]


def _add_rows(total: Tensor, rows: Tensor, terms: Tensor) -> None:
    # Unlike `index_add_`, this sorts on a GPU, and so repeats bit for bit.
    total.index_put_((rows,), terms.to(total.dtype), accumulate=True)


def _zeros(like: Tensor) -> Tensor:
    return torch.zeros_like(like, dtype=widened(like.dtype))


def convolve(
    links: Links, x: Tensor, w: Tensor, bias: Tensor | None, y: Tensor, room: int, backward: bool
) -> None:
    total = _zeros(y)
    for tap, inputs, rows, scales in _buckets(links):
        sources, targets = (rows, inputs) if backward else (inputs, rows)
        _add_rows(total, targets, (scales * x[sources]) @ w[tap].to(total.dtype))
    y.copy_(total if bias is None else total + bias)


def correlate(links: Links, x: Tensor, dy: Tensor, dw: Tensor, room: int) -> None:
    dw.zero_()
    for tap, inputs, rows, scales in _buckets(links):
        dw[tap] += (scales * x[inputs]).T @ dy[rows].to(dw.dtype)


def column_sums(dy: Tensor) -> Tensor:
    return dy.sum(0, dtype=widened(dy.dtype))


def _rows_and_lengths(inputs: Tensor, splits: Tensor) -> tuple[Tensor, Tensor]:
    rows = rows_of(torch.arange(len(inputs), device=inputs.device), splits)
    return rows, splits.diff().clamp(min=1)[:, None]


def pool(inputs: Tensor, splits: Tensor, x: Tensor, y: Tensor, maximum: bool) -> None:
    (rows, lengths), values, total = _rows_and_lengths(inputs, splits), x[inputs], _zeros(y)
    if maximum:
        places = rows[:, None].expand_as(values)
        y.zero_().scatter_reduce_(0, places, values, "amax", include_self=False)
    else:
        _add_rows(total, rows, values)
        y.copy_(total / lengths)


def pool_gradient(
    inputs: Tensor, splits: Tensor, x: Tensor | None, y: Tensor | None, dy: Tensor, dx: Tensor
) -> None:
    (rows, lengths), total = _rows_and_lengths(inputs, splits), _zeros(dx)
    if x is None or y is None:
        _add_rows(total, inputs, (dy.to(total.dtype) / lengths)[rows])
    else:
        _add_rows(total, inputs, dy[rows].where(x[inputs] == y[rows], 0))
    dx.copy_(total)
