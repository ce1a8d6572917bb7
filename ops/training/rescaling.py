"""What stands round an optimizer's step: factors for its rate, and limits on its results."""

import math
import sys

import torch
from torch import Tensor
from torch.linalg import vector_norm

from brew.ops.base.operator import register
from brew.ops.base.spec import Spec, as_matrix
from brew.ops.training.sparse_update import RowUpdate, per_row
from brew.ops.training.update import Update

# Keeps a division by a norm finite.
_TINY = 1e-12


@register("param grad weight_decay:scalar trust:scalar lr_max:scalar -> factor")
class Lars(Update):
    """A layer's own factor for the rate: `trust / (|grad| / |param| + weight_decay + offset)`.

    It is 1 for a parameter of zeros, and is kept between `lr_min` and `lr_max`.
    """

    offset: float = 0.5
    lr_min: float = 0.02

    def setup(self) -> None:
        self.check_argument("offset", self.offset >= 0, "0 or more")
        self.check_argument("lr_min", self.lr_min >= 0, "0 or more")

    def infer(self, param: Spec, grad: Spec, *scalars: Spec) -> Spec:
        grad.expect_like(param)
        return param.wide([1])

    def run(self, param: Tensor, grad: Tensor, *scalars: Tensor) -> Tensor:
        decay, trust, lr_max = (scalar.reshape(1) for scalar in scalars)
        size = vector_norm(param)
        factor = torch.where(size > 0, trust / (vector_norm(grad) / size + decay + self.offset), 1)
        return factor.fmin(lr_max).clamp(min=self.lr_min)


@register("lr:scalar grad direction -> lr")
class LearningRateAdaption(Update):
    """`lr * (1 - lr_alpha * cosine)`, of the angle between `grad` and `direction`.

    Without `normalized_lr_adaption` it is `lr - lr_alpha * dot product`.
    """

    lr_alpha: float = 0.01
    normalized_lr_adaption: bool = True

    def infer(self, lr: Spec, grad: Spec, direction: Spec) -> Spec:
        direction.expect_like(grad)
        return lr.like()

    def run(self, lr: Tensor, grad: Tensor, direction: Tensor) -> Tensor:
        agreement = (grad * direction).sum()
        if not self.normalized_lr_adaption:
            return lr - self.lr_alpha * agreement
        lengths = vector_norm(grad).clamp(min=_TINY) * vector_norm(direction).clamp(min=_TINY)
        return lr * (1 - self.lr_alpha * agreement / lengths)


@register("X norm:scalar factor:scalar? -> Y")
class ClipTensorByScaling(Update):
    """`X * limit / norm` if `norm` is above the limit, which is `threshold` times any `factor`."""

    threshold: float

    def setup(self) -> None:
        self.check_argument("threshold", self.threshold > 0, "a positive number")

    def run(self, x: Tensor, norm: Tensor, factor: Tensor | None) -> Tensor:
        limit = self.threshold * (1 if factor is None else factor.reshape(()))
        norm = norm.reshape(())
        return x * torch.where(norm > limit, limit / norm, 1)


@register("X iteration:int -> Y")
class WeightScale(Update):
    """`X * scale` when `iteration + 1` is a multiple of `stepsize` below `upper_bound_iter`."""

    stepsize: int = sys.maxsize
    upper_bound_iter: int = sys.maxsize
    scale: float = 1.0

    def setup(self) -> None:
        self.check_argument("stepsize", self.stepsize > 0, "a positive number")

    def infer(self, x: Spec, iteration: Spec) -> Spec:
        iteration.expect_size(1)
        return x.like()

    def run(self, x: Tensor, iteration: Tensor) -> Tensor:
        t = iteration.reshape(()).long() + 1
        return torch.where(
            (t % self.stepsize == 0) & (t < self.upper_bound_iter), x * self.scale, x
        )


class _RowLimit(RowUpdate):
    """Changes the listed rows whatever their gradient, which is accepted and not read."""

    updated = (0,)

    def limited(self, rows: Tensor) -> Tensor:
        raise NotImplementedError

    def infer(self, param: Spec, indices: Spec | None, grad: Spec | None) -> Spec:
        if indices:
            param.axis(0)
        return param.like()

    def update(self, param: Tensor, indices: Tensor | None, grad: Tensor | None) -> None:
        if indices is None:
            param.copy_(self.limited(param))
            return
        for rows, _ in self.rounds(indices, param):
            param[rows] = self.limited(param[rows])


@register("param indices:int? grad:shape? -> param")
class EnsureClipped(_RowLimit):
    """Clips a parameter, or the listed rows of it, to between `min` and `max`."""

    min: float = -math.inf
    max: float = math.inf

    def limited(self, rows: Tensor) -> Tensor:
        return rows.clamp(self.min, self.max)


@register("param indices:int grad:shape? -> param", "SparseNormalize", "Float16SparseNormalize")
class SparseNormalize(_RowLimit):
    """Scales the listed rows to the 2-norm `norm`: with `use_max_norm`, only the longer ones."""

    use_max_norm: bool = True
    norm: float = 1.0

    def setup(self) -> None:
        self.check_argument("norm", self.norm >= 0, "0 or more")

    def limited(self, rows: Tensor) -> Tensor:
        norms = per_row(vector_norm(as_matrix(rows, 1), dim=1), rows)
        scaled = rows * (self.norm / (norms + _TINY))
        return torch.where(norms > self.norm, scaled, rows) if self.use_max_norm else scaled


@register("param indices:int grad:shape? -> param")
class SparseLpRegularizer(_RowLimit):
    """Moves the listed rows towards 0: by `reg_lambda` if `p` is 1, by that share if it is 2."""

    p: float = 2.0
    reg_lambda: float = 1e-5

    def setup(self) -> None:
        self.check_argument("p", self.p in (1, 2), "1 or 2")
        self.check_argument("reg_lambda", 0 < self.reg_lambda < 1, "a number between 0 and 1")

    def limited(self, rows: Tensor) -> Tensor:
        if self.p == 2:
            return rows * (1 - self.reg_lambda)
        return rows - rows.clamp(-self.reg_lambda, self.reg_lambda)
