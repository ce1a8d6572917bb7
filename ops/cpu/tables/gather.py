"""Copying rows out of a stack of tables, and adding them back for the gradient."""

from typing import NamedTuple

from brew.ops.cpu.machine.launch import task
from brew.ops.cpu.machine.vector import LANES, F, int32s, load, store
from brew.ops.cpu.tables.ids import AHEAD, Ids, prefetch_floats, row_at
from brew.ops.cpu.tables.scatter import add_row


class Gathering(NamedTuple):
    tables: int
    rows: int
    # In words of four bytes.
    width: int
    ids: Ids
    # The rows that each table gives, and how far its ids lie from the last table's: that, or 0.
    each: int
    id_stride: int


@task
def gather(job: Gathering, first: int, last: int, thread: int) -> None:
    """An item is one of the gathered rows."""
    ids, width, each = job.ids, job.width, job.each
    for outer in range(first // each, (last - 1) // each + 1):
        table, base = job.tables + outer * ids.limit * width * F, outer * job.id_stride
        rows, end = job.rows + outer * each * width * F, min(last - outer * each, each)
        start = max(first - outer * each, 0)
        if width == 1:
            for at in range(start, end):
                int32s(rows)[at] = int32s(table)[row_at(ids, base + at)]
            continue
        for at in range(start, end):
            if at + AHEAD < end:
                prefetch_floats(table + row_at(ids, base + at + AHEAD) * width * F, width)
            source, target = table + row_at(ids, base + at) * width * F, rows + at * width * F
            for j in range(0, width, LANES):
                store(target + j * F, width - j, load(source + j * F, width - j))


@task
def add_back(job: Gathering, first: int, last: int, thread: int) -> None:
    """An item is one of the tables."""
    ids, width, each = job.ids, job.width, job.each
    for outer in range(first, last):
        table, base = job.tables + outer * ids.limit * width * F, outer * job.id_stride
        rows = job.rows + outer * each * width * F
        for at in range(each):
            add_row(table + row_at(ids, base + at) * width * F, rows + at * width * F, width, 1)
