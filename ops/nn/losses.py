"""Losses on pixels, on rankings and on the probabilities of two classes."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from brew.errors import OperatorError
from brew.ops.base.operator import GradientOperator, Operator, register
from brew.ops.base.spec import Spec
from brew.ops.nn.cross_entropy import FLOOR

_UNLABELLED = -1


class _PixelLoss(Operator):
    scale: float = 1.0

    def check(self, x: Spec, label: Spec, weight: Spec | None) -> None:
        if x.ndim != 4:
            x.fail("4 axes (N, classes, H, W)")
        for each in filter(None, (label, weight)):
            each.expect_size(x.shape[0] * math.prod(x.shape[2:]), f"(one per pixel of {x.label})")

    def targets(self, x: Tensor, label: Tensor, weight: Tensor | None) -> tuple[Tensor, Tensor]:
        """Each pixel's class and its share of the loss, shaped as one channel of `x`."""
        label = self.safe_indices("label", label, x.shape[1], lowest=_UNLABELLED)
        label = label.reshape(len(x), 1, *x.shape[2:]).long()
        counts = (label != _UNLABELLED).to(x.dtype)
        counts = counts if weight is None else counts * weight.reshape(label.shape)
        total = counts.sum()
        return label.clamp(min=0), counts * torch.where(total == 0, 0.0, 1 / total)


@register("X label:int weight? -> P loss")
class SpatialSoftmaxWithLoss(_PixelLoss):
    """The softmax `P` over the channels of NCHW scores, and its mean cross-entropy over pixels.

    Pixels labelled -1 are left out. As in Caffe2, `scale` multiplies the gradient alone.
    """

    def infer(self, x: Spec, label: Spec, weight: Spec | None) -> tuple[Spec, Spec]:
        self.check(x, label, weight)
        return x.like(), x.wide(())

    def run(self, x: Tensor, label: Tensor, weight: Tensor | None) -> tuple[Tensor, Tensor]:
        (classes, shares), log_p = self.targets(x, label, weight), x.log_softmax(1)
        return log_p.exp(), -(log_p.gather(1, classes).clamp(min=math.log(FLOOR)) * shares).sum()


@register("X label:int weight? P dloss:scalar -> dX")
class SpatialSoftmaxWithLossGradient(_PixelLoss, GradientOperator):
    def infer(self, x: Spec, label: Spec, weight: Spec | None, p: Spec, dloss: Spec) -> Spec:
        self.check(x, label, weight)
        p.expect_like(x)
        return x.like()

    def run(
        self, x: Tensor, label: Tensor, weight: Tensor | None, p: Tensor, dloss: Tensor
    ) -> Tensor:
        classes, shares = self.targets(x, label, weight)
        error = p.scatter_add(1, classes, torch.full_like(shares, -1))
        return error * shares * (self.scale * dloss.reshape(()))


class _Elementwise(Operator):
    """A loss for each element of its inputs, which all have one size."""

    def infer(self, first: Spec, *others: Spec) -> Any:
        for other in others:
            other.expect_size(first.size, f"to match {first.label}")
        return first.like() if isinstance(self, GradientOperator) else first.wide()


class _Ranking(_Elementwise):
    margin: float = 1.0

    def shortfall(self, a: Tensor, b: Tensor, sign: Tensor) -> Tensor:
        return self.margin - sign.reshape(a.shape) * (a - b.reshape(a.shape))


@register("A B sign:int -> loss")
class MarginRankingCriterion(_Ranking):
    """`max(0, margin - sign * (A - B))`, where `sign` is 1 if `A` should rank higher, else -1."""

    def run(self, a: Tensor, b: Tensor, sign: Tensor) -> Tensor:
        return self.shortfall(a, b, sign).relu()


@register("A B sign:int dloss -> dA dB")
class MarginRankingCriterionGradient(_Ranking, GradientOperator):
    def infer(self, first: Spec, *others: Spec) -> tuple[Spec, Spec]:
        return super().infer(first, *others), others[0].like()

    def run(self, a: Tensor, b: Tensor, sign: Tensor, dloss: Tensor) -> tuple[Tensor, Tensor]:
        db = (self.shortfall(a, b, sign) >= 0) * sign.reshape(a.shape) * dloss.reshape(a.shape)
        return -db, db.reshape(b.shape)


class _Embedding(_Elementwise):
    margin: float = 0.0


@register("S label:int -> loss")
class CosineEmbeddingCriterion(_Embedding):
    """For similarities `S`: `1 - S` where the label is 1, else `max(0, S - margin)`."""

    def run(self, s: Tensor, label: Tensor) -> Tensor:
        return torch.where(label.reshape(s.shape) == 1, 1 - s, (s - self.margin).relu())


