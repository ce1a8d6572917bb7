"""Sums, means, extremes and norms: of a whole tensor, or over the axes that are listed."""

import math

import torch
from torch import Tensor

from brew.ops.base.operator import GradientOperator, Operator, register
from brew.ops.base.spec import Shape, Spec
from brew.ops.math.arithmetic import Broadcasting


def divided(total: Tensor, count: Tensor | int) -> Tensor:
    """A mean from its sum. Integers round towards zero, and the mean of nothing is 0."""
    count = count.clamp(min=1) if isinstance(count, Tensor) else max(count, 1)
    return total.div(count, rounding_mode=None if total.is_floating_point() else "trunc")


def limits(x: Tensor) -> torch.finfo | torch.iinfo:
    return torch.finfo(x.dtype) if x.is_floating_point() else torch.iinfo(x.dtype)


class _Total(Operator):
    average: bool = False

    def infer(self, x: Spec, *others: Spec) -> Spec:
        return x.wide(())

    def share(self, total: Tensor, x: Tensor) -> Tensor:
        return divided(total, x.numel()) if self.average else total


@register("X:number -> Y", "SumElements", "SumElementsInt")
class SumElements(_Total):
    """The sum of all elements, or their mean with `average`."""

    def run(self, x: Tensor) -> Tensor:
        return self.share(x.sum(), x)


@register("X dY:scalar -> dX")
class SumElementsGradient(_Total, GradientOperator):
    def infer(self, x: Spec, *others: Spec) -> Spec:
        return x.like()

    def run(self, x: Tensor, dy: Tensor) -> Tensor:
        return self.share(dy.reshape(()), x).expand(x.shape)


@register("X -> Y")
class AveragedLoss(SumElements):
    """The mean of all elements."""

    average: bool = True


@register("X dY:scalar -> dX")
class AveragedLossGradient(SumElementsGradient):
    average: bool = True


@register("X -> Y")
class SumSqrElements(_Total):
    """The sum of all elements' squares, or their mean with `average`."""

    def run(self, x: Tensor) -> Tensor:
        return self.share(x.square().sum(), x)


class _Norm(_Total):
    p: int = 2

    def setup(self) -> None:
        self.check_argument("p", self.p in (1, 2), "1 or 2")


@register("X -> Y")
class LpNorm(_Norm):
    """The sum of `abs(X) ** p`, or its mean with `average`, in one element. No root is taken."""

    def infer(self, x: Spec, *others: Spec) -> Spec:
        return x.wide((1,))

    def run(self, x: Tensor) -> Tensor:
        return self.share((x.abs() if self.p == 1 else x.square()).sum(), x).reshape(1)


@register("X dY:scalar -> dX")
class LpNormGradient(_Norm, GradientOperator):
    def infer(self, x: Spec, *others: Spec) -> Spec:
        return x.like()

    def run(self, x: Tensor, dy: Tensor) -> Tensor:
        return self.share(dy.reshape(()), x) * (x.sign() if self.p == 1 else 2 * x)


@register("A B:shape -> Y")
class SumReduceLike(Broadcasting):
    """`A` summed down to the shape of `B`, which lines up with it at `axis` or at the end."""

    broadcast: bool = True

    def infer(self, a: Spec, b: Spec) -> Spec:
        self.result_shape(a, b)
        return a.like(b.shape)

    def run(self, a: Tensor, b: Tensor) -> Tensor:
        return a.sum_to_size(self.aligned_shape(a.shape, b.shape)).reshape(b.shape)


class _OverAxes(Operator):
    axes: tuple[int, ...] = ()
    keepdims: bool = True

    def reduced_axes(self, x: Spec) -> list[int]:
        return sorted({x.axis(axis) for axis in self.axes}) or list(range(x.ndim))

    def reduced_shape(self, x: Spec, keepdims: bool) -> Shape:
        axes = self.reduced_axes(x)
        return tuple(
            1 if i in axes else n for i, n in enumerate(x.shape) if keepdims or i not in axes
        )

    def total(self, x: Tensor) -> Tensor:
        return x.sum(self.reduced_axes(Spec.of(x)), keepdim=self.keepdims)

    def mean(self, total: Tensor, x: Tensor) -> Tensor:
        return divided(total, math.prod(x.shape[axis] for axis in self.reduced_axes(Spec.of(x))))

    def share(self, total: Tensor, x: Tensor) -> Tensor:
        return self.mean(total, x) if self.definition.type.startswith("ReduceMean") else total

    def aligned(self, reduced: Tensor, x: Tensor) -> Tensor:
        """A result in the shape that broadcasts against `x`."""
        return reduced.reshape(self.reduced_shape(Spec.of(x), True))


class _Reduction(_OverAxes):
    def infer(self, x: Spec) -> Spec:
        return x.wide(self.reduced_shape(x, self.keepdims))


