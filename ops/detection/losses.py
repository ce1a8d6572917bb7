"""Detectron's losses. Each is one number, times `scale`, with a gradient for its first input."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from brew.ops.base.operator import GradientOperator, Operator, register
from brew.ops.base.spec import Spec
from brew.ops.detection.maps import Grouping

_IGNORED = -1


class _Loss(Operator):
    scale: float = 1.0

    def check(self, *specs: Any) -> None:
        raise NotImplementedError

    def infer(self, *specs: Spec) -> Any:
        self.check(*specs)
        return specs[0].wide(())


class _Slope(_Loss, GradientOperator):
    def infer(self, *specs: Spec) -> Spec:
        self.check(*specs[:-1])
        return specs[0].like()


class _SmoothL1(_Loss):
    beta: float = 1.0

    def setup(self) -> None:
        self.check_argument("beta", self.beta > 0, "a positive number")

    def penalty(self, error: Tensor) -> Tensor:
        size = error.abs()
        return torch.where(
            size < self.beta, error * error * (0.5 / self.beta), size - self.beta / 2
        )

    def slope(self, error: Tensor) -> Tensor:
        return (error / self.beta).clamp(-1, 1)


class _Weighted(_SmoothL1):
    def check(self, prediction: Spec, *others: Spec) -> None:
        prediction.axis(0)
        for each in others:
            if each.shape[:1] != prediction.shape[:1] or each.size != prediction.size:
                each.expect_like(prediction)


@register("prediction target inside outside -> loss")
class SmoothL1Loss(_Weighted):
    """The sum of `outside * f(inside * (prediction - target))`, over the number of rows.

    `f(x)` is `x**2 / (2 * beta)` within `beta` of 0, and `abs(x) - beta / 2` beyond.
    """

    def run(self, x: Tensor, target: Tensor, inside: Tensor, outside: Tensor) -> Tensor:
        target, inside, outside = (each.reshape(x.shape) for each in (target, inside, outside))
        return (outside * self.penalty(inside * (x - target))).sum() * (self.scale / max(len(x), 1))


@register("prediction target inside outside dloss:scalar -> dprediction")
class SmoothL1LossGradient(_Weighted, _Slope):
    def run(
        self, x: Tensor, target: Tensor, inside: Tensor, outside: Tensor, dloss: Tensor
    ) -> Tensor:
        target, inside, outside = (each.reshape(x.shape) for each in (target, inside, outside))
        factor = dloss.reshape(()) * (self.scale / max(len(x), 1))
        return self.slope(inside * (x - target)) * inside * outside * factor


class _Selected(_SmoothL1):
    def check(self, prediction: Spec, target: Spec, places: Spec, count: Spec) -> None:
        if prediction.ndim != 4 or prediction.shape[1] < 4:
            prediction.fail("4 axes (N, anchors * 4, H, W)")
        if target.size and (target.ndim != 2 or target.shape[1] != 4):
            target.fail("one row of 4 per box")
        if target.size:
            places.expect_like(target)

    def cells(self, x: Tensor, places: Tensor) -> tuple[Tensor, ...]:
        """The indices of the four predictions at each place."""
        limits = (len(x), x.shape[1] - 3, *x.shape[2:])
        image, channel, row, column = (
            self.safe_indices("places", each, limit)
            for each, limit in zip(places.long()[..., None].unbind(1), limits, strict=True)
        )
        return image, channel + torch.arange(4, device=x.device), row, column


@register("prediction target places:number count:scalar -> loss")
class SelectSmoothL1Loss(_Selected):
    """The sum of `SmoothL1Loss`'s `f` at a few places, over `count` or 1 if that is more.

    A row `(image, channel, y, x)` of `places` picks four channels, for that row of `target`.
    """

    def run(self, x: Tensor, target: Tensor, places: Tensor, count: Tensor) -> Tensor:
        if not target.numel():
            return x.new_zeros(())
        total = self.penalty(x[self.cells(x, places)] - target).sum()
        return total * _share(self.scale, count)


@register("prediction target places:number count:scalar dloss:scalar -> dprediction")
class SelectSmoothL1LossGradient(_Selected, _Slope):
    def run(
        self, x: Tensor, target: Tensor, places: Tensor, count: Tensor, dloss: Tensor
    ) -> Tensor:
        if not target.numel():
            return torch.zeros_like(x)
        cells, factor = self.cells(x, places), dloss.reshape(()) * _share(self.scale, count)
        slopes = self.slope(x[cells] - target) * factor
        return torch.zeros_like(x).index_put_(cells, slopes, accumulate=True)


def _share(scale: float, count: Tensor) -> Tensor:
    return scale / count.reshape(()).clamp(min=1)


class _Binary(_Loss):
    normalize: bool = True

    def check(self, logits: Spec, targets: Spec) -> None:
        targets.expect_size(logits.size, f"(one for each of {logits.label})")

    def weighed(self, x: Tensor, targets: Tensor) -> tuple[Tensor, Tensor, Tensor | float]:
        """The targets as floats, which of them count, and what each counts for."""
        targets = self.safe_indices("targets", targets, 2, lowest=_IGNORED).reshape(x.shape)
        counts = targets != _IGNORED
        share = _share(self.scale, counts.sum().to(x.dtype)) if self.normalize else self.scale
        return targets.to(x.dtype), counts, share


@register("logits targets:int -> loss")
class SigmoidCrossEntropyLoss(_Binary):
    """The mean cross-entropy of each logit with its target, 0 or 1. Those with -1 are left out.

    Without `normalize` it is the sum.
    """

    def run(self, x: Tensor, targets: Tensor) -> Tensor:
        targets, counts, share = self.weighed(x, targets)
        return -F.logsigmoid(x * (2 * targets - 1)).where(counts, 0).sum() * share


@register("logits targets:int dloss:scalar -> dlogits")
class SigmoidCrossEntropyLossGradient(_Binary, _Slope):
    def run(self, x: Tensor, targets: Tensor, dloss: Tensor) -> Tensor:
        targets, counts, share = self.weighed(x, targets)
        return (x.sigmoid() - targets).where(counts, 0) * (dloss.reshape(()) * share)


class _Focal(_Loss, Grouping):
    gamma: float = 1.0
    alpha: float = 0.25

    def setup(self) -> None:
        super().setup()
        self.check_argument("gamma", self.gamma >= 0, "0 or more")

    def check(self, logits: Spec, labels: Spec, count: Spec, *_: Spec) -> None:
        self.expect_groups(logits)
        batch, channels, *size = logits.shape
        labels.expect_shape([batch, channels // self.num_classes, *size], "(one per anchor)")

    def weights(self, is_object: Tensor, labels: Tensor, count: Tensor) -> Tensor:
        share = _share(self.scale, count)
        others = torch.where(labels == _IGNORED, 0, share * (1 - self.alpha))
        return torch.where(is_object, share * self.alpha, others)


class _SigmoidFocal(_Focal):
    num_classes: int = 80

    def terms(self, x: Tensor, labels: Tensor, count: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Which classes are present, the logit of being right about each, and its weight."""
        limit = self.num_classes + 1
        labels = self.safe_indices("labels", labels, limit, lowest=_IGNORED).unsqueeze(2)
        present = labels == torch.arange(1, limit, device=x.device)[:, None, None]
        right = self.grouped(x).where(present, -self.grouped(x))
        weights = self.weights(present, labels, count) * (F.logsigmoid(-right) * self.gamma).exp()
        return present, right, weights


