"""Operators that rearrange one tensor's elements, or tell its shape."""

import math
from typing import Any

import torch
from torch import Tensor

from brew.ops.base.arguments import MissingArgument
from brew.ops.base.backward import Backward
from brew.ops.base.operator import ConstantOperator, register
from brew.ops.base.spec import Shape, Spec, matrix_shape, optional_spec
from brew.ops.tensor.moving import Moving, expect_rows


class _View(Moving):
    returns_view = True


class Reshaping(_View):
    """The same elements in the shape that the shape rule gives."""

    def move(self, x: Tensor, *others: Tensor) -> Any:
        return x.reshape(self.infer(Spec.of(x), *map(Spec.of, others)).shape)

    def gradient(self, backward: Backward) -> None:
        inputs = [backward.output_grad(), backward.inputs[0]]
        backward.emit("ResizeLike", inputs, [backward.input_grad()])


@register("X:tensor new_shape:sizes? -> Y old_shape?")
class Reshape(_View):
    """`X` in the shape given by `shape` or the second input. 0 keeps a size; -1 is worked out."""

    shape: tuple[int, ...] | None = None

    def setup(self) -> None:
        if self.shape is None and len(self.definition.input) == 1:
            raise MissingArgument("it needs the argument shape, or the shape as a second input.")

    def resolve(self, x: Spec, new_shape: Spec | None) -> Shape:
        asked = (self.shape or ()) if new_shape is None else new_shape.integers()
        # For an empty tensor 0 means 0, so that its old shape can come back in a gradient.
        sizes = [x.shape[i] if n == 0 and i < x.ndim and x.size else n for i, n in enumerate(asked)]
        if sizes.count(-1) == 1:
            others = -math.prod(sizes)
            sizes[sizes.index(-1)] = x.size // others if others > 0 else 0
        if min(sizes, default=0) < 0 or math.prod(sizes) != x.size:
            x.fail(f"elements that fill the shape {asked}", f"It has {x.size}.")
        return tuple(sizes)

    def infer(self, x: Spec, new_shape: Spec | None) -> tuple[Spec, Spec]:
        dtype = torch.int64 if new_shape is None else new_shape.dtype
        return x.like(self.resolve(x, new_shape)), Spec.holding(x.shape, dtype)

    def move(self, x: Tensor, new_shape: Tensor | None) -> tuple[Tensor, Tensor | None]:
        shape = self.resolve(Spec.of(x), optional_spec(new_shape))
        dtype = torch.int64 if new_shape is None else new_shape.dtype
        return x.reshape(shape), sizes_tensor(x.shape, dtype) if self.wants(1) else None

    def gradient(self, backward: Backward) -> None:
        inputs = [backward.output_grad(), backward.side_output("old_shape")]
        backward.emit("Reshape", inputs, [backward.input_grad(), backward.temporary("dims")])


def sizes_tensor(sizes: Shape, dtype: torch.dtype = torch.int64) -> Tensor:
    # Sizes stay on the host, where they can be read without waiting for the device.
    return torch.tensor(sizes, dtype=dtype)


@register("X:shape -> shape", "Shape")
class ShapeOf(ConstantOperator):
    """The shape of `X` as an int64 vector: all of it, or the sizes of `axes`."""

    axes: tuple[int, ...] = ()

    keeps_storage = True

    def sizes(self, x: Spec) -> Shape:
        return tuple(x.shape[x.axis(axis)] for axis in self.axes) or x.shape

    def infer(self, x: Spec) -> Spec:
        return Spec.holding(self.sizes(x), torch.int64)

    def run(self, x: Any) -> Tensor:
        return sizes_tensor(self.sizes(Spec.of(x)))


@register("X:shape -> size")
class Size(ConstantOperator):
    """The number of elements in `X`, as an int64 scalar."""

    def infer(self, x: Spec) -> Spec:
        return Spec((), torch.int64, reader=lambda: (x.size,))

    def run(self, x: Any) -> Tensor:
        return torch.tensor(Spec.of(x).size)


@register("X:shape* -> Y")
class HasElements(ConstantOperator):
    """Whether any input has an element, as a bool scalar."""

    def infer(self, *inputs: Spec) -> Spec:
        return Spec((), torch.bool)

    def run(self, *inputs: Any) -> Tensor:
        return torch.tensor(any(Spec.of(x).size for x in inputs))


@register("X:shape -> Y")
class IsEmpty(HasElements):
    """Whether `X` has no elements, as a bool scalar."""

    def run(self, *inputs: Any) -> Tensor:
        return ~super().run(*inputs)


