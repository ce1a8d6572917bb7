"""Reading a pickled dictionary of arrays without running anything that the file names.

Not even numpy's own functions see the file's values, since they can be made to treat bytes as
pointers. Stand-ins collect the arguments, and the arrays are built from those afterwards.
"""

import os
import pickle
import re
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from brew.errors import FileFormatError
from brew.proto.limits import limits, past_limit
from brew.proto.tensors import Array, string_array


def _text(value: Any) -> Any:
    """Python 2's strings arrive as bytes."""
    return value.decode(errors="replace") if isinstance(value, bytes) else value


class _Type:
    def __init__(self, code: str | bytes, *_: Any) -> None:
        self.code, self.byte_order = code, "="

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.byte_order = state[1]

    def build(self) -> np.dtype[Any]:
        code = _text(self.byte_order) + _text(self.code)
        if not re.fullmatch(r"[<>=|][biufcSUO]\d+", code):
            raise FileFormatError(f"an array has the type {code}, which no tensor has")
        return np.dtype(object if "O" in code else code)


class _Array:
    def __init__(
        self,
        data: Any = None,
        kind: Any = None,
        shape: Any = (),
        order: Any = "C",
        axes: Any = None,
    ) -> None:
        self.data, self.kind, self.shape, self.order, self.axes = data, kind, shape, order, axes

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.shape, self.kind, is_fortran, self.data = state[-4:]
        self.order = "F" if is_fortran else "C"

    def build(self) -> Array:
        dtype = _Type.build(self.kind)
        if dtype.hasobject:
            if not all(isinstance(item, str | bytes) for item in self.data):
                raise FileFormatError("an array of objects holds something other than strings")
            return string_array(self.data).reshape(self.shape)
        flat = np.frombuffer(self.data, dtype).astype(dtype.newbyteorder("="))
        if self.axes is not None:
            return flat.reshape(self.shape).transpose(self.axes)
        return flat.reshape(self.shape, order=self.order)


_STAND_INS: dict[str, Callable[..., Any]] = {
    "numpy.ndarray": lambda *_: None,
    "numpy.dtype": _Type,
    "numpy.core.multiarray._reconstruct": lambda *_: _Array(),
    "numpy.core.multiarray.scalar": lambda kind, data: _Array(data, kind),
    "numpy.core.numeric._frombuffer": _Array,
    "collections.OrderedDict": OrderedDict,
    "builtins.set": set,
    "builtins.frozenset": frozenset,
    # How Python 3 writes bytes for Python 2 to read.
    "builtins.bytes": lambda: b"",
    "_codecs.encode": lambda text, _: str.encode(text, "latin-1"),
}


class _Tuple(tuple[Any, ...]):
    # Hashing by contents recurses without a check, so deep tuples would overflow the stack.
    __hash__ = object.__hash__


def _making_safe_tuple(load: Callable[[Any], None]) -> Callable[[Any], None]:
    def load_safely(unpickler: Any) -> None:
        load(unpickler)
        unpickler.stack[-1] = _Tuple(unpickler.stack[-1])

    return load_safely


def _load_bytearray(unpickler: Any) -> None:
    """As bytes, since a bytearray is cleared to its stated length before any of it is read."""
    unpickler.append(unpickler.read(int.from_bytes(unpickler.read(8), "little")))


class _Unpickler(pickle._Unpickler):
    """Python's own, because the one in C takes as much memory as an index in the file says."""

    dispatch = {  # noqa: RUF012
        **pickle._Unpickler.dispatch,
        **{
            code: _making_safe_tuple(pickle._Unpickler.dispatch[code])
            for code in pickle.TUPLE + pickle.TUPLE1 + pickle.TUPLE2 + pickle.TUPLE3
        },
        pickle.BYTEARRAY8[0]: _load_bytearray,
    }

    def find_class(self, module: str, name: str) -> Any:
        known = f"{module}.{name}".replace("numpy._core", "numpy.core")
        stand_in = _STAND_INS.get(known.replace("__builtin__", "builtins"))
        if stand_in is None:
            raise FileFormatError(
                f"it would run {module}.{name}, and only arrays and plain containers are admitted"
            )
        # A new function each time, because a pickle can set attributes on what it is given.
        return lambda *arguments: stand_in(*arguments)


def read_pickled_arrays(path: Path) -> dict[str, Array]:
    """The arrays and numbers in a pickled dictionary, or in the one under its key `blobs`."""
    with path.open("rb") as file:
        try:
            return _arrays(_Unpickler(file, encoding="bytes").load(), path.stat().st_size)
        except FileFormatError as error:
            reason = str(error)
        except Exception as error:
            cut = isinstance(error, EOFError) or not _ends_with_stop(file)
            reason = "it is cut short" if cut else f"it is damaged: {type(error).__name__}"
    raise FileFormatError(f"{path} cannot be read as pickled weights: {reason}.")


def _ends_with_stop(file: BinaryIO) -> bool:
    file.seek(-1, os.SEEK_END)
    return file.read() == pickle.STOP


def _by_name(content: dict[Any, Any]) -> dict[str, Any]:
    return {
        str(_text(key)): value
        for key, value in content.items()
        if isinstance(key, str | bytes | int)
    }


def _arrays(content: Any, file_size: int) -> dict[str, Array]:
    if not isinstance(content, dict):
        raise FileFormatError("it holds no dictionary from blob names to arrays")
    entries = _by_name(content)
    if isinstance(entries.get("blobs"), dict):
        entries = _by_name(entries["blobs"])
    # One array may stand under any number of names, and each gets a copy.
    growth = sum(len(each.data) for each in entries.values() if isinstance(each, _Array))
    if growth - file_size > limits.model_bytes:
        raise FileFormatError(f"it would grow by {past_limit('model_bytes', growth - file_size)}")
    arrays = {
        name: _Array.build(value) if isinstance(value, _Array) else np.array(value)
        for name, value in entries.items()
        if isinstance(value, _Array | int | float)
    }
    if not arrays:
        raise FileFormatError(f"it has no arrays under its keys {list(entries)[:5]}")
    return arrays
