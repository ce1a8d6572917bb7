"""Fully connected layers on inputs with many zeros, as one-hot rows have and a ReLU leaves.

0 times infinity or NaN is NaN, so zeros are skipped only where their other factors are finite.
"""

from contextlib import AbstractContextManager
from typing import NamedTuple

from brew.ops.cpu.elementwise.copy import clear, copy
from brew.ops.cpu.elementwise.sums import sum_rows
from brew.ops.cpu.elementwise.tail import Tail, finish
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
    # For each part, what `_skippable` says of its weights.
    skippable: int
    tail: Tail


@inline
def _skippable(factors: int, count: int) -> float:
    """The input that adds nothing with these factors: 0, or else NaN, which no input equals."""
    s0 = s1 = s2 = s3 = spread(0)
    for i in range(0, count, 4 * LANES):
        at, n = factors + i * F, min(count - i, 4 * LANES)
        s0, s1 = s0 + 0 * load(at, n), s1 + 0 * load(at + LANES * F, n - LANES)
        s2 += 0 * load(at + 2 * LANES * F, n - 2 * LANES)
        s3 += 0 * load(at + 3 * LANES * F, n - 3 * LANES)
    return lane_sum(s0 + s1 + s2 + s3)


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
        floats(job.skippable)[part] = _skippable(job.w + start * F, count)


@inline
def _next_input(x: int, k: int, size: int, skipped: float) -> int:
    while k < size and floats(x)[k] == skipped:
        k += 1
    return k


@task
def _add_columns(job: _Columns, first: int, last: int, thread: int) -> None:
    """The weights of the zeros are never read."""
    features, row, parts = job.features, job.width * F, -(-job.outputs // job.width)
    for item in range(first, last):
        example, left = item // parts, item % parts * job.width
        inputs, w = job.x + example * features * F, job.w + left * features * F
        start, count = (example * job.outputs + left) * F, min(job.width, job.outputs - left)
        x, y, skipped = floats(inputs), job.tail.y + start, floats(job.skippable)[item % parts]
        for j in range(0, count, LANES):
            store(y + j * F, count - j, 0)
        k0 = _next_input(inputs, 0, features, skipped)
        while k0 < features:
            k1 = _next_input(inputs, k0 + 1, features, skipped)
            k2 = _next_input(inputs, k1 + 1, features, skipped)
            k3 = _next_input(inputs, k2 + 1, features, skipped)
            if k3 < features:
                x0, x1, x2, x3 = spread(x[k0]), spread(x[k1]), spread(x[k2]), spread(x[k3])
                w0, w1, w2, w3 = w + k0 * row, w + k1 * row, w + k2 * row, w + k3 * row
                for j in range(0, count, LANES):
                    at, n = j * F, count - j
                    total = load(y + at, n) + x0 * load(w0 + at, n) + x1 * load(w1 + at, n)
                    store(y + at, n, total + x2 * load(w2 + at, n) + x3 * load(w3 + at, n))
                k0 = _next_input(inputs, k3 + 1, features, skipped)
            else:
                _add_scaled(y, x[k0], w + k0 * row, count)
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
    width = even(outputs, min(-(-outputs // max(site.threads // batch, 1)), 4096), LANES)
    parts = -(-outputs // width)
    with site.preparing(1):
        turned = site.scratch(parts * features * width)
        for left in range(0, outputs, width):
            shape, start = (features, min(width, outputs - left)), left * features * F
            copy(site, shape, w + start, (1, features), turned + start, (width, 1))
        check = _Parts(w, outputs * features, width * features, site.scratch(parts))
        site.run(_check_parts, check, parts, cycles=check.part_size / LANES)
    job = _Columns(features, outputs, x, turned, width, check.skippable, tail)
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
        skipped = _skippable(dy, job.outputs)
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
