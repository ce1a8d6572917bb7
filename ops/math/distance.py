"""Distances and similarities between the rows of two tensors."""

from typing import Any

import torch.nn.functional as F
from torch import Tensor

from brew.ops.base.operator import GradientOperator, Operator, register
from brew.ops.base.spec import Spec, as_matrix

# Differences and squared norms below this count as none.
_TINY = 1e-12


class _Measure(Operator):
    """One number for each pair of rows. The first axis counts the rows, even in a vector."""

    def infer(self, a: Spec, b: Spec, *_: Any) -> Any:
        self.check_pair(a, b)
        return a.wide(a.shape[:1] or [1])

    def check_pair(self, a: Spec, b: Spec) -> None:
        b.expect_like(a)

    def run(self, a: Tensor, b: Tensor, *_: Any) -> Any:
        return self.measure(as_matrix(a, 1), as_matrix(b, 1))

    def measure(self, a: Tensor, b: Tensor) -> Tensor:
        raise NotImplementedError


class _MeasureGradient(_Measure, GradientOperator):
    def infer(self, a: Spec, b: Spec, *dy: Spec) -> tuple[Spec, Spec]:
        dy[0].expect_like(super().infer(a, b))
        return a.like(), b.like()

    def run(self, a: Tensor, b: Tensor, *dy: Tensor) -> tuple[Tensor, Tensor]:
        da, db = (slope * dy[0][:, None] for slope in self.slopes(as_matrix(a, 1), as_matrix(b, 1)))
        return da.reshape(a.shape), db.reshape(b.shape)

    def slopes(self, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        """The derivatives of each row's measure."""
        raise NotImplementedError


@register("A B -> Y")
class SquaredL2Distance(_Measure):
    """Half the squared distance between each row of `A` and of `B`."""

    def measure(self, a: Tensor, b: Tensor) -> Tensor:
        return (a - b).square().sum(1) / 2


@register("A B dY -> dA dB")
class SquaredL2DistanceGradient(_MeasureGradient):
    def slopes(self, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        return a - b, b - a


@register("A B -> Y")
class L1Distance(_Measure):
    """The sum of absolute differences between each row of `A` and of `B`."""

    def measure(self, a: Tensor, b: Tensor) -> Tensor:
        return (a - b).abs().sum(1)


@register("A B dY -> dA dB")
class L1DistanceGradient(_MeasureGradient):
    def slopes(self, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        signs = F.hardshrink(a - b, _TINY).sign()
        return signs, -signs


@register("A B -> Y")
class DotProduct(_Measure):
    """The dot product of each row of `A` with that of `B`."""

    def measure(self, a: Tensor, b: Tensor) -> Tensor:
        return (a * b).sum(1)


@register("A B dY -> dA dB")
class DotProductGradient(_MeasureGradient):
    def slopes(self, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        return b, a


class _Padded(_Measure):
    pad_value: float = 0.0
    replicate: bool = False

    def check_pair(self, a: Spec, b: Spec) -> None:
        if a.ndim != b.ndim or a.shape[:1] != b.shape[:1]:
            b.fail(f"as many axes and rows as {a.label}, which is {a}")
        if (
            self.replicate
            and a.size != b.size
            and (not min(a.size, b.size) or max(a.size, b.size) % min(a.size, b.size))
        ):
            b.fail(f"rows that divide or are a multiple of those of {a.label}, which is {a}")

    def lengthened(self, x: Tensor, other: Tensor) -> Tensor:
        length, wanted = x.shape[1], other.shape[1]
        if length >= wanted:
            return x
        if self.replicate:
            return x.repeat(1, wanted // length)
        return F.pad(x, [0, wanted - length], value=self.pad_value)


@register("A B -> Y")
class DotProductWithPadding(_Padded):
    """`DotProduct`, with the shorter rows filled up with `pad_value`, or repeated (`replicate`)."""

    def measure(self, a: Tensor, b: Tensor) -> Tensor:
        return (self.lengthened(a, b) * self.lengthened(b, a)).sum(1)


@register("A B dY -> dA dB")
class DotProductWithPaddingGradient(_Padded, _MeasureGradient):
    def slopes(self, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        return self.slope(a, b), self.slope(b, a)

    def slope(self, x: Tensor, other: Tensor) -> Tensor:
        other, length = self.lengthened(other, x), x.shape[1]
        if self.replicate and other.shape[1] > length:
            return other.unflatten(1, (other.shape[1] // length, length)).sum(1)
        return other[:, :length]


def _norms(rows: Tensor) -> Tensor:
    return rows.square().sum(1, keepdim=True).clamp(min=_TINY).sqrt()


@register("A B -> Y")
class CosineSimilarity(_Measure):
    """The cosine of the angle between each row of `A` and of `B`. A row of zeros gives 0."""

    def measure(self, a: Tensor, b: Tensor) -> Tensor:
        return (a * b).sum(1) / (_norms(a) * _norms(b)).flatten()


@register("A B dY -> dA dB")
class CosineSimilarityGradient(_MeasureGradient):
    def slopes(self, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        norm_a, norm_b = _norms(a), _norms(b)
        a, b = a / norm_a, b / norm_b
        cosine = (a * b).sum(1, keepdim=True)
        return (b - cosine * a) / norm_a, (a - cosine * b) / norm_b
