"""Adding rows into a table, or into the first mentions of their ids. An item is a hand."""

from typing import NamedTuple

from brew.ops.cpu.machine.launch import inline, task
from brew.ops.cpu.machine.vector import LANES, F, floats, integers, load, spread, store
from brew.ops.cpu.tables.dealing import Hands, bounds_of, is_first
from brew.ops.cpu.tables.ids import AHEAD, prefetch_floats


@inline
def add_row(target: int, source: int, width: int, factor: float) -> None:
    if width == 1:
        floats(target)[0] += factor * floats(source)[0]
        return
    for j in range(0, width, LANES):
        at, n = j * F, width - j
        store(target + at, n, load(target + at, n) + factor * load(source + at, n))


class Adding(NamedTuple):
    hands: Hands
    table: int
    rows: int
    width: int
    # The addresses of single numbers, or 0 for 1. Before anything is added, each mention that
    # counts as a first scales its row by `retained`.
    factor: int = 0
    retained: int = 0


@task
def add_rows(job: Adding, first: int, last: int, thread: int) -> None:
    table, values, width = job.table, job.rows, job.width
    rows, positions = integers(job.hands.rows), integers(job.hands.positions)
    factor = floats(job.factor)[0] if job.factor else 1
    retained = floats(job.retained)[0] if job.retained else 1
    for hand in range(first, last):
        start, end = bounds_of(job.hands, hand)
        for entry in range(start, end if retained != 1 else start):
            if is_first(job.hands, entry):
                row = table + rows[entry] * width * F
                for j in range(0, width, LANES):
                    store(row + j * F, width - j, load(row + j * F, width - j) * retained)
        for entry in range(start, end):
            if entry + AHEAD < end:
                prefetch_floats(table + rows[entry + AHEAD] * width * F, width)
            source = values + positions[entry] * width * F
            add_row(table + rows[entry] * width * F, source, width, factor)


class Merging(NamedTuple):
    hands: Hands
    # The gradient, which is merged in place.
    grads: int
    width: int
    averages: int
    # 0 without weight decay.
    table: int
    decay: float


@task
def merge_repeats(job: Merging, first: int, last: int, thread: int) -> None:
    hands, grads, width, table = job.hands, job.grads, job.width, job.table
    rows, positions = integers(hands.rows), integers(hands.positions)
    firsts, times = integers(hands.firsts), integers(hands.times)
    for hand in range(first, last):
        start, end = bounds_of(hands, hand)
        for entry in range(start, end):
            if firsts[entry] != entry:
                repeat = grads + positions[entry] * width * F
                add_row(grads + positions[firsts[entry]] * width * F, repeat, width, 1)
                for j in range(0, width, LANES):
                    store(repeat + j * F, width - j, 0)
        for entry in range(start, end if job.averages or table else start):
            grad = grads + positions[entry] * width * F
            if job.averages and times[entry] > 1:
                size = spread(times[entry])
                for j in range(0, width, LANES):
                    store(grad + j * F, width - j, load(grad + j * F, width - j) / size)
            if table and entry + AHEAD < end:
                prefetch_floats(table + rows[entry + AHEAD] * width * F, width)
            if table and times[entry]:
                add_row(grad, table + rows[entry] * width * F, width, job.decay)
