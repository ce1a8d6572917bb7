"""Resizing and padding images."""

from collections.abc import Sequence
from typing import Any, ClassVar, Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from brew.errors import OperatorError
from brew.ops.base.layout import ImageOperator
from brew.ops.base.operator import GradientOperator, register
from brew.ops.base.spec import Shape, ShapeUnknown, Spec
from brew.ops.base.window import Window, WindowOperator


def _picked(x: Tensor, sources: Sequence[Tensor]) -> Tensor:
    """Channels-first `x`, read along each spatial axis at the given positions."""
    for axis, source in enumerate(sources, 2):
        x = x.index_select(axis, source)
    return x


def _unpicked(dy: Tensor, sources: Sequence[Tensor], size: Shape) -> Tensor:
    """The transpose of `_picked`."""
    for axis, (source, n) in enumerate(zip(sources, size, strict=True), 2):
        dy = dy.new_zeros(*dy.shape[:axis], n, *dy.shape[axis + 1 :]).index_add_(axis, source, dy)
    return dy


class _Resize(ImageOperator):
    height_scale: float = 1.0
    width_scale: float = 1.0

    rank: ClassVar[int] = 2

    def factors(self, scales: Tensor | None) -> Sequence[float]:
        return (
            (self.height_scale, self.width_scale) if scales is None else scales.flatten().tolist()
        )

    def resized(self, x: Spec | Tensor, scales: Tensor | None) -> Shape:
        factors = self.factors(scales)
        if not all(0 < factor < np.inf for factor in factors):
            raise OperatorError(f"its scales are {list(factors)}, but expected positive numbers.")
        # In float32, as Caffe2 rounds them.
        size = np.array(self.split_shape(x.shape)[2], np.float32) * np.array(factors, np.float32)
        return tuple(map(int, size))

    def check(self, x: Spec, scales: Spec | None) -> None:
        self.expect_images(x, self.rank)
        if scales is not None:
            scales.expect_size(2, "(the height's factor and the width's)")

    def infer(self, x: Spec, scales: Spec | None = None, *_: Any) -> Spec:
        self.check(x, scales)
        if scales is not None:
            raise ShapeUnknown
        return x.like(self.join_shape(x.shape[0], self.expect_channels(x), self.resized(x, None)))


class _ResizeGradient(_Resize, GradientOperator):
    def infer(self, *specs: Any) -> Spec:
        dy, x = specs[:2]
        scales = specs[2] if len(specs) > 2 else None
        self.check(x, scales)
        size = self.split_shape(dy.shape)[2] if scales else self.resized(x, None)
        dy.expect_shape(self.join_shape(x.shape[0], self.expect_channels(x), size))
        return x.like()


class _Nearest(_Resize):
    def blocks(self, x: Tensor, scales: Tensor | None) -> list[int] | None:
        """If pixels are simply repeated, the result's shape with each axis's repeats apart."""
        (batch, channels, size), factors = self.split_shape(x.shape), self.factors(scales)
        if any(factor < 1 or factor % 1 for factor in factors):
            return None
        pairs = zip(size, map(int, factors), strict=True)
        return [batch, channels, *(each for pair in pairs for each in pair)]

    def sources(self, x: Tensor, scales: Tensor | None) -> list[Tensor]:
        axes = zip(
            self.split_shape(x.shape)[2], self.resized(x, scales), self.factors(scales), strict=True
        )
        sources = []
        for n, m, factor in axes:
            # A tensor, since CUDA divides by a number through its reciprocal, which rounds twice.
            divisor = torch.full((m,), factor, dtype=torch.float32, device=x.device)
            positions = torch.arange(m, dtype=torch.float32, device=x.device) / divisor
            sources.append(positions.long().clamp(max=n - 1))
        return sources


@register("X scales? -> Y")
class ResizeNearest(_Nearest):
    """Images scaled by `height_scale` and `width_scale`, or by the two values of `scales`.

    Sizes are rounded down, and pixel `i` is the input's pixel `floor(i / scale)`.
    """

    def run(self, x: Tensor, scales: Tensor | None = None) -> Tensor:
        images = self.channels_first(x)
        if blocks := self.blocks(x, scales):
            # With no indices, a plan can generate the kernel.
            repeated = images[:, :, *(slice(None), None) * self.rank].expand(blocks)
            return self.in_order(repeated.reshape(*blocks[:2], *self.resized(x, scales)))
        return self.in_order(_picked(images, self.sources(x, scales)))


@register("dY X scales? -> dX")
class ResizeNearestGradient(_Nearest, _ResizeGradient):
    def run(self, dy: Tensor, x: Tensor, scales: Tensor | None = None) -> Tensor:
        if blocks := self.blocks(x, scales):
            repeats = list(range(3, len(blocks), 2))
            return self.in_order(self.channels_first(dy).reshape(blocks).sum(repeats))
        sources, size = self.sources(x, scales), self.split_shape(x.shape)[2]
        return self.in_order(_unpicked(self.channels_first(dy), sources, size))


