"""Reshaping, slicing, padding and rearranging."""

import math
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from brew.errors import OperatorError
from brew.ops.base.operator import GradientOperator, Operator, register
from brew.ops.base.spec import Shape, Spec, optional_spec
from brew.ops.standard.defining import like_first, standard
from brew.ops.tensor.reshape import Reshaping


@register("X:tensor shape:sizes -> Y")
class ONNXReshape(Reshaping):
    """ONNX's `Reshape`. Unlike Caffe2's, it lets 0 keep a size of an empty tensor too."""

    allowzero: bool = False

    def infer(self, x: Spec, shape: Spec) -> Spec:
        asked = shape.integers()
        sizes = [n if n or self.allowzero else x.shape[x.axis(i)] for i, n in enumerate(asked)]
        if sizes.count(-1) == 1 and (others := -math.prod(sizes)) > 0:
            sizes[sizes.index(-1)] = x.size // others
        if min(sizes, default=0) < 0 or math.prod(sizes) != x.size:
            x.fail(f"elements that fill the shape {asked}", f"It has {x.size}.")
        return x.like(sizes)


@register("X:tensor axes:sizes? -> Y")
class ONNXSqueeze(Reshaping):
    """ONNX's `Squeeze`."""

    def infer(self, x: Spec, axes: Spec | None) -> Spec:
        ones = {axis for axis, size in enumerate(x.shape) if size == 1}
        dropped = set(map(x.axis, () if axes is None else axes.integers())) or ones
        if not dropped <= ones:
            x.fail(f"size 1 along the axes {sorted(dropped)}")
        return x.like(size for axis, size in enumerate(x.shape) if axis not in dropped)

    def move(self, x: Tensor, *others: Tensor) -> Tensor:
        return x.reshape(self.infer(Spec.of(x), *map(optional_spec, others)).shape)


@register("X:tensor axes:sizes -> Y")
class ONNXUnsqueeze(Reshaping):
    """ONNX's `Unsqueeze`."""

    def infer(self, x: Spec, axes: Spec) -> Spec:
        shape = list(x.shape)
        for axis in sorted(x.axis(each, extra=axes.size) for each in axes.integers()):
            shape.insert(axis, 1)
        return x.like(shape)


class _Slicing(Operator):
    keeps_storage = True

    def ranges(self, x: Spec, *bounds: Spec | None) -> list[range]:
        """The positions that are taken along each axis."""
        starts, ends, axes, steps = (each and each.integers() for each in bounds)
        ranges = [range(size) for size in x.shape]
        axes, steps = axes or tuple(range(len(starts or ()))), steps or (1,) * len(starts or ())
        if 0 in steps or not len(starts or ()) == len(ends or ()) == len(axes) == len(steps):
            raise OperatorError(f"it has starts {starts}, ends {ends} and steps {steps}.")
        for start, end, axis, step in zip(starts or (), ends or (), axes, steps, strict=True):
            size = x.shape[x.axis(axis)]
            # Going backwards, ONNX takes a start that lies before the first element for that one.
            ranges[axis] = range(size)[max(start, -size) : end : step]
        return ranges

    def piece(self, x: Spec, *bounds: Spec | None) -> Spec:
        return x.like(map(len, self.ranges(x, *bounds)))

    def located(self, x: Tensor, bounds: Any) -> tuple[Tensor, list[int]]:
        """A view of the elements that are taken, and the axes along which it is backwards."""
        ranges = self.ranges(Spec.of(x), *map(optional_spec, bounds))
        rising = (each[:: 1 if each.step > 0 else -1] or range(0) for each in ranges)
        view = x[tuple(slice(each.start, each.stop, min(each.step, 2**31)) for each in rising)]
        return view, [axis for axis, each in enumerate(ranges) if each.step < 0]


@register("X:tensor starts:sizes ends:sizes axes:sizes? steps:sizes? -> Y")
class ONNXSlice(_Slicing):
    """ONNX's `Slice`."""

    def infer(self, x: Spec, *bounds: Spec | None) -> Spec:
        return self.piece(x, *bounds)

    def run(self, x: Tensor, *bounds: Tensor | None) -> Tensor:
        view, backwards = self.located(x, bounds)
        return view.flip(backwards) if backwards else view


