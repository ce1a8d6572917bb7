"""Scores of a classifier's predictions. None has a gradient."""

import torch
from torch import Tensor

from brew.ops.base.operator import Operator, register
from brew.ops.base.spec import Spec
from brew.ops.nn.cross_entropy import Labelled, check_labels


class _Accuracy(Labelled):
    differentiable = False

    def check(self, p: Spec, label: Spec) -> None:
        if p.ndim != 2:
            p.fail("one row of class scores per example")
        check_labels(p, label, p.shape[0])

    def hits(self, p: Tensor, label: Tensor, top_k: int) -> Tensor:
        """1 for each row whose label is among its `top_k` scores, else 0."""
        column = self.label_column(label, p)
        own, classes = p.gather(1, column), torch.arange(p.shape[1], device=p.device)
        ahead = (p > own) | ((p == own) & (classes < column))
        return ((ahead.sum(1) < top_k) & ~own.flatten().isnan()).float()


@register("P label:tensor -> accuracy")
class Accuracy(_Accuracy):
    """The share of rows whose label is among the `top_k` scores. A tie goes to the lower class."""

    top_k: int = 1

    def infer(self, p: Spec, label: Spec) -> Spec:
        self.check(p, label)
        return Spec(())

    def run(self, p: Tensor, label: Tensor) -> Tensor:
        return self.hits(p, label, self.top_k).mean()


@register("P label:tensor -> accuracies amounts")
class MultiClassAccuracy(_Accuracy):
    """For each class, the accuracy on the rows with that label, and how many there are."""

    def infer(self, p: Spec, label: Spec) -> tuple[Spec, Spec]:
        self.check(p, label)
        return Spec(p.shape[1:]), Spec(p.shape[1:], torch.int32)

    def run(self, p: Tensor, label: Tensor) -> tuple[Tensor, Tensor]:
        hits = self.hits(p, label, 1)
        members = label.reshape(-1, 1) == torch.arange(p.shape[1], device=p.device)
        amounts = members.sum(0, dtype=torch.int32)
        return (hits[:, None] * members).sum(0) / amounts.clamp(min=1), amounts


@register("P -> perplexity")
class Perplexity(Operator):
    """`prod(P ** (-1 / N))`, from the probabilities given to the labels of `N` examples."""

    differentiable = False

    def infer(self, p: Spec) -> Spec:
        if not p.ndim or p.size != p.shape[0]:
            p.fail("one probability per example")
        return p.wide(())

    def run(self, p: Tensor) -> Tensor:
        return (-p.log().sum() / max(len(p), 1)).exp()
