"""Sparse optimizer steps that keep some of their state as one number for each row."""

import torch
from torch import Tensor

from brew.ops.base.operator import register
from brew.ops.base.spec import Spec, as_matrix
from brew.ops.training.sparse_update import RowUpdate, per_row, rows_of
from brew.ops.training.update import AdagradStep, AdamStep


def _one_per_row(state: Spec, param: Spec) -> Spec:
    if state.shape[:1] != param.shape[:1] or state.size != param.shape[0]:
        state.fail(f"shape {param.shape[:1]}, a number for each row of {param.label}")
    return state.like()


def _mean_square(grad: Tensor) -> Tensor:
    return per_row(as_matrix(grad, 1).square().mean(1), grad)


@register("param squares indices:int grad lr:scalar mentions? -> param squares")
class RowWiseSparseAdagrad(RowUpdate, AdagradStep):
    """`SparseAdagrad` that sums the mean squared gradient of each row, not of each weight.

    With `mentions` from `RowWiseCounter`, a row's weight decay is multiplied by
    `counter_halflife / mentions`.
    """

    counter_halflife: int = -1

    updated = (0, 1)
    mixes_precision = True

    def infer(
        self, param: Spec, squares: Spec, indices: Spec, grad: Spec, lr: Spec, mentions: Spec | None
    ) -> list[Spec]:
        self.check_rows(param, indices, grad)
        if mentions:
            _one_per_row(mentions, param)
        return [param.like(), _one_per_row(squares, param)]

    def update(
        self,
        param: Tensor,
        squares: Tensor,
        indices: Tensor,
        grad: Tensor,
        lr: Tensor,
        mentions: Tensor | None,
    ) -> None:
        grads = rows_of(grad, indices)
        for rows, positions in self.rounds(indices, param):
            weights = param[rows]
            decay = self.weight_decay * weights
            if mentions is not None and self.counter_halflife > 0:
                counts = per_row(mentions[rows], weights)
                decay *= torch.where(counts > 0, self.counter_halflife / counts, 1)
            step = grads[positions] + decay
            sums = self.decay * per_row(squares[rows], step) + _mean_square(step)
            param[rows] = weights + lr.reshape(()) / (sums.sqrt() + self.epsilon) * step
            squares[rows] = sums.view(-1, *squares.shape[1:])


@register("last_seen:int mentions indices:int iteration:int -> last_seen mentions")
class RowWiseCounter(RowUpdate):
    """Counts the mentions of each row, and halves the count every `counter_halflife` iterations."""

    counter_halflife: int = -1

    updated = (0, 1)

    def infer(self, last_seen: Spec, mentions: Spec, indices: Spec, iteration: Spec) -> list[Spec]:
        last_seen.axis(0)
        iteration.expect_size(1)
        return self.like_first(last_seen, mentions)

    def update(
        self, last_seen: Tensor, mentions: Tensor, indices: Tensor, iteration: Tensor
    ) -> None:
        if self.counter_halflife <= 0:
            return
        now = iteration.reshape(()).to(last_seen.dtype)
        for rows, _ in self.rounds(indices, mentions):
            halvings = (now - last_seen[rows]).clamp(min=0).to(
                mentions.dtype
            ) / self.counter_halflife
            mentions[rows] = 1 + mentions[rows] * 0.5**halvings
            last_seen[rows] = now.maximum(last_seen[rows])


@register(
    "param first second indices:int grad lr:scalar iteration:int -> param first second direction?"
)
class RowWiseSparseAdam(RowUpdate, AdamStep):
    """`SparseAdam` whose `second` follows the mean squared gradient of each row."""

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
        return [*self.like_first(param, first), _one_per_row(second, param), grad.like()]

    def update(self, param: Tensor, first: Tensor, second: Tensor, *rest: Tensor) -> list[Tensor]:
        return self.step_rows(self.row_step, [param, first, second], *rest)

    def row_step(
        self,
        param: Tensor,
        first: Tensor,
        second: Tensor,
        grad: Tensor,
        lr: Tensor,
        iteration: Tensor,
    ) -> list[Tensor]:
        first = self.beta1 * first + (1 - self.beta1) * grad
        means = self.beta2 * per_row(second, grad) + (1 - self.beta2) * _mean_square(grad)
        correction = self.correction(iteration.reshape(()).double())
        direction = correction * first / (means.sqrt() + self.epsilon)
        return [param + lr.reshape(()) * direction, first, means.view(second.shape), direction]


@register(
    "param first second last_seen:int indices:int grad lr:scalar iteration:int"
    " -> param first second last_seen"
)
class SmartDecaySparseAdam(RowUpdate, AdamStep):
    """`SparseAdam` without bias correction, that makes up for the iterations a row has missed."""

    updated = (0, 1, 2, 3)

    def infer(
        self,
        param: Spec,
        first: Spec,
        second: Spec,
        last_seen: Spec,
        indices: Spec,
        grad: Spec,
        lr: Spec,
        iteration: Spec,
    ) -> list[Spec]:
        self.check_rows(param, indices, grad)
        iteration.expect_size(1)
        return [*self.like_first(param, first, second), _one_per_row(last_seen, param)]

    def update(self, *inputs: Tensor) -> None:
        self.step_rows(self.catch_up, inputs[:4], *inputs[4:])

    def catch_up(
        self,
        param: Tensor,
        first: Tensor,
        second: Tensor,
        last_seen: Tensor,
        grad: Tensor,
        lr: Tensor,
        iteration: Tensor,
    ) -> list[Tensor]:
        now = iteration.reshape(()).to(last_seen.dtype) + 1
        elapsed = per_row(now - last_seen, grad).to(grad.dtype)
        missed = first * (self.beta1 - self.beta1 ** elapsed.clamp(min=1)) / (1 - self.beta1)
        first = self.beta1**elapsed * first + (1 - self.beta1) * grad
        second = self.beta2**elapsed * second + (1 - self.beta2) * grad * grad
        param = param + lr.reshape(()) * (first + missed) / (second.sqrt() + self.epsilon)
        return [param, first, second, now]