@register("X:tensor like:shape -> Y")
class ResizeLike(Reshaping):
    """`X` in the shape of `like`."""

    def infer(self, x: Spec, like: Spec) -> Spec:
        x.expect_size(like.size, f"as {like.label} has")
        return x.like(like.shape)


@register("X:tensor -> Y")
class Flatten(Reshaping):
    """`X` as a matrix whose columns are all axes from `axis` on."""

    axis: int = 1

    def infer(self, x: Spec) -> Spec:
        axis = x.axis(self.axis, extra=self.axis >= 0)
        return x.like(matrix_shape(x.shape, axis))


@register("X:tensor -> Y")
class FlattenToVec(Reshaping):
    """`X` as a vector."""

    def infer(self, x: Spec) -> Spec:
        return x.like([x.size])


@register("X:tensor -> Y")
class ExpandDims(Reshaping):
    """`X` with new axes of size 1, at the positions `dims` of the result."""

    dims: tuple[int, ...]

    def infer(self, x: Spec) -> Spec:
        shape = list(x.shape)
        for axis in sorted({x.axis(dim, extra=len(set(self.dims))) for dim in self.dims}):
            shape.insert(axis, 1)
        return x.like(shape)


@register("X:tensor -> Y")
class Squeeze(Reshaping):
    """`X` without the axes `dims`, which must have size 1."""

    dims: tuple[int, ...]

    def infer(self, x: Spec) -> Spec:
        dropped = {x.axis(dim) for dim in self.dims}
        if any(x.shape[axis] != 1 for axis in dropped):
            x.fail(f"size 1 along the axes {self.dims}")
        return x.like(size for axis, size in enumerate(x.shape) if axis not in dropped)


@register("X:tensor -> Y")
class PrependDim(Reshaping):
    """`X` with its first axis split in two, of which the outer has size `dim_size`."""

    dim_size: int

    def setup(self) -> None:
        self.check_argument("dim_size", self.dim_size > 0, "1 or more")

    def infer(self, x: Spec) -> Spec:
        inner, left = divmod(expect_rows(x), self.dim_size)
        if left:
            x.fail(f"a first axis that is a multiple of dim_size={self.dim_size}")
        return x.like([self.dim_size, inner, *x.shape[1:]])


@register("X:tensor -> Y")
class MergeDim(Reshaping):
    """`X` with its first two axes merged into one."""

    def infer(self, x: Spec) -> Spec:
        return x.like([x.shape[x.axis(1)] * x.shape[0], *x.shape[2:]])


class _Permuting(_View):
    def permutation(self, ndim: int) -> Shape:
        raise NotImplementedError

    def infer(self, x: Spec) -> Spec:
        axes = self.permutation(x.ndim)
        if len(axes) != x.ndim:
            x.fail(f"{len(axes)} axes, to be put in the order {axes}")
        return x.like(x.shape[axis] for axis in axes)

    def move(self, x: Tensor) -> Tensor:
        return x.permute(self.permutation(x.ndim))


@register("X:tensor -> Y")
class Transpose(_Permuting):
    """`X` with its axes in the order `axes`, or reversed."""

    axes: tuple[int, ...] = ()

    def setup(self) -> None:
        is_permutation = sorted(self.axes) == list(range(len(self.axes)))
        self.check_argument("axes", is_permutation, f"each of 0 to {len(self.axes) - 1} once")

    def permutation(self, ndim: int) -> Shape:
        return self.axes or tuple(reversed(range(ndim)))

    def gradient(self, backward: Backward) -> None:
        inverse = [self.axes.index(axis) for axis in range(len(self.axes))] or None
        backward.emit("Transpose", [backward.output_grad()], [backward.input_grad()], axes=inverse)


@register("X:tensor -> Y")
class NCHW2NHWC(_Permuting):
    """Moves the channel axis from second to last."""

    def permutation(self, ndim: int) -> Shape:
        return (0, *range(2, ndim), 1)

    def gradient(self, backward: Backward) -> None:
        backward.emit("NHWC2NCHW", [backward.output_grad()], [backward.input_grad()])


@register("X:tensor -> Y")
class NHWC2NCHW(_Permuting):
    """Moves the channel axis from last to second."""

    def permutation(self, ndim: int) -> Shape:
        return (0, ndim - 1, *range(1, ndim - 1))

    def gradient(self, backward: Backward) -> None:
        backward.emit("NCHW2NHWC", [backward.output_grad()], [backward.input_grad()])
