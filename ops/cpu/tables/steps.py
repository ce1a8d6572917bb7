"""Optimizer steps on the rows that are mentioned, by the dense rules. An item is a hand."""

import math
from typing import NamedTuple

from brew.ops.cpu.elementwise.update import Step, rate_of, step_at_rate
from brew.ops.cpu.machine.launch import inline, task
from brew.ops.cpu.machine.vector import LANES, F, floats, integers, lane_sum, load, prefetch, spread
from brew.ops.cpu.tables.dealing import Hands, bounds_of, is_first
from brew.ops.cpu.tables.ids import AHEAD, prefetch_floats


class RowSteps(NamedTuple):
    hands: Hands
    # Its `taken` has a row for each mention, as `grads` has.
    step: Step
    grads: int
    width: int
    # For row-wise Adagrad, whose `step` is a weighted sum at a rate of the row's own.
    row_squares: int = 0


@inline
def _mean_square(step: Step, grad: int, row: int, width: int) -> float:
    sums = spread(0)
    for j in range(0, width, LANES):
        g = load(grad + j * F, width - j)
        if step.param_weight:
            g += floats(step.param_weight)[0] * load(step.param + (row * width + j) * F, width - j)
        sums += g * g
    return lane_sum(sums) / width


@task
def step_rows(job: RowSteps, first: int, last: int, thread: int) -> None:
    hands, step, width, squares = job.hands, job.step, job.width, job.row_squares
    rows, positions, common_rate = integers(hands.rows), integers(hands.positions), rate_of(step)
    for hand in range(first, last):
        start, end = bounds_of(hands, hand)
        for entry in range(start, end):
            if entry + AHEAD < end and is_first(hands, entry + AHEAD):
                later = rows[entry + AHEAD]
                prefetch_floats(job.grads + positions[entry + AHEAD] * width * F, width)
                prefetch_floats(step.param + later * width * F, width)
                if step.first:
                    prefetch_floats(step.first + later * width * F, width)
                if step.second:
                    prefetch_floats(step.second + later * width * F, width)
                if squares:
                    prefetch(squares + later * F)
            if not is_first(hands, entry):
                continue
            row, offset, rate = rows[entry], positions[entry] * width * F, common_rate
            if squares:
                kept = step.second_decay * floats(squares)[row]
                floats(squares)[row] = kept + _mean_square(step, job.grads + offset, row, width)
                rate /= math.sqrt(floats(squares)[row]) + step.epsilon
            taken = step.taken + offset if step.taken else 0
            step_at_rate(step, rate, job.grads + offset, taken, row * width, width)
