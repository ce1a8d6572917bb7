"""Functions of one tensor, element by element."""

from torch import Tensor

from brew.ops.activation import PointwiseGradient
from brew.ops.backward import Backward
from brew.ops.base import Operator, register


@register("X -> Y")
class Scale(Operator):
    """`scale * X`."""

    scale: float = 1.0

    def run(self, x: Tensor) -> Tensor:
        return x * self.scale

    def gradient(self, backward: Backward) -> None:
        backward.emit_with_arguments("Scale", [backward.output_grad()], [backward.input_grad()])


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
