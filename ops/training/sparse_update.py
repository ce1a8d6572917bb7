"""Optimizer steps for sparse gradients, which touch only the rows that are listed.

A row that is listed twice takes two steps, one after the other. For it to take one, `MergeRepeats`
moves all of its gradient to its first mention, and `skip_repeats` leaves out the others.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor

from brew.errors import OperatorError
from brew.ops.base.operator import register
from brew.ops.base.segments import segment_sums
from brew.ops.base.spec import Spec, widened
from brew.ops.base.stepping import Stepping
from brew.ops.training.update import AdagradStep, AdamStep, Momentum, Update


class _OnRows(Update):
    def check_rows(self, param: Spec, indices: Spec, grad: Spec) -> None:
        param.axis(0)
        grad.expect_shape(indices.shape + param.shape[1:], f"(rows of {param.label})")

    def row_numbers(self, indices: Tensor, param: Tensor) -> Tensor:
        """Negative indices count from the end, as they do in `Gather`."""
        indices = self.safe_indices("indices", indices, len(param), lowest=-len(param))
        return indices.flatten().long() % max(len(param), 1)


@register("param indices:int grad -> merged")
class MergeRepeats(_OnRows):
    """`grad` with each row's sum, or its mean, at the row's first mention, and zeros at the others.

    It adds `weight_decay` times the row of `param` there too. No shape depends on the indices.
    """

    average: bool = False
    weight_decay: float = 0.0

    # A table in half storage is not to be widened as a whole.
    keeps_storage = True
    mixes_precision = True

    def infer(self, param: Spec, indices: Spec, grad: Spec) -> Spec:
        self.check_rows(param, indices, grad)
        return grad.like()

    def run(self, param: Tensor, indices: Tensor, grad: Tensor) -> Tensor:
        rows, grads = self.row_numbers(indices, param), rows_of(grad, indices)
        if not grad.numel():
            return grad.clone()
        in_order, positions = rows.sort(stable=True)
        grads, starts = grads.to(widened(grad.dtype)), torch.searchsorted(in_order, rows)
        firsts = positions[starts]
        mentions = segment_sums(torch.ones_like(rows), firsts, len(rows))
        # A GPU scatters in no fixed order. `unsafe` spares it a wait to check the lengths.
        lengths, merged = mentions[positions], torch.empty_like(grads)
        sums = torch.segment_reduce(grads[positions], "sum", lengths=lengths, unsafe=True)
        merged.index_copy_(0, positions, sums)
        if self.average:
            merged /= per_row(mentions.clamp(min=1), merged)
        if self.weight_decay:
            merged += self.weight_decay * per_row(mentions.sign(), merged) * param[rows]
        return merged.reshape(grad.shape).to(grad.dtype)


class RowUpdate(_OnRows):
    """Base of operators that change some rows of a table, in place where a plan allows it."""

    # The gradient comes from `MergeRepeats`, so only a row's first mention takes a step.
    skip_repeats: bool = False

    # The inputs that `update` changes, in the order of the outputs. It returns any others.
    updated: ClassVar[tuple[int, ...]]

    def update(self, *inputs: Any, **_: Any) -> Sequence[Tensor] | None:
        raise NotImplementedError

    def run(self, *inputs: Tensor) -> list[Tensor]:
        return self.in_place(*(x.clone() if i in self.updated else x for i, x in enumerate(inputs)))

    def in_place(self, *inputs: Tensor) -> list[Tensor]:
        others = self.update(*inputs) or ()
        return [*(inputs[i] for i in self.updated), *others]

    def rounds(self, indices: Tensor, param: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Rows and their positions in `indices`: all first mentions, then all second ones..."""
        rows, positions = self.row_numbers(indices, param).sort(stable=True)
        mention = torch.arange(len(rows), device=rows.device) - torch.searchsorted(rows, rows)
        if self.skip_repeats:
            mention = mention[first := mention == 0]
            rows, positions = rows[first], positions[first]
        for chosen in mention.argsort(stable=True).split(mention.bincount().tolist()):
            yield rows[chosen], positions[chosen]

    def step_rows(
        self,
        step: Callable[..., Sequence[Tensor]],
        state: Sequence[Tensor],
        indices: Tensor,
        grad: Tensor,
        *others: Tensor,
    ) -> list[Tensor]:
        """Store the results of `step(*rows of state, rows of grad, *others)` back in `state`.

        If the operator has a further output, that is the next result, laid out like `grad`.
        """
        grads = rows_of(grad, indices)
        further = [grads.new_zeros(grads.shape)] if self.wants(len(self.updated)) else []
        for rows, positions in self.rounds(indices, state[0]):
            results = step(*(table[rows] for table in state), grads[positions], *others)
            for table, result in zip(state, results, strict=False):
                table[rows] = result
            for output in further:
                output[positions] = results[len(state)]
        return [output.view(grad.shape) for output in further]


