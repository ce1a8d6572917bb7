"""The memory of a plan: who lives in which piece of it, and how the pieces share one arena."""

import bisect
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from brew.plan.cpu.stock import ALIGNMENT, ARENA, BufferName
from brew.proto.tensors import Array

# While a plan is made, an address is a block's number above this many bits of offset.
OFFSET_BITS = 40
# Block 0 stands for something that is left out, and block 1 is the state of a run.
STATE = 1 << OFFSET_BITS


@dataclass(eq=False)
class Memory:
    """Memory that one value or several live in."""

    # In bytes, if the plan provides it. Otherwise it is a tensor that arrives during the run.
    size: int = 0
    # The blob of the workspace that it came from.
    owner: str | None = None
    # The last node that reads a value in it.
    last_read: int = -1
    # It holds a result, a constant or someone else's blob, so nothing may be written over it.
    protected: bool = False
    # The result that it holds, whose buffer it then is. Otherwise it is a part of the arena.
    buffer: BufferName = ARENA
    # Where it begins in that buffer, once the plan is laid out.
    start: int = 0
    # No run of the net changes it.
    steady: bool = False
    # The first and the last command or call that touches it.
    first_use: int = -1
    last_use: int = -1
    # Its bytes, if it is in no buffer: those of a constant or of packed weights.
    data: Tensor | None = None

    def use(self, moment: int) -> None:
        self.first_use = moment if self.first_use < 0 else self.first_use
        self.last_use = moment


class Space:
    """Hands out addresses before there is any memory behind them."""

    def __init__(self) -> None:
        self._blocks = [Memory(), Memory()]
        self._open: list[int] = []
        self._tables: dict[bytes, int] = {}
        # How much of each of the stage's buffers the plan needs.
        self.sizes: dict[BufferName, int] = {}
        self.constant_bytes = 0

    def address_in(self, memory: Memory) -> int:
        self._blocks.append(memory)
        return len(self._blocks) - 1 << OFFSET_BITS

    def open_address_in(self, memory: Memory) -> int:
        """For a tensor that Python hands over, which may be a part of the memory or a copy."""
        self._open.append(len(self._blocks))
        return self.address_in(memory)

    def memory_at(self, address: int) -> Memory:
        return self._blocks[address >> OFFSET_BITS]

    def holding(self, data: Tensor) -> int:
        """The address of a contiguous tensor that nothing may change."""
        data = data.reshape(-1).view(torch.uint8)
        memory = Memory(len(data), protected=True, steady=True, data=data)
        self.constant_bytes += len(data)
        return self.address_in(memory)

    def table(self, values: Array) -> int:
        """Layers of one shape share their tables."""
        key = values.tobytes()
        if key not in self._tables:
            self._tables[key] = self.holding(torch.from_numpy(np.frombuffer(key, np.uint8).copy()))
        return self._tables[key]

    def arrange(self) -> tuple[Array, Array]:
        """For each block, where it begins and in which buffer of `sizes`.

        Outside the buffers, which is -1, it begins at a real address, or at 0 if it is open.
        """
        self._tables.clear()
        missing = [each for each in dict.fromkeys(self._blocks) if each.size and each.data is None]
        starts, self.sizes[ARENA] = share_by_lifetime(x for x in missing if x.buffer is ARENA)
        for each in missing:
            if each.buffer is ARENA:
                each.start = starts[each]
            else:
                self.sizes[each.buffer] = each.size
        numbers = {name: number for number, name in enumerate(self.sizes)}
        homes = [
            (each.start, numbers[each.buffer] if each.size else -1)
            if each.data is None
            else (each.data.data_ptr(), -1)
            for each in self._blocks
        ]
        begins, buffers = np.array(homes, np.int64).T
        begins[self._open], buffers[self._open] = 0, -1
        # Commands reach the constants by address alone, so those have to be held on to.
        self._blocks = [each for each in self._blocks if each.data is not None]
        return begins, buffers


def share_by_lifetime(pieces: Iterable[Memory]) -> tuple[dict[Memory, int], int]:
    """Where each piece starts in an arena, and its size. Pieces in use together never overlap."""
    events = [
        (moment, is_end, piece)
        for piece in pieces
        for is_end, moment in enumerate((piece.first_use, piece.last_use))
    ]
    events.sort(key=lambda event: (*event[:2], -event[2].size))
    starts: dict[Memory, int] = {}
    gaps, top = _Gaps(), 0
    for _, is_end, piece in events:
        size = -(-piece.size // ALIGNMENT) * ALIGNMENT
        if is_end:
            gaps.open(starts[piece], starts[piece] + size)
        else:
            starts[piece] = gaps.take(size, top)
            top = max(top, starts[piece] + size)
    return starts, top


class _Gaps:
    """The free ranges of an arena. A long net leaves thousands, too many to go through."""

    def __init__(self) -> None:
        self._ends: dict[int, int] = {}
        self._starts: dict[int, int] = {}
        self._by_size: list[tuple[int, int]] = []

    def _close(self, start: int) -> int:
        end = self._ends.pop(start)
        del (
            self._starts[end],
            self._by_size[bisect.bisect_left(self._by_size, (end - start, start))],
        )
        return end

    def open(self, start: int, end: int) -> None:
        if end in self._ends:
            end = self._close(end)
        if start in self._starts:
            self._close(start := self._starts[start])
        self._ends[start], self._starts[end] = end, start
        bisect.insort(self._by_size, (end - start, start))

    def take(self, size: int, top: int) -> int:
        """The start of the smallest gap that fits, or else of the free space at the top."""
        at = bisect.bisect_left(self._by_size, (size, 0))
        start = self._by_size[at][1] if at < len(self._by_size) else self._starts.get(top, top)
        if start < top and start + size < (end := self._close(start)):
            self.open(start + size, end)
        return start
