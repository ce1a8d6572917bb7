"""Operators that end in an activation, which their kernels apply while the result is in cache."""

from torch import Tensor

from brew.errors import OperatorError, did_you_mean
from brew.ops.base.operator import Operator, instantiate
from brew.proto.arguments import set_arguments
from brew.proto.caffe2_pb2 import OperatorDef

# The operators that can be such an activation, and their arguments in order.
ACTIVATIONS = {
    "Relu": (),
    "Tanh": (),
    "Sigmoid": (),
    "LeakyRelu": ("alpha",),
    "Clip": ("min", "max"),
    "HardSigmoid": ("alpha", "beta"),
}


class Activated(Operator):
    activation: str | None = None
    activation_params: tuple[float, ...] = ()

    def setup(self) -> None:
        super().setup()
        self._activation: Operator | None = None
        if self.activation is not None and self.activation not in ACTIVATIONS:
            raise OperatorError(
                f"argument activation is {self.activation!r}, but expected one of "
                f"{', '.join(ACTIVATIONS)}.{did_you_mean(self.activation, ACTIVATIONS)}"
            )
        names = ACTIVATIONS.get(self.activation or "", ())
        expected = f"[{', '.join(names)}]" if names else "none"
        self.check_argument(
            "activation_params",
            len(self.activation_params) == len(names),
            f"{expected} with {self.activation or 'no activation'}",
        )
        self.activation_arguments = dict(zip(names, self.activation_params, strict=True))
        if self.activation:
            definition = OperatorDef(type=self.activation, input=["X"], output=["Y"])
            set_arguments(definition, **self.activation_arguments)
            self._activation = instantiate(definition)

    def activate(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        x = x if residual is None else x + residual
        return self._activation.run(x) if self._activation else x
