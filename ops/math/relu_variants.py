"""Activation functions that round off or cut off `Relu`, and the gated linear unit."""

import torch
import torch.nn.functional as F
from torch import Tensor

from brew.ops.base.operator import Operator, register
from brew.ops.base.spec import Spec
from brew.ops.math.activations import aten
from brew.ops.math.value_and_slope import Elementwise, elementwise


@elementwise("Y dY")
class Selu(Elementwise):
    """`scale * X` where `X` is positive, else `scale * alpha * (exp(X) - 1)`."""

    alpha: float = 1.6732632423543772
    scale: float = 1.0507009873554805

    def run(self, x: Tensor) -> Tensor:
        return self.scale * F.elu(x, self.alpha)

    def slope(self, y: Tensor) -> Tensor:
        return torch.where(y > 0, self.scale, y + self.scale * self.alpha)


@elementwise("Y dY")
class Softplus(Elementwise):
    """`log(1 + exp(X))`."""

    def run(self, x: Tensor) -> Tensor:
        return F.softplus(x)

    def slope(self, y: Tensor) -> Tensor:
        return -(-y).expm1()


@elementwise("X dY")
class Softsign(Elementwise):
    """`X / (1 + abs(X))`."""

    def run(self, x: Tensor) -> Tensor:
        return F.softsign(x)

    def slope(self, x: Tensor) -> Tensor:
        return (1 + x.abs()) ** -2


@elementwise("X Y dY")
class Swish(Elementwise):
    """`X * sigmoid(X)`."""

    def run(self, x: Tensor) -> Tensor:
        return F.silu(x)

    def slope(self, x: Tensor, y: Tensor) -> Tensor:
        return y + x.sigmoid() * (1 - y)


@elementwise("X Y dY")
class Mish(Elementwise):
    """`X * tanh(softplus(X))`."""

    def run(self, x: Tensor) -> Tensor:
        return F.mish(x)

    def slope(self, x: Tensor, y: Tensor) -> Tensor:
        gate = F.softplus(x).tanh()
        return gate + x * x.sigmoid() * (1 - gate * gate)


@elementwise("dY X")
class Gelu(Elementwise):
    """`X` times the normal distribution function of `X`, approximated by tanh with `fast_gelu`."""

    fast_gelu: bool = False

    def run(self, x: Tensor) -> Tensor:
        return F.gelu(x, approximate=self._approximation())

    def slope(self, x: Tensor) -> Tensor:
        return aten.gelu_backward(torch.ones_like(x), x, approximate=self._approximation())

    def _approximation(self) -> str:
        return "tanh" if self.fast_gelu else "none"


@elementwise("Y dY")
class HardSigmoid(Elementwise):
    """`alpha * X + beta`, held between 0 and 1."""

    alpha: float = 0.2
    beta: float = 0.5

    def run(self, x: Tensor) -> Tensor:
        return (self.alpha * x + self.beta).clamp(0, 1)

    def slope(self, y: Tensor) -> Tensor:
        return ((y > 0) & (y < 1)).to(y.dtype) * self.alpha


@elementwise("Y dY")
class ThresholdedRelu(Elementwise):
    """`X` where it is above `alpha`, else 0."""

    alpha: float = 1.0

    def run(self, x: Tensor) -> Tensor:
        return F.threshold(x, self.alpha, 0)

    def slope(self, y: Tensor) -> Tensor:
        return y != 0


@elementwise("Y dY")
class ReluN(Elementwise):
    """`X` held between 0 and `n`."""

    n: float = 6.0

    def setup(self) -> None:
        self.check_argument("n", self.n > 0, "a positive number")

    def run(self, x: Tensor) -> Tensor:
        return x.clamp(0, self.n)

    def slope(self, y: Tensor) -> Tensor:
        return (y > 0) & (y < self.n)


@register("X -> Y")
class Glu(Operator):
    """The first half of `X` along the axis `dim`, times the sigmoid of the second half."""

    dim: int = -1

    def infer(self, x: Spec) -> Spec:
        axis = x.axis(self.dim)
        if x.shape[axis] % 2:
            x.fail(f"an even size along axis {axis}")
        return x.like(size // 2 if i == axis else size for i, size in enumerate(x.shape))

    def run(self, x: Tensor) -> Tensor:
        return F.glu(x, self.dim)
