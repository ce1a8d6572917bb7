"""Optimizer steps for sparse gradients, which do not ask the host how often a row is listed."""

import math

import torch
import triton.language as tl
from torch import Tensor

from brew.ops.base.operator import Kernel
from brew.ops.base.tuning import tunes
from brew.ops.cuda.launch import jit, launch, read, tile_place
from brew.ops.cuda.rules import number, read_state, roles_of, stepped, unless_skipped, write_state
from brew.ops.cuda.site import Site
from brew.ops.devices.replay import mark_changed
from brew.ops.training import sparse_update

# One for each thread.
_COLUMNS = 128


@jit
def _update_rows(
    param: tl.tensor,
    firsts: tl.tensor,
    seconds: tl.tensor,
    grads: tl.tensor,
    steps: tl.tensor,
    rows: tl.tensor,
    positions: tl.tensor,
    rate: tl.tensor,
    other: tl.tensor,
    loss_scale: tl.tensor,
    overflow: tl.tensor,
    fault: tl.tensor,
    count: tl.tensor,
    width: tl.tensor,
    RULE: tl.constexpr,
    ONCE: tl.constexpr,
    COLUMNS: tl.constexpr,
    WIDE: tl.constexpr,
) -> None:
    """`rows` is sorted. The program of a row's first mention takes its steps, or ONCE the first."""
    mention, column = tile_place(width, COLUMNS, WIDE)
    row = tl.load(rows + mention)
    if tl.load(rows + mention - 1, mention > 0, other=-1) != row:
        at, inside = row * width + column, column < width
        value, lr = read(param + at, inside), number(rate)
        first, second = read_state(firsts, at, inside), read_state(seconds, at, inside)
        listed = row
        while listed == row:
            place = tl.load(positions + mention) * width + column
            grad = read(grads + place, inside)
            if loss_scale is not None:
                grad *= 1 / number(loss_scale)
            if RULE[0] == "sum":
                # Every mention scales the row before any adds to it.
                value *= number(other)
                first += lr * grad
            else:
                value, first, second, step = stepped(value, first, second, grad, lr, other, RULE)
                write_state(steps, place, step, inside)
            mention += 1
            listed = row - 1 if ONCE else tl.load(rows + mention, mention < count, other=-1)
        if RULE[0] == "sum":
            value += first
        inside = column < unless_skipped(width, overflow, fault)
        tl.store(param + at, value, inside)
        write_state(firsts, at, first, inside)
        write_state(seconds, at, second, inside)


@jit
def _merge_repeats(
    param: tl.tensor,
    grads: tl.tensor,
    merged: tl.tensor,
    rows: tl.tensor,
    positions: tl.tensor,
    count: tl.tensor,
    width: tl.tensor,
    AVERAGE: tl.constexpr,
    DECAY: tl.constexpr,
    COLUMNS: tl.constexpr,
    WIDE: tl.constexpr,
) -> None:
    """`rows` is sorted. A row's mentions are added in order, where torch would use atomics."""
    first, column = tile_place(width, COLUMNS, WIDE)
    row, inside = tl.load(rows + first), column < width
    total = tl.full(column.shape, 0, tl.float32)
    if tl.load(rows + first - 1, first > 0, other=-1) != row:
        mention, listed = first, row
        while listed == row:
            total += read(grads + tl.load(positions + mention) * width + column, inside)
            mention += 1
            listed = tl.load(rows + mention, mention < count, other=-1)
        if AVERAGE:
            total /= (mention - first).to(tl.float32)
        if DECAY != 0:
            total += DECAY * read(param + row * width + column, inside)
    tl.store(merged + tl.load(positions + first) * width + column, total, inside)


@tunes("cuda", sparse_update.MergeRepeats)
def merge_repeats(operator: sparse_update.MergeRepeats, site: Site) -> Kernel:
    def kernel(param: Tensor, indices: Tensor, grad: Tensor) -> Tensor:
        rows, positions = operator.row_numbers(indices, param).sort(stable=True)
        width, merged = math.prod(param.shape[1:]), grad.new_empty(grad.shape)
        arguments = param.contiguous(), grad.contiguous(), merged, rows, positions, len(rows), width
        constants = {"AVERAGE": operator.average, "DECAY": operator.weight_decay}
        programs = len(rows) * -(-width // _COLUMNS)
        launch(_merge_repeats, programs, *arguments, **constants, COLUMNS=_COLUMNS)
        return merged

    return kernel


@tunes(
    "cuda",
    sparse_update.ScatterWeightedSum,
    sparse_update.SparseMomentumSGDUpdate,
    sparse_update.SparseAdagrad,
    sparse_update.SparseAdam,
)
def update_rows(operator: sparse_update.RowUpdate, site: Site) -> Kernel | None:
    roles = roles_of(operator)
    if roles is None or (indices := roles.indices) is None:
        return None
    in_place = [site.in_place(*places) for places in roles.state]
    fault = site.fault_word(roles.state)
    gives_step = roles.rule[0] == "momentum" and operator.wants(0)

    def kernel(*inputs: Tensor, **fused: Tensor) -> list[Tensor | None]:
        results = roles.writable(inputs, in_place)
        state, grad = list(results.values()), inputs[roles.grad].contiguous()
        rows, positions = operator.row_numbers(inputs[indices], state[0]).sort(stable=True)
        width, steps = math.prod(state[0].shape[1:]), None
        if gives_step:
            results[0] = steps = torch.zeros_like(grad, dtype=site.outputs[0].dtype)
        launch(
            _update_rows,
            len(rows) * -(-width // _COLUMNS),
            *[*state, None, None][:3],
            grad,
            steps,
            rows,
            positions,
            *roles.scalars(inputs),
            *map(fused.get, ("loss_scale", "overflow")),
            fault,
            len(rows),
            width,
            RULE=roles.rule,
            ONCE=operator.skip_repeats,
            COLUMNS=_COLUMNS,
        )
        for tensor in state:
            mark_changed(tensor)
        return list(map(results.get, range(operator.output_count)))

    return kernel
