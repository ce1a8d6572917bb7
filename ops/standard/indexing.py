"""Reading and writing elements by index, and finding them."""

from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from brew.ops.base.spec import Shape, Spec
from brew.ops.standard.defining import by_data, like_first, standard

Reduction = Literal["none", "add", "mul", "max", "min"]

_IN_TORCH = {"add": "sum", "mul": "prod", "max": "amax", "min": "amin"}


def _from_front(indices: Tensor, size: int) -> Tensor:
    return torch.where(indices < 0, indices + size, indices).long()


@standard("GatherElements", "X:tensor indices:int -> Y", lambda _, x, at, axis: x.like(at.shape))
def _gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return x.gather(axis, _from_front(indices, x.shape[axis]))


@standard("ScatterElements", "X:tensor indices:int updates:tensor -> Y", like_first)
def _scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: Reduction = "none"
) -> Tensor:
    indices = _from_front(indices, x.shape[axis])
    if reduction == "none":
        return x.scatter(axis, indices, updates)
    return x.scatter_reduce(axis, indices, updates, _IN_TORCH[reduction])


def _gathered(_: Any, x: Spec, indices: Spec, *, batch_dims: int) -> Spec:
    return x.like([*indices.shape[:-1], *x.shape[batch_dims + indices.shape[indices.axis(-1)] :]])


@standard("GatherND", "X:tensor indices:int -> Y", _gathered)
def _gather_slices(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    batch = (
        torch.arange(size, device=x.device).reshape(size, *[1] * (indices.ndim - 2 - axis))
        for axis, size in enumerate(x.shape[:batch_dims])
    )
    return x[*batch, *indices.long().unbind(-1)]


@standard("ScatterND", "X:tensor indices:int updates:tensor -> Y", like_first)
def _scatter_slices(
    x: Tensor, indices: Tensor, updates: Tensor, *, reduction: Reduction = "none"
) -> Tensor:
    at = indices.long().unbind(-1)
    if reduction in ("none", "add"):
        return x.index_put(at, updates, accumulate=reduction == "add")
    places = torch.arange(x.numel(), device=x.device).reshape(x.shape)[at].flatten()
    flat = x.flatten().scatter_reduce(0, places, updates.flatten(), _IN_TORCH[reduction])
    return flat.reshape(x.shape)


@standard("OneHot", "indices:any depth:settings values:tensor -> Y")
def _one_hot(indices: Tensor, depth: Shape, values: Tensor, *, axis: int = -1) -> Tensor:
    classes = torch.arange(int(*depth), device=indices.device)
    is_hot = _from_front(indices.long(), len(classes))[..., None] == classes
    return torch.where(is_hot, values[1], values[0]).movedim(-1, axis)


@standard("ReverseSequence", "X:tensor lengths:int -> Y", like_first)
def _reversed(x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0) -> Tensor:
    x = x.movedim(time_axis, 0)
    steps, batch = (torch.arange(size, device=x.device) for size in x.shape[:2])
    steps = torch.where(steps[:, None] < lengths, lengths - 1 - steps[:, None], steps[:, None])
    return x[steps, batch].movedim(0, time_axis)


@standard("Compress", "X:tensor condition:any -> Y", by_data)
def _compressed(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    return (x.flatten() if axis is None else x).index_select(axis or 0, condition.nonzero()[:, 0])


@standard("NonZero", "X:tensor -> Y", by_data, constant=True)
def _nonzero(x: Tensor) -> Tensor:
    return x.nonzero().T


@standard("Unique", "X:tensor -> Y indices? inverse? counts?", by_data, constant=True)
def _unique(x: Tensor, *, axis: int | None = None, sorted: bool = True) -> list[Tensor]:
    y, first, inverse, counts = np.unique(x.cpu().numpy(), True, True, True, axis)
    order = np.arange(len(first)) if sorted else first.argsort()
    found = y.take(order, axis), first[order], order.argsort()[inverse.ravel()], counts[order]
    return [torch.from_numpy(each).to(x.device) for each in found]


@standard(
    "NonMaxSuppression",
    "boxes scores most:sizes? overlap:settings? least:settings? -> Y",
    by_data,
    constant=True,
)
def _best_boxes(
    boxes: Tensor,
    scores: Tensor,
    most: Shape | None,
    overlap: tuple[float] | None,
    least: tuple[float] | None,
    *,
    center_point_box: bool = False,
) -> Tensor:
    a, b = np.split(boxes.cpu().numpy(), 2, -1)
    low, high = (a - b / 2, a + b / 2) if center_point_box else (np.minimum(a, b), np.maximum(a, b))
    areas, ranks, kept = (high - low).prod(-1), scores.cpu().numpy(), []
    for image, kind in np.ndindex(*ranks.shape[:2]):
        own, lows, highs, sizes = ranks[image, kind], low[image], high[image], areas[image]
        left = np.argsort(-own, kind="stable")
        left = left[own[left] > least[0]] if least else left
        for _ in range(min(most[0] if most else 0, len(left))):
            if not len(left):
                break
            best, left = left[0], left[1:]
            kept.append([image, kind, int(best)])
            sides = np.minimum(highs[left], highs[best]) - np.maximum(lows[left], lows[best])
            shared = sides.clip(0).prod(-1)
            with np.errstate(invalid="ignore"):
                shares = shared / (sizes[left] + sizes[best] - shared)
            left = left[~(shares > (overlap[0] if overlap else 0))]
    return torch.tensor(kept, dtype=torch.int64, device=boxes.device).reshape(-1, 3)
