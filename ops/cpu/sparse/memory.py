"""Memory for results whose size changes on every run.

No plan can own such a buffer, and fresh pages cost more than a kernel that fills them. So a
block is lent to one tensor at a time, and lent again once that tensor has gone.
"""

import math
import threading
import weakref
from typing import Any, NamedTuple

import numpy as np
import torch

from brew.ops.base.spec import Shape
from brew.proto.forking import hold_over_forks
from brew.proto.tensors import Array

_ALIGNMENT = 64
# malloc keeps smaller blocks itself.
_SMALLEST = 1 << 17


class _Block(NamedTuple):
    memory: Array
    # The array that the borrowing tensor holds on to.
    loan: "weakref.ref[Array]"


class Pool:
    """It keeps idle blocks only while it holds under twice the most that was ever in use."""

    def __init__(self) -> None:
        # The most recently lent comes last.
        self._blocks: list[_Block] = []
        self._most_lent = 0

    def empty(self, shape: Shape, dtype: torch.dtype) -> torch.Tensor:
        size = math.prod(shape) * dtype.itemsize
        if size < _SMALLEST:
            return torch.empty(shape, dtype=dtype, device="cpu")
        with _lock:
            memory = self._take(size)
            loan = memory[:size]
            self._blocks.append(_Block(memory, weakref.ref(loan)))
            self._trim()
        return torch.from_numpy(loan).view(dtype).view(shape)

    def _take(self, size: int) -> Array:
        idle = sorted((len(b.memory), at) for at, b in enumerate(self._blocks) if b.loan() is None)
        for room, at in idle:
            if size <= room <= 4 * size:
                return self._blocks.pop(at).memory
        outgrown = [at for room, at in idle if size // 2 <= room < size]
        if outgrown:
            del self._blocks[outgrown[-1]]
            size += size // 4
        # numpy asks the system for huge pages, which torch does not.
        memory = np.empty(size + _ALIGNMENT, np.uint8)
        return memory[-memory.ctypes.data % _ALIGNMENT :][:size]

    def _trim(self) -> None:
        loans = (block.loan() for block in self._blocks)
        lent = sum(len(loan) for loan in loans if loan is not None)
        self._most_lent = max(self._most_lent, lent)
        excess = sum(len(block.memory) for block in self._blocks) - 2 * self._most_lent
        kept = []
        for block in self._blocks:
            if excess > 0 and block.loan() is None:
                excess -= len(block.memory)
            else:
                kept.append(block)
        self._blocks = kept


_lock = threading.Lock()
_shared: "weakref.WeakValueDictionary[Any, Pool]" = weakref.WeakValueDictionary()

hold_over_forks(_lock)


def shared_pool() -> Pool:
    """The pool of all sparse operators. Its memory is freed with the last of them."""
    return _shared.setdefault(None, Pool())
