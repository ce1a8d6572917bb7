"""Python values to operator arguments and back."""

import os
from collections.abc import Iterable, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np
from google.protobuf.message import Message

from brew.proto.caffe2_pb2 import Argument, NetDef, OperatorDef, TensorProto
from brew.proto.wire import extend_floats

_SINGLE_FIELDS = ("f", "i", "s", "n", "t")
_LIST_FIELDS = ("floats", "ints", "strings", "nets", "tensors")


def make_argument(name: str, value: Any) -> Argument:
    """An argument holding a number, string, net or tensor, or a list of one of these."""
    argument = Argument(name=name)
    if isinstance(value, np.generic):
        value = value.item()
    elif isinstance(value, os.PathLike):
        value = os.fspath(value)
    if isinstance(value, Integral):
        argument.i = int(value)
    elif isinstance(value, Real):
        argument.f = float(value)
    elif isinstance(value, str | bytes):
        argument.s = _as_bytes(value)
    elif isinstance(value, NetDef):
        argument.n.CopyFrom(value)
    elif isinstance(value, TensorProto):
        argument.t.CopyFrom(value)
    elif isinstance(value, Message):
        argument.s = value.SerializeToString()
    elif isinstance(value, np.ndarray) and value.dtype.kind == "f":
        extend_floats(argument, "floats", value.astype(np.float32, copy=False).ravel())
    elif isinstance(value, np.ndarray):
        _fill_list(argument, value.ravel().tolist())
    elif isinstance(value, Iterable) and not isinstance(value, Mapping):
        _fill_list(argument, [v.item() if isinstance(v, np.generic) else v for v in value])
    else:
        raise _unsupported(name, value)
    return argument


def _fill_list(argument: Argument, items: list[Any]) -> None:
    def all_are(kind: Any) -> bool:
        return all(isinstance(item, kind) for item in items)

    if all_are(int):
        argument.ints.extend(map(int, items))
    elif all_are(int | float):
        argument.floats.extend(items)
    elif all_are(str | bytes):
        argument.strings.extend(map(_as_bytes, items))
    elif all_are(NetDef):
        argument.nets.extend(items)
    elif all_are(TensorProto):
        argument.tensors.extend(items)
    else:
        raise _unsupported(argument.name, items)


def _as_bytes(text: str | bytes) -> bytes:
    return text.encode() if isinstance(text, str) else text


def _unsupported(name: str, value: object) -> TypeError:
    return TypeError(
        f"Argument {name!r} is {value!r:.60}, but an operator's argument must be a number, "
        "a string, a NetDef, a TensorProto or a flat list of one of these."
    )


def argument_value(argument: Argument) -> Any:
    """What an argument holds. A list comes back as protobuf's own sequence, uncopied."""
    for field in _SINGLE_FIELDS:
        if argument.HasField(field):  # type: ignore[arg-type]
            return getattr(argument, field)
    for field in _LIST_FIELDS:
        if values := getattr(argument, field):
            return values
    return ()


def listed_strings(holder: OperatorDef | NetDef, name: str) -> list[str]:
    """The texts in an argument's list: none if it is not there."""
    found = (text for each in holder.arg if each.name == name for text in each.strings)
    return [text.decode(errors="replace") for text in found]


def set_arguments(holder: OperatorDef | NetDef, **values: Any) -> None:
    """Add or replace arguments. A value of None removes one."""
    for index in reversed(range(len(holder.arg))):
        if holder.arg[index].name in values:
            del holder.arg[index]
    holder.arg.extend(make_argument(k, v) for k, v in values.items() if v is not None)
