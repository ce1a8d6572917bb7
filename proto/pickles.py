"""Reading a pickled dictionary of arrays without running anything that the file names.

Not even numpy's own functions see the file's values, since they can be made to treat bytes as
pointers. Stand-ins collect the arguments, and the arrays are built from those afterwards.
"""

import pickle
import re
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from brew.errors import FileFormatError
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
            raise ValueError(f"an array has the type {code}, which no tensor has")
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


class _Unpickler(pickle.Unpickler):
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
            return _arrays(_Unpickler(file, encoding="bytes").load())
        except FileFormatError as error:
            reason = str(error)
        except Exception as error:
            cut = isinstance(error, EOFError) or "truncated" in str(error)
            reason = "it is cut short" if cut else f"it is damaged: {error}"
    raise FileFormatError(f"{path} cannot be read as pickled weights: {reason}.")


def _arrays(content: Any) -> dict[str, Array]:
    if not isinstance(content, dict):
        raise FileFormatError("it holds no dictionary from blob names to arrays")
    entries = {str(_text(key)): value for key, value in content.items()}
    if isinstance(entries.get("blobs"), dict):
        entries = {str(_text(key)): value for key, value in entries["blobs"].items()}
    arrays = {
        name: _Array.build(value) if isinstance(value, _Array) else np.array(value)
        for name, value in entries.items()
        if isinstance(value, _Array | int | float)
    }
    if not arrays:
        raise FileFormatError(f"it has no arrays under its keys {list(entries)[:5]}")
    return arrays
