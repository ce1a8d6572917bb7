"""Giving a sweep long rows for its vectors and tiles for the threads, and listing its commands.

Tiles follow from the shapes alone, so a sum has the same bits on any number of threads.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from brew.ops.base.layout import strides_of
from brew.ops.base.spec import Shape
from brew.ops.cpu.elementwise.copy import copy
from brew.ops.cpu.machine.vector import LANES, F
from brew.ops.cpu.regions.emitting import Structure, emitted
from brew.ops.cpu.regions.sweeps import Access, Buffer, Sweep
from brew.ops.cpu.site import Site

_TILE = 4096
# How many values are added in a row, before the sum goes on with partial sums.
_MOST_TERMS = 128
# A row this short spends much of its time on being begun and ended.
_SHORT = 4 * LANES
_CYCLES = {"divide": 6, "sqrt": 6, "exp": 10, "expm1": 12, "tanh": 20, "log": 20, "erf": 25}
_CYCLES |= {"sin": 20, "cos": 20}


class Runner:
    """Lists the sweeps of one region. `addresses` has those of the inputs and outputs."""

    def __init__(self, site: Site, addresses: dict[Buffer, int]) -> None:
        self._site, self._addresses = site, addresses

    def _address(self, buffer: Buffer) -> int:
        if buffer not in self._addresses:
            self._addresses[buffer] = self._site.scratch(math.prod(buffer.shape))
        return self._addresses[buffer]

    def run(self, sweep: Sweep) -> None:
        sweep = _merged(sweep)
        if sweep.reduced[-1] and sweep.sizes[-1] < _SHORT // 2 and sum(sweep.reduced) > 1:
            # Sum down the columns first, where the row may join its neighbour.
            columns = sweep._replace(reduced=(*sweep.reduced[:-1], False))
            extents = [
                1 if own else size for size, own in zip(sweep.sizes, columns.reduced, strict=True)
            ]
            partial = _partial_sums(sweep, extents)
            self.run(columns._replace(targets=partial.loads))
            self.run(partial)
            return
        if (loads := self._rearranged(sweep)) != sweep.loads:
            sweep = _merged(sweep._replace(loads=loads))
        tiles = _tiles(sweep)
        counts = [-(-size // tile) for size, tile in zip(sweep.sizes, tiles, strict=True)]
        axes = list(zip(sweep.sizes, counts, sweep.reduced, strict=True))
        if all(count == 1 for _, count, reduced in axes if reduced):
            self._launch(sweep, tiles, counts)
            return
        partial = _partial_sums(
            sweep, [count if reduced else size for size, count, reduced in axes]
        )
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
            twin = _dense(shape)
            source, target = self._address(load.buffer), self._address(twin.buffer)
            copy(self._site, shape, source, load.strides, target, twin.buffer.strides)
            return twin

        loads = [copied(x, extents(x)) if x.strides[last] > 1 else x for x in sweep.loads]
        if not last or sizes[last] >= _SHORT or not _joins(sweep._replace(loads=[]), last - 1):
            return loads
        apart = [x for x in loads if x.strides[last - 1] != x.strides[last] * sizes[last]]
        if any(8 * math.prod(extents(x, last - 1, last)) > math.prod(sizes) for x in apart):
            return loads
        return [copied(x, extents(x, last - 1, last)) if x in apart else x for x in loads]

    def _launch(self, sweep: Sweep, tiles: Sequence[int], counts: Sequence[int]) -> None:
        moving = tuple(bool(load.strides[-1]) for load in sweep.loads)
        kernel: Any = emitted(Structure(sweep.reduced, sweep.steps, moving, sweep.stores))
        job = [word for axis in zip(sweep.sizes, tiles, counts, strict=True) for word in axis]
        for buffer, strides in (*sweep.loads, *sweep.targets):
            job += [self._address(buffer), *(stride * F for stride in strides)]
        with np.errstate(over="ignore"):
            job += np.array(sweep.numbers, np.float32).view(np.uint32).tolist()
        cycles = 4 + sum(_CYCLES.get(step[0], 1) for step in sweep.steps)
        self._site.run(
            kernel, tuple(job), math.prod(counts), cycles=cycles * math.prod(tiles) / LANES
        )


def _dense(shape: Sequence[int]) -> Access:
    buffer = Buffer(tuple(shape), strides_of(shape))
    return Access(buffer, tuple(s * (n > 1) for s, n in zip(buffer.strides, shape, strict=True)))


def _partial_sums(sweep: Sweep, sizes: Sequence[int]) -> Sweep:
    """The sweep that finishes a reduction, from partial results of this shape."""
    count = len(sweep.stores)
    return sweep._replace(
        sizes=tuple(sizes),
        steps=tuple(("load", at) for at in range(count)),
        numbers=[],
        loads=[_dense(sizes) for _ in range(count)],
        stores=tuple((at, kind) for at, (_, kind) in enumerate(sweep.stores)),
    )


def _joins(sweep: Sweep, axis: int) -> bool:
    """Whether an axis and the next can be one."""
    return sweep.reduced[axis] == sweep.reduced[axis + 1] and all(
        strides[axis] == strides[axis + 1] * sweep.sizes[axis + 1]
        for _, strides in (*sweep.loads, *sweep.targets)
    )


def _merged(sweep: Sweep) -> Sweep:
    """With as few axes as can be, but at least one."""

    def with_axes(axes: Sequence[int | None], sizes: Sequence[int]) -> Sweep:
        def picked(accesses: list[Access]) -> list[Access]:
            return [
                Access(b, tuple(0 if at is None else s[at] for at in axes)) for b, s in accesses
            ]

        reduced = tuple(at is not None and sweep.reduced[at] for at in axes)
        loads, targets = picked(sweep.loads), picked(sweep.targets)
        return sweep._replace(sizes=tuple(sizes), reduced=reduced, loads=loads, targets=targets)

    axes = [axis for axis, size in enumerate(sweep.sizes) if size > 1]
    if not axes:
        return with_axes([None], [1])
    sweep, axes, sizes = with_axes(axes, [sweep.sizes[axis] for axis in axes]), [], [1]
    for axis, size in enumerate(sweep.sizes):
        sizes[-1] *= size
        if axis + 1 == len(sweep.sizes) or not _joins(sweep, axis):
            axes.append(axis)
            sizes.append(1)
    return with_axes(axes, sizes[:-1])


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
