"""Pooling whole pixels over regions of interest."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from brew.ops.base.backward import Backward
from brew.ops.base.operator import GradientOperator, register
from brew.ops.base.spec import Spec
from brew.ops.detection.regions import RegionOperator

# The first pixel of each bin along an axis, and the one past its last.
_Bins = tuple[Any, Any]


def _rounded(numbers: Any) -> Any:
    """Halves go away from zero, as in C."""
    return np.trunc(numbers + np.copysign(0.5, numbers, dtype=np.float64)).astype(numbers.dtype)


def _within(starts: Any, ends: Any, size: int) -> _Bins:
    return starts.clip(0, size).astype(np.int64), ends.clip(0, size).astype(np.int64)


def _emit_gradient(backward: Backward, op_type: str, side_output: str) -> None:
    inputs = [*backward.inputs, backward.side_output(side_output), backward.output_grad()]
    backward.emit_with_arguments(f"{op_type}Gradient", inputs, [backward.input_grad()])


class _Largest(RegionOperator):
    is_test: bool = False

    # Detectron gives it to every kind of pooling.
    ignored_arguments = ("sampling_ratio",)

    def bins(self, start: Any, end: Any, count: int, size: int) -> _Bins:
        # In the boxes' own precision, which decides where a bin ends.
        edges = np.arange(count + 1, dtype=start.dtype) * (
            max(end - start + 1, 1) / type(start)(count)
        )
        return _within(np.floor(edges[:-1]) + start, np.ceil(edges[1:]) + start, size)


@register("X rois -> Y argmaxes?", "RoIPool", "RoIPoolF")
class RoIPool(_Largest):
    """The largest pixel in each of a region's `pooled_h` by `pooled_w` bins, or 0 if there is none.

    A row of `rois` is `(image, x1, y1, x2, y2)`, which is scaled by `spatial_scale` and rounded.
    `argmaxes` has that pixel's place in its plane, or -1.
    """

    def infer(self, x: Spec, rois: Spec) -> tuple[Spec, Spec]:
        y = self.output_spec(x, rois)
        return y, y.like(dtype=torch.int32)

    def run(self, x: Tensor, rois: Tensor) -> tuple[Tensor, Tensor]:
        images = self.channels_first(x)
        (height, width), pixels = images.shape[2:], images.movedim(1, -1).flatten(1, 2).contiguous()
        y = self.blank(images, rois)
        places = torch.full_like(y, -1, dtype=torch.int32)
        for position, image, box in self.rows(images, rois):
            x1, y1, x2, y2 = _rounded(box * box.dtype.type(self.spatial_scale))
            rows, has_rows = _members(self.bins(y1, y2, self.pooled_h, height), x.device)
            columns, has_columns = _members(self.bins(x1, x2, self.pooled_w, width), x.device)
            if has_rows.any() and has_columns.any():
                cells = (rows[:, None, :, None] * width + columns[:, None]).flatten(2)
                largest, at = pixels[image][cells].max(2)
                filled = (has_rows[:, None] & has_columns)[..., None]
                y[position] = largest.where(filled, 0).movedim(-1, 0)
                places[position] = cells.gather(2, at).where(filled, -1).movedim(-1, 0)
        return self.in_order(y), self.in_order(places)

    def gradient(self, backward: Backward) -> None:
        _emit_gradient(backward, self.definition.type, "argmaxes")


def _members(bins: _Bins, device: torch.device) -> tuple[Tensor, Tensor]:
    """Each bin's pixels, with the last repeated to one length; and whether it has any."""
    starts, ends = bins
    members = starts[:, None] + np.arange((ends - starts).max())
    members = np.minimum(members, ends[:, None] - 1).clip(0)
    return torch.tensor(members, device=device), torch.tensor(ends > starts, device=device)


@register("X rois argmaxes:int dY -> dX", "RoIPoolGradient", "RoIPoolFGradient")
class RoIPoolGradient(_Largest, GradientOperator):
    def infer(self, x: Spec, rois: Spec, places: Spec, dy: Spec) -> Spec:
        dy.expect_like(self.output_spec(x, rois))
        places.expect_like(dy)
        return x.like()

    def run(self, x: Tensor, rois: Tensor, places: Tensor, dy: Tensor) -> Tensor:
        images, dy = self.channels_first(x), self.channels_first(dy).flatten(2)
        # The first cell of each plane takes the gradients of empty bins.
        dx = x.new_zeros(*images.shape[:2], 1 + images.shape[2:].numel())
        places = self.safe_indices("argmaxes", places, dx.shape[2] - 1, lowest=-1)
        places = self.channels_first(places).flatten(2)
        for position, image, _ in self.rows(images, rois):
            dx[image].scatter_add_(1, places[position].long() + 1, dy[position])
        return self.in_order(dx[..., 1:].reshape(images.shape))


