"""Adding 1 to a counter that nets in other threads may be counting on too."""

import ctypes
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from torch import Tensor
from torch.autograd.graph import increment_version

from brew.ops.cpu.machine.launch import task
from brew.ops.cpu.machine.vector import INT32, Emitter, fetch_and_add, instruction, octets
from brew.ops.cpu.site import Site


@instruction(types.int32, types.int64)
def _fetch_and_count_int32(emit: Emitter, address: Any) -> Any:
    counter = emit.builder.inttoptr(address, ir.PointerType(INT32))
    return emit.builder.atomic_rmw("add", counter, INT32(1), "monotonic")


class _Counter(NamedTuple):
    address: int
    itemsize: int
    # The address of a byte that keeps it from counting, or 0.
    unless: int = 0


@task
def _count(job: _Counter, first: int, last: int, thread: int) -> None:
    if job.unless and octets(job.unless)[0]:
        return
    if job.itemsize == 4:
        _fetch_and_count_int32(job.address)
    else:
        fetch_and_add(job.address, 1)


def count(site: Site, input: int, unless: int = 0) -> None:
    site.run(_count, _Counter(site.update(input, 0), site.inputs[input].dtype.itemsize, unless))


def count_now(counter: Tensor) -> None:
    """The same, outside any plan."""
    job = np.array(_Counter(counter.data_ptr(), counter.itemsize), np.int64)
    ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 4)(_count.address)(job.ctypes.data, 0, 1, 0)
    increment_version([counter])
