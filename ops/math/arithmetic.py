"""Arithmetic on several tensors, with Caffe2's two kinds of broadcasting."""

import functools
from typing import Any

import numpy as np
import torch
from torch import Tensor

from brew.errors import OperatorError
from brew.ops.base.arguments import MissingArgument
from brew.ops.base.backward import Backward
from brew.ops.base.operator import GradientOperator, Operator, register
from brew.ops.base.signature import Signature
from brew.ops.base.spec import Shape, Spec, type_name
from brew.ops.base.stepping import Stepping
from brew.proto.caffe2_pb2 import OperatorDef


def common_type(*specs: Spec) -> torch.dtype:
    """Floats of different widths combine; integers must all be of one type."""
    first = specs[0]
    for spec in specs[1:]:
        if spec.dtype != first.dtype and not (
            spec.dtype.is_floating_point and first.dtype.is_floating_point
        ):
            spec.fail(f"{type_name(first.dtype)}, as {first.label} is", "Add a Cast operator.")
    return functools.reduce(torch.promote_types, (spec.dtype for spec in specs))


class Broadcasting(Operator):
    """numpy's rules; or, with `broadcast=1`, `B` lines up with `A` at `axis` or at the end."""

    broadcast: bool = False
    axis: int = -1
    axis_str: str = ""
    order: str = "NCHW"

    def setup(self) -> None:
        if self.axis_str:
            known = len(self.axis_str) == 1 and self.axis_str in self.order
            self.check_argument("axis_str", known, f"one letter of {self.order}")
            self.axis = self.order.index(self.axis_str)
        self.check_argument("axis", self.broadcast or self.axis == -1, "broadcast=1 beside it")

    def aligned_shape(self, a: Shape, b: Shape) -> Shape:
        """The shape in which `b` broadcasts by numpy's rules."""
        if not self.broadcast:
            return b
        if all(size == 1 for size in b):
            return ()
        return b if self.axis == -1 else (*b, *(1,) * (len(a) - self.axis - len(b)))

    def aligned(self, a: Tensor, b: Tensor) -> Tensor:
        return b.reshape(self.aligned_shape(a.shape, b.shape))

    def result_shape(self, a: Spec, b: Spec) -> Shape:
        aligned = self.aligned_shape(a.shape, b.shape)
        try:
            shape = np.broadcast_shapes(a.shape, aligned)
        except ValueError:
            shape = None
        overhangs = bool(aligned) and self.axis + b.ndim > a.ndim
        if shape is None or (self.broadcast and (shape != a.shape or overhangs)):
            where = f" at axis {self.axis}" if self.axis != -1 else ""
            b.fail(f"a shape that broadcasts{where} against {a.label} of shape {a.shape}")
        return shape


class _Binary(Broadcasting):
    def infer(self, a: Spec, b: Spec) -> Spec:
        return Spec(self.result_shape(a, b), common_type(a, b))


class _BinaryGradient(Broadcasting, GradientOperator):
    def infer(self, dy: Spec, a: Spec, b: Spec, *_: Spec) -> tuple[Spec, Spec]:
        dy.expect_shape(self.result_shape(a, b))
        return a.like(), b.like()

    def run(self, dy: Tensor, a: Tensor, b: Tensor, *others: Tensor) -> tuple[Tensor, Tensor]:
        aligned = self.aligned(a, b)
        da, db = self.partials(dy, a, aligned, *others)
        return da.sum_to_size(a.shape), db.sum_to_size(aligned.shape).reshape(b.shape)

    def partials(self, *tensors: Any, **_: Any) -> tuple[Tensor, Tensor]:
        """Both gradients, before the axes that were broadcast are summed."""
        raise NotImplementedError


@register("A:number B:number -> Y")
class Add(_Binary):
    """`A + B`."""

    def run(self, a: Tensor, b: Tensor) -> Tensor:
        return a + self.aligned(a, b)


