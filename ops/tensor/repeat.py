"""Repeating a tensor, and reordering it in blocks."""

import math
from typing import Any

from torch import Tensor

from brew.errors import OperatorError
from brew.ops.base.arguments import MissingArgument
from brew.ops.base.backward import Backward
from brew.ops.base.layout import ImageOperator
from brew.ops.base.operator import GradientOperator, Operator, register
from brew.ops.base.spec import Shape, Spec, optional_spec
from brew.ops.tensor.moving import Moving, expect_vector, single_integer


class _Tiling(Operator):
    tiles: int | None = None
    axis: int = 0

    def setup(self) -> None:
        if self.tiles is None and len(self.definition.input) == 1:
            raise MissingArgument("it needs the argument tiles, or tiles as a second input.")

    def tiling(self, x: Spec, tiles: Spec | None, axis: Spec | None) -> tuple[int, int]:
        count = (self.tiles or 0) if tiles is None else single_integer(tiles)
        if count < 0:
            raise OperatorError(f"tiles is {count}, but expected 0 or more.")
        return count, x.axis(self.axis if axis is None else single_integer(axis))


@register("X:tensor tiles:sizes? axis:sizes? -> Y")
class Tile(_Tiling, Moving):
    """`tiles` copies of `X`, joined along `axis`. Both are arguments or inputs."""

    def infer(self, x: Spec, tiles: Spec | None, axis: Spec | None) -> Spec:
        count, along = self.tiling(x, tiles, axis)
        return x.like(n * count if i == along else n for i, n in enumerate(x.shape))

    def move(self, x: Tensor, *given: Tensor | None) -> Tensor:
        count, along = self.tiling(Spec.of(x), *map(optional_spec, given))
        return x.repeat([count if i == along else 1 for i in range(x.ndim)])


