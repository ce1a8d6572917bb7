"""Dealing the mentions of rows out to threads, so that no two of them write one row.

A hand holds the mentions whose row hashes to it, in their order. So each row sees just what one
thread would do to it, and the results do not depend on the number of hands.
"""

from typing import NamedTuple

import numpy as np

from brew.ops.cpu.machine.launch import WORD, inline, task
from brew.ops.cpu.machine.vector import F, integers
from brew.ops.cpu.site import Site
from brew.ops.cpu.tables.ids import LINE, Ids, row_at

# Odd numbers with well-mixed bits. The first is 2**64 over the golden ratio.
_GOLDEN, _MIXER = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xD6E8FEB86659FD93)
_HALF = np.uint64(32)
# Less work than this is one hand.
_FEWEST_CYCLES = 40_000


class Hands(NamedTuple):
    """Lists of int64 with an entry for each mention, hand after hand."""

    number: int
    # Where each hand starts and ends in the lists.
    bounds: int
    rows: int
    # Among the ids, or else the number of the bag that it is in.
    positions: int
    # If repeats are looked for: the entry of the row's first mention, and there, how many it has.
    firsts: int
    times: int


class _Deal(NamedTuple):
    ids: Ids
    hands: Hands
    # Runs of `2**shift` rows go to one hand.
    shift: int
    # A hash table with two cells for each entry.
    cells: int
    # Where each bag starts, or 0.
    bag_starts: int


@inline
def bounds_of(hands: Hands, hand: int) -> tuple[int, int]:
    return integers(hands.bounds)[2 * hand], integers(hands.bounds)[2 * hand + 1]


@inline
def is_first(hands: Hands, entry: int) -> bool:
    """Every mention is, unless repeats were looked for."""
    return hands.firsts == 0 or integers(hands.firsts)[entry] == entry


@inline
def _below(bits: np.uint64, limit: int) -> int:
    return int(np.int64((bits >> _HALF) * np.uint64(limit) >> _HALF))


@inline
def _hand_of(row: int, shift: int, count: int) -> int:
    return _below(np.uint64(row >> shift) * _GOLDEN, count)


@inline
def _find_repeats(hands: Hands, start: int, end: int, address: int) -> None:
    rows, firsts, times = integers(hands.rows), integers(hands.firsts), integers(hands.times)
    cells, size = integers(address), 2 * (end - start)
    for cell in range(size):
        cells[cell] = -1
    for entry in range(start, end):
        bits = np.uint64(rows[entry]) * _GOLDEN
        at = _below((bits ^ bits >> _HALF) * _MIXER, size)
        while cells[at] >= 0 and rows[cells[at]] != rows[entry]:
            at = at + 1 if at + 1 < size else 0
        if cells[at] < 0:
            cells[at] = entry
        firsts[entry], times[entry] = cells[at], 0
        times[cells[at]] += 1


@task
def _deal(job: _Deal, first: int, last: int, thread: int) -> None:
    ids, hands, shift, count = job.ids, job.hands, job.shift, job.hands.number
    rows, positions = integers(hands.rows), integers(hands.positions)
    for hand in range(first, last):
        # Every mention is written and only the hand's own are kept, which takes no branch. So
        # each hand has a spare entry after it.
        start = hand
        for at in range(ids.size if hand else 0):
            start += _hand_of(row_at(ids, at), shift, count) < hand
        end = start
        for at in range(ids.size):
            row = row_at(ids, at)
            rows[end], positions[end] = row, at
            end += _hand_of(row, shift, count) == hand
        integers(hands.bounds)[2 * hand], integers(hands.bounds)[2 * hand + 1] = start, end
        starts, bag = integers(job.bag_starts), 0
        for entry in range(start, end if job.bag_starts else start):
            while starts[bag + 1] <= positions[entry]:
                bag += 1
            positions[entry] = bag
        if hands.firsts:
            _find_repeats(hands, start, end, job.cells + 2 * start * WORD)


def deal(
    site: Site,
    ids: Ids,
    narrowest: int,
    cycles: float,
    *,
    repeats: bool = False,
    bag_starts: int = 0,
) -> Hands:
    """For `cycles` of work in all, on tables of which the narrowest has that many columns."""
    count = site.threads if cycles >= _FEWEST_CYCLES else 1

    def lists(number: int) -> int:
        return site.scratch(number * (ids.size + count) * WORD // F)

    firsts, times, cells = (lists(1), lists(1), lists(2)) if repeats else (0, 0, 0)
    hands = Hands(count, site.scratch(2 * count * WORD // F), lists(1), lists(1), firsts, times)
    # Threads that wrote to one cache line would pass it back and forth.
    shift = max(LINE // F // narrowest, 1).bit_length() - 1
    site.run(_deal, _Deal(ids, hands, shift, cells, bag_starts), count, cycles=cycles / count)
    return hands
