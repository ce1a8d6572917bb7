"""Losses and accuracy. Their values are never stored in half precision."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from brew.ops.base import GradientOperator, Operator, register
from brew.ops.spec import Spec, as_matrix

# Probabilities are raised to this before their logarithm is taken.
FLOOR = 1e-20


def _check_labels(x: Spec, label: Spec, rows: int) -> None:
    if label.opaque or label.dtype not in (torch.int32, torch.int64):
        label.fail("int32 class numbers", "Feed it as .astype(np.int32).")
    label.expect_size(rows, f"(one class number per row of {x.label}, which is {x})")


class _Labelled(Operator):
    def label_column(self, label: Tensor, scores: Tensor) -> Tensor:
        self.check_indices("label", label, scores.shape[1])
        return label.reshape(-1, 1).long()


class _SoftmaxLoss(_Labelled):
    axis: int = 1
    scale: float = 1.0
    label_prob: bool = False
    average_by_batch_size: bool = False

    ignored_arguments = ("only_loss",)

    def check(self, x: Spec, label: Spec, weight: Spec | None) -> None:
        rows, _ = x.as_matrix(self.axis)
        if not self.label_prob:
            _check_labels(x, label, rows)
        elif label.size != x.size or not label.dtype.is_floating_point:
            label.fail(f"float32 probabilities of shape {x.shape}, since label_prob is set")
        if weight is not None:
            weight.expect_size(rows, f"(one per row of {x.label})")

    def row_weights(self, rows: int, weight: Tensor | None) -> Tensor | float:
        """What each row's cross-entropy counts for in the loss."""
        if weight is None:
            return self.scale / max(rows, 1)
        if self.average_by_batch_size:
            return weight.reshape(rows, 1) * (self.scale / max(rows, 1))
        total = weight.sum()
        return weight.reshape(rows, 1) * torch.where(total == 0, 0.0, self.scale / total)


@register("X label:tensor weight? -> P loss")
class SoftmaxWithLoss(_SoftmaxLoss):
    """The softmax `P` of `X`, and its mean cross-entropy times `scale`.

    `label` holds class numbers, or probabilities with `label_prob`. With per-example weights
    the total is divided by their sum, unless `average_by_batch_size` is set.
    """

    def infer(self, x: Spec, label: Spec, weight: Spec | None) -> tuple[Spec, Spec]:
        self.check(x, label, weight)
        return x.like(), x.wide(())

    def run(self, x: Tensor, label: Tensor, weight: Tensor | None) -> tuple[Tensor, Tensor]:
        log_p = as_matrix(x, self.axis).log_softmax(1)
        if self.label_prob:
            log_likelihood = log_p.clamp(min=math.log(FLOOR)) * label.reshape(log_p.shape)
        else:
            log_likelihood = log_p.gather(1, self.label_column(label, log_p))
        loss = -(log_likelihood * self.row_weights(len(log_p), weight)).sum()
        return log_p.exp().reshape(x.shape), loss


@register("X label:tensor weight? P dloss:scalar -> dX")
class SoftmaxWithLossGradient(_SoftmaxLoss, GradientOperator):
    def infer(self, x: Spec, label: Spec, weight: Spec | None, p: Spec, dloss: Spec) -> Spec:
        self.check(x, label, weight)
        p.expect_like(x)
        return x.like()

    def run(
        self, x: Tensor, label: Tensor, weight: Tensor | None, p: Tensor, dloss: Tensor
    ) -> Tensor:
        p = as_matrix(p, self.axis)
        if self.label_prob:
            error = p - label.reshape(p.shape)
        else:
            error = p.scatter_add(1, self.label_column(label, p), p.new_full((len(p), 1), -1.0))
        return (error * (dloss.reshape(()) * self.row_weights(len(p), weight))).reshape(x.shape)


def _rows(x: Tensor) -> Tensor:
    """One row per example. A vector is a single example."""
    return as_matrix(x, min(x.ndim - 1, 1))


def _row_count(x: Spec) -> int:
    return x.shape[x.axis(0)] if x.ndim != 1 else 1


@register("P label:tensor -> Y")
class LabelCrossEntropy(_Labelled):
    """`-log(P[i, label[i]])` for each row of probabilities."""

    def infer(self, p: Spec, label: Spec) -> Spec:
        _check_labels(p, label, _row_count(p))
        return p.wide([label.size])

    def run(self, p: Tensor, label: Tensor) -> Tensor:
        rows = _rows(p)
        return -rows.gather(1, self.label_column(label, rows)).clamp(min=FLOOR).log().flatten()


