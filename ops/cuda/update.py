"""Optimizer steps in one pass over each parameter.

That pass can also divide the gradient by the loss scale, add weight decay, leave everything as
it is after an overflow or a bad index, and write the parameter's working copy.
"""

import math
from collections.abc import Sequence

import torch
import triton.language as tl
from torch import Tensor

from brew.ops.base.operator import Kernel, Operator
from brew.ops.base.tuning import tunes
from brew.ops.cuda.launch import flat_block, jit, launch_flat, read, transposed
from brew.ops.cuda.rules import number, read_state, roles_of, stepped, unless_skipped, write_state
from brew.ops.cuda.site import Site, lies_channels_last
from brew.ops.devices.replay import each_run, mark_changed
from brew.ops.math.arithmetic import WeightedSum
from brew.ops.training.loss_scale import CheckOverflow, RestoreStateIf, as_bytes
from brew.ops.training.update import Adagrad, Adam, MomentumSGDUpdate


@jit
def _update(
    param: tl.tensor,
    firsts: tl.tensor,
    seconds: tl.tensor,
    grads: tl.tensor,
    steps: tl.tensor,
    copy: tl.tensor,
    rate: tl.tensor,
    other: tl.tensor,
    loss_scale: tl.tensor,
    overflow: tl.tensor,
    grad_weight: tl.tensor,
    decay: tl.tensor,
    fault: tl.tensor,
    size: tl.tensor,
    RULE: tl.constexpr,
    GRAD_LAYOUT: tl.constexpr,
    COPY_LAYOUT: tl.constexpr,
    BLOCK: tl.constexpr,
    WIDE: tl.constexpr,
) -> None:
    at = flat_block(BLOCK, WIDE)
    inside, applied = at < size, at < unless_skipped(size, overflow, fault)
    value = read(param + at, inside)
    grad = read(grads + transposed(at, GRAD_LAYOUT[0], GRAD_LAYOUT[1]), inside)
    if loss_scale is not None:
        grad *= 1 / number(loss_scale)
    if decay is not None:
        grad = number(grad_weight) * grad + number(decay) * value
    first, second = read_state(firsts, at, inside), read_state(seconds, at, inside)
    value, first, second, step = stepped(value, first, second, grad, number(rate), other, RULE)
    write_state(firsts, at, first, applied)
    write_state(seconds, at, second, applied)
    write_state(steps, at, step, inside)
    tl.store(param + at, value, applied)
    if copy is not None:
        stored = value.to(param.dtype.element_ty).to(tl.float32)
        tl.store(copy + transposed(at, COPY_LAYOUT[0], COPY_LAYOUT[1]), stored, applied)


@jit
def _flag_overflow(
    x: tl.tensor, flag: tl.tensor, size: tl.tensor, BLOCK: tl.constexpr, WIDE: tl.constexpr
) -> None:
    at = flat_block(BLOCK, WIDE)
    finite = tl.abs(read(x + at, at < size)) < float("inf")
    # Programs that race here all store the same.
    if tl.max(tl.where(finite, 0, 1), 0) != 0:
        tl.store(flag, 1)


def _layout(x: Tensor, channels_last: bool) -> tuple[int, int]:
    return (x.shape[1], math.prod(x.shape[2:])) if channels_last else (1, 1)


@tunes("cuda", WeightedSum, MomentumSGDUpdate, Adagrad, Adam)
def update(operator: Operator, site: Site) -> Kernel | None:
    roles = roles_of(operator)
    if roles is None:
        return None
    in_place = [site.in_place(*places) for places in roles.state]
    copy = site.copy_to_maintain(roles.state[0][0]) if in_place[0] else None
    fault = site.fault_word(roles.state)
    gives_step = type(operator) is MomentumSGDUpdate and operator.wants(0)

    def kernel(*inputs: Tensor, **fused: Tensor) -> list[Tensor | None]:
        results = roles.writable(inputs, in_place)
        state = list(results.values())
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
            *roles.scalars(inputs),
            *map(fused.get, ("loss_scale", "overflow", "grad_weight", "decay")),
            fault,
            RULE=roles.rule,
            GRAD_LAYOUT=_layout(grad, not grad.is_contiguous()),
            COPY_LAYOUT=_layout(param, copy is not None and copy.channels_last),
        )
        for tensor in state:
            mark_changed(tensor)
        if copy:
            each_run(lambda: copy.now_matches(param))
        return list(map(results.get, range(operator.output_count)))

    return kernel


@tunes("cuda", CheckOverflow)
def check_overflow(operator: CheckOverflow, site: Site) -> Kernel:
    def kernel(*grads: Tensor) -> Tensor:
        flag = grads[0].new_zeros((), dtype=torch.bool)
        for grad in grads:
            in_memory = grad if lies_channels_last(grad) else grad.contiguous()
            launch_flat(_flag_overflow, grad.numel(), in_memory, flag)
        return flag

    return kernel


def bytes_of(blobs: Sequence[Tensor]) -> Tensor:
    return torch.cat([as_bytes(x) for x in blobs])


def put_back(condition: Tensor, saved: Tensor, blobs: Sequence[Tensor]) -> list[Tensor]:
    """The blobs, overwritten by their earlier `bytes_of` if the condition holds."""
    state = [(x.clone() if x.is_inference() else x).contiguous() for x in blobs]
    chosen = torch.where(condition.reshape(()), saved, bytes_of(state))
    torch._foreach_copy_([as_bytes(x) for x in state], chosen.split([x.nbytes for x in state]))
    for tensor in state:
        mark_changed(tensor)
    return state


@tunes("cuda", RestoreStateIf)
def restore_state(operator: RestoreStateIf, site: Site) -> Kernel | None:
    if not all(site.in_place(2 + at, at) for at in range(operator.output_count)):
        return None
    return lambda overflow, saved, *blobs: put_back(overflow, saved, blobs)
