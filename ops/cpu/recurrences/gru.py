"""One GRU layer over a whole sequence. Histories have one more step than the sequence.

`inner` is the state that the reset gate lets through to the candidate's product. With
`linear_before_reset` it is that product of the whole state, which the gate then scales.
"""

from typing import NamedTuple

from brew.ops.cpu.machine.launch import inline, task
from brew.ops.cpu.machine.vector import LANES, F, load, spread, store
from brew.ops.cpu.machine.vector_functions import sigmoid, tanh
from brew.ops.cpu.recurrences.sweep import Product, Sweep, is_running, multiply, part_of


class Forward(NamedTuple):
    sweep: Sweep
    reset: Product
    update: Product
    candidate: Product
    linear_before_reset: int
    x: int
    h: int
    # For the gradient: the gates once activated, and `inner`.
    gates: int
    inner: int


@inline
def _open_gates(job: Forward, row: int, left: int, right: int) -> None:
    gate = job.sweep.units * F
    for u in range(left, right, LANES):
        at, wide, n = row * gate + u * F, 3 * row * gate + u * F, right - u
        reset = sigmoid(load(job.gates + wide, n) + load(job.x + wide, n))
        update = sigmoid(load(job.gates + wide + gate, n) + load(job.x + wide + gate, n))
        store(job.gates + wide, n, reset)
        store(job.gates + wide + gate, n, update)
        if not job.linear_before_reset:
            store(job.inner + at, n, reset * load(job.h + at, n))


@inline
def _step(job: Forward, row: int, left: int, right: int, running: bool) -> None:
    gate = job.sweep.units * F
    for u in range(left, right, LANES):
        at, wide, n = row * gate + u * F, 3 * row * gate + u * F, right - u
        h = load(job.h + at, n)
        if running:
            if job.linear_before_reset:
                own = load(job.gates + wide, n) * load(job.inner + at, n)
            else:
                own = load(job.gates + wide + 2 * gate, n)
            candidate, update = (
                tanh(own + load(job.x + wide + 2 * gate, n)),
                load(job.gates + wide + gate, n),
            )
            store(job.gates + wide + 2 * gate, n, candidate)
            h = update * h + (1 - update) * candidate
        elif job.sweep.drop_states:
            h = spread(0)
        store(job.h + job.sweep.batch * gate + at, n, h)


@task
def forward(job: Forward, first: int, last: int, thread: int) -> None:
    """Two phases to a step."""
    sweep = job.sweep
    for item in range(first, last):
        top, rows, left, right = part_of(sweep, item)
        for phase in range(sweep.start, sweep.stop):
            t = phase // 2
            now = t * sweep.batch
            if phase % 2:
                multiply(job.candidate, now + top, rows, left, right, thread)
                for n in range(top, top + rows):
                    _step(job, now + n, left, right, is_running(sweep, t, n))
            else:
                multiply(job.reset, now + top, rows, left, right, thread)
                multiply(job.update, now + top, rows, left, right, thread)
                for n in range(top, top + rows):
                    _open_gates(job, now + n, left, right)


class Backward(NamedTuple):
    sweep: Sweep
    reset: Product
    update: Product
    candidate: Product
    linear_before_reset: int
    h: int
    gates: int
    inner: int
    dh: int
    dgates: int
    dinner: int


@inline
def _step_back(job: Backward, row: int, left: int, right: int, running: bool) -> None:
    gate = job.sweep.units * F
    for u in range(left, right, LANES):
        at, wide, n = row * gate + u * F, 3 * row * gate + u * F, right - u
        carried = load(job.dh + job.sweep.batch * gate + at, n)
        dupdate = dcandidate = spread(0)
        if running:
            update, candidate = (
                load(job.gates + wide + gate, n),
                load(job.gates + wide + 2 * gate, n),
            )
            through = carried * (1 - update)
            dupdate = through * (load(job.h + at, n) - candidate) * update
            dcandidate, carried = through * (1 - candidate * candidate), carried * update
        if running or not job.sweep.drop_states:
            store(job.dh + at, n, load(job.dh + at, n) + carried)
        store(job.dgates + wide + gate, n, dupdate)
        store(job.dgates + wide + 2 * gate, n, dcandidate)
        if job.linear_before_reset:
            store(job.dinner + at, n, dcandidate * load(job.gates + wide, n))


@inline
def _reset_back(job: Backward, row: int, left: int, right: int) -> None:
    gate = job.sweep.units * F
    for u in range(left, right, LANES):
        at, wide, n = row * gate + u * F, 3 * row * gate + u * F, right - u
        reset, dinner = load(job.gates + wide, n), load(job.dinner + at, n)
        store(job.dgates + wide, n, dinner * load(job.inner + at, n) * (1 - reset))
        if not job.linear_before_reset:
            store(job.dh + at, n, load(job.dh + at, n) + dinner * reset)


@task
def backward(job: Backward, first: int, last: int, thread: int) -> None:
    """Three phases to a step."""
    sweep = job.sweep
    for item in range(first, last):
        top, rows, left, right = part_of(sweep, item)
        for phase in range(sweep.start, sweep.stop):
            t = sweep.steps - 1 - phase // 3
            now = t * sweep.batch
            if phase % 3 == 0:
                for n in range(top, top + rows):
                    _step_back(job, now + n, left, right, is_running(sweep, t, n))
            elif phase % 3 == 1:
                multiply(job.candidate, now + top, rows, left, right, thread)
                for n in range(top, top + rows):
                    _reset_back(job, now + n, left, right)
            else:
                multiply(job.reset, now + top, rows, left, right, thread)
                multiply(job.update, now + top, rows, left, right, thread)
