"""Sums and means."""

import math

from torch import Tensor

from brew.ops.base import GradientOperator, Operator, register
from brew.ops.spec import Shape, Spec


class _Total(Operator):
    average: bool = False

    def infer(self, x: Spec, *others: Spec) -> Spec:
        return x.wide(())

    def share(self, total: Tensor, x: Tensor) -> Tensor:
        return total / max(x.numel(), 1) if self.average else total


@register("X:number -> Y")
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

    def share(self, total: Tensor, x: Spec) -> Tensor:
        if not self.definition.type.startswith("ReduceMean"):
            return total
        return total / max(math.prod(x.shape[axis] for axis in self.reduced_axes(x)), 1)


@register("X:number -> Y", "ReduceSum", "ReduceMean")
class Reduce(_OverAxes):
    """The sum or mean over `axes`, or over all. They remain, with size 1, if `keepdims` is set."""

    def infer(self, x: Spec) -> Spec:
        return x.like(self.reduced_shape(x, self.keepdims))

    def run(self, x: Tensor) -> Tensor:
        spec = Spec.of(x)
        return self.share(x.sum(self.reduced_axes(spec), keepdim=self.keepdims), spec)


@register("dY X Y -> dX", "ReduceSumGradient", "ReduceMeanGradient")
class ReduceGradient(_OverAxes, GradientOperator):
    def infer(self, dy: Spec, x: Spec, y: Spec) -> Spec:
        dy.expect_shape(self.reduced_shape(x, self.keepdims))
        return x.like()

    def run(self, dy: Tensor, x: Tensor, y: Tensor) -> Tensor:
        spec = Spec.of(x)
        return self.share(dy.reshape(self.reduced_shape(spec, True)), spec).expand(x.shape)
