"""Compiling numba kernels, and launching them safely from any thread or forked process."""

import contextlib
import functools
import os
import threading
import types
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numba
import numpy as np
import torch
from llvmlite import binding

Function = TypeVar("Function", bound=Callable[..., Any])

prange: Callable[[int], range] = numba.prange
# `prange` counts in unsigned integers, which numba turns into floats beside signed ones.
signed: Callable[[int], int] = np.int64  # type: ignore[assignment]

# numpy's error model drops the zero check that would keep a division from vectorising.
_OPTIONS = {"error_model": "numpy", "fastmath": {"contract"}}
# Only explicit `prange` loops: numba's other parallel rewrites just slow compilation.
_EXPLICIT_LOOPS = dict.fromkeys(
    ["comprehension", "reduction", "inplace_binop", "setitem", "numpy", "stencil", "fusion"], False
)

# The files whose instructions and constants are compiled into other files' kernels.
_SHARED = ("launch.py", "vector.py", "tile.py", "gemm.py")

_linkers: dict[str, Callable[[], Any]] = {}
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


@functools.cache
def _fingerprint() -> int:
    return zlib.crc32(b"".join(Path(__file__).with_name(name).read_bytes() for name in _SHARED))


def _renamed(function: Callable[..., Any], variant: str) -> Callable[..., Any]:
    # numba's cache knows a function by its name and its own file, and neither by its options
    # nor by the files that it draws on. So those go into the name.
    twin = types.FunctionType(function.__code__, function.__globals__)
    twin.__qualname__ = f"{function.__qualname__}_{variant}_{_fingerprint():x}"
    return twin


def inline(function: Function) -> Function:
    """A small piece of a kernel in the same file, which LLVM inlines and vectorises there."""
    return numba.njit(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)(
        function
    )


def routine(function: Function) -> Function:
    """A function of integers that is compiled once, and that kernels in any file call by name.

    numba would otherwise optimise a copy of it for every caller, which takes seconds each.
    """
    name = f"{function.__module__}.{function.__name__}"
    signature = numba.void(*[numba.int64] * function.__code__.co_argcount)

    @functools.cache
    def link() -> Any:
        _link_callees(function)
        compiled = numba.cfunc(signature, cache=True, **_OPTIONS)(_renamed(function, "routine"))
        binding.add_symbol(name, compiled.address)
        return compiled

    _linkers[name] = link
    return numba.types.ExternalFunction(name, signature)


def _link_callees(function: Callable[..., Any]) -> None:
    for name in function.__code__.co_names:
        callee: Any = function.__globals__.get(name)
        if isinstance(callee, numba.types.ExternalFunction):
            _linkers[callee.symbol]()
        elif numba.extending.is_jitted(callee):
            _link_callees(callee.py_func)


class kernel:
    """A kernel whose `prange` loops run on as many threads as torch uses.

    `serial` is the same on one thread, for work that is too small to share.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        self._function = function

    def _compiled(self, variant: str, **options: Any) -> Callable[..., None]:
        with _start_lock:
            _link_callees(self._function)
        twin = _renamed(self._function, variant)
        return numba.njit(cache=True, nogil=True, no_cfunc_wrapper=True, **_OPTIONS, **options)(
            twin
        )

    @functools.cached_property
    def serial(self) -> Callable[..., None]:
        return self._compiled("serial")

    @functools.cached_property
    def _parallel(self) -> Callable[..., None]:
        return self._compiled("parallel", parallel=dict(_EXPLICIT_LOOPS))

    def __call__(self, *arguments: Any) -> None:
        if _forked:
            self.serial(*arguments)
            return
        _follow_torch_threads()
        with _thread.guard:
            self._parallel(*arguments)
