"""Compiling the sparse kernels, and running shares of their work on torch's threads.

A kernel is a serial function over a range of work, which releases the GIL. Python hands out the
ranges, from inside numba's threads: with OpenMP those are torch's own, which spin for a while
after each torch call and would take the cores from a pool of ours.
"""

import ctypes
import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numba
import numpy as np
import torch

from brew.ops.cpu.machine.cache import cached
from brew.ops.cpu.machine.team import STATE_WORDS, run_commands, thread_count

Function = TypeVar("Function", bound=Callable[..., Any])
Result = TypeVar("Result")

# Waking a thread costs about as much as this many links do.
_LEAST_WORK = 4096
_TASK = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 4)
# numpy's error model leaves out the zero check before each division. No kernel allocates, so
# none needs numba's reference counts.
_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}


def kernel(function: Function) -> Function:
    return cached(numba.njit(nogil=True, **_OPTIONS)(function))


def piece(function: Function) -> Function:
    """A part of kernels, which Python cannot call."""
    return numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function)


def share_count(work: int) -> int:
    """Into how many shares to cut the work on so many links or sites."""
    return max(1, min(torch.get_num_threads(), work // _LEAST_WORK))


def even_cuts(items: int, shares: int) -> list[int]:
    return [items * share // shares for share in range(shares + 1)]


def in_shares(work: Callable[[int, int], Result], cuts: Sequence[int]) -> list[Result]:
    """`work(first, last)` for each pair of neighbouring cuts, on several threads at once."""
    ranges = [(first, last) for first, last in itertools.pairwise(cuts) if first < last]
    threads = min(len(ranges), thread_count())
    if threads < 2:
        return [work(first, last) for first, last in ranges]
    results: dict[int, Result] = {}
    failures: list[BaseException] = []

    def take_shares(job: int, first: int, last: int, thread: int) -> None:
        try:
            for index in range(first, last):
                results[index] = work(*ranges[index])
        except BaseException as error:  # ctypes would print it and go on.
            failures.append(error)

    callback = _TASK(take_shares)
    # `ctypes.cast` would make a cycle, and the work's tensors would wait for the collector.
    address = ctypes.c_void_p.from_buffer(callback).value
    command = np.array([address, 0, len(ranges), 1, 0], np.int64)
    state = np.zeros(STATE_WORDS, np.int64)
    run_commands(command.ctypes.data, 1, state.ctypes.data, threads)
    if failures:
        raise failures[0]
    return [results[index] for index in range(len(ranges))]
