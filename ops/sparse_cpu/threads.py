"""Compiling the sparse kernels, and running shares of their work on torch's threads.

A kernel is a serial function over a range of work, which releases the GIL. Python hands out the
ranges, from inside numba's threads: with OpenMP those are torch's own, which spin for a while
after each torch call and would take the cores from a pool of ours.
"""

import contextlib
import ctypes
import functools
import itertools
import os
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numba
import torch
from llvmlite import ir

from brew.ops.cpu.vector import Emitter, instruction

Function = TypeVar("Function", bound=Callable[..., Any])
Result = TypeVar("Result")

# Waking a thread costs about as much as this many links do.
_LEAST_WORK = 4096
_CALLBACK = ctypes.CFUNCTYPE(None)
# numpy's error model leaves out the zero check before each division. No kernel allocates, so
# none needs numba's reference counts.
_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}

_starting = threading.Lock()
_forked = False


def kernel(function: Function) -> Function:
    return numba.njit(cache=True, nogil=True, **_OPTIONS)(function)


def piece(function: Function) -> Function:
    """A part of kernels. It must lie in their file, the only one that numba's cache watches."""
    return numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function)


@instruction(numba.void, numba.int64)
def _call(emit: Emitter, address: Any) -> None:
    emit.builder.call(
        emit.builder.inttoptr(address, ir.FunctionType(ir.VoidType(), []).as_pointer()), []
    )


@numba.njit(cache=True, nogil=True, parallel=True, no_cfunc_wrapper=True)  # type: ignore[untyped-decorator]
def _call_on_threads(address: int, threads: int) -> None:
    for _ in numba.prange(threads):
        _call(address)


def _after_fork() -> None:
    # OpenMP's threads do not survive a fork, and numba kills a child that calls on them.
    global _forked
    _forked = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


@functools.cache
def _guard() -> contextlib.AbstractContextManager[Any]:
    """Start numba's threads, and return what must be held around a parallel call."""
    threads = torch.get_num_threads()
    numba.get_num_threads()
    # Starting them resets the OpenMP thread count, which torch shares.
    torch.set_num_threads(threads)
    # The `workqueue` layer aborts the process when two threads are in it.
    return threading.Lock() if numba.threading_layer() == "workqueue" else contextlib.nullcontext()


def share_count(work: int) -> int:
    """Into how many shares to cut the work on so many links or sites."""
    return 1 if _forked else max(1, min(torch.get_num_threads(), work // _LEAST_WORK))


def even_cuts(items: int, shares: int) -> list[int]:
    return [items * share // shares for share in range(shares + 1)]


def in_shares(work: Callable[[int, int], Result], cuts: Sequence[int]) -> list[Result]:
    """`work(first, last)` for each pair of neighbouring cuts, on several threads at once."""
    ranges = [(first, last) for first, last in itertools.pairwise(cuts) if first < last]
    threads = min(len(ranges), torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS)
    if threads < 2 or _forked:
        return [work(first, last) for first, last in ranges]
    waiting = iter(list(enumerate(ranges)))
    results: dict[int, Result] = {}
    failures: list[BaseException] = []

    def take_shares() -> None:
        try:
            for index, (first, last) in waiting:
                results[index] = work(first, last)
        except BaseException as error:  # ctypes would print it and go on.
            failures.append(error)

    callback = _CALLBACK(take_shares)
    # `ctypes.cast` would make a cycle, and the work's tensors would wait for the collector.
    address = ctypes.c_void_p.from_buffer(callback).value
    with _starting:
        guard = _guard()
    # numba keeps this count per calling thread, where other kernels rely on it.
    before = numba.get_num_threads()
    numba.set_num_threads(threads)
    try:
        with guard:
            _call_on_threads(address, threads)
    finally:
        numba.set_num_threads(before)
    if failures:
        raise failures[0]
    return [results[index] for index in range(len(ranges))]