@register("dY X:shape starts:sizes ends:sizes axes:sizes? steps:sizes? -> dX")
class ONNXSliceGradient(_Slicing, GradientOperator):
    def infer(self, dy: Spec, x: Spec, *bounds: Spec | None) -> Spec:
        dy.expect_like(self.piece(x, *bounds))
        return dy.like(x.shape)

    def run(self, dy: Tensor, x: Tensor, *bounds: Tensor | None) -> Tensor:
        view, backwards = self.located(dx := dy.new_zeros(x.shape), bounds)
        view.copy_(dy.flip(backwards))
        return dx


def _sides(x: Spec, pads: Shape, axes: Shape | None) -> dict[int, tuple[int, int]]:
    listed = list(map(x.axis, axes or range(x.ndim)))
    if len(pads) != 2 * len(listed):
        raise OperatorError(f"it has the pads {pads} for {len(listed)} axes.")
    given = {axis: (pads[at], pads[at + len(listed)]) for at, axis in enumerate(listed)}
    return {axis: given.get(axis, (0, 0)) for axis in range(x.ndim)}


def _padded_spec(_: Any, x: Spec, pads: Shape, __: Any, axes: Shape | None, *, mode: str) -> Spec:
    shape = [x.shape[axis] + sum(both) for axis, both in _sides(x, pads, axes).items()]
    if min(shape, default=0) < 0:
        x.fail(f"a shape that is large enough for the pads {pads}")
    return x.like(shape)


@standard("Pad", "X:tensor pads:sizes value:any? axes:sizes? -> Y", _padded_spec)
def _padded(
    x: Tensor,
    pads: Shape,
    value: Tensor | None,
    axes: Shape | None,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
) -> Tensor:
    sides = _sides(Spec.of(x), pads, axes)
    if mode == "constant":
        amounts = [side for both in reversed(sides.values()) for side in both]
        # torch would cut first, and then may have too little to cut from.
        x = F.pad(x, [max(n, 0) for n in amounts], value=0 if value is None else value.item())
        return F.pad(x, [min(n, 0) for n in amounts]) if min(amounts, default=0) < 0 else x
    for axis, (before, after) in sides.items():
        if before or after:
            x = x.narrow(axis, max(-before, 0), x.shape[axis] + min(before, 0) + min(after, 0))
            size = x.shape[axis]
            at = torch.arange(-max(before, 0), size + max(after, 0), device=x.device)
            if mode == "reflect":
                at = size - 1 - (at % max(2 * size - 2, 1) - size + 1).abs()
            x = x.index_select(axis, at % size if mode == "wrap" else at.clamp(0, size - 1))
    return x


@standard("DepthToSpace", "X:tensor -> Y")
def _depth_to_space(x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    if mode == "DCR":
        blocks = x.unflatten(1, (blocksize, blocksize, -1)).permute(0, 3, 4, 1, 5, 2)
    else:
        blocks = x.unflatten(1, (-1, blocksize, blocksize)).permute(0, 1, 4, 2, 5, 3)
    return blocks.reshape(*blocks.shape[:2], x.shape[2] * blocksize, x.shape[3] * blocksize)


@standard("SpaceToDepth", "X:tensor -> Y")
def _space_to_depth(x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    blocks = x.unflatten(3, (-1, blocksize)).unflatten(2, (-1, blocksize))
    return blocks.permute(0, *((3, 5, 1) if mode == "DCR" else (1, 3, 5)), 2, 4).flatten(1, 3)


@standard("Trilu", "X:tensor k:sizes? -> Y", like_first)
def _triangle(x: Tensor, k: Shape | None, *, upper: bool = True) -> Tensor:
    return x.triu(*k or ()) if upper else x.tril(*k or ())


@standard("EyeLike", "X:tensor -> Y", like_first, constant=True)
def _identity_matrix(x: Tensor, *, k: int = 0) -> Tensor:
    return torch.ones_like(x).triu(k).tril(k)
