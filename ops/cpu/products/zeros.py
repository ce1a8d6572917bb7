"""Fully connected layers on inputs with many zeros, as one-hot rows have and a ReLU leaves.

0 times infinity or NaN is NaN, so zeros are skipped only where their other factors are finite.
"""

from contextlib import AbstractContextManager
from typing import NamedTuple

from brew.ops.cpu.elementwise.copy import clear, copy
from brew.ops.cpu.elementwise.loss_scaling import zero_if_finite
from brew.ops.cpu.elementwise.sums import sum_rows
from brew.ops.cpu.elementwise.tail import Tail, finish
from brew.ops.cpu.machine.halves import FLOAT32, load_stored
from brew.ops.cpu.machine.launch import inline, task
from brew.ops.cpu.machine.vector import (
    LANES,
    F,
    floats,
    if_equal,
    integers,
    lane_sum,
    load,
    spread,
    store,
)
from brew.ops.cpu.products.gemm import even
from brew.ops.cpu.products.panels import Matrix, storage_for, stored_panels
from brew.ops.cpu.products.tile import COLUMNS
from brew.ops.cpu.site import Site

SPARSE, DENSE = 1, 2
# An input is sparse if at most one element in this many is not 0.
_RARITY = 16
_COUNTED = 1024


class _Count(NamedTuple):
    x: int
    size: int
    branch: int


@task
def _choose(job: _Count, first: int, last: int, thread: int) -> None:
    """Gives up as soon as what it has seen is dense."""
    found = 0.0
    integers(job.branch)[0] = SPARSE
    for start in range(0, job.size, _COUNTED):
        stop, counts = min(start + _COUNTED, job.size), spread(0)
        for i in range(start, stop, LANES):
            counts += if_equal(load(job.x + i * F, stop - i), 0, 0, 1)
        found += lane_sum(counts)
        if found * _RARITY > stop:
            integers(job.branch)[0] = DENSE
            return


def if_mostly_zero(site: Site, x: int, size: int) -> AbstractContextManager[None]:
    """The branch for that case. The other is `DENSE`."""
    site.run(_choose, _Count(x, size, site.branch_word()))
    return site.branch(SPARSE)


class _Columns(NamedTuple):
    features: int
    outputs: int
    x: int
    # The weights as `[part, feature, width]`. An item is one example's `width` outputs.
    w: int
    width: int
    storage: int
    # For each part, the input that adds nothing: 0, or else NaN, which no input equals.
    skippable: int
    tail: Tail


class _Parts(NamedTuple):
    w: int
    size: int
    part_size: int
    skippable: int


@task
def _check_parts(job: _Parts, first: int, last: int, thread: int) -> None:
    for part in range(first, last):
        start = part * job.part_size
        count = min(job.part_size, job.size - start)
        floats(job.skippable)[part] = zero_if_finite(job.w + start * F, count)


@inline
def _next_input(x: int, k: int, size: int, skipped: float) -> int:
    while k < size and floats(x)[k] == skipped:
        k += 1
    return k


@task
def _add_columns(job: _Columns, first: int, last: int, thread: int) -> None:
    """The weights of the zeros are never read."""
    features, width, parts = job.features, job.width, -(-job.outputs // job.width)
    for item in range(first, last):
        example, left = item // parts, item % parts * job.width
        inputs, w = job.x + example * features * F, left * features
        start, count = (example * job.outputs + left) * F, min(job.width, job.outputs - left)
        x, y, skipped = floats(inputs), job.tail.y + start, floats(job.skippable)[item % parts]
        for j in range(0, count, LANES):
            store(y + j * F, count - j, 0)
        k0, storage, weights = _next_input(inputs, 0, features, skipped), job.storage, job.w
        while k0 < features:
            k1 = _next_input(inputs, k0 + 1, features, skipped)
            k2 = _next_input(inputs, k1 + 1, features, skipped)
            k3 = _next_input(inputs, k2 + 1, features, skipped)
            w0, w1, w2, w3 = w + k0 * width, w + k1 * width, w + k2 * width, w + k3 * width
            if k3 < features:
                x0, x1, x2, x3 = spread(x[k0]), spread(x[k1]), spread(x[k2]), spread(x[k3])
                for j in range(0, count, LANES):
                    total = load(y + j * F, count - j) + x0 * load_stored(storage, weights, w0 + j)
                    total += x1 * load_stored(storage, weights, w1 + j)
                    total += x2 * load_stored(storage, weights, w2 + j)
                    store(y + j * F, count - j, total + x3 * load_stored(storage, weights, w3 + j))
                k0 = _next_input(inputs, k3 + 1, features, skipped)
            else:
                for j in range(0, count, LANES):
                    term = x[k0] * load_stored(storage, weights, w0 + j)
                    store(y + j * F, count - j, load(y + j * F, count - j) + term)
                k0 = k1
        finish(job.tail, 1, count, y, 0, start, 0, left)


@inline
def _add_scaled(total: int, factor: float, terms: int, count: int) -> None:
    for j in range(0, count, LANES):
        at, n = j * F, count - j
        store(total + at, n, load(total + at, n) + spread(factor) * load(terms + at, n))


def product(
    site: Site, batch: int, features: int, outputs: int, x: int, w: int, tail: Tail
) -> None:
    width = even(outputs, min(-(-outputs // max(site.threads // batch, 1)), 4096), COLUMNS)
    parts = -(-outputs // width)
    storage = storage_for(site, 1, features * outputs) if batch == 1 else FLOAT32
    with site.preparing(1):
        turned, scale = stored_panels(
            site, Matrix(w, 1, features), features, outputs, width, storage
        )
        check = _Parts(w, outputs * features, width * features, site.scratch(parts))
        site.run(_check_parts, check, parts, cycles=check.part_size / LANES)
    job = _Columns(
        features, outputs, x, turned, width, storage, check.skippable, tail._replace(scale=scale)
    )
    site.run(_add_columns, job, batch * parts, cycles=features * width / _RARITY)


class _Rows(NamedTuple):
    batch: int
    features: int
    outputs: int
    x: int
    dy: int
    # An item is this many examples, and has sums of its own, as `[feature, output]`.
    height: int
    sums: int


@task
def _add_rows(job: _Rows, first: int, last: int, thread: int) -> None:
    features, row = job.features, job.outputs * F
    for example in range(first * job.height, min(last * job.height, job.batch)):
        x, sums = job.x + example * features * F, job.sums + example // job.height * features * row
        dy = job.dy + example * row
        skipped = zero_if_finite(dy, job.outputs)
        k = _next_input(x, 0, features, skipped)
        while k < features:
            _add_scaled(sums + k * row, floats(x)[k], dy, job.outputs)
            k = _next_input(x, k + 1, features, skipped)


def weight_gradient(
    site: Site, batch: int, features: int, outputs: int, x: int, dy: int, dw: int
) -> None:
    size, height = features * outputs, max(-(-batch // site.threads), features)
    parts = -(-batch // height)
    sums, total = site.scratch(parts * size), site.scratch(size)
    clear(site, sums, parts * size)
    job = _Rows(batch, features, outputs, x, dy, height, sums)
    site.run(_add_rows, job, parts, cycles=height * (features + outputs / 4))
    sum_rows(site, sums, parts, size, total)
    copy(site, (outputs, features), total, (1, outputs), dw, (features, 1))
