"""Defining a function of one tensor, and its gradient operator, from its value and its slope."""

from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

from torch import Tensor

from brew.ops.base.operator import GradientOperator, Operator, register
from brew.ops.base.spec import Spec
from brew.proto.caffe2_pb2 import OperatorDef


class Elementwise(Operator):
    """Base of the operators that `elementwise` registers."""

    def slope(self, *values: Any, **_: Any) -> Tensor:
        """The derivative, from the inputs of the gradient operator other than `dY`."""
        raise NotImplementedError


class _SlopeGradient(GradientOperator):
    forward_class: ClassVar[type[Elementwise]]

    def setup(self) -> None:
        definition = OperatorDef(input=["X"], output=["Y"], arg=self.definition.arg)
        self._forward = self.forward_class(definition)
        self._dy_position = [slot.name for slot, _ in self.input_slots].index("dY")

    def infer(self, *inputs: Spec) -> Spec:
        values = list(inputs)
        dy = values.pop(self._dy_position)
        for value in values:
            dy.expect_like(value)
        return values[0].like()

    def run(self, *inputs: Tensor) -> Tensor:
        values = list(inputs)
        dy = values.pop(self._dy_position)
        return dy * self._forward.slope(*values)


ElementwiseClass = TypeVar("ElementwiseClass", bound=type[Elementwise])


def elementwise(
    gradient_inputs: str, kind: str = "float"
) -> Callable[[ElementwiseClass], ElementwiseClass]:
    """Register an operator `X -> Y`, and `<Type>Gradient` with inputs such as `"X dY"`."""

    def decorate(cls: ElementwiseClass) -> ElementwiseClass:
        members = {"forward_class": cls, "__module__": cls.__module__}
        gradient: Any = type(f"{cls.__name__}Gradient", (_SlopeGradient,), members)
        gradient.arguments = cls.arguments
        register(f"{gradient_inputs} -> dX")(gradient)
        return register(f"X:{kind} -> Y")(cls)

    return decorate
