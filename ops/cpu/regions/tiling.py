"""Giving a sweep long rows for its vectors and tiles for the threads, and listing its commands.

Tiles follow from the shapes alone, so a sum has the same bits on any number of threads.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from brew.ops.base.spec import Shape
from brew.ops.cpu.elementwise.copy import copy
from brew.ops.cpu.machine.vector import LANES, F
from brew.ops.cpu.regions.elements import STORAGES
from brew.ops.cpu.regions.emitting import Structure, cycles_of, emitted
from brew.ops.cpu.site import Site
from brew.ops.fused.sweep_axes import dense, joins, merged, partial_sums
from brew.ops.fused.sweeps import Access, Buffer, Sweep

_TILE = 4096
# How many values are added in a row, before the sum goes on with partial sums.
_MOST_TERMS = 128
# A row this short spends much of its time on being begun and ended.
_SHORT = 4 * LANES


class Runner:
    """Lists the sweeps of one region. `addresses` has those of the inputs and outputs."""

    def __init__(self, site: Site, addresses: dict[Buffer, int]) -> None:
        self._site, self._addresses = site, addresses

    def _address(self, buffer: Buffer) -> int:
        if buffer not in self._addresses:
            self._addresses[buffer] = self._site.scratch(math.prod(buffer.shape))
        return self._addresses[buffer]

    def run(self, sweep: Sweep) -> None:
        sweep = merged(sweep)
        if sweep.reduced[-1] and sweep.sizes[-1] < _SHORT // 2 and sum(sweep.reduced) > 1:
            # Sum down the columns first, where the row may join its neighbour.
            columns = sweep._replace(reduced=(*sweep.reduced[:-1], False))
            extents = [
                1 if own else size for size, own in zip(sweep.sizes, columns.reduced, strict=True)
            ]
            partial = partial_sums(sweep, extents)
            self.run(columns._replace(targets=partial.loads))
            self.run(partial)
            return
        if (loads := self._rearranged(sweep)) != sweep.loads:
            sweep = merged(sweep._replace(loads=loads))
        tiles = _tiles(sweep)
        counts = [-(-size // tile) for size, tile in zip(sweep.sizes, tiles, strict=True)]
        axes = list(zip(sweep.sizes, counts, sweep.reduced, strict=True))
        if all(count == 1 for _, count, reduced in axes if reduced):
            self._launch(sweep, tiles, counts)
            return
        partial = partial_sums(sweep, [count if reduced else size for size, count, reduced in axes])
        self._launch(sweep._replace(targets=partial.loads), tiles, counts)
        self.run(partial)

    def _rearranged(self, sweep: Sweep) -> list[Access]:
        """Copies of the operands that do not lie along the rows, or that keep a row short."""
        sizes, last = sweep.sizes, len(sweep.sizes) - 1

        def extents(load: Access, *also: int) -> Shape:
            return tuple(
                size if load.strides[at] or at in also else 1 for at, size in enumerate(sizes)
            )

        def copied(load: Access, shape: Shape) -> Access:
            twin = dense(shape)
            source, target = self._address(self._widened(load.buffer)), self._address(twin.buffer)
            copy(self._site, shape, source, load.strides, target, twin.buffer.strides)
            return twin

        loads = [copied(x, extents(x)) if x.strides[last] > 1 else x for x in sweep.loads]
        if not last or sizes[last] >= _SHORT or not joins(sweep._replace(loads=[]), last - 1):
            return loads
        apart = [x for x in loads if x.strides[last - 1] != x.strides[last] * sizes[last]]
        if any(8 * math.prod(extents(x, last - 1, last)) > math.prod(sizes) for x in apart):
            return loads
        return [copied(x, extents(x, last - 1, last)) if x in apart else x for x in loads]

    def _widened(self, buffer: Buffer) -> Buffer:
        """Itself, or a copy in float32 that lies in the same way."""
        if buffer.itemsize == F:
            return buffer
        flat, steps = dense([math.prod(buffer.shape)]), (("load", 0),)
        source = Access(buffer, flat.strides)
        self.run(Sweep(flat.buffer.shape, (False,), steps, [], [source], ((0, ""),), [flat]))
        return flat.buffer

    def _launch(self, sweep: Sweep, tiles: Sequence[int], counts: Sequence[int]) -> None:
        job = [word for axis in zip(sweep.sizes, tiles, counts, strict=True) for word in axis]
        for buffer, strides in (*sweep.loads, *sweep.targets):
            job += [self._address(buffer), *(stride * buffer.itemsize for stride in strides)]
        kernel: Any = emitted(structure_of(sweep))
        cycles = cycles_of(sweep.steps) * math.prod(tiles) / LANES
        self._site.run(kernel, (*job, *number_words(sweep)), math.prod(counts), cycles=cycles)


def structure_of(sweep: Sweep) -> Structure:
    moving = tuple(any(load.strides[-1:]) for load in sweep.loads)
    storages = tuple(STORAGES.index(x.buffer.dtype) for x in (*sweep.loads, *sweep.targets))
    return Structure(sweep.reduced, sweep.steps, moving, sweep.stores, storages)


def number_words(sweep: Sweep) -> list[int]:
    if not sweep.numbers:
        return []
    with np.errstate(over="ignore"):
        return np.array(sweep.numbers, np.float32).view(np.uint32).tolist()


def _tiles(sweep: Sweep) -> list[int]:
    *outer, row = sweep.sizes
    tiles = [*outer, min(row, _TILE)]
    terms = max(_MOST_TERMS // (-(-tiles[-1] // LANES) if sweep.reduced[-1] else 1), 1)
    room = max(_TILE // tiles[-1], 1)
    for reduced in (True, False):
        for axis in reversed(range(len(outer))):
            if sweep.reduced[axis] == reduced:
                tiles[axis] = min(outer[axis], terms if reduced else room)
                terms, room = max(terms // tiles[axis], 1), max(room // tiles[axis], 1)
    return tiles