@register("dY A B -> dA dB")
class AddGradient(_BinaryGradient):
    def partials(self, dy: Tensor, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        return dy, dy


@register("A:number B:number -> Y")
class Sub(_Binary):
    """`A - B`."""

    def run(self, a: Tensor, b: Tensor) -> Tensor:
        return a - self.aligned(a, b)


@register("dY A B -> dA dB")
class SubGradient(_BinaryGradient):
    def partials(self, dy: Tensor, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        return dy, -dy


@register("A:number B:number -> Y")
class Mul(_Binary):
    """`A * B`."""

    def run(self, a: Tensor, b: Tensor) -> Tensor:
        return a * self.aligned(a, b)


@register("dY A B -> dA dB")
class MulGradient(_BinaryGradient):
    def partials(self, dy: Tensor, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        return dy * b, dy * a


@register("A:number B:number -> Y")
class Div(_Binary):
    """`A / B`. Integers round towards zero."""

    def run(self, a: Tensor, b: Tensor) -> Tensor:
        return a.div(self.aligned(a, b), rounding_mode=None if a.is_floating_point() else "trunc")


class _EarlyDivGradient(_BinaryGradient):
    """The form in nets from early releases of Caffe2, where `A` had the shape of `Y`."""

    signature = Signature.parse("B Y dY -> dA dB")

    def infer(self, *inputs: Spec, **_: Any) -> tuple[Spec, Spec]:
        b, y, dy = inputs
        return super().infer(dy, y, b)

    def run(self, *inputs: Tensor, **_: Any) -> tuple[Tensor, Tensor]:
        b, y, dy = inputs
        return super().run(dy, y, b)

    def partials(self, dy: Tensor, y: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        return dy / b, -dy / b * y


@register("dY A B Y -> dA dB")
class DivGradient(_BinaryGradient):
    def __new__(cls, definition: OperatorDef | None = None) -> Any:
        # `copy.deepcopy` passes no definition.
        if definition is not None and len(definition.input) == 3:
            return _EarlyDivGradient(definition)
        return super().__new__(cls)

    def partials(self, dy: Tensor, a: Tensor, b: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        da = dy / b
        return da, -da * y


@register("A B? -> Y")
class Pow(Broadcasting):
    """`A ** B`, or `A ** exponent`."""

    exponent: float | None = None

    def setup(self) -> None:
        super().setup()
        if (self.exponent is None) == (len(self.definition.input) == 1):
            raise MissingArgument("it needs either the argument exponent or a second input.")

    def infer(self, a: Spec, b: Spec | None) -> Spec:
        return a.like() if b is None else Spec(self.result_shape(a, b), common_type(a, b))

    def run(self, a: Tensor, b: Tensor) -> Tensor:
        return a.pow(self.aligned(a, b) if self.exponent is None else self.exponent)


class _SameShapes(Operator):
    def infer(self, *inputs: Spec) -> Spec:
        for spec in inputs[1:]:
            spec.expect_like(inputs[0])
        return inputs[0].like(dtype=common_type(*inputs))


@register("X:number* -> Y", "Sum", "SumInt")
class Sum(_SameShapes):
    """The sum of tensors of one shape."""

    def run(self, *inputs: Tensor) -> Tensor:
        return functools.reduce(torch.add, inputs)

    def gradient(self, backward: Backward) -> None:
        backward.input_grads = dict.fromkeys(range(len(backward.inputs)), backward.output_grad())


@register("X* -> Y")
class SumRelu(_SameShapes):
    """The sum of tensors of one shape, or 0 where it is negative."""

    def run(self, *inputs: Tensor) -> Tensor:
        return functools.reduce(torch.add, inputs).relu()


@register("X* -> Y")
class Mean(_SameShapes):
    """The mean of tensors of one shape, element by element."""

    def run(self, *inputs: Tensor) -> Tensor:
        return functools.reduce(torch.add, inputs) / len(inputs)


@register("dY -> dX*")
class MeanGradient(GradientOperator):
    def infer(self, dy: Spec) -> list[Spec]:
        return [dy.like()] * self.output_count

    def run(self, dy: Tensor) -> list[Tensor]:
        return [dy / self.output_count] * self.output_count


@register("X:number* -> Y")
class Max(_SameShapes):
    """The largest of several tensors, element by element."""

    def run(self, *inputs: Tensor) -> Tensor:
        return functools.reduce(torch.maximum, inputs)


@register("X:number* -> Y")
class Min(_SameShapes):
    """The smallest of several tensors, element by element."""

    def run(self, *inputs: Tensor) -> Tensor:
        return functools.reduce(torch.minimum, inputs)


@register("Y dY X* -> dX*", "MaxGradient", "MinGradient")
class _ExtremeGradient(GradientOperator):
    def infer(self, y: Spec, dy: Spec, *inputs: Spec) -> list[Spec]:
        for spec in (dy, *inputs):
            spec.expect_like(y)
        return [x.like() for x in inputs]

    def run(self, y: Tensor, dy: Tensor, *inputs: Tensor) -> list[Tensor]:
        return [dy * (x == y) for x in inputs]


@register("X* -> Y")
class WeightedSum(Stepping):
    """`X0 * w0 + X1 * w1 + ...` from the inputs `X0, w0, X1, w1, ...`. Each weight is one number.

    The weights get no gradient unless `grad_on_w` is set.
    """

    grad_on_w: bool = False

    mixes_precision = True
    param_input, grad_input = 0, 2

    def setup(self) -> None:
        if len(self.definition.input) % 2:
            raise OperatorError("it needs a weight after each tensor, so an even number of inputs.")

    def infer(self, *inputs: Spec) -> Spec:
        for x, weight in zip(inputs[::2], inputs[1::2], strict=True):
            x.expect_like(inputs[0])
            weight.expect_size(1, "(it is a weight)")
        return inputs[0].like()

    def run(self, *inputs: Tensor) -> Tensor:
        terms = (
            x * weight.reshape(()) for x, weight in zip(inputs[::2], inputs[1::2], strict=True)
        )
        return functools.reduce(torch.add, terms)

    def gradient(self, backward: Backward) -> None:
        inputs = [backward.output_grad(), *backward.inputs]
        sources = range(0, len(backward.inputs), 1 if self.grad_on_w else 2)
        grads = [backward.input_grad(i) for i in sorted(sources, key=lambda i: i % 2)]
        backward.emit_with_arguments("WeightedSumGradient", inputs, grads)


@register("dY X* -> dX*")
class WeightedSumGradient(GradientOperator):
    """Gives the tensors' gradients, then the weights'."""

    grad_on_w: bool = False

    def infer(self, dy: Spec, *inputs: Spec) -> list[Spec]:
        return [x.like(dy.shape) for x in inputs[::2]] + [w.like() for w in inputs[1::2]]

    def run(self, dy: Tensor, *inputs: Tensor) -> list[Tensor]:
        pairs = list(zip(inputs[::2], inputs[1::2], strict=True))
        weights = [(dy * x).sum().reshape(w.shape) for x, w in pairs] if self.grad_on_w else []
        return [dy * w.reshape(()) for _, w in pairs] + weights
