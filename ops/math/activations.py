"""Activation functions."""

from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from brew.ops.base.layout import ImageOperator
from brew.ops.base.operator import GradientOperator, Operator, register
from brew.ops.base.spec import Spec, as_matrix
from brew.ops.cpu.elementwise import softmax, tail
from brew.ops.cpu.site import Site
from brew.ops.math.native_activation import NativeActivation, NativeActivationGradient

aten = torch.ops.aten


class PointwiseGradient(GradientOperator):
    """Base of gradients that take the forward's input or output, then a gradient like it."""

    def infer(self, value: Spec, dy: Spec) -> Spec:
        dy.expect_like(value)
        return value.like()


@register("X -> Y")
class Relu(NativeActivation):
    """`max(X, 0)`."""

    kind = tail.RELU

    def run(self, x: Tensor) -> Tensor:
        return x.relu()


@register("Y dY -> dX")
class ReluGradient(NativeActivationGradient, PointwiseGradient):
    kind = tail.RELU

    def run(self, y: Tensor, dy: Tensor) -> Tensor:
        return aten.threshold_backward(dy, y, 0)


@register("X -> Y")
class Tanh(NativeActivation):
    """The hyperbolic tangent."""

    kind = tail.TANH

    def run(self, x: Tensor) -> Tensor:
        return x.tanh()


@register("Y dY -> dX")
class TanhGradient(NativeActivationGradient, PointwiseGradient):
    kind = tail.TANH

    def run(self, y: Tensor, dy: Tensor) -> Tensor:
        return aten.tanh_backward(dy, y)


@register("X -> Y")
class Sigmoid(NativeActivation):
    """`1 / (1 + exp(-X))`."""

    kind = tail.SIGMOID

    def run(self, x: Tensor) -> Tensor:
        return x.sigmoid()


@register("Y dY -> dX")
class SigmoidGradient(NativeActivationGradient, PointwiseGradient):
    kind = tail.SIGMOID

    def run(self, y: Tensor, dy: Tensor) -> Tensor:
        return aten.sigmoid_backward(dy, y)


class _Leaky(Operator):
    alpha: float = 0.01

    kind: ClassVar[int] = tail.LEAKY_RELU


@register("X -> Y")
class LeakyRelu(_Leaky, NativeActivation):
    """`X` where it is positive, else `alpha * X`."""

    def run(self, x: Tensor) -> Tensor:
        return F.leaky_relu(x, self.alpha)


@register("Y dY -> dX")
class LeakyReluGradient(_Leaky, NativeActivationGradient, PointwiseGradient):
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

    def tune_cpu(self, site: Site) -> None:
        rows, classes = site.inputs[0].as_matrix(self.axis)
        job = softmax.Rows(classes, site.read(0), site.write(0, over=[0]))
        softmax.each_row(site, softmax.softmax, job, rows)


@register("Y dY -> dX")
class SoftmaxGradient(_Softmax, PointwiseGradient):
    def infer(self, value: Spec, dy: Spec) -> Spec:
        value.axis(self.axis)
        return super().infer(value, dy)

    def run(self, y: Tensor, dy: Tensor) -> Tensor:
        products = as_matrix(y * dy, self.axis)
        return (products - as_matrix(y, self.axis) * products.sum(1, keepdim=True)).reshape(y.shape)

    def tune_cpu(self, site: Site) -> None:
        rows, classes = site.inputs[0].as_matrix(self.axis)
        y, dy = site.read(0), site.read(1)
        job = softmax.Rows(classes, y, site.write(0, over=[1, 0]), other=dy)
        softmax.each_row(site, softmax.softmax_gradient, job, rows)