@register("P label:tensor dY -> dP")
class LabelCrossEntropyGradient(_Labelled, GradientOperator):
    def infer(self, p: Spec, label: Spec, dy: Spec) -> Spec:
        _check_labels(p, label, _row_count(p))
        dy.expect_size(label.size)
        return p.like()

    def run(self, p: Tensor, label: Tensor, dy: Tensor) -> Tensor:
        rows = _rows(p)
        column = self.label_column(label, rows)
        slopes = -dy.reshape(-1, 1) / rows.gather(1, column).clamp(min=FLOOR)
        return torch.zeros_like(rows).scatter_(1, column, slopes).reshape(p.shape)


class _PairLoss(Operator):
    """A loss between two tensors of one shape."""

    def loss_spec(self, x: Spec) -> Spec:
        raise NotImplementedError

    def infer(self, x: Spec, target: Spec, *_: Any) -> Any:
        target.expect_like(x)
        return self.loss_spec(x)


class _CrossEntropy(_PairLoss):
    def loss_spec(self, x: Spec) -> Spec:
        return x.wide([_row_count(x)])


@register("P target -> Y")
class CrossEntropy(_CrossEntropy):
    """`-sum(target * log(P))` for each row of probabilities."""

    def run(self, p: Tensor, target: Tensor) -> Tensor:
        return -_rows(target * p.clamp(min=FLOOR).log()).sum(1)


@register("P target dY -> dP")
class CrossEntropyGradient(_CrossEntropy, GradientOperator):
    def infer(self, x: Spec, target: Spec, *dy: Spec) -> Spec:
        dy[0].expect_like(super().infer(x, target))
        return x.like()

    def run(self, p: Tensor, target: Tensor, dy: Tensor) -> Tensor:
        return (_rows(-target / p.clamp(min=FLOOR)) * dy[:, None]).reshape(p.shape)


class _SquaredDistance(_PairLoss):
    def loss_spec(self, x: Spec) -> Spec:
        return x.wide(x.shape[:1] or [1])


@register("A B -> Y")
class SquaredL2Distance(_SquaredDistance):
    """Half the squared distance between each row of `A` and of `B`."""

    def run(self, a: Tensor, b: Tensor) -> Tensor:
        return as_matrix(a - b, 1).square().sum(1) / 2


@register("A B dY -> dA dB")
class SquaredL2DistanceGradient(_SquaredDistance, GradientOperator):
    def infer(self, x: Spec, target: Spec, *dy: Spec) -> tuple[Spec, Spec]:
        dy[0].expect_like(super().infer(x, target))
        return x.like(), target.like()

    def run(self, a: Tensor, b: Tensor, dy: Tensor) -> tuple[Tensor, Tensor]:
        da = (as_matrix(a - b, 1) * dy[:, None]).reshape(a.shape)
        return da, -da


class _SigmoidLoss(_PairLoss):
    def loss_spec(self, x: Spec) -> Spec:
        return x.wide(x.shape[: x.axis(-1)])


@register("X target -> Y")
class SigmoidCrossEntropyWithLogits(_SigmoidLoss):
    """The binary cross-entropy of `sigmoid(X)`, averaged over the last axis."""

    def run(self, x: Tensor, target: Tensor) -> Tensor:
        return F.binary_cross_entropy_with_logits(x, target, reduction="none").mean(-1)


@register("dY X target -> dX")
class SigmoidCrossEntropyWithLogitsGradient(_SigmoidLoss, GradientOperator):
    def infer(self, *specs: Spec) -> Spec:
        dy, x, target = specs
        dy.expect_like(super().infer(x, target))
        return x.like()

    def run(self, dy: Tensor, x: Tensor, target: Tensor) -> Tensor:
        return (x.sigmoid() - target) * dy[..., None] / x.shape[-1]


@register("P label:tensor -> accuracy")
class Accuracy(_Labelled):
    """The share of rows whose label is among the `top_k` scores. A tie goes to the lower class."""

    top_k: int = 1

    differentiable = False

    def infer(self, p: Spec, label: Spec) -> Spec:
        if p.ndim != 2:
            p.fail("one row of class scores per example")
        _check_labels(p, label, p.shape[0])
        return Spec(())

    def run(self, p: Tensor, label: Tensor) -> Tensor:
        column = self.label_column(label, p)
        own, classes = p.gather(1, column), torch.arange(p.shape[1], device=p.device)
        ahead = (p > own) | ((p == own) & (classes < column))
        return ((ahead.sum(1, keepdim=True) < self.top_k) & ~own.isnan()).float().mean()
