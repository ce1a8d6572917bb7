"""The optimizers' rules, which the kernels for dense and for sparse gradients share."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import triton.language as tl
from torch import Tensor

from brew.ops.base.operator import Operator
from brew.ops.cuda.launch import jit, read
from brew.ops.math.arithmetic import WeightedSum
from brew.ops.training.sparse_update import (
    ScatterWeightedSum,
    SparseAdagrad,
    SparseAdam,
    SparseMomentumSGDUpdate,
)
from brew.ops.training.update import Adagrad, Adam, MomentumSGDUpdate


@jit
def number(pointer: tl.tensor) -> tl.tensor:
    return tl.load(pointer).to(tl.float32)


@jit
def _one_minus_exp(x: tl.tensor) -> tl.tensor:
    # `1 - 0.999 ** t` would lose half of float32's digits.
    series = -x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x / 120))))
    return tl.where(x > -0.1, series, 1 - tl.exp(x))


@jit
def read_state(state: tl.tensor, at: tl.tensor, inside: tl.tensor) -> tl.tensor:
    """Zeros, for state that a rule does not have."""
    values = tl.full(at.shape, 0, tl.float32)
    if state is not None:
        values = read(state + at, inside)
    return values


@jit
def write_state(state: tl.tensor, at: tl.tensor, values: tl.tensor, applied: tl.tensor) -> None:
    if state is not None:
        tl.store(state + at, values, applied)


@jit
def unless_skipped(size: tl.tensor, overflow: tl.tensor, fault: tl.tensor) -> tl.tensor:
    """How many elements to write: none after an overflow or a bad index."""
    if overflow is not None:
        size = size * (1 - tl.load(overflow).to(tl.int32))
    if fault is not None:
        size = size * (tl.load(fault) == 0).to(tl.int32)
    return size


@jit
def stepped(
    value: tl.tensor,
    first: tl.tensor,
    second: tl.tensor,
    grad: tl.tensor,
    lr: tl.tensor,
    other: tl.tensor,
    RULE: tl.constexpr,
) -> Any:
    """The new parameter and state, and what momentum has subtracted.

    `RULE` is a name and its constants. `other` points to the parameter's weight or the iteration.
    """
    step = grad
    if RULE[0] == "sum":
        value = number(other) * value + lr * grad
    elif RULE[0] == "momentum":
        old = first
        first = RULE[1] * old + lr * grad
        step = first
        if RULE[2]:
            step = (1 + RULE[1]) * first - RULE[1] * old
        value -= step
    elif RULE[0] == "adagrad":
        grad += RULE[3] * value
        first = RULE[1] * first + grad * grad
        value += lr * grad / (tl.sqrt(first) + RULE[2])
    else:
        first = RULE[1] * first + (1 - RULE[1]) * grad
        second = RULE[2] * second + (1 - RULE[2]) * grad * grad
        t = number(other) + 1
        correction = tl.sqrt(_one_minus_exp(t * RULE[5])) / _one_minus_exp(t * RULE[4])
        value += lr * correction * first / (tl.sqrt(second) + RULE[3])
    return value, first, second, step


class Roles(NamedTuple):
    """An update's rule for the kernel, and the places of its inputs and outputs."""

    rule: tuple[Any, ...]
    # The parameter and then the optimizer's state, each as an input and an output.
    state: tuple[tuple[int, int], ...]
    grad: int
    rate: int
    other: int | None = None
    # The rows that a sparse gradient lists.
    indices: int | None = None

    def writable(self, inputs: Sequence[Tensor], in_place: Sequence[bool]) -> dict[int, Tensor]:
        """The state by its outputs' places, in memory that the kernel may change."""
        return {
            new: inputs[old]
            if own and inputs[old].is_contiguous()
            else inputs[old].clone(memory_format=torch.contiguous_format)
            for (old, new), own in zip(self.state, in_place, strict=True)
        }

    def scalars(self, inputs: Sequence[Tensor]) -> tuple[Tensor, Tensor | None]:
        return inputs[self.rate], None if self.other is None else inputs[self.other]


def roles_of(update: Operator) -> Roles | None:
    """None if the kernels cannot do this operator's work."""
    inputs = len(update.definition.input)
    if type(update) is WeightedSum and inputs == 4:
        return Roles(("sum",), ((0, 0),), 2, 3, 1)
    if type(update) is ScatterWeightedSum and inputs == 5:
        return Roles(("sum",), ((0, 0),), 3, 4, 1, indices=2)
    if type(update) is MomentumSGDUpdate or type(update) is SparseMomentumSGDUpdate:
        roles = Roles(("momentum", update.momentum, update.nesterov), ((3, 2), (1, 1)), 0, 2)
        return roles if type(update) is MomentumSGDUpdate else roles._replace(indices=4)
    if (type(update) is Adagrad or type(update) is SparseAdagrad) and update.output_count == 2:
        rule = "adagrad", update.decay, update.epsilon, update.weight_decay
        roles = Roles(rule, ((0, 0), (1, 1)), 2, 3)
        return roles if type(update) is Adagrad else roles._replace(indices=2, grad=3, rate=4)
    if type(update) is Adam or (type(update) is SparseAdam and not update.enableRAdam):
        betas = update.beta1, update.beta2
        if update.output_count == 3 and all(0 < beta < 1 for beta in betas):
            constants = *betas, update.epsilon, *map(math.log, betas)
            roles = Roles(("adam", *constants), ((0, 0), (1, 1), (2, 2)), 3, 4, 5)
            sparse = roles._replace(indices=3, grad=4, rate=5, other=6)
            return roles if type(update) is Adam else sparse
    return None