@register("X:number -> Y", "ReduceSum", "ReduceMean")
class Reduce(_Reduction):
    """The sum or mean over `axes`, or over all. They remain, with size 1, if `keepdims` is set."""

    def run(self, x: Tensor) -> Tensor:
        return self.share(self.total(x), x)


@register("dY X Y -> dX", "ReduceSumGradient", "ReduceMeanGradient")
class ReduceGradient(_OverAxes, GradientOperator):
    def infer(self, dy: Spec, x: Spec, y: Spec) -> Spec:
        dy.expect_shape(self.reduced_shape(x, self.keepdims))
        return x.like()

    def run(self, dy: Tensor, x: Tensor, y: Tensor) -> Tensor:
        return self.share(self.aligned(dy, x), x).expand(x.shape)


@register("X:number -> Y", "ReduceMax", "ReduceMin")
class ReduceExtreme(_Reduction):
    """The largest or smallest element over `axes`, or over all. Ties each get the gradient."""

    def run(self, x: Tensor) -> Tensor:
        spec, largest = Spec.of(x), self.definition.type == "ReduceMax"
        if not x.numel():
            return x.new_full(self.infer(spec).shape, limits(x).min if largest else limits(x).max)
        return (x.amax if largest else x.amin)(self.reduced_axes(spec), self.keepdims)


@register("dY X Y -> dX", "ReduceMaxGradient", "ReduceMinGradient")
class ReduceExtremeGradient(ReduceGradient):
    def run(self, dy: Tensor, x: Tensor, y: Tensor) -> Tensor:
        return self.aligned(dy, x) * (x == self.aligned(y, x))


@register("X -> Y")
class ReduceL1(_Reduction):
    """The sum of absolute values over `axes`, or over all."""

    def run(self, x: Tensor) -> Tensor:
        return self.total(x.abs())


@register("dY X Y -> dX")
class ReduceL1Gradient(ReduceGradient):
    def run(self, dy: Tensor, x: Tensor, y: Tensor) -> Tensor:
        return self.aligned(dy, x) * x.sign()


@register("X -> Y")
class ReduceL2(_Reduction):
    """The square root of the sum of squares over `axes`, or over all."""

    def run(self, x: Tensor) -> Tensor:
        return self.total(x.square()).sqrt()


@register("dY X Y -> dX")
class ReduceL2Gradient(ReduceGradient):
    def run(self, dy: Tensor, x: Tensor, y: Tensor) -> Tensor:
        return x * self.aligned(torch.where(y == 0, 0, dy / y), x)


@register("X -> mean variance")
class Moments(_OverAxes):
    """The mean and the biased variance over `axes`, or over all."""

    def infer(self, x: Spec) -> list[Spec]:
        return [x.wide(self.reduced_shape(x, self.keepdims))] * 2

    def run(self, x: Tensor) -> tuple[Tensor, Tensor]:
        mean = self.mean(self.total(x), x)
        return mean, self.mean(self.total((x - self.aligned(mean, x)).square()), x)


@register("dmean dvariance X mean -> dX")
class MomentsGradient(_OverAxes, GradientOperator):
    def infer(self, dmean: Spec, dvariance: Spec, x: Spec, mean: Spec) -> Spec:
        for spec in (dmean, dvariance, mean):
            spec.expect_shape(self.reduced_shape(x, self.keepdims))
        return x.like()

    def run(self, dmean: Tensor, dvariance: Tensor, x: Tensor, mean: Tensor) -> Tensor:
        centred = x - self.aligned(mean, x)
        return self.mean(self.aligned(dmean, x) + 2 * centred * self.aligned(dvariance, x), x)


class _UnitNorm(Operator):
    axis: int = -1

    def infer(self, x: Spec, *grads: Spec) -> Spec:
        x.axis(self.axis)
        for dy in grads:
            dy.expect_like(x)
        return x.like()

    def length(self, x: Tensor) -> Tensor:
        return x.square().sum(self.axis, keepdim=True).sqrt().clamp(min=1e-12)


@register("X -> Y")
class Normalize(_UnitNorm):
    """`X` divided by its Euclidean length along `axis`, taken as at least 1e-12."""

    def run(self, x: Tensor) -> Tensor:
        return x / self.length(x)


@register("X dY -> dX")
class NormalizeGradient(_UnitNorm, GradientOperator):
    def run(self, x: Tensor, dy: Tensor) -> Tensor:
        y = x / (length := self.length(x))
        return (dy - y * (y * dy).sum(self.axis, keepdim=True)) / length


@register("X -> Y")
class NormalizeL1(_UnitNorm):
    """`X` divided by the sum of its absolute values along `axis`. Zeros stay zeros."""

    def run(self, x: Tensor) -> Tensor:
        total = x.abs().sum(self.axis, keepdim=True)
        return x / total.masked_fill(total == 0, 1)
