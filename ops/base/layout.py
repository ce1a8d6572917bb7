"""How axes lie in memory, the two orders of images, and the channels-last memory of kernels.

A blob's shape always follows its operator's `order`. Its strides are free, so an NCHW blob
can lie channels-last in memory and pass from one tuned kernel to the next uncopied.
"""

from collections.abc import Iterable, Sequence
from typing import Literal

from torch import Tensor

from brew.ops.base.operator import Operator
from brew.ops.base.spec import Shape, Spec

Order = Literal["NCHW", "NHWC"]
# A tensor's axes as they lie in memory, the outermost first. None is their own order.
Layout = tuple[int, ...] | None


def strides_of(shape: Sequence[int], layout: Layout = None) -> Shape:
    strides, stride = [0] * len(shape), 1
    for axis in reversed(range(len(shape)) if layout is None else layout):
        strides[axis], stride = stride, stride * shape[axis]
    return tuple(strides)


def layout_of(strides: Sequence[int]) -> Layout:
    return tuple(sorted(range(len(strides)), key=lambda axis: -strides[axis]))


def reshaped_layout(shape: Shape, layout: Layout, new_shape: Shape) -> Layout:
    """The layout in which the same memory has a new shape, if there is one but the plain one."""
    axes = [axis for axis in zip(shape, strides_of(shape, layout), strict=True) if axis[0] > 1]
    if axes == sorted(axes, key=lambda axis: -axis[1]):
        return None
    strides, left, stride = list[int](), 1, 1
    for size in reversed(new_shape):
        if left == 1 < size:
            left, stride = axes.pop()
        while left % size:
            # Axes can be joined only if one runs on into the other.
            outer, outer_stride = axes.pop()
            if outer_stride != left * stride:
                return None
            left *= outer
        strides.append(stride)
        left, stride = left // size, stride * size
    return layout_of(strides[::-1])


def channels_last(x: Tensor) -> Tensor:
    """An NCHW tensor in channels-last memory, copied only if it is not there already."""
    n, c, h, w = x.shape
    # With one channel both layouts are the same memory, and torch goes by the strides.
    return x.permute(0, 2, 3, 1).contiguous().as_strided((n, c, h, w), (h * w * c, 1, w * c, c))


class ImageOperator(Operator):
    """Base of operators on a batch with a channel axis and any number of spatial axes."""

    order: Order = "NCHW"

    def channels_first(self, x: Tensor) -> Tensor:
        return x if self.order == "NCHW" else x.movedim(-1, 1)

    def in_order(self, x: Tensor) -> Tensor:
        """The inverse of `channels_first`."""
        return x if self.order == "NCHW" else x.movedim(1, -1)

    def split_shape(self, shape: Shape) -> tuple[int, int, Shape]:
        """Batch size, channels and spatial sizes."""
        if self.order == "NCHW":
            return shape[0], shape[1], tuple(shape[2:])
        return shape[0], shape[-1], tuple(shape[1:-1])

    def join_shape(self, batch: int, channels: int, spatial: Iterable[int]) -> Shape:
        return (batch, channels, *spatial) if self.order == "NCHW" else (batch, *spatial, channels)

    def expect_images(self, x: Spec, spatial_axes: int) -> None:
        if x.ndim != spatial_axes + 2:
            spatial = list("DHW"[-spatial_axes:]) if spatial_axes <= 3 else ["..."]
            axes = ["N", "C", *spatial] if self.order == "NCHW" else ["N", *spatial, "C"]
            hint = "If it is one image, add the batch axis: image[None]."
            x.fail(
                f"{spatial_axes + 2} axes ({', '.join(axes)})", hint * (x.ndim == spatial_axes + 1)
            )

    def expect_channels(self, x: Spec) -> int:
        if x.ndim < 2:
            x.fail("a batch axis and a channel axis")
        return self.split_shape(x.shape)[1]

    def check_per_channel(self, x: Spec, *vectors: Spec | None) -> None:
        channels = self.expect_channels(x)
        for vector in filter(None, vectors):
            vector.expect_shape([channels], f"for {x.label}, which is {x} in order {self.order}")

    def per_channel(self, values: Tensor, x: Tensor) -> Tensor:
        """One value per channel, shaped to broadcast against `x`."""
        return values.reshape(self.join_shape(1, -1, [1] * (x.ndim - 2)))

    def other_axes(self, x: Tensor) -> list[int]:
        """Every axis but the channels'."""
        return [0, *range(2, x.ndim)] if self.order == "NCHW" else list(range(x.ndim - 1))

    def channels_last(self, images: Spec) -> Layout:
        return (0, *range(2, images.ndim), 1) if self.order == "NCHW" else None
