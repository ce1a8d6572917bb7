"""Functions of one tensor, element by element."""

import math

import torch
from torch import Tensor

from brew.errors import OperatorError
from brew.ops.base.backward import Backward
from brew.ops.base.operator import ConstantOperator, Operator, register
from brew.ops.base.spec import Spec
from brew.ops.math.activations import PointwiseGradient
from brew.ops.math.value_and_slope import Elementwise, elementwise


@register("X -> Y")
class Scale(Operator):
    """`scale * X`."""

    scale: float = 1.0

    def run(self, x: Tensor) -> Tensor:
        return x * self.scale

    def gradient(self, backward: Backward) -> None:
        backward.emit_with_arguments("Scale", [backward.output_grad()], [backward.input_grad()])


@register("X* -> Y*")
class ScaleBlobs(Operator):
    """Each input times `scale`."""

    scale: float = 1.0

    def setup(self) -> None:
        if len(self.definition.input) != self.output_count:
            raise OperatorError("it needs one output for each input.")

    def infer(self, *inputs: Spec) -> list[Spec]:
        return [x.like() for x in inputs]

    def run(self, *inputs: Tensor) -> list[Tensor]:
        return [x * self.scale for x in inputs]


@register("X:number -> Y")
class Negative(Operator):
    """`-X`."""

    def run(self, x: Tensor) -> Tensor:
        return -x

    def gradient(self, backward: Backward) -> None:
        backward.emit("Negative", [backward.output_grad()], [backward.input_grad()])


@register("X -> Y")
class Exp(Operator):
    """`e ** X`."""

    def run(self, x: Tensor) -> Tensor:
        return x.exp()

    def gradient(self, backward: Backward) -> None:
        backward.emit("Mul", [backward.outputs[0], backward.output_grad()], [backward.input_grad()])


@register("X -> Y")
class Log(Operator):
    """The natural logarithm."""

    def run(self, x: Tensor) -> Tensor:
        return x.log()

    def gradient(self, backward: Backward) -> None:
        backward.emit("Div", [backward.output_grad(), backward.inputs[0]], [backward.input_grad()])


@register("X -> Y")
class Sqr(Operator):
    """`X * X`."""

    def run(self, x: Tensor) -> Tensor:
        return x * x

    def gradient(self, backward: Backward) -> None:
        half = backward.temporary("half")
        backward.emit("Mul", [backward.inputs[0], backward.output_grad()], [half])
        backward.emit("Scale", [half], [backward.input_grad()], scale=2.0)


@register("X -> Y")
class Sqrt(Operator):
    """The square root."""

    def run(self, x: Tensor) -> Tensor:
        return x.sqrt()

    def gradient(self, backward: Backward) -> None:
        double = backward.temporary("double")
        backward.emit("Div", [backward.output_grad(), backward.outputs[0]], [double])
        backward.emit("Scale", [double], [backward.input_grad()], scale=0.5)


@register("X:number -> Y")
class Abs(Operator):
    """The absolute value."""

    def run(self, x: Tensor) -> Tensor:
        return x.abs()


@register("X dY -> dX")
class AbsGradient(PointwiseGradient):
    def run(self, x: Tensor, dy: Tensor) -> Tensor:
        return dy * x.sign()


class _Limits(Operator):
    min: float = -float("inf")
    max: float = float("inf")


@register("X -> Y")
class Clip(_Limits):
    """`X` held between `min` and `max`."""

    def run(self, x: Tensor) -> Tensor:
        return x.clamp(self.min, self.max)


@register("Y dY -> dX")
class ClipGradient(_Limits, PointwiseGradient):
    def run(self, y: Tensor, dy: Tensor) -> Tensor:
        return dy * ((y > self.min) & (y < self.max))


@elementwise("dY X", kind="number")
class Cube(Elementwise):
    """`X * X * X`."""

    def run(self, x: Tensor) -> Tensor:
        return x * x * x

    def slope(self, x: Tensor) -> Tensor:
        return 3 * x * x


@elementwise("dY Y")
class Cbrt(Elementwise):
    """The cube root, of negative numbers too."""

    def run(self, x: Tensor) -> Tensor:
        return (x.abs() ** (1 / 3)).copysign(x)

    def slope(self, y: Tensor) -> Tensor:
        return 1 / (3 * y * y)


@elementwise("dY Y")
class Rsqrt(Elementwise):
    """`1 / sqrt(X)`."""

    def run(self, x: Tensor) -> Tensor:
        return x.rsqrt()

    def slope(self, y: Tensor) -> Tensor:
        return -0.5 * y * y * y


@elementwise("Y dY")
class Reciprocal(Elementwise):
    """`1 / X`."""

    def run(self, x: Tensor) -> Tensor:
        return x.reciprocal()

    def slope(self, y: Tensor) -> Tensor:
        return -y * y


@elementwise("X dY")
class Log1p(Elementwise):
    """`log(1 + X)`, accurate for small `X`."""

    def run(self, x: Tensor) -> Tensor:
        return x.log1p()

    def slope(self, x: Tensor) -> Tensor:
        return 1 / (1 + x)


@elementwise("X dY")
class Erf(Elementwise):
    """The error function."""

    def run(self, x: Tensor) -> Tensor:
        return x.erf()

    def slope(self, x: Tensor) -> Tensor:
        return 2 / math.sqrt(math.pi) * (-x * x).exp()


@elementwise("X dY")
class Logit(Elementwise):
    """`log(X / (1 - X))`, with `X` first held between `eps` and `1 - eps`."""

    eps: float = 1e-6

    def setup(self) -> None:
        self.check_argument("eps", 0 <= self.eps < 0.5, "at least 0 and less than 0.5")

    def run(self, x: Tensor) -> Tensor:
        return x.logit(self.eps)

    def slope(self, x: Tensor) -> Tensor:
        return torch.where((x < self.eps) | (x > 1 - self.eps), 0, 1 / (x * (1 - x)))


@register("X:number -> Y")
class Sign(ConstantOperator):
    """-1, 0 or 1, as `X` is negative, zero or positive."""

    def run(self, x: Tensor) -> Tensor:
        return x.sign()


@register("X -> Y")
class Floor(ConstantOperator):
    """`X` rounded down."""

    def run(self, x: Tensor) -> Tensor:
        return x.floor()


@register("X -> Y")
class Ceil(ConstantOperator):
    """`X` rounded up."""

    def run(self, x: Tensor) -> Tensor:
        return x.ceil()


@register("X:int -> Y")
class Mod(ConstantOperator):
    """The remainder of `X / divisor`. It has the sign of `X` unless `sign_follow_divisor`."""

    divisor: int
    sign_follow_divisor: bool = False

    def setup(self) -> None:
        self.check_argument("divisor", self.divisor != 0, "any other integer")

    def run(self, x: Tensor) -> Tensor:
        # The divisor may be too large for int32.
        return (torch.remainder if self.sign_follow_divisor else torch.fmod)(x.long(), self.divisor)


@register("X -> Y")
class ReplaceNaN(Operator):
    """`X`, with `value` in the place of each NaN."""

    value: float = 0.0

    def run(self, x: Tensor) -> Tensor:
        return x.masked_fill(x.isnan(), self.value)
