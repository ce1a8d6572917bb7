"""Optimizer steps for sparse gradients, which touch only the rows that are listed.

A row that is listed twice takes two steps, one after the other.
"""

from collections.abc import Iterator
from typing import Any, ClassVar

import torch
from torch import Tensor

from brew.errors import OperatorError
from brew.ops.base import Kernel, Site, register
from brew.ops.spec import Spec
from brew.ops.update import AdagradStep, AdamStep, Momentum, Update


class _RowUpdate(Update):
    # The inputs that `update` changes and returns, in the order of the outputs.
    updated: ClassVar[tuple[int, ...]]

    def update(self, *inputs: Any, **_: Any) -> None:
        raise NotImplementedError

    def run(self, *inputs: Tensor) -> list[Tensor]:
        return self.in_place(*(x.clone() if i in self.updated else x for i, x in enumerate(inputs)))

    def in_place(self, *inputs: Tensor) -> list[Tensor]:
        self.update(*inputs)
        return [inputs[i] for i in self.updated]

    def tune_cpu(self, site: Site) -> Kernel | None:
        allowed = all(site.in_place(i, output) for output, i in enumerate(self.updated))
        return self.in_place if allowed else None

    def check_rows(self, param: Spec, indices: Spec, grad: Spec) -> None:
        param.axis(0)
        grad.expect_shape(indices.shape + param.shape[1:], f"(rows of {param.label})")

    def row_numbers(self, indices: Tensor, param: Tensor) -> Tensor:
        """Negative indices count from the end, as they do in `Gather`."""
        self.check_indices("indices", indices, len(param), lowest=-len(param))
        return indices.flatten().long() % max(len(param), 1)

    def rounds(self, indices: Tensor, param: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Rows and their positions in `indices`: all first mentions, then all second ones..."""
        rows, positions = self.row_numbers(indices, param).sort(stable=True)
        mention = torch.arange(len(rows), device=rows.device) - torch.searchsorted(rows, rows)
        for chosen in mention.argsort(stable=True).split(mention.bincount().tolist()):
            yield rows[chosen], positions[chosen]


def _rows_of(grad: Tensor, indices: Tensor) -> Tensor:
    return grad.reshape(indices.numel(), *grad.shape[indices.ndim :])


@register("X weight:scalar indices:int terms* -> X")
class ScatterWeightedSum(_RowUpdate):
    """Scales the listed rows of `X` by `weight`, then adds each further `rows, weight`."""

    updated = (0,)
    mixes_precision = True

    def infer(self, x: Spec, weight: Spec, indices: Spec, *terms: Spec) -> Spec:
        if len(terms) % 2:
            raise OperatorError("it needs a weight after each tensor of rows.")
        for rows, factor in zip(terms[::2], terms[1::2], strict=True):
            self.check_rows(x, indices, rows)
            factor.expect_size(1, "(it is a weight)")
        return x.like()

    def update(self, x: Tensor, weight: Tensor, indices: Tensor, *terms: Tensor) -> None:
        listed = self.row_numbers(indices, x)
        rows, mentions = listed.unique(return_counts=True)
        x[rows] *= (weight.reshape(()) ** mentions).reshape(-1, *[1] * (x.ndim - 1))
        for values, factor in zip(terms[::2], terms[1::2], strict=True):
            x.index_add_(0, listed, _rows_of(values, indices) * factor.reshape(()))


@register("grad moment lr:scalar param indices:int -> step moment param")
class SparseMomentumSGDUpdate(_RowUpdate, Momentum):
    """`MomentumSGDUpdate` on the listed rows."""

    updated = (0, 1, 3)

    def infer(self, grad: Spec, moment: Spec, lr: Spec, param: Spec, indices: Spec) -> list[Spec]:
        self.check_rows(param, indices, grad)
        return [grad.like(), *self.like_first(moment, param)]

    def update(
        self, grad: Tensor, moment: Tensor, lr: Tensor, param: Tensor, indices: Tensor
    ) -> None:
        steps = _rows_of(grad, indices).clone()
        for rows, positions in self.rounds(indices, param):
            steps[positions], moment[rows] = self.step(steps[positions], moment[rows], lr)
            param[rows] -= steps[positions]
        grad.copy_(steps.view(grad.shape))


@register("param first second indices:int grad lr:scalar iteration:int -> param first second")
class SparseAdam(_RowUpdate, AdamStep):
    """`Adam` on the listed rows."""

    enableRAdam: bool = False

    updated = (0, 1, 2)

    def setup(self) -> None:
        self.check_argument("enableRAdam", not self.enableRAdam, "0, since RAdam is not supported")

    def infer(
        self,
        param: Spec,
        first: Spec,
        second: Spec,
        indices: Spec,
        grad: Spec,
        lr: Spec,
        iteration: Spec,
    ) -> list[Spec]:
        self.check_rows(param, indices, grad)
        iteration.expect_size(1)
        return self.like_first(param, first, second)

    def update(
        self,
        param: Tensor,
        first: Tensor,
        second: Tensor,
        indices: Tensor,
        grad: Tensor,
        *scalars: Tensor,
    ) -> None:
        grads = _rows_of(grad, indices)
        for rows, positions in self.rounds(indices, param):
            state = self.step(param[rows], first[rows], second[rows], grads[positions], *scalars)
            param[rows], first[rows], second[rows] = state[:3]


@register("param squares indices:int grad lr:scalar -> param squares")
class SparseAdagrad(_RowUpdate, AdagradStep):
    """`Adagrad` on the listed rows."""

    updated = (0, 1)

    def infer(self, param: Spec, squares: Spec, indices: Spec, grad: Spec, lr: Spec) -> list[Spec]:
        self.check_rows(param, indices, grad)
        return self.like_first(param, squares)

    def update(
        self, param: Tensor, squares: Tensor, indices: Tensor, grad: Tensor, lr: Tensor
    ) -> None:
        grads = _rows_of(grad, indices)
        for rows, positions in self.rounds(indices, param):
            param[rows], squares[rows] = self.step(
                param[rows], squares[rows], grads[positions], lr
            )[:2]
