"""Joining tensors, splitting them and cutting pieces out."""

from collections.abc import Iterator

import torch
from torch import Tensor

from brew.errors import OperatorError
from brew.ops.base.backward import Backward
from brew.ops.base.layout import Order
from brew.ops.base.operator import GradientOperator, register
from brew.ops.base.segments import Segmented
from brew.ops.base.spec import Shape, ShapeUnknown, Spec, optional_spec
from brew.ops.base.unread import Selective
from brew.ops.math.arithmetic import common_type
from brew.ops.tensor.moving import Moving, expect_vector
from brew.ops.tensor.reshape import sizes_tensor


class _AlongAxis(Moving):
    """The axis is `axis`, or else the channels' in `order`."""

    axis: int | None = None
    add_axis: bool = False
    order: Order = "NCHW"

    def along(self, ndim: int) -> int:
        """The axis, when the joined tensor has `ndim` axes."""
        if self.axis is not None:
            return self.axis
        # In Caffe2, NHWC means axis 3 even where there are more.
        return 1 if self.order == "NCHW" else 3 if ndim > 3 else -1


@register("X:tensor* -> Y sizes?", "Concat", "DepthConcat")
class Concat(_AlongAxis):
    """The inputs joined along an axis, or stacked along a new one with `add_axis`.

    `sizes` is how much of that axis each input takes.
    """

    def infer(self, *inputs: Spec) -> tuple[Spec, Spec]:
        first = inputs[0]
        axis = first.axis(self.along(first.ndim + self.add_axis), extra=self.add_axis)
        after = axis + (not self.add_axis)
        others = first.shape[:axis], first.shape[after:]
        for x in inputs[1:]:
            if x.ndim != first.ndim or (x.shape[:axis], x.shape[after:]) != others:
                apart = "" if self.add_axis else f", apart from axis {axis}"
                x.fail(f"the shape {first.shape} of {first.label}{apart}")
        sizes = [1 if self.add_axis else x.shape[axis] for x in inputs]
        y = Spec((*others[0], sum(sizes), *others[1]), common_type(*inputs))
        return y, Spec.holding(sizes, torch.int32)

    def move(self, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        axis = self.along(inputs[0].ndim + self.add_axis)
        parts = [x.unsqueeze(axis) for x in inputs] if self.add_axis else inputs
        sizes = tuple(part.shape[axis] for part in parts)
        return torch.cat(parts, axis), sizes_tensor(sizes, torch.int32)

    def gradient(self, backward: Backward) -> None:
        inputs = [backward.output_grad(), backward.side_output("concat_dims")]
        grads = [backward.input_grad(i) for i in range(len(backward.inputs))]
        backward.emit_with_arguments("Split", inputs, grads)


@register("X:tensor sizes:sizes? -> Y*", "Split", "DepthSplit")
class Split(_AlongAxis, Selective):
    """`X` cut along an axis into the sizes in `split` or the second input, or else equally.

    With `add_axis` every piece has size 1 and loses the axis.
    """

    split: tuple[int, ...] = ()

    moved_outputs = None
    ignored_arguments = ("dimensions",)

    def passed_over(self) -> Iterator[str]:
        for argument in self.definition.arg:
            sizes = tuple(argument.ints)
            if argument.name == "dimensions" and len(set(sizes)) > 1 and sizes != self.split:
                yield f"dimensions={list(sizes)} is not read. Did you mean 'split'?"

    def piece_sizes(self, x: Spec, sizes: Spec | None) -> Shape:
        axis = self.along(x.ndim)
        length, count = x.shape[x.axis(axis)], self.output_count
        given = self.split if sizes is None else sizes.integers()
        pieces = (1,) * count if self.add_axis else given or (length // count,) * count
        if len(pieces) != count:
            raise OperatorError(f"it has {count} outputs for the {len(pieces)} sizes {pieces}.")
        if sum(pieces) != length or min(pieces) < 0:
            parts = f"pieces of sizes {given}" if given else f"{count} equal pieces"
            x.fail(f"an axis {axis} that splits into {parts}")
        return pieces

    def infer(self, x: Spec, sizes: Spec | None) -> list[Spec]:
        axis = x.axis(self.along(x.ndim))
        return [
            x.like([*x.shape[:axis], *[size] * (not self.add_axis), *x.shape[axis + 1 :]])
            for size in self.piece_sizes(x, sizes)
        ]

    def move(self, x: Tensor, sizes: Tensor | None) -> tuple[Tensor, ...]:
        if self.add_axis:
            return x.unbind(self.along(x.ndim))
        return x.split(self.piece_sizes(Spec.of(x), optional_spec(sizes)), self.along(x.ndim))

    def gradient(self, backward: Backward) -> None:
        grads = [backward.output_grad(i) for i in range(self.output_count)]
        outputs = [backward.input_grad(), backward.temporary("dims")]
        backward.emit_with_arguments("Concat", grads, outputs, split=None, dimensions=None)


@register("X:tensor lengths:sizes -> Y*")
class SplitByLengths(_AlongAxis, Segmented):
    """`X` cut along an axis. Each output takes an equal number of the segments in `lengths`.

    With `use_scaling_lengths` the axis may be a multiple of their sum, and they grow to fit.
    """

    use_scaling_lengths: bool = False

    moved_outputs = None

    def setup(self) -> None:
        self.check_argument("add_axis", not self.add_axis, "0")

    def infer(self, x: Spec, lengths: Spec) -> list[Spec]:
        x.axis(self.along(x.ndim))
        if expect_vector(lengths) % self.output_count:
            lengths.fail(f"the same number of lengths for each of {self.output_count} outputs")
        raise ShapeUnknown

    def move(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, ...]:
        axis, count = self.along(x.ndim), self.output_count
        size, total = x.shape[axis], int(lengths.sum())
        scale = size // total if self.use_scaling_lengths and total > 0 and not size % total else 1
        lengths = self.checked_lengths(lengths * scale, size)
        return x.split(lengths.reshape(count, len(lengths) // count).sum(1).tolist(), axis)

    def gradient(self, backward: Backward) -> None:
        grads = [backward.output_grad(i) for i in range(self.output_count)]
        outputs = [backward.input_grad(), backward.temporary("dims")]
        backward.emit_with_arguments("Concat", grads, outputs, use_scaling_lengths=None)


class _Slicing(Moving):
    starts: tuple[int, ...] = ()
    ends: tuple[int, ...] = ()

    def slices(self, x: Spec, starts: Spec | None, ends: Spec | None) -> tuple[slice, ...]:
        firsts = self.starts if starts is None else starts.integers()
        lasts = self.ends if ends is None else ends.integers()
        if len(firsts) != len(lasts):
            raise OperatorError(f"it has starts {firsts} but ends {lasts}.")
        if len(firsts) > x.ndim:
            x.fail(f"{len(firsts)} axes, one for each of the starts {firsts}")
        slices = []
        for size, *bounds in zip(x.shape, firsts, lasts, strict=False):
            first, last = (min(n + size + 1 if n < 0 else n, size) for n in bounds)
            if size and not 0 <= first <= last:
                x.fail(f"a shape that holds the slice from {firsts} to {lasts}")
            slices.append(slice(first, last))
        return tuple(slices)

    def piece(self, x: Spec, starts: Spec | None, ends: Spec | None) -> Spec:
        slices = self.slices(x, starts, ends)
        sizes = [len(range(size)[cut]) for size, cut in zip(x.shape, slices, strict=False)]
        return x.like([*sizes, *x.shape[len(sizes) :]])

    def view(self, x: Tensor, *bounds: Tensor | None) -> Tensor:
        return x[self.slices(Spec.of(x), *map(optional_spec, bounds))]


@register("X:tensor starts:sizes? ends:sizes? -> Y")
class Slice(_Slicing):
    """`X` from `starts` up to `ends`, which are arguments or inputs. An end of -1 is the end."""

    def infer(self, x: Spec, starts: Spec | None, ends: Spec | None) -> Spec:
        return self.piece(x, starts, ends)

    def move(self, x: Tensor, starts: Tensor | None, ends: Tensor | None) -> Tensor:
        return self.view(x, starts, ends)


@register("X:tensor starts:sizes? ends:sizes? dY:tensor -> dX")
class SliceGradient(_Slicing, GradientOperator):
    def infer(self, x: Spec, starts: Spec | None, ends: Spec | None, dy: Spec) -> Spec:
        dy.expect_like(self.piece(x, starts, ends))
        return x.like()

    def move(self, x: Tensor, starts: Tensor | None, ends: Tensor | None, dy: Tensor) -> Tensor:
        dx = torch.zeros_like(x)
        self.view(dx, starts, ends).copy_(dy)
        return dx