class _PositionSensitive(RegionOperator):
    group_size: int = 1
    output_dim: int = 1

    def setup(self) -> None:
        super().setup()
        for name in ("group_size", "output_dim"):
            self.check_argument(name, getattr(self, name) > 0, "a positive number")
        self.check_argument("order", self.order == "NCHW", "NCHW")
        for name in ("pooled_h", "pooled_w"):
            self.check_argument(name, getattr(self, name) in (1, self.group_size), "group_size")
        self.pooled_h = self.pooled_w = self.group_size

    def output_spec(self, x: Spec, rois: Spec) -> Spec:
        count, channels, *size = super().output_spec(x, rois).shape
        if channels != self.output_dim * self.group_size**2:
            x.fail(f"{self.output_dim * self.group_size**2} channels (output_dim * group_size**2)")
        return x.like([count, self.output_dim, *size])

    def regions(self, x: Tensor, rois: Tensor) -> Iterator[tuple[int, Tensor, Tensor]]:
        """Each region's position, its part of `x` by bin, and what each pixel counts for there."""
        by_bin = x.unflatten(1, (self.output_dim, self.group_size, self.group_size))
        for position, image, box in self.rows(x, rois):
            corners = (_rounded(box) + np.array([0, 0, 1, 1], box.dtype)) * self.spatial_scale
            (rows, down), (columns, across) = itertools.starmap(
                self.shares, zip(corners[1::-1], corners[:1:-1], x.shape[2:], strict=True)
            )
            shares = torch.tensor(down[:, None, :, None] * across[:, None]).to(x)
            yield position, by_bin[image, ..., rows, columns], shares

    def shares(self, start: Any, end: Any, size: int) -> tuple[slice, Any]:
        step = max(end - start, type(start)(0.1)) / type(start)(self.group_size)
        edges = np.arange(self.group_size + 1, dtype=start.dtype) * step + start
        starts, ends = _within(np.floor(edges[:-1, None]), np.ceil(edges[1:, None]), size)
        pixels = np.arange(starts.min(), ends.max())
        inside = (starts <= pixels) & (pixels < ends)
        return slice(starts.min(), ends.max()), inside / (ends - starts).clip(1)


@register("X rois -> Y channels?")
class PSRoIPool(_PositionSensitive):
    """The mean in each of a region's `group_size` by `group_size` bins, from a channel of its own.

    `X` has such a square of channels for each of `output_dim` results. `channels` says which each
    bin has read. A row of `rois` is `(image, x1, y1, x2, y2)`, rounded and then scaled.
    """

    def infer(self, x: Spec, rois: Spec) -> tuple[Spec, Spec]:
        y = self.output_spec(x, rois)
        return y, y.like(dtype=torch.int32)

    def run(self, x: Tensor, rois: Tensor) -> tuple[Tensor, Tensor]:
        y = self.blank(x, rois, self.output_dim)
        for position, part, shares in self.regions(x, rois):
            y[position] = (part * shares).sum((-2, -1))
        return y, torch.arange(x.shape[1], device=x.device).reshape(y.shape[1:]).expand(y.shape)

    def gradient(self, backward: Backward) -> None:
        _emit_gradient(backward, self.definition.type, "channels")


@register("X rois channels:shape dY -> dX")
class PSRoIPoolGradient(_PositionSensitive, GradientOperator):
    def infer(self, x: Spec, rois: Spec, channels: Spec, dy: Spec) -> Spec:
        dy.expect_like(self.output_spec(x, rois))
        return x.like()

    def run(self, x: Tensor, rois: Tensor, channels: Tensor, dy: Tensor) -> Tensor:
        dx = x.new_zeros(x.shape)
        for position, part, shares in self.regions(dx, rois):
            part += dy[position, ..., None, None] * shares
        return dx
