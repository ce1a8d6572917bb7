"""Optimizer steps in one pass over each parameter.

That pass can also divide the gradient by the loss scale, add weight decay, leave everything as
it is after an overflow, and write the parameter's working copy.
"""

import math
from typing import Any, NamedTuple

import torch
import triton.language as tl
from torch import Tensor

from brew.ops.arithmetic import WeightedSum
from brew.ops.base import Kernel, Operator
from brew.ops.cuda.launch import flat_block, jit, launch_flat, read, transposed
from brew.ops.cuda.replay import each_run, mark_changed
from brew.ops.cuda.site import Site, lies_channels_last, tunes
from brew.ops.loss_scale import CheckOverflow, RestoreStateIf, as_bytes
from brew.ops.update import Adagrad, Adam, MomentumSGDUpdate


@jit
def _number(pointer: tl.tensor) -> tl.tensor:
    return tl.load(pointer).to(tl.float32)


@jit
def _update(
    param: tl.tensor,
    first: tl.tensor,
    second: tl.tensor,
    grads: tl.tensor,
    steps: tl.tensor,
    copy: tl.tensor,
    rate: tl.tensor,
    other: tl.tensor,
    loss_scale: tl.tensor,
    overflow: tl.tensor,
    grad_weight: tl.tensor,
    decay: tl.tensor,
    size: tl.tensor,
    RULE: tl.constexpr,
    GRAD_LAYOUT: tl.constexpr,
    COPY_LAYOUT: tl.constexpr,
    BLOCK: tl.constexpr,
    WIDE: tl.constexpr,
) -> None:
    """`RULE` is a name and its constants. `other` is the parameter's weight or the iteration."""
    at = flat_block(BLOCK, WIDE)
    inside = at < size
    applied = inside
    if overflow is not None:
        applied = at < size * (1 - tl.load(overflow).to(tl.int32))
    value, lr = read(param + at, inside), _number(rate)
    grad = read(grads + transposed(at, GRAD_LAYOUT[0], GRAD_LAYOUT[1]), inside)
    if loss_scale is not None:
        grad *= 1 / _number(loss_scale)
    if decay is not None:
        grad = _number(grad_weight) * grad + _number(decay) * value
    if RULE[0] == "sum":
        value = _number(other) * value + lr * grad
    elif RULE[0] == "momentum":
        old = read(first + at, inside)
        step = RULE[1] * old + lr * grad
        tl.store(first + at, step, applied)
        if RULE[2]:
            step = (1 + RULE[1]) * step - RULE[1] * old
        if steps is not None:
            tl.store(steps + at, step, inside)
        value -= step
    elif RULE[0] == "adagrad":
        grad += RULE[3] * value
        squares = RULE[1] * read(first + at, inside) + grad * grad
        tl.store(first + at, squares, applied)
        value += lr * grad / (tl.sqrt(squares) + RULE[2])
    else:
        mean = RULE[1] * read(first + at, inside) + (1 - RULE[1]) * grad
        squares = RULE[2] * read(second + at, inside) + (1 - RULE[2]) * grad * grad
        tl.store(first + at, mean, applied)
        tl.store(second + at, squares, applied)
        t = _number(other) + 1
        correction = tl.sqrt(_one_minus_exp(t * RULE[5])) / _one_minus_exp(t * RULE[4])
        value += lr * correction * mean / (tl.sqrt(squares) + RULE[3])
    tl.store(param + at, value, applied)
    if copy is not None:
        stored = value.to(param.dtype.element_ty).to(tl.float32)
        tl.store(copy + transposed(at, COPY_LAYOUT[0], COPY_LAYOUT[1]), stored, applied)


@jit
def _one_minus_exp(x: tl.tensor) -> tl.tensor:
    # `1 - 0.999 ** t` would lose half of float32's digits.
    series = -x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x / 120))))
    return tl.where(x > -0.1, series, 1 - tl.exp(x))


@jit
def _flag_overflow(
    x: tl.tensor, flag: tl.tensor, size: tl.tensor, BLOCK: tl.constexpr, WIDE: tl.constexpr
) -> None:
    at = flat_block(BLOCK, WIDE)
    finite = tl.abs(read(x + at, at < size)) < float("inf")
    # Programs that race here all store the same.
    if tl.max(tl.where(finite, 0, 1), 0) != 0:
        tl.store(flag, 1)


