"""Ids and lengths: reading them, checking them, and fetching their rows ahead of time."""

from typing import NamedTuple

from brew.ops.cpu.machine.launch import inline, task
from brew.ops.cpu.machine.vector import F, int32s, integers, prefetch

# Bytes in a cache line.
LINE = 64
# A row is asked for this many ids before its turn. Within a long one the processor soon catches on.
AHEAD, _MOST_PREFETCHED = 16, 8 * LINE
# What a failed check of lengths gives as its position.
NEGATIVE, WRONG_TOTAL = range(2)
# Lengths are added up to this at most, so that no sum wraps round to the right one.
_HUGE = 1 << 61


class Ids(NamedTuple):
    address: int = 0
    is_int64: int = 0
    size: int = 0
    # The rows of their table.
    limit: int = 0


@inline
def integer_at(address: int, is_int64: int, at: int) -> int:
    return integers(address)[at] if is_int64 else int32s(address)[at]


@inline
def row_at(ids: Ids, at: int) -> int:
    """Negative ids count from the end."""
    row = integer_at(ids.address, ids.is_int64, at)
    return row + (ids.limit & (row >> 63))


@inline
def prefetch_floats(address: int, count: int) -> None:
    line, end = address & -LINE, address + min(count * F, _MOST_PREFETCHED)
    while line < end:
        prefetch(line)
        line += LINE


def row_cycles(width: int) -> float:
    """The rough cost of going once through a row that may be in no cache."""
    return 15 + width / 2


class IdCheck(NamedTuple):
    ids: Ids
    lowest: int
    failure: int


@task
def check_ids(job: IdCheck, first: int, last: int, thread: int) -> None:
    """Every task that reaches memory by id takes it that this one has run."""
    address, is_int64, lowest, limit = job.ids.address, job.ids.is_int64, job.lowest, job.ids.limit
    # A loop with no way out is one that LLVM vectorises.
    smallest = largest = 0
    for at in range(job.ids.size):
        value = integer_at(address, is_int64, at)
        smallest, largest = min(smallest, value), max(largest, value)
    if smallest < lowest or largest >= limit:
        at = 0
        while lowest <= integer_at(address, is_int64, at) < limit:
            at += 1
        integers(job.failure)[0] = at + 1
        integers(job.failure)[1] = integer_at(address, is_int64, at)


class LengthCheck(NamedTuple):
    # Their `limit` is what they must add up to.
    lengths: Ids
    starts: int
    failure: int


@task
def check_lengths(job: LengthCheck, first: int, last: int, thread: int) -> None:
    """Also leaves where each segment starts, and where the last one ends."""
    lengths, starts, failure = job.lengths, integers(job.starts), integers(job.failure)
    starts[0] = total = shortest = 0
    for at in range(lengths.size):
        length = integer_at(lengths.address, lengths.is_int64, at)
        shortest = min(shortest, length)
        starts[at + 1] = total = min(total + min(max(length, 0), _HUGE), _HUGE)
    if shortest < 0:
        failure[0], failure[1] = NEGATIVE + 1, shortest
    elif total != lengths.limit:
        failure[0], failure[1] = WRONG_TOTAL + 1, total


class Widening(NamedTuple):
    ids: Ids
    target: int


@task
def widen(job: Widening, first: int, last: int, thread: int) -> None:
    address, is_int64, target = job.ids.address, job.ids.is_int64, integers(job.target)
    for at in range(first, last):
        target[at] = integer_at(address, is_int64, at)
