"""Activation functions."""

import torch
import torch.nn.functional as F
from torch import Tensor

from brew.ops.base.layout import ImageOperator
from brew.ops.base.operator import GradientOperator, Operator, register
from brew.ops.base.spec import Spec, as_matrix

aten = torch.ops.aten


class PointwiseGradient(GradientOperator):
    """Base of gradients that take the forward's input or output, then a gradient like it."""

    def infer(self, value: Spec, dy: Spec) -> Spec:
        dy.expect_like(value)
        return value.like()


@register("X -> Y")
class Relu(Operator):
    """`max(X, 0)`."""

    def run(self, x: Tensor) -> Tensor:
        return x.relu()


@register("Y dY -> dX")
class ReluGradient(PointwiseGradient):
    def run(self, y: Tensor, dy: Tensor) -> Tensor:
        return aten.threshold_backward(dy, y, 0)


@register("X -> Y")
class Tanh(Operator):
    """The hyperbolic tangent."""

    def run(self, x: Tensor) -> Tensor:
        return x.tanh()


@register("Y dY -> dX")
class TanhGradient(PointwiseGradient):
    def run(self, y: Tensor, dy: Tensor) -> Tensor:
        return aten.tanh_backward(dy, y)


@register("X -> Y")
class Sigmoid(Operator):
    """`1 / (1 + exp(-X))`."""

    def run(self, x: Tensor) -> Tensor:
        return x.sigmoid()


@register("Y dY -> dX")
class SigmoidGradient(PointwiseGradient):
    def run(self, y: Tensor, dy: Tensor) -> Tensor:
        return aten.sigmoid_backward(dy, y)


class _Leaky(Operator):
    alpha: float = 0.01


@register("X -> Y")
class LeakyRelu(_Leaky):
    """`X` where it is positive, else `alpha * X`."""

    def run(self, x: Tensor) -> Tensor:
        return F.leaky_relu(x, self.alpha)


@register("Y dY -> dX")
class LeakyReluGradient(_Leaky, PointwiseGradient):
    def run(self, y: Tensor, dy: Tensor) -> Tensor:
        return torch.where(y >= 0, dy, self.alpha * dy)


class _Exponential(Operator):
    alpha: float = 1.0


@register("X -> Y")
class Elu(_Exponential):
    """`X` where it is positive, else `alpha * (exp(X) - 1)`."""

    def run(self, x: Tensor) -> Tensor:
        return F.elu(x, self.alpha)


@register("Y dY -> dX")
class EluGradient(_Exponential, PointwiseGradient):
    def run(self, y: Tensor, dy: Tensor) -> Tensor:
        return torch.where(y < 0, dy * (y + self.alpha), dy)


class _Parametric(ImageOperator):
    def check_slope(self, x: Spec, slope: Spec) -> None:
        channels = self.expect_channels(x)
        if slope.size != 1:
            slope.expect_size(
                channels, f"or one, for {x.label}, which is {x} in order {self.order}"
            )


@register("X slope -> Y")
class PRelu(_Parametric):
    """`X` where it is positive, else `slope * X`, with one slope or one per channel."""

    def infer(self, x: Spec, slope: Spec) -> Spec:
        self.check_slope(x, slope)
        return x.like()

    def run(self, x: Tensor, slope: Tensor) -> Tensor:
        return torch.where(x > 0, x, x * self.per_channel(slope, x))


@register("Y dY X slope -> dX dslope")
class PReluGradient(_Parametric, GradientOperator):
    def infer(self, y: Spec, dy: Spec, x: Spec, slope: Spec) -> tuple[Spec, Spec]:
        self.check_slope(x, slope)
        dy.expect_like(x)
        return x.like(), slope.like()

    def run(self, y: Tensor, dy: Tensor, x: Tensor, slope: Tensor) -> tuple[Tensor, Tensor]:
        slopes = self.per_channel(slope, x)
        dslope = (dy * x.clamp(max=0)).sum_to_size(slopes.shape)
        return torch.where(x > 0, dy, dy * slopes), dslope.reshape(slope.shape)


class _Softmax(Operator):
    axis: int = 1


@register("X -> Y")
class Softmax(_Softmax):
    """The softmax over all axes from `axis` on, taken together."""

    widens = True

    def infer(self, x: Spec) -> Spec:
        x.axis(self.axis)
        return x.like()

    def run(self, x: Tensor) -> Tensor:
        return as_matrix(x, self.axis).softmax(1).reshape(x.shape)


@register("Y dY -> dX")
class SoftmaxGradient(_Softmax, PointwiseGradient):
    def infer(self, value: Spec, dy: Spec) -> Spec:
        value.axis(self.axis)
        return super().infer(value, dy)

    def run(self, y: Tensor, dy: Tensor) -> Tensor:
        products = as_matrix(y * dy, self.axis)
        return (products - as_matrix(y, self.axis) * products.sum(1, keepdim=True)).reshape(y.shape)
