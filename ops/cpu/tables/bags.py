"""Sums over bags of rows, and their gradients. An item is a bag."""

from typing import NamedTuple

from brew.ops.cpu.machine.launch import inline, task
from brew.ops.cpu.machine.vector import LANES, F, floats, integers, lane_sum, load, spread, store
from brew.ops.cpu.tables.ids import AHEAD, Ids, integer_at, prefetch_floats

_VECTOR = LANES * F


class Bags(NamedTuple):
    table: int
    width: int
    # Without ids, the bags hold the table's rows in order.
    ids: Ids
    starts: int
    weights: int
    averages: int
    # A row for each bag: the results, or their gradient.
    sums: int
    row_grads: int = 0
    weight_grads: int = 0


@inline
def _row(ids: Ids, table: int, width: int, at: int, columns: int) -> int:
    """The address of a mention's row. That many columns of a later one are sent for."""
    if not ids.address:
        return table + at * width * F
    if at + AHEAD < ids.size:
        later = integer_at(ids.address, ids.is_int64, at + AHEAD)
        prefetch_floats(table + later * width * F, columns)
    return table + integer_at(ids.address, ids.is_int64, at) * width * F


@inline
def _sum_columns(job: Bags, bag: int, column: int, vectors: int, lanes: int) -> None:
    """Sum 1, 2 or 4 vectors of columns in registers. A single one may have fewer `lanes`."""
    start, end = integers(job.starts)[bag], integers(job.starts)[bag + 1]
    table, width, weights = job.table + column * F, job.width, job.weights
    a = b = c = d = spread(0)
    for at in range(start, end):
        row = _row(job.ids, table, width, at, vectors * lanes)
        weight = spread(floats(weights)[at]) if weights else spread(1)
        a += weight * load(row, lanes)
        if vectors > 1:
            b += weight * load(row + _VECTOR, LANES)
        if vectors > 2:
            c += weight * load(row + 2 * _VECTOR, LANES)
            d += weight * load(row + 3 * _VECTOR, LANES)
    if job.averages and end > start:
        size = spread(end - start)
        a, b, c, d = a / size, b / size, c / size, d / size
    target = job.sums + (bag * width + column) * F
    store(target, lanes, a)
    if vectors > 1:
        store(target + _VECTOR, LANES, b)
    if vectors > 2:
        store(target + 2 * _VECTOR, LANES, c)
        store(target + 3 * _VECTOR, LANES, d)


@task
def sum_bags(job: Bags, first: int, last: int, thread: int) -> None:
    width = job.width
    for bag in range(first, last):
        column = 0
        while column < width:
            if width - column >= 4 * LANES:
                _sum_columns(job, bag, column, 4, LANES)
                column += 4 * LANES
            elif width - column >= 2 * LANES:
                _sum_columns(job, bag, column, 2, LANES)
                column += 2 * LANES
            else:
                _sum_columns(job, bag, column, 1, min(width - column, LANES))
                column += LANES


@task
def spread_gradients(job: Bags, first: int, last: int, thread: int) -> None:
    width, weights, row_grads = job.width, job.weights, job.row_grads
    for bag in range(first, last):
        start, end = integers(job.starts)[bag], integers(job.starts)[bag + 1]
        grad, share = job.sums + bag * width * F, spread(1 / (end - start) if job.averages else 1)
        for at in range(start, end):
            if row_grads:
                factor = spread(floats(weights)[at]) if weights else share
                for j in range(0, width, LANES):
                    values = load(grad + j * F, width - j) * factor
                    store(row_grads + (at * width + j) * F, width - j, values)
            if job.weight_grads:
                row, products = _row(job.ids, job.table, width, at, width), spread(0)
                for j in range(0, width, LANES):
                    products += load(grad + j * F, width - j) * load(row + j * F, width - j)
                floats(job.weight_grads)[at] = lane_sum(products)