class Roles(NamedTuple):
    """An update's rule for the kernel, and the places of its inputs and outputs."""

    rule: tuple[Any, ...]
    # The parameter and then the optimizer's state, each as an input and an output.
    state: tuple[tuple[int, int], ...]
    grad: int
    rate: int
    other: int | None = None


def roles_of(update: Operator) -> Roles | None:
    """None if the kernel cannot do this operator's work."""
    definition = update.definition
    if type(update) is WeightedSum and len(definition.input) == 4:
        return Roles(("sum",), ((0, 0),), 2, 3, 1)
    if type(update) is MomentumSGDUpdate:
        return Roles(("momentum", update.momentum, update.nesterov), ((3, 2), (1, 1)), 0, 2)
    if type(update) is Adagrad and update.output_count == 2:
        rule = "adagrad", update.decay, update.epsilon, update.weight_decay
        return Roles(rule, ((0, 0), (1, 1)), 2, 3)
    if type(update) is Adam and update.output_count == 3:
        betas = update.beta1, update.beta2
        if all(0 < beta < 1 for beta in betas):
            constants = *betas, update.epsilon, *map(math.log, betas)
            return Roles(("adam", *constants), ((0, 0), (1, 1), (2, 2)), 3, 4, 5)
    return None


def _layout(x: Tensor, channels_last: bool) -> tuple[int, int]:
    return (x.shape[1], math.prod(x.shape[2:])) if channels_last else (1, 1)


@tunes(WeightedSum, MomentumSGDUpdate, Adagrad, Adam)
def update(operator: Operator, site: Site) -> Kernel | None:
    roles = roles_of(operator)
    if roles is None:
        return None
    in_place = [site.in_place(*places) for places in roles.state]
    copy = site.copy_to_maintain(roles.state[0][0]) if in_place[0] else None
    gives_step = type(operator) is MomentumSGDUpdate and operator.wants(0)

    def kernel(*inputs: Tensor, **fused: Tensor) -> list[Tensor | None]:
        results: list[Tensor | None] = [None] * operator.output_count
        state = []
        for (old, new), overwritten in zip(roles.state, in_place, strict=True):
            tensor = inputs[old]
            if not (overwritten and tensor.is_contiguous()):
                tensor = tensor.clone(memory_format=torch.contiguous_format)
            state.append(tensor)
            results[new] = tensor
        param, grad, steps = state[0], inputs[roles.grad], None
        if not lies_channels_last(grad):
            grad = grad.contiguous()
        if gives_step:
            results[0] = steps = torch.empty_like(param, dtype=site.outputs[0].dtype)
        launch_flat(
            _update,
            param.numel(),
            *[*state, None, None][:3],
            grad,
            steps,
            copy.tensor if copy else None,
            inputs[roles.rate],
            None if roles.other is None else inputs[roles.other],
            *map(fused.get, ("loss_scale", "overflow", "grad_weight", "decay")),
            RULE=roles.rule,
            GRAD_LAYOUT=_layout(grad, not grad.is_contiguous()),
            COPY_LAYOUT=_layout(param, copy is not None and copy.channels_last),
        )
        for tensor in state:
            mark_changed(tensor)
        if copy:
            each_run(lambda: copy.now_matches(param))
        return results

    return kernel


@tunes(CheckOverflow)
def check_overflow(operator: CheckOverflow, site: Site) -> Kernel:
    def kernel(*grads: Tensor) -> Tensor:
        flag = grads[0].new_zeros((), dtype=torch.bool)
        for grad in grads:
            in_memory = grad if lies_channels_last(grad) else grad.contiguous()
            launch_flat(_flag_overflow, grad.numel(), in_memory, flag)
        return flag

    return kernel


@tunes(RestoreStateIf)
def restore_state(operator: RestoreStateIf, site: Site) -> Kernel | None:
    def kernel(overflow: Tensor, saved: Tensor, *blobs: Tensor) -> list[Tensor]:
        state = [blob.contiguous() for blob in blobs]
        chosen = operator.chosen_bytes(overflow, saved, *state)
        torch._foreach_copy_([as_bytes(blob) for blob in state], chosen)
        return state

    return kernel if all(site.in_place(2 + at, at) for at in range(operator.output_count)) else None
