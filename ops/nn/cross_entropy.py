"""Cross-entropy losses. Their values are never stored in half precision."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from brew.ops.base.operator import ConstantOperator, GradientOperator, Operator, register
from brew.ops.base.spec import Spec, as_matrix

# Probabilities are raised to this before their logarithm is taken.
FLOOR = 1e-20


def check_labels(x: Spec, label: Spec, rows: int) -> None:
    if label.opaque or label.dtype not in (torch.int32, torch.int64):
        label.fail("int32 class numbers", "Feed it as .astype(np.int32).")
    label.expect_size(rows, f"(one class number per row of {x.label}, which is {x})")


class Labelled(Operator):
    def label_column(self, label: Tensor, scores: Tensor) -> Tensor:
        return self.safe_indices("label", label, scores.shape[1]).reshape(-1, 1).long()


class _SoftmaxLoss(Labelled):
    axis: int = 1
    scale: float = 1.0
    label_prob: bool = False
    average_by_batch_size: bool = False

    ignored_arguments = ("only_loss",)

    def check(self, x: Spec, label: Spec, weight: Spec | None) -> None:
        rows, _ = x.as_matrix(self.axis)
        if not self.label_prob:
            check_labels(x, label, rows)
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

    widens = True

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


@register("X:shape label:int -> label weight")
class CountedLabels(ConstantOperator):
    """For `SoftmaxWithLoss`: a label that is `ignore` becomes 0 and weighs 0, and others weigh 1.

    `label` has the shape of `X` without its last axis.
    """

    ignore: int = -1

    def infer(self, x: Spec, label: Spec) -> list[Spec]:
        label.expect_shape(x.shape[: x.axis(-1)], f"(one class number for each row of {x.label})")
        return [label.like(), Spec(label.shape)]

    def run(self, x: Tensor, label: Tensor) -> list[Tensor]:
        counts = label != self.ignore
        return [label * counts, counts.float()]


def _rows(x: Tensor) -> Tensor:
    """One row per example. A vector is a single example."""
    return as_matrix(x, min(x.ndim - 1, 1))


def _row_count(x: Spec) -> int:
    return x.shape[x.axis(0)] if x.ndim != 1 else 1


@register("P label:tensor -> Y")
class LabelCrossEntropy(Labelled):
    """`-log(P[i, label[i]])` for each row of probabilities."""

    def infer(self, p: Spec, label: Spec) -> Spec:
        check_labels(p, label, _row_count(p))
        return p.wide([label.size])

    def run(self, p: Tensor, label: Tensor) -> Tensor:
        rows = _rows(p)
        return -rows.gather(1, self.label_column(label, rows)).clamp(min=FLOOR).log().flatten()


@register("P label:tensor dY -> dP")
class LabelCrossEntropyGradient(Labelled, GradientOperator):
    def infer(self, p: Spec, label: Spec, dy: Spec) -> Spec:
        check_labels(p, label, _row_count(p))
        dy.expect_size(label.size)
        return p.like()

    def run(self, p: Tensor, label: Tensor, dy: Tensor) -> Tensor:
        rows = _rows(p)
        column = self.label_column(label, rows)
        slopes = -dy.reshape(-1, 1) / rows.gather(1, column).clamp(min=FLOOR)
        return torch.zeros_like(rows).scatter_(1, column, slopes).reshape(p.shape)


class _PairLoss(Operator):
    """A loss between tensors of one shape."""

    def loss_spec(self, x: Spec) -> Spec:
        raise NotImplementedError

    def infer(self, x: Spec, target: Spec, *weights: Spec) -> Any:
        for other in (target, *weights):
            other.expect_like(x)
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


class _SigmoidLoss(_PairLoss):
    def loss_spec(self, x: Spec) -> Spec:
        return x.wide(x.shape[:-1])

    def each_element(self, dy: Tensor, x: Tensor) -> Tensor:
        """The gradient of the terms that were averaged over the last axis."""
        return dy[..., None] / x.shape[-1] if x.ndim else dy


class _SigmoidVariants(_SigmoidLoss):
    log_D_trick: bool = False
    unjoined_lr_loss: bool = False

    def setup(self) -> None:
        both = self.log_D_trick and self.unjoined_lr_loss
        self.check_argument("log_D_trick", not both, "it or unjoined_lr_loss, not both")


@register("X target -> Y")
class SigmoidCrossEntropyWithLogits(_SigmoidVariants):
    """The binary cross-entropy of `sigmoid(X)`, averaged over the last axis.

    With `log_D_trick` each term is `(1 - 2 * target) * log(sigmoid(X))`, and with
    `unjoined_lr_loss` it is `(1 - target) * softplus(X) - target * X`.
    """

    def run(self, x: Tensor, target: Tensor) -> Tensor:
        if self.log_D_trick:
            return ((1 - 2 * target) * F.logsigmoid(x)).mean(-1)
        if self.unjoined_lr_loss:
            return ((target - 1) * F.logsigmoid(-x) - target * x).mean(-1)
        return F.binary_cross_entropy_with_logits(x, target, reduction="none").mean(-1)


@register("dY X target -> dX")
class SigmoidCrossEntropyWithLogitsGradient(_SigmoidVariants, GradientOperator):
    def infer(self, *specs: Spec) -> Spec:
        dy, x, target = specs
        dy.expect_like(super().infer(x, target))
        return x.like()

    def run(self, dy: Tensor, x: Tensor, target: Tensor) -> Tensor:
        if self.log_D_trick:
            slopes = (1 - 2 * target) * (-x).sigmoid()
        elif self.unjoined_lr_loss:
            slopes = (1 - target) * x.sigmoid() - target
        else:
            slopes = x.sigmoid() - target
        return slopes * self.each_element(dy, x)


@register("X target weight -> Y")
class WeightedSigmoidCrossEntropyWithLogits(_SigmoidLoss):
    """The binary cross-entropy of `sigmoid(X)` times `weight`, averaged over the last axis."""

    def run(self, x: Tensor, target: Tensor, weight: Tensor) -> Tensor:
        return F.binary_cross_entropy_with_logits(x, target, weight, reduction="none").mean(-1)


@register("dY X target weight -> dX")
class WeightedSigmoidCrossEntropyWithLogitsGradient(_SigmoidLoss, GradientOperator):
    def infer(self, *specs: Spec) -> Spec:
        dy, x, target, weight = specs
        dy.expect_like(super().infer(x, target, weight))
        return x.like()

    def run(self, dy: Tensor, x: Tensor, target: Tensor, weight: Tensor) -> Tensor:
        return (x.sigmoid() - target) * weight * self.each_element(dy, x)