@register("logits labels:int count:scalar -> loss")
class SigmoidFocalLoss(_SigmoidFocal):
    """The sum of `-a * (1 - p)**gamma * log(p)` over classes and anchors, over `count` or 1.

    `logits` is `(N, A * num_classes, H, W)`, and `labels` is `(N, A, H, W)`: a class from 1, 0 for
    the background, or -1 to be left out. `p` is the sigmoid's probability of the right answer for
    a class. `a` is `alpha` for the class that is there, and `1 - alpha` for the others.
    """

    def run(self, x: Tensor, labels: Tensor, count: Tensor) -> Tensor:
        _, right, weights = self.terms(x, labels, count)
        return -(weights * F.logsigmoid(right)).sum()


@register("logits labels:int count:scalar dloss:scalar -> dlogits")
class SigmoidFocalLossGradient(_SigmoidFocal, _Slope):
    def run(self, x: Tensor, labels: Tensor, count: Tensor, dloss: Tensor) -> Tensor:
        present, right, weights = self.terms(x, labels, count)
        slopes = weights * (right.sigmoid() * F.logsigmoid(right) * self.gamma - (-right).sigmoid())
        return slopes.where(present, -slopes).flatten(1, 2) * dloss.reshape(())


class _SoftmaxFocal(_Focal):
    def terms(self, x: Tensor, labels: Tensor, count: Tensor) -> tuple[Tensor, ...]:
        """Each class's log-probability; each anchor's class, its log-probability and its weight."""
        labels = self.safe_indices("labels", labels, self.num_classes, lowest=_IGNORED).unsqueeze(2)
        logs, classes = self.grouped(x).log_softmax(2), labels.clamp(min=0).long()
        right = logs.gather(2, classes)
        weights = self.weights(labels > 0, labels, count) * (-right.expm1()) ** self.gamma
        return logs, classes, right, weights


@register("logits labels:int count:scalar -> loss P")
class SoftmaxFocalLoss(_SoftmaxFocal):
    """`SigmoidFocalLoss` with one term per anchor, from the softmax `P` over its classes.

    `num_classes` counts the background, whose weight is `1 - alpha`.
    """

    def infer(self, *specs: Spec) -> tuple[Spec, Spec]:
        return super().infer(*specs), specs[0].like()

    def run(self, x: Tensor, labels: Tensor, count: Tensor) -> tuple[Tensor, Tensor]:
        logs, _, right, weights = self.terms(x, labels, count)
        return -(weights * right).sum(), logs.exp().flatten(1, 2)


@register("logits labels:int count:scalar P dloss:scalar -> dlogits")
class SoftmaxFocalLossGradient(_SoftmaxFocal, _Slope):
    def run(self, x: Tensor, labels: Tensor, count: Tensor, p: Tensor, dloss: Tensor) -> Tensor:
        logs, classes, right, weights = self.terms(x, labels, count)
        # p * log(p) / (p - 1), which goes to 1 as p does.
        ratio = (right * right.exp() / right.expm1()).where(right < 0, 1)
        errors = logs.exp().scatter(2, classes, right.expm1())
        return (errors * weights * (1 + self.gamma * ratio) * dloss.reshape(())).flatten(1, 2)
