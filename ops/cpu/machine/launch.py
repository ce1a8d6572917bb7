"""Compiling kernels with numba.

A kernel is a plain C function that reaches memory by address. Only the loop that hands out their
work (`team`) is compiled for threads, because numba takes seconds over every function that is.
"""

import functools
import typing
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import numba
import numpy as np
from llvmlite import binding
from numba.core.ccallback import CFunc
from numba.core.compiler_lock import global_compiler_lock

from brew.ops.cpu.machine.cache import cached

Function = TypeVar("Function", bound=Callable[..., Any])
Job = TypeVar("Job", bound=tuple[Any, ...])

# Bytes in an address, and in each field of a job.
WORD = 8

# numpy's error model leaves out the zero check before each division.
_OPTIONS = {"error_model": "numpy", "fastmath": {"contract"}}

_routines: dict[str, "_Compiled"] = {}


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
            link_callees(self._function)
            signature = self.signature.args, self.signature.return_type
            code = cached(CFunc(self._function, signature, locals={}, options=dict(_OPTIONS)))
            code.compile()
            binding.add_symbol(self.symbol, code.address)
            self._code = code


def link_callees(function: Callable[..., Any]) -> None:
    """Have the routines that it calls by name in memory."""
    for name in function.__code__.co_names:
        callee: Any = function.__globals__.get(name)
        if isinstance(callee, numba.types.ExternalFunction):
            _ = _routines[callee.symbol].address
        elif numba.extending.is_jitted(callee):
            link_callees(callee.py_func)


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


def address_of_routine(function: Any) -> int:
    return _routines[function.symbol].address