def per_row(values: Tensor, like: Tensor) -> Tensor:
    """One number for each row of `like`, shaped to broadcast against it."""
    return values.reshape(len(like), *[1] * (like.ndim - 1))


def rows_of(grad: Tensor, indices: Tensor) -> Tensor:
    return grad.reshape(indices.numel(), *grad.shape[indices.ndim :])


@register("X weight:scalar indices:int terms* -> X")
class ScatterWeightedSum(RowUpdate, Stepping):
    """Scales the listed rows of `X` by `weight`, then adds each further `rows, weight`."""

    grad_input, param_input = 3, 0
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
        if self.skip_repeats:
            mentions = mentions.sign()
        x[rows] *= (weight.reshape(()) ** mentions).reshape(-1, *[1] * (x.ndim - 1))
        for values, factor in zip(terms[::2], terms[1::2], strict=True):
            x.index_add_(0, listed, rows_of(values, indices) * factor.reshape(()))


@register("grad moment lr:scalar param indices:int -> step moment param")
class SparseMomentumSGDUpdate(RowUpdate, Momentum, Stepping):
    """`MomentumSGDUpdate` on the listed rows."""

    grad_input, param_input = 0, 3
    updated = (0, 1, 3)

    def infer(self, grad: Spec, moment: Spec, lr: Spec, param: Spec, indices: Spec) -> list[Spec]:
        self.check_rows(param, indices, grad)
        return [grad.like(), *self.like_first(moment, param)]

    def update(
        self, grad: Tensor, moment: Tensor, lr: Tensor, param: Tensor, indices: Tensor
    ) -> None:
        steps = rows_of(grad, indices).clone()
        for rows, positions in self.rounds(indices, param):
            steps[positions], moment[rows] = self.step(steps[positions], moment[rows], lr)
            param[rows] -= steps[positions]
        grad.copy_(steps.view(grad.shape))


@register(
    "param first second indices:int grad lr:scalar iteration:int -> param first second direction?"
)
class SparseAdam(RowUpdate, AdamStep, Stepping):
    """`Adam` on the listed rows; with `enableRAdam`, rectified Adam."""

    grad_input, param_input = 4, 0
    enableRAdam: bool = False

    updated = (0, 1, 2)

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
        return [*self.like_first(param, first, second), grad.like()]

    def update(self, param: Tensor, first: Tensor, second: Tensor, *rest: Tensor) -> list[Tensor]:
        step = self.rectified_step if self.enableRAdam else self.step
        return self.step_rows(step, [param, first, second], *rest)

    def rectified_step(self, param: Tensor, *rest: Tensor) -> list[Tensor]:
        """Plain momentum until `second` averages enough steps, and then a damped Adam."""
        _, first, second, direction = self.step(param, *rest)
        lr, t = rest[-2].reshape(()), rest[-1].reshape(()).double() + 1
        longest = 2 / (1 - self.beta2) - 1
        length = longest - 2 * t * self.beta2**t / (1 - self.beta2**t)
        damping = (length - 4) * (length - 2) * longest / ((longest - 4) * (longest - 2) * length)
        direction = torch.where(
            length >= 5, damping.sqrt() * direction, first / (1 - self.beta1**t)
        )
        return [param + lr * direction, first, second, direction]


@register("param squares indices:int grad lr:scalar -> param squares")
class SparseAdagrad(RowUpdate, AdagradStep, Stepping):
    """`Adagrad` on the listed rows."""

    grad_input, param_input = 3, 0
    updated = (0, 1)

    def infer(self, param: Spec, squares: Spec, indices: Spec, grad: Spec, lr: Spec) -> list[Spec]:
        self.check_rows(param, indices, grad)
        return self.like_first(param, squares)

    def update(self, param: Tensor, squares: Tensor, *rest: Tensor) -> None:
        self.step_rows(self.step, [param, squares], *rest)