@register("S label:int dloss -> dS")
class CosineEmbeddingCriterionGradient(_Embedding, GradientOperator):
    def run(self, s: Tensor, label: Tensor, dloss: Tensor) -> Tensor:
        dloss = dloss.reshape(s.shape)
        return torch.where(label.reshape(s.shape) == 1, -dloss, dloss * (s >= self.margin))


def _entropy(p: Tensor) -> Tensor:
    return torch.special.entr(p) + torch.special.entr(1 - p)


def _log_odds(p: Tensor) -> Tensor:
    return p.clamp(min=FLOOR).log() - (1 - p).clamp(min=FLOOR).log()


@register("P target -> loss")
class BernoulliJSD(_Elementwise):
    """The Jensen-Shannon divergence between coins that land heads with `P` and with `target`."""

    def run(self, p: Tensor, target: Tensor) -> Tensor:
        target = target.reshape(p.shape)
        return _entropy((p + target) / 2) - (_entropy(p) + _entropy(target)) / 2


@register("dloss P target -> dP")
class BernoulliJSDGradient(_Elementwise, GradientOperator):
    def infer(self, first: Spec, *others: Spec) -> Spec:
        return super().infer(*others, first)

    def run(self, dloss: Tensor, p: Tensor, target: Tensor) -> Tensor:
        middle = (p + target.reshape(p.shape)) / 2
        return dloss.reshape(p.shape) * (_log_odds(p) - _log_odds(middle)) / 2


@register("P -> Y")
class MakeTwoClass(Operator):
    """`1 - P` and `P` along a new last axis, as `LabelCrossEntropy` takes them."""

    def infer(self, p: Spec) -> Spec:
        return p.like([*p.shape, 2])

    def run(self, p: Tensor) -> Tensor:
        return torch.stack([1 - p, p], -1)


@register("dY -> dP")
class MakeTwoClassGradient(GradientOperator):
    def infer(self, dy: Spec) -> Spec:
        if dy.shape[-1:] != (2,):
            dy.fail("a last axis of size 2")
        return dy.like(dy.shape[:-1])

    def run(self, dy: Tensor) -> Tensor:
        return dy[..., 1] - dy[..., 0]


class _PairWise(Operator):
    def loss_spec(self, x: Spec, label: Spec, lengths: Spec | None) -> Spec:
        if not x.ndim or x.size != x.shape[0]:
            x.fail("one score per example")
        label.expect_size(x.size, f"to match {x.label}")
        return x.wide([1 if lengths is None else lengths.size])

    def sessions(
        self, x: Tensor, label: Tensor, lengths: Tensor | None
    ) -> list[tuple[Tensor, Tensor]]:
        """For each session: how far score `j` is above score `i`, and that pair's weight."""
        sizes = [len(x)] if lengths is None else lengths.flatten().tolist()
        if sum(sizes) != len(x) or min(sizes, default=0) < 0:
            raise OperatorError(f"its lengths {sizes!s:.60} do not split {len(x)} scores.")
        pairs = []
        for scores, labels in zip(
            x.flatten().split(sizes), label.flatten().split(sizes), strict=True
        ):
            ranked = (labels[:, None] > labels).to(x.dtype)
            pairs.append((scores - scores[:, None], ranked / ranked.sum().clamp(min=1)))
        return pairs


@register("X label lengths:sizes? -> Y")
class PairWiseLoss(_PairWise):
    """The mean of `log(1 + exp(X[j] - X[i]))` over the pairs with `label[i] > label[j]`.

    `lengths` cuts the examples into sessions, each with a loss of its own.
    """

    def infer(self, x: Spec, label: Spec, lengths: Spec | None) -> Spec:
        return self.loss_spec(x, label, lengths)

    def run(self, x: Tensor, label: Tensor, lengths: Tensor | None) -> Tensor:
        losses = [
            (F.softplus(gaps) * shares).sum() for gaps, shares in self.sessions(x, label, lengths)
        ]
        return torch.stack(losses) if losses else x.new_zeros(0)


@register("X label dY lengths:sizes? -> dX")
class PairWiseLossGradient(_PairWise, GradientOperator):
    def infer(self, x: Spec, label: Spec, dy: Spec, lengths: Spec | None) -> Spec:
        dy.expect_like(self.loss_spec(x, label, lengths))
        return x.like()

    def run(self, x: Tensor, label: Tensor, dy: Tensor, lengths: Tensor | None) -> Tensor:
        sessions = zip(dy, self.sessions(x, label, lengths), strict=True)
        pulls = (seed * gaps.sigmoid() * shares for seed, (gaps, shares) in sessions)
        return torch.cat([x.new_zeros(0), *(p.sum(0) - p.sum(1) for p in pulls)]).reshape(x.shape)
