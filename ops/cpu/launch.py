"""Compiling numba kernels, and launching them safely from any thread or forked process."""

import contextlib
import functools
import os
import threading
import types
from collections.abc import Callable
from typing import Any, TypeVar

import numba
import torch

Function = TypeVar("Function", bound=Callable[..., Any])

prange: Callable[[int], range] = numba.prange

# numpy's error model drops the zero check that would keep a division from vectorising.
_OPTIONS = {"cache": True, "nogil": True, "error_model": "numpy", "fastmath": {"contract"}}
# Only explicit `prange` loops: numba's other parallel rewrites just slow compilation.
_EXPLICIT_LOOPS = dict.fromkeys(
    ["comprehension", "reduction", "inplace_binop", "setitem", "numpy", "stencil", "fusion"], False
)

_thread = threading.local()
_start_lock = threading.Lock()
_forked = False


def _after_fork() -> None:
    # OpenMP's threads do not survive a fork, and numba kills a child that calls on them.
    global _forked
    _forked = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


@functools.cache
def _launch_guard() -> contextlib.AbstractContextManager[Any]:
    """Start numba's threads, and return what must be held around a parallel call."""
    threads = torch.get_num_threads()
    numba.get_num_threads()
    # Starting them resets the OpenMP thread count, which torch shares.
    torch.set_num_threads(threads)
    # The `workqueue` layer aborts the process when two threads are in it.
    return threading.Lock() if numba.threading_layer() == "workqueue" else contextlib.nullcontext()


def _follow_torch_threads() -> None:
    threads = torch.get_num_threads()
    if getattr(_thread, "count", None) != threads:
        with _start_lock:
            _thread.guard = _launch_guard()
        # numba keeps this count per calling thread.
        numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
        _thread.count = threads


def inline(function: Function) -> Function:
    """A piece of a kernel, which LLVM inlines and vectorises in its caller."""
    return numba.njit(forceinline=True, **_OPTIONS)(function)


def kernel(function: Callable[..., None]) -> Callable[..., None]:
    """A kernel whose `prange` loops run on as many threads as torch uses."""
    # numba's cache is keyed by name and not by options, so the twin needs a name of its own.
    twin = types.FunctionType(function.__code__, function.__globals__)
    twin.__qualname__ = f"{function.__qualname__}_serial"
    serial = numba.njit(**_OPTIONS)(twin)
    parallel = numba.njit(parallel=dict(_EXPLICIT_LOOPS), **_OPTIONS)(function)

    @functools.wraps(function)
    def launch(*arguments: Any) -> Any:
        if _forked:
            return serial(*arguments)
        _follow_torch_threads()
        with _thread.guard:
            return parallel(*arguments)

    return launch
