"""What works along axes: reductions, running sums, rankings and normalisations."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from brew.ops.base.spec import Shape, Spec
from brew.ops.math.reduce import divided
from brew.ops.standard.defining import like_first, standard


def _axes(x: Spec, axes: Shape | None, noop_with_empty_axes: bool) -> list[int]:
    listed = sorted(set(map(x.axis, axes or ())))
    return listed or ([] if noop_with_empty_axes else list(range(x.ndim)))


def _reduced(
    _: Any, x: Spec, axes: Shape | None, *, keepdims: bool, noop_with_empty_axes: bool
) -> Spec:
    gone = _axes(x, axes, noop_with_empty_axes)
    return x.wide(1 if i in gone else n for i, n in enumerate(x.shape) if keepdims or i not in gone)


def _reduction(name: str, reduce: Callable[[Tensor, list[int]], Tensor]) -> None:
    """`reduce` keeps the axes."""

    @standard(f"Reduce{name}", "X:tensor axes:sizes? -> Y", _reduced)
    def function(
        x: Tensor, axes: Shape | None, *, keepdims: bool = True, noop_with_empty_axes: bool = False
    ) -> Tensor:
        gone = _axes(Spec.of(x, "input X"), axes, noop_with_empty_axes)
        y = reduce(x, gone) if gone else x
        return y if keepdims else y.squeeze(gone)


def _extreme(x: Tensor, axes: list[int], largest: bool) -> Tensor:
    if x.numel():
        return x.amax(axes, True) if largest else x.amin(axes, True)
    if x.dtype == torch.bool or x.is_floating_point():
        low, high = (0, 1) if x.dtype == torch.bool else (-math.inf, math.inf)
    else:
        low, high = torch.iinfo(x.dtype).min, torch.iinfo(x.dtype).max
    return x.new_full(x.sum(axes, True).shape, low if largest else high)


def _mean(x: Tensor, axes: list[int]) -> Tensor:
    return divided(x.sum(axes, True), math.prod(x.shape[axis] for axis in axes))


def _product(x: Tensor, axes: list[int]) -> Tensor:
    for axis in axes:
        x = x.prod(axis, True)
    return x


_reduction("Sum", lambda x, axes: x.sum(axes, True))
_reduction("Mean", _mean)
_reduction("Prod", _product)
_reduction("Max", lambda x, axes: _extreme(x, axes, True))
_reduction("Min", lambda x, axes: _extreme(x, axes, False))
_reduction("LogSumExp", lambda x, axes: x.logsumexp(axes, True))


def _place(_: Any, x: Spec, *, axis: int, keepdims: bool, select_last_index: bool) -> Spec:
    y = _reduced(None, x, (axis,), keepdims=keepdims, noop_with_empty_axes=False)
    return y.like(dtype=torch.int64)


def _finding(name: str, find: Callable[..., Tensor]) -> None:
    @standard(name, "X:number -> Y", _place, constant=True)
    def function(
        x: Tensor, *, axis: int = 0, keepdims: bool = True, select_last_index: bool = False
    ) -> Tensor:
        if select_last_index:
            return x.shape[axis] - 1 - find(x.flip(axis), axis, keepdims)
        return find(x, axis, keepdims)


_finding("ArgMax", torch.argmax)
_finding("ArgMin", torch.argmin)


def _running(name: str, accumulate: Callable[..., Tensor], neutral: int) -> None:
    @standard(name, "X:number axis:sizes -> Y", like_first)
    def function(
        x: Tensor, axes: Shape, *, exclusive: bool = False, reverse: bool = False
    ) -> Tensor:
        (axis,) = axes
        x = x.flip(axis) if reverse else x
        if exclusive and x.numel():
            first = torch.full_like(x.narrow(axis, 0, 1), neutral)
            x = torch.cat([first, x.narrow(axis, 0, x.shape[axis] - 1)], axis)
        y = accumulate(x, axis, dtype=x.dtype)
        return y.flip(axis) if reverse else y


_running("CumSum", torch.cumsum, 0)
_running("CumProd", torch.cumprod, 1)


@standard("TopK", "X:number k:sizes -> values indices?")
def _best(
    x: Tensor, k: Shape, *, axis: int = -1, largest: bool = True, sorted: bool = True
) -> list[Tensor]:
    # Of equal values the first comes first, which torch's own `topk` does not promise.
    return [y.narrow(axis, 0, *k) for y in x.sort(stable=True, dim=axis, descending=largest)]


@standard("Softmax", "X -> Y", like_first)
def _softmax(x: Tensor, *, axis: int = -1) -> Tensor:
    return x.softmax(axis)


@standard("LogSoftmax", "X -> Y", like_first)
def _log_softmax(x: Tensor, *, axis: int = -1) -> Tensor:
    return x.log_softmax(axis)


@standard("Hardmax", "X -> Y", like_first, constant=True)
def _hardmax(x: Tensor, *, axis: int = -1) -> Tensor:
    return torch.zeros_like(x).scatter(axis, x.argmax(axis, True), 1)


@standard("LpNormalization", "X -> Y", like_first)
def _unit_length(x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    length = torch.linalg.vector_norm(x, p, axis, True)
    return x / length.masked_fill(length == 0, 1)
