"""The memory that the plans of one stage share, since only one of them runs at a time."""

import weakref
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from brew.errors import BrewError
from brew.proto.limits import readable
from brew.proto.tensors import Array

# A cache line, and the widest vector.
ALIGNMENT = 64
# A buffer's name is that of the result which it holds, or this.
ARENA = None
BufferName = str | None


class Stock:
    """Every plan of a stage writes the same results, so each run replaces all that the last left.

    A result's buffer never holds another blob, whichever plan is running.
    """

    def __init__(self) -> None:
        self.buffers: dict[BufferName, Array] = {}
        # For each plan whose commands point into the present buffers, its tensors in them.
        self.views: weakref.WeakKeyDictionary[Any, list[Any]] = weakref.WeakKeyDictionary()
        # Packed weights, by how they are made. They last while a plan uses them.
        self.packings: weakref.WeakValueDictionary[Hashable, Any] = weakref.WeakValueDictionary()
        # Which packings were last brought up to date, from which tensors, at which versions.
        self.prepared: tuple[Any, list[Any], list[int]] | None = None

    def reserve(self, sizes: Mapping[BufferName, int]) -> list[BufferName]:
        """Make the buffers at least this large. Returns those that had to be replaced."""
        outgrown = []
        for name, size in sizes.items():
            if name not in self.buffers:
                self.buffers[name] = aligned_bytes(size)
            elif (had := len(self.buffers[name])) < size:
                # With room to spare, a shape that grows on every run seldom comes here.
                self.buffers[name] = aligned_bytes(max(size, had + had // 8))
                self.views.clear()
                outgrown.append(name)
        return outgrown


def aligned_bytes(size: int) -> Array:
    # numpy asks Linux for huge pages, and torch does not.
    try:
        raw = np.empty(size + ALIGNMENT, np.uint8)
    except MemoryError:
        raise BrewError(
            f"The net needs a further {readable(size)} in one piece, which this machine cannot "
            "give. Use a smaller batch, or keep=[...] in workspace.CreateNet."
        ) from None
    start = -raw.ctypes.data % ALIGNMENT
    return raw[start : start + size]
