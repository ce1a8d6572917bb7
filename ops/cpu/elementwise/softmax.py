"""The softmax of each row of a matrix, and the losses that are made of it."""

import math
from typing import NamedTuple

from brew.ops.cpu.machine.launch import inline, routine, task
from brew.ops.cpu.machine.vector import (
    LANES,
    F,
    first_lanes,
    floats,
    if_less,
    int32s,
    integers,
    lane_maximum,
    lane_sum,
    load,
    spread,
    store,
)
from brew.ops.cpu.machine.vector_functions import exp_of_negative
from brew.ops.cpu.site import Site
from brew.ops.nn.cross_entropy import FLOOR


class Labels(NamedTuple):
    address: int = 0
    is_int64: int = 0


class Rows(NamedTuple):
    classes: int
    # The scores, or the probabilities.
    x: int
    out: int
    labels: Labels = Labels()
    # The loss of each row, or a gradient.
    other: int = 0
    scale: float = 1.0


@inline
def _label(labels: Labels, row: int) -> int:
    return integers(labels.address)[row] if labels.is_int64 else int32s(labels.address)[row]


class Check(NamedTuple):
    labels: Labels
    classes: int
    failure: int


@task
def check_labels(job: Check, first: int, last: int, thread: int) -> None:
    """Every other task here takes it that this one has run."""
    for row in range(first, last):
        label = _label(job.labels, row)
        if not 0 <= label < job.classes:
            integers(job.failure)[0], integers(job.failure)[1] = row + 1, label
            return


@routine
def softmax_of_row(x: int, p: int, count: int, scale: float, mask: int, loss: int) -> None:
    """Of `x * scale + mask`. A score at `loss` is turned into its class's cross-entropy."""
    best = spread(-math.inf)
    for j in range(0, count, LANES):
        v = load(x + j * F, count - j) * scale
        if mask:
            v += load(mask + j * F, count - j)
        store(p + j * F, count - j, v)
        v = first_lanes(v, count - j, -math.inf)
        best = if_less(best, v, v, best)
    top, sums, whole = lane_maximum(best), spread(0), count // (4 * LANES) * 4 * LANES
    # Four side by side, or each step of the exponential would wait for the one before.
    for j in range(0, whole, 4 * LANES):
        a, b = load(p + j * F, LANES) - top, load(p + (j + LANES) * F, LANES) - top
        c, d = (
            load(p + (j + 2 * LANES) * F, LANES) - top,
            load(p + (j + 3 * LANES) * F, LANES) - top,
        )
        a, b, c, d = exp_of_negative(a), exp_of_negative(b), exp_of_negative(c), exp_of_negative(d)
        store(p + j * F, LANES, a)
        store(p + (j + LANES) * F, LANES, b)
        store(p + (j + 2 * LANES) * F, LANES, c)
        store(p + (j + 3 * LANES) * F, LANES, d)
        sums += a + b + (c + d)
    for j in range(whole, count, LANES):
        v = first_lanes(exp_of_negative(load(p + j * F, count - j) - top), count - j, 0)
        store(p + j * F, count - j, v)
        sums += v
    total = lane_sum(sums)
    share = 1 / spread(total)
    for j in range(0, count, LANES):
        store(p + j * F, count - j, load(p + j * F, count - j) * share)
    if loss:
        floats(loss)[0] = math.log(total) - (floats(loss)[0] - top)


@task
def softmax(job: Rows, first: int, last: int, thread: int) -> None:
    """With labels, each row's cross-entropy goes into `other`."""
    for row in range(first, last):
        x, loss = job.x + row * job.classes * F, job.other + row * F if job.other else 0
        if loss:
            floats(loss)[0] = floats(x)[_label(job.labels, row)]
        softmax_of_row(x, job.out + row * job.classes * F, job.classes, 1.0, 0, loss)


@task
def softmax_gradient(job: Rows, first: int, last: int, thread: int) -> None:
    classes = job.classes
    for row in range(first, last):
        start, sums = row * classes * F, spread(0)
        for j in range(0, classes, LANES):
            sums += load(job.x + start + j * F, classes - j) * load(
                job.other + start + j * F, classes - j
            )
        total = lane_sum(sums)
        for j in range(0, classes, LANES):
            at, n = start + j * F, classes - j
            store(job.out + at, n, load(job.x + at, n) * (load(job.other + at, n) - total))


@inline
def _store_error(job: Rows, row: int, label: int, factor: float) -> None:
    """`(p - one_hot) * factor`."""
    start = row * job.classes * F
    own = floats(job.x + start)[label]
    for j in range(0, job.classes, LANES):
        store(
            job.out + start + j * F,
            job.classes - j,
            load(job.x + start + j * F, job.classes - j) * factor,
        )
    floats(job.out + start)[label] = (own - 1) * factor


@task
def mean_loss_gradient(job: Rows, first: int, last: int, thread: int) -> None:
    """The scores' gradient, from that of `scale` times the sum of the cross-entropies."""
    for row in range(first, last):
        _store_error(job, row, _label(job.labels, row), floats(job.other)[0] * job.scale)


@task
def row_loss_gradient(job: Rows, first: int, last: int, thread: int) -> None:
    """The scores' gradient, from that of each row's cross-entropy."""
    for row in range(first, last):
        label = _label(job.labels, row)
        own = floats(job.x)[row * job.classes + label]
        _store_error(job, row, label, floats(job.other)[row] * (own / FLOOR if own < FLOOR else 1))


@task
def cross_entropy(job: Rows, first: int, last: int, thread: int) -> None:
    for row in range(first, last):
        own = floats(job.x)[row * job.classes + _label(job.labels, row)]
        floats(job.out)[row] = -math.log(FLOOR if own < FLOOR else own)


@task
def cross_entropy_gradient(job: Rows, first: int, last: int, thread: int) -> None:
    for row in range(first, last):
        for j in range(0, job.classes, LANES):
            store(job.out + (row * job.classes + j) * F, job.classes - j, 0)
        at = row * job.classes + _label(job.labels, row)
        own = floats(job.x)[at]
        floats(job.out)[at] = -floats(job.other)[row] / (FLOOR if own < FLOOR else own)


def each_row(site: Site, kernel: task[Rows], job: Rows, rows: int) -> None:
    site.run(kernel, job, rows, cycles=(2 if kernel is softmax else 0.5) * job.classes + 30)
