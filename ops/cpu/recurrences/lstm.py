"""One LSTM layer over a whole sequence. Histories have one more step than the sequence."""

from typing import NamedTuple

from brew.ops.cpu.machine.launch import inline, task
from brew.ops.cpu.machine.vector import LANES, F, load, spread, store
from brew.ops.cpu.machine.vector_functions import sigmoid, tanh
from brew.ops.cpu.recurrences.sweep import Product, Sweep, is_running, multiply, part_of


class Forward(NamedTuple):
    sweep: Sweep
    # Of the hidden state, with the bias, into `gates`.
    product: Product
    # The inputs' part of the gates.
    x: int
    h: int
    c: int
    # For the gradient: the gates once activated, and the tanh of each new cell state.
    gates: int
    squashed: int
    forget_bias: float


@inline
def _step(job: Forward, row: int, left: int, right: int, running: bool) -> None:
    gate = job.sweep.units * F
    step, forget_bias = job.sweep.batch * gate, spread(job.forget_bias)
    x, gates = job.x + 4 * row * gate, job.gates + 4 * row * gate
    h, c, squashed = job.h + row * gate, job.c + row * gate, job.squashed + row * gate
    for u in range(left, right, LANES):
        at, n = u * F, right - u
        if running:
            i = sigmoid(load(gates + at, n) + load(x + at, n))
            f = sigmoid(load(gates + gate + at, n) + load(x + gate + at, n) + forget_bias)
            o = sigmoid(load(gates + 2 * gate + at, n) + load(x + 2 * gate + at, n))
            g = tanh(load(gates + 3 * gate + at, n) + load(x + 3 * gate + at, n))
            store(gates + at, n, i)
            store(gates + gate + at, n, f)
            store(gates + 2 * gate + at, n, o)
            store(gates + 3 * gate + at, n, g)
            cell = f * load(c + at, n) + i * g
            tanh_c = tanh(cell)
            store(squashed + at, n, tanh_c)
            hidden = o * tanh_c
        elif job.sweep.drop_states:
            hidden = cell = spread(0)
        else:
            hidden, cell = load(h + at, n), load(c + at, n)
        store(h + step + at, n, hidden)
        store(c + step + at, n, cell)


@task
def forward(job: Forward, first: int, last: int, thread: int) -> None:
    sweep = job.sweep
    for item in range(first, last):
        top, rows, left, right = part_of(sweep, item)
        for t in range(sweep.start, sweep.stop):
            multiply(job.product, t * sweep.batch + top, rows, left, right, thread)
            for n in range(top, top + rows):
                _step(job, t * sweep.batch + n, left, right, is_running(sweep, t, n))


class Backward(NamedTuple):
    sweep: Sweep
    # Of `dgates`, onto `dh`.
    product: Product
    c: int
    gates: int
    squashed: int
    # They come with what flows in from outside, and gain what flows back through time.
    dh: int
    dc: int
    dgates: int


@inline
def _step_back(job: Backward, row: int, left: int, right: int, running: bool) -> None:
    gate = job.sweep.units * F
    step, gates, dgates = (
        job.sweep.batch * gate,
        job.gates + 4 * row * gate,
        job.dgates + 4 * row * gate,
    )
    dh, dc, c, squashed = (
        job.dh + row * gate,
        job.dc + row * gate,
        job.c + row * gate,
        job.squashed + row * gate,
    )
    for u in range(left, right, LANES):
        at, n = u * F, right - u
        dh_next, dc_next = load(dh + step + at, n), load(dc + step + at, n)
        if running:
            i, f = load(gates + at, n), load(gates + gate + at, n)
            o, g = load(gates + 2 * gate + at, n), load(gates + 3 * gate + at, n)
            tanh_c = load(squashed + at, n)
            total = dc_next + dh_next * o * (1 - tanh_c * tanh_c)
            store(dgates + at, n, total * g * i * (1 - i))
            store(dgates + gate + at, n, total * load(c + at, n) * f * (1 - f))
            store(dgates + 2 * gate + at, n, dh_next * tanh_c * o * (1 - o))
            store(dgates + 3 * gate + at, n, total * i * (1 - g * g))
            store(dc + at, n, load(dc + at, n) + total * f)
            continue
        for which in range(4):
            store(dgates + which * gate + at, n, 0)
        if not job.sweep.drop_states:
            store(dh + at, n, load(dh + at, n) + dh_next)
            store(dc + at, n, load(dc + at, n) + dc_next)


@task
def backward(job: Backward, first: int, last: int, thread: int) -> None:
    """Two phases to a step."""
    sweep = job.sweep
    for item in range(first, last):
        top, rows, left, right = part_of(sweep, item)
        for phase in range(sweep.start, sweep.stop):
            t = sweep.steps - 1 - phase // 2
            if phase % 2:
                multiply(job.product, t * sweep.batch + top, rows, left, right, thread)
                continue
            for n in range(top, top + rows):
                _step_back(job, t * sweep.batch + n, left, right, is_running(sweep, t, n))
