"""Compiling kernels with numba, and running lists of them from any thread or forked process.

A kernel is a plain C function that reaches memory by address. Only the loop that hands out their
work is compiled for threads, because numba takes seconds over every function that is.
"""

import contextlib
import functools
import threading
import types
import typing
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import numba
import numpy as np
import torch
from llvmlite import binding
from numba.core.ccallback import CFunc
from numba.core.compiler_lock import global_compiler_lock

from brew.ops.cpu.machine.cache import cached
from brew.ops.cpu.machine.vector import call_task, fetch_and_count, integers
from brew.proto.forking import at_fork, hold_over_forks

Function = TypeVar("Function", bound=Callable[..., Any])
Job = TypeVar("Job", bound=tuple[Any, ...])

# Bytes in an address, and in each field of a job.
WORD = 8
# A command's words: its task, its job, its number of items, how many of them are handed out at
# a time, to how many threads, and the branch that it belongs to, or 0.
COMMAND_WORDS = 6
# A run's words: the next share to hand out; a cache line on, two about a failure; and the branch
# that a task has chosen.
STATE_WORDS, FAILED, BRANCH = 16, 8, 10

# numpy's error model leaves out the zero check before each division.
_OPTIONS = {"error_model": "numpy", "fastmath": {"contract"}}
# Only explicit `prange` loops: numba's other parallel rewrites just slow compilation.
_EXPLICIT_LOOPS = dict.fromkeys(
    ["comprehension", "reduction", "inplace_binop", "setitem", "numpy", "stencil", "fusion"], False
)

_routines: dict[str, "_Compiled"] = {}
_thread = threading.local()
_forked = False


@functools.cache
def _dtype(kind: type) -> np.dtype[Any]:
    """How an integer, a float or a `NamedTuple` of such things lies in memory."""
    if kind in (int, float):
        return np.dtype(np.int64 if kind is int else np.float32)
    fields = {name: _dtype(each) for name, each in typing.get_type_hints(kind).items()}
    ends = np.cumsum([0, *(max(field.itemsize, WORD) for field in fields.values())]).tolist()
    layout: Any = {"names": list(fields), "formats": list(fields.values()), "offsets": ends[:-1]}
    return np.dtype(layout | {"itemsize": ends[-1]})


class _Compiled:
    def __init__(self, function: Callable[..., None]) -> None:
        self._function, self.symbol = function, f"{function.__module__}.{function.__name__}"
        kinds = [kind for name, kind in function.__annotations__.items() if name != "return"]
        self.signature = numba.void(*(numba.from_dtype(_dtype(kind)) for kind in kinds))
        self._code: Any = None

    @property
    def address(self) -> int:
        """Where the machine code is, once it has been compiled or read from the cache."""
        if self._code is None:
            self._compile()
        return self._code.address

    @global_compiler_lock  # type: ignore[untyped-decorator]
    def _compile(self) -> None:
        if self._code is None:
            _link_callees(self._function)
            signature = self.signature.args, self.signature.return_type
            code = cached(CFunc(self._function, signature, locals={}, options=dict(_OPTIONS)))
            code.compile()
            binding.add_symbol(self.symbol, code.address)
            self._code = code


def _link_callees(function: Callable[..., Any]) -> None:
    for name in function.__code__.co_names:
        callee: Any = function.__globals__.get(name)
        if isinstance(callee, numba.types.ExternalFunction):
            _ = _routines[callee.symbol].address
        elif numba.extending.is_jitted(callee):
            _link_callees(callee.py_func)


class task(_Compiled, Generic[Job]):
    """A kernel `f(job, first, last, thread)`, which does the items from `first` up to `last`.

    The job is a `NamedTuple` of its sizes and addresses. Threads run it on different items at once.
    """

    def __init__(self, function: Callable[[Job, int, int, int], None]) -> None:
        super().__init__(function)
        self._floats = _float_fields(function.__annotations__["job"])

    def words(self, job: Job) -> list[int]:
        """The job as it lies in memory."""
        words = _flattened(job)
        for at in self._floats:
            words[at] = int(np.float32(words[at]).view(np.uint32))
        return list(map(int, words))


def _flattened(fields: tuple[Any, ...]) -> list[Any]:
    words = []
    for field in fields:
        if isinstance(field, tuple):
            words += _flattened(field)
        else:
            words.append(field)
    return words


@functools.cache
def _field_types(kind: type) -> list[type]:
    if kind in (int, float):
        return [kind]
    return [leaf for each in typing.get_type_hints(kind).values() for leaf in _field_types(each)]


def _float_fields(kind: type) -> list[int]:
    return [at for at, each in enumerate(_field_types(kind)) if each is float]


def routine(function: Function) -> Function:
    """A function of integers and jobs that is compiled once, and that kernels call by name.

    numba would otherwise optimise a copy of it for every caller, which takes seconds each.
    """
    compiled = _Compiled(function)
    _routines[compiled.symbol] = compiled
    return numba.types.ExternalFunction(compiled.symbol, compiled.signature)


def inline(function: Function) -> Function:
    """A small piece of a kernel, which LLVM copies into it."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, **_OPTIONS}
    return numba.njit(forceinline=True, **options)(function)


def _run_commands(commands: int, count: int, state: int) -> int:
    for index in range(count):
        words = integers(commands + index * COMMAND_WORDS * WORD)
        kernel, job, items, share, threads = words[0], words[1], words[2], words[3], words[4]
        if words[5] and words[5] != integers(state)[BRANCH]:
            continue
        if threads == 1:
            call_task(kernel, job, 0, items, 0)
        else:
            # Each thread starts on its own share, which tends to be in its own cache.
            integers(state)[0] = threads
            for thread in numba.prange(threads):
                first = np.int64(thread) * share
                while first < items:
                    call_task(kernel, job, first, min(first + share, items), thread)
                    first = fetch_and_count(state) * share
        if integers(state)[FAILED]:
            return index
    return count


@functools.cache
def _runner(threaded: bool) -> Callable[[int, int, int], int]:
    parallel = dict(_EXPLICIT_LOOPS) if threaded else False
    # numba and the cache know a function by its name, and not by its options.
    twin = types.FunctionType(_run_commands.__code__, globals())
    twin.__qualname__ += "_threaded" * threaded
    return cached(numba.njit(nogil=True, no_cfunc_wrapper=True, parallel=parallel)(twin))


def _after_fork() -> None:
    # OpenMP's threads do not survive a fork, and numba kills a child that calls on them.
    global _forked
    _forked = True


at_fork(after_in_child=_after_fork)
hold_over_forks(global_compiler_lock)


@functools.cache
def _launch_guard() -> contextlib.AbstractContextManager[Any]:
    """Start numba's threads, and return what must be held around a parallel call."""
    threads = torch.get_num_threads()
    numba.get_num_threads()
    # Starting them resets the OpenMP thread count, which torch shares.
    torch.set_num_threads(threads)
    # The `workqueue` layer aborts the process when two threads are in it.
    return threading.Lock() if numba.threading_layer() == "workqueue" else contextlib.nullcontext()


def thread_count() -> int:
    """torch's, as far as numba can follow."""
    return min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS)


def run_commands(commands: int, count: int, state: int, threads: int) -> int:
    """Run the commands at an address in order. Returns how many came before one that failed."""
    if _forked or threads == 1:
        return _runner(False)(commands, count, state)
    if getattr(_thread, "count", None) != threads:
        with global_compiler_lock:
            _thread.guard = _launch_guard()
        # numba keeps this count per calling thread.
        numba.set_num_threads(threads)
        _thread.count = threads
    with _thread.guard:
        return _runner(True)(commands, count, state)