@register("dY tiles:sizes? axis:sizes? -> dX")
class TileGradient(_Tiling, GradientOperator):
    def infer(self, dy: Spec, tiles: Spec | None, axis: Spec | None) -> Spec:
        count, along = self.tiling(dy, tiles, axis)
        if not count or dy.shape[along] % count:
            dy.fail(f"an axis {along} that splits into {count} tiles")
        return dy.like(n // count if i == along else n for i, n in enumerate(dy.shape))

    def run(self, dy: Tensor, *given: Tensor | None) -> Tensor:
        count, along = self.tiling(Spec.of(dy), *map(optional_spec, given))
        return dy.unflatten(along, (count, dy.shape[along] // count)).sum(along)


@register("X:tensor repeats:sizes -> Y")
class NumpyTile(Moving):
    """`X` repeated along each axis as often as `repeats` says."""

    def infer(self, x: Spec, repeats: Spec) -> Spec:
        repeats.expect_shape([x.ndim], f"(one for each axis of {x.label})")
        if min(repeats.integers(), default=0) < 0:
            repeats.fail("numbers that are not negative")
        return x.like(map(math.prod, zip(x.shape, repeats.integers(), strict=True)))

    def move(self, x: Tensor, repeats: Tensor) -> Tensor:
        return x.repeat(repeats.tolist())


@register("X:tensor shape:sizes -> Y")
class Expand(Moving):
    """`X` broadcast against `shape` by numpy's rules. -1 keeps a size."""

    def expanded(self, x: Spec, shape: Spec) -> Shape:
        ndim = max(x.ndim, expect_vector(shape))
        own, asked = ((1,) * (ndim - len(each)) + each for each in (x.shape, shape.integers()))
        pairs = list(zip(own, asked, strict=True))
        if any(m < -1 or (n != 1 and m not in (n, 1, -1)) for n, m in pairs):
            x.fail(f"a shape that broadcasts against {shape.integers()}")
        return tuple(n if m in (1, -1) else m for n, m in pairs)

    def infer(self, x: Spec, shape: Spec) -> Spec:
        return x.like(self.expanded(x, shape))

    def move(self, x: Tensor, shape: Tensor) -> Tensor:
        return x.expand(self.expanded(Spec.of(x), Spec.of(shape))).contiguous()


@register("dY X:shape -> dX")
class ExpandGradient(GradientOperator):
    def infer(self, dy: Spec, x: Spec) -> Spec:
        pairs = zip(x.shape[::-1], dy.shape[::-1], strict=False)
        if x.ndim > dy.ndim or any(n not in (1, m) for n, m in pairs):
            dy.fail(f"a shape that {x.label}, of shape {x.shape}, broadcasts to")
        return dy.like(x.shape)

    def run(self, dy: Tensor, x: Tensor) -> Tensor:
        return dy.sum_to_size(x.shape)


@register("X:tensor -> Y")
class ChannelShuffle(ImageOperator):
    """Interleaves the `group` groups of channels: the first of each, then the second, and so on."""

    group: int = 1

    keeps_storage = True
    ignored_arguments = ("kernel", "kernels", "stride", "pad")

    def setup(self) -> None:
        self.check_argument("group", self.group > 0, "1 or more")

    def infer(self, x: Spec) -> Spec:
        if self.expect_channels(x) % self.group:
            x.fail(f"channels that divide into group={self.group} groups")
        return x.like()

    def grid(self, channels: int) -> tuple[int, int]:
        """The channels as the matrix that is to be transposed."""
        return self.group, channels // self.group

    def run(self, x: Tensor) -> Tensor:
        axis = 1 if self.order == "NCHW" else x.ndim - 1
        grid = x.unflatten(axis, self.grid(x.shape[axis]))
        return grid.transpose(axis, axis + 1).flatten(axis, axis + 1)


@register("dY -> dX")
class ChannelShuffleGradient(ChannelShuffle, GradientOperator):
    def grid(self, channels: int) -> tuple[int, int]:
        return channels // self.group, self.group


class _Blocks(ImageOperator):
    block_size: int = 2
    pad: int = 0

    keeps_storage = True

    def setup(self) -> None:
        self.check_argument("block_size", self.block_size > 0, "1 or more")
        self.check_argument("pad", self.pad >= 0, "0 or more")

    def unpadded(self, height: int, width: int) -> tuple[Any, ...]:
        return ..., slice(self.pad, height - self.pad), slice(self.pad, width - self.pad)

    def gradient(self, backward: Backward) -> None:
        inverse = "BatchToSpace" if isinstance(self, SpaceToBatch) else "SpaceToBatch"
        backward.emit_with_arguments(inverse, [backward.output_grad()], [backward.input_grad()])


@register("X:tensor -> Y")
class SpaceToBatch(_Blocks):
    """Pads images by `pad`, then makes a batch of each position within a square of `block_size`."""

    def infer(self, x: Spec) -> Spec:
        self.expect_images(x, 2)
        batch, channels, spatial = self.split_shape(x.shape)
        padded, block = [n + 2 * self.pad for n in spatial], self.block_size
        if any(n % block for n in padded):
            x.fail(f"a height and width that, with pad={self.pad}, are multiples of {block}")
        return x.like(self.join_shape(batch * block**2, channels, [n // block for n in padded]))

    def run(self, x: Tensor) -> Tensor:
        batch, channels, spatial = self.split_shape(x.shape)
        (height, width), block = (n + 2 * self.pad for n in spatial), self.block_size
        padded = x.new_zeros(batch, channels, height, width)
        padded[self.unpadded(height, width)] = self.channels_first(x)
        grid = padded.view(batch, channels, height // block, block, width // block, block)
        return self.in_order(grid.permute(3, 5, 0, 1, 2, 4).flatten(0, 2))


@register("X:tensor -> Y")
class BatchToSpace(_Blocks):
    """The inverse of `SpaceToBatch`."""

    def infer(self, x: Spec) -> Spec:
        self.expect_images(x, 2)
        batch, channels, spatial = self.split_shape(x.shape)
        cropped = [n * self.block_size - 2 * self.pad for n in spatial]
        if batch % self.block_size**2:
            x.fail(f"a batch size that is a multiple of {self.block_size**2} (block_size squared)")
        if min(cropped) < 0:
            x.fail(f"images that are large enough to lose pad={self.pad} on each side")
        return x.like(self.join_shape(batch // self.block_size**2, channels, cropped))

    def run(self, x: Tensor) -> Tensor:
        block = self.block_size
        grid = self.channels_first(x).unflatten(0, (block, block, len(x) // block**2))
        padded = grid.permute(2, 3, 4, 0, 5, 1).flatten(4).flatten(2, 3)
        return self.in_order(padded[self.unpadded(*padded.shape[2:])].contiguous())
