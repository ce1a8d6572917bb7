"""Detectron's small operators on maps of scores and targets."""

from typing import NoReturn

import torch
import torch.nn.functional as F
from torch import Tensor

from brew.ops.base.operator import GradientOperator, Operator, register
from brew.ops.base.spec import ShapeUnknown, Spec


class Grouping(Operator):
    """Base of operators on maps that have `num_classes` channels for each anchor."""

    num_classes: int = 81

    def setup(self) -> None:
        self.check_argument("num_classes", self.num_classes > 0, "a positive number")

    def expect_groups(self, x: Spec) -> None:
        if x.ndim != 4 or x.shape[1] % self.num_classes:
            x.fail(f"4 axes (N, anchors * {self.num_classes}, H, W), by num_classes")

    def grouped(self, x: Tensor) -> Tensor:
        return x.unflatten(1, (x.shape[1] // self.num_classes, self.num_classes))


@register("X -> Y")
class GroupSpatialSoftmax(Grouping):
    """The softmax over each run of `num_classes` channels, at each pixel of NCHW scores."""

    def infer(self, x: Spec) -> Spec:
        self.expect_groups(x)
        return x.like()

    def run(self, x: Tensor) -> Tensor:
        return self.grouped(x).softmax(2).flatten(1, 2)


@register("Y dY -> dX")
class GroupSpatialSoftmaxGradient(Grouping, GradientOperator):
    def infer(self, y: Spec, dy: Spec) -> Spec:
        self.expect_groups(y)
        dy.expect_like(y)
        return y.like()

    def run(self, y: Tensor, dy: Tensor) -> Tensor:
        y, dy = self.grouped(y), self.grouped(dy)
        return (y * (dy - (y * dy).sum(2, keepdim=True))).flatten(1, 2)


def _narrowed(a: Spec, b: Spec) -> Spec:
    for each in (a, b):
        if each.ndim not in (3, 4):
            each.fail("the axes (N, H, W) or (N, C, H, W)")
    is_smaller = a.shape[-2] < b.shape[-2] or a.shape[-1] < b.shape[-1]
    if is_smaller or any(m != n for m, n in zip(a.shape[:-2], b.shape[:-2], strict=False)):
        a.fail(f"the images and channels of {b.label}, which is {b}, and at least its size")
    return a.like([*a.shape[:-2], *b.shape[-2:]])


@register("A:tensor B:shape -> C")
class SpatialNarrowAs(Operator):
    """The top left corner of `A`, with the height and width of `B`."""

    def infer(self, a: Spec, b: Spec) -> Spec:
        return _narrowed(a, b)

    def run(self, a: Tensor, b: Tensor) -> Tensor:
        return a[..., : b.shape[-2], : b.shape[-1]]


@register("A:shape B:shape dC -> dA")
class SpatialNarrowAsGradient(GradientOperator):
    def infer(self, a: Spec, b: Spec, dc: Spec) -> Spec:
        dc.expect_like(_narrowed(a, b))
        return dc.like(a.shape)

    def run(self, a: Tensor, b: Tensor, dc: Tensor) -> Tensor:
        return F.pad(dc, (0, a.shape[-1] - b.shape[-1], 0, a.shape[-2] - b.shape[-2]))


def _expect_label_per_row(x: Spec, labels: Spec) -> None:
    labels.expect_size(x.shape[x.axis(0)], f"(one per row of {x.label})")


@register("X labels:int -> Y")
class SampleAs(Operator):
    """The rows of `X` whose label is above 0."""

    def infer(self, x: Spec, labels: Spec) -> NoReturn:
        _expect_label_per_row(x, labels)
        raise ShapeUnknown

    def run(self, x: Tensor, labels: Tensor) -> Tensor:
        return x[labels.flatten() > 0]


@register("X labels:int dY -> dX")
class SampleAsGradient(GradientOperator):
    def infer(self, x: Spec, labels: Spec, dy: Spec) -> Spec:
        _expect_label_per_row(x, labels)
        dy.expect_shape([*dy.shape[:1], *x.shape[1:]])
        return x.like()

    def run(self, x: Tensor, labels: Tensor, dy: Tensor) -> Tensor:
        chosen = labels.flatten() > 0
        Spec.of(dy, self.label_of("dY")).expect_shape([int(chosen.sum()), *x.shape[1:]])
        return torch.zeros_like(x).index_put_((chosen,), dy)