class _Whole(_Resize):
    scale: int = 2

    def setup(self) -> None:
        self.check_argument("scale", self.scale > 0, "a positive number")
        for name in ("height_scale", "width_scale"):
            self.check_argument(name, getattr(self, name) == 1, "scale in its place")

    def factors(self, scales: Tensor | None) -> Sequence[float]:
        return self.scale, self.scale


@register("X -> Y")
class UpsampleNearest(_Whole, ResizeNearest):
    """Detectron's `ResizeNearest`: each pixel repeated `scale` times along both axes."""


@register("X dY -> dX")
class UpsampleNearestGradient(_Whole, ResizeNearestGradient):
    def infer(self, *specs: Any) -> Spec:
        return super().infer(*specs[::-1])

    def run(self, *tensors: Any, **_: Any) -> Tensor:
        return super().run(*tensors[::-1])


class _Volume(_Resize):
    temporal_scale: float = 1.0

    rank = 3

    def factors(self, scales: Tensor | None) -> Sequence[float]:
        return self.temporal_scale, self.height_scale, self.width_scale


@register("X -> Y")
class ResizeNearest3D(_Volume, ResizeNearest):
    """`ResizeNearest` for volumes, whose first spatial axis is scaled by `temporal_scale`."""


@register("dY X -> dX")
class ResizeNearest3DGradient(_Volume, ResizeNearestGradient):
    pass


@register("X scales? -> Y")
class UpsampleBilinear(_Resize):
    """Images scaled as by `ResizeNearest`, but interpolated, with the corner pixels aligned."""

    def run(self, x: Tensor, scales: Tensor | None) -> Tensor:
        size, images = self.resized(x, scales), self.channels_first(x)
        if not min(size) or not x.numel():
            return self.in_order(images.new_zeros(*images.shape[:2], *size))
        return self.in_order(F.interpolate(images, size, mode="bilinear", align_corners=True))


@register("dY X scales? -> dX")
class UpsampleBilinearGradient(_ResizeGradient):
    def run(self, dy: Tensor, x: Tensor, scales: Tensor | None) -> Tensor:
        if not dy.numel():
            return torch.zeros_like(x)
        dy, shape = self.channels_first(dy), self.channels_first(x).shape
        dx = torch.ops.aten.upsample_bilinear2d_backward(dy, dy.shape[2:], shape, True)
        return self.in_order(dx)


class _Pad(WindowOperator):
    mode: Literal["constant", "reflect", "edge"] = "constant"
    value: float = 0.0

    def setup(self) -> None:
        self.check_argument("legacy_pad", not self.legacy_pad, "0")
        self.rank = len(self.pads) // 2 or 2
        self._pads = self.per_axis("pad", "tlbr", minimum=None)

    def window(self, size: Shape) -> Window:
        ones = (1,) * self.rank
        return Window(size, ones, ones, ones, self._pads[: self.rank], self._pads[self.rank :])

    def check(self, x: Spec, size: Shape) -> None:
        """`size` is that of the images before padding."""
        if min(self.window(size).padded) < 0 or min(size) < (self.mode != "constant"):
            x.fail(f"images that are large enough for the pads {self._pads}")
        if self.mode == "reflect" and any(
            p >= n for p, n in zip(self._pads, size * 2, strict=True)
        ):
            x.fail(f"images larger than the pads {self._pads}, to reflect them")

    def sources(self, size: Shape) -> list[Tensor]:
        window, sources = self.window(size), []
        for n, before, after in zip(size, window.before, window.after, strict=True):
            at = torch.arange(-before, n + after, device=self.device)
            sources.append(
                at.clamp(0, n - 1) if self.mode == "edge" else n - 1 - (n - 1 - at.abs()).abs()
            )
        return sources


@register("X -> Y")
class PadImage(_Pad):
    """Images padded with `value`, their reflection or their edge. A negative pad cuts."""

    def infer(self, x: Spec) -> Spec:
        self.expect_images(x, self.rank)
        batch, channels, size = self.split_shape(x.shape)
        self.check(x, size)
        return x.like(self.join_shape(batch, channels, self.window(size).padded))

    def run(self, x: Tensor) -> Tensor:
        size, images = self.split_shape(x.shape)[2], self.channels_first(x)
        if self.mode == "constant":
            return self.in_order(self.window(size).pad(images, self.value))
        return self.in_order(_picked(images, self.sources(size)))


@register("dY -> dX")
class PadImageGradient(_Pad, GradientOperator):
    def unpadded(self, dy: Spec | Tensor) -> Shape:
        window = self.window_over(dy)
        return tuple(2 * n - padded for n, padded in zip(window.input, window.padded, strict=True))

    def infer(self, dy: Spec) -> Spec:
        self.expect_images(dy, self.rank)
        self.check(dy, self.unpadded(dy))
        return dy.like(self.join_shape(dy.shape[0], self.expect_channels(dy), self.unpadded(dy)))

    def run(self, dy: Tensor) -> Tensor:
        size, images = self.unpadded(dy), self.channels_first(dy)
        if self.mode == "constant":
            return self.in_order(self.window(size).crop(images))
        return self.in_order(_unpicked(images, self.sources(size), size))
