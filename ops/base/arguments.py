"""Reading an operator's arguments into the types that its class declares."""

import functools
import inspect
import types
import typing
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Literal, NamedTuple

from brew.errors import OperatorError, did_you_mean
from brew.proto.caffe2_pb2 import NetDef, TensorProto

REQUIRED: Any = object()

# Caffe2's helpers leak these into every operator. They never change a result, except `order`
# on the operators that declare it.
IGNORED = frozenset(
    {
        "order",
        "use_cudnn",
        "cudnn_exhaustive_search",
        "exhaustive_search",
        "ws_nbytes_limit",
        "deterministic",
        "cudnn_state",
        "enable_tensor_core",
        "float16_compute",
        "shared_buffer",
        "force_algo",
        "force_algo_fwd",
        "force_algo_dgrad",
        "force_algo_wgrad",
        "freeze_bias",
        # Caffe2's tutorials give it to fills, which never read it.
        "run_once",
        # Left in files by Caffe2's mobile engines and net rewriters.
        "algo",
        "convolution_transform_strategy",
        "net_pos",
        "training_mode",
    }
)


class MissingArgument(OperatorError):
    """Reported when the net runs, since a script may still edit the argument in."""


class Declared(NamedTuple):
    type: Any
    default: Any


@functools.cache
def _annotations(kind: type) -> dict[str, Any]:
    return inspect.get_annotations(kind, eval_str=True)


def declared_arguments(operator_class: type) -> dict[str, Declared]:
    """The annotated class attributes, which are the operator's arguments."""
    # `typing.get_type_hints` would add a tenth of a second to the import, over all operators.
    hints: dict[str, Any] = {}
    for base in reversed(operator_class.__mro__):
        hints |= _annotations(base)
    return {
        name: Declared(hint, getattr(operator_class, name, REQUIRED))
        for name, hint in hints.items()
        if typing.get_origin(hint) is not ClassVar
    }


def read_argument(name: str, value: Any, hint: Any) -> Any:
    try:
        return _reader(hint)(value)
    except (TypeError, UnicodeDecodeError) as error:
        shown = value.decode(errors="replace") if isinstance(value, bytes) else value
        expected, _, advice = str(error).partition("\n")
        message = f"argument {name} is {shown!r:.60}, but expected {expected}.{advice}"
        raise OperatorError(message) from None


@functools.cache
def _reader(hint: Any) -> Callable[[Any], Any]:
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        (present,) = (part for part in parts if part is not type(None))
        return _reader(present)
    if origin is Literal:
        return functools.partial(_read_choice, parts)
    if origin is tuple:
        return functools.partial(_read_list, _reader(parts[0]))
    return _READERS[hint]


def _read_int(value: Any) -> int:
    # Python 2 scripts divide sizes with `/`, which now gives a whole float.
    if isinstance(value, int) or (isinstance(value, float) and value.is_integer()):
        return int(value)
    raise TypeError("an integer")


def _read_float(value: Any) -> float:
    if isinstance(value, int | float):
        return float(value)
    raise TypeError("a number")


def _read_str(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode()
    raise TypeError("a string")


def _read_message(kind: type, value: Any) -> Any:
    if isinstance(value, kind):
        return value
    raise TypeError(f"a {kind.__name__}")


def _read_choice(choices: tuple[str, ...], value: Any) -> str:
    text = _read_str(value)
    if text not in choices:
        raise TypeError(f"one of {', '.join(choices)}\n{did_you_mean(text, choices)}")
    return text


def _read_list(read_item: Callable[[Any], Any], value: Any) -> tuple[Any, ...]:
    is_list = isinstance(value, Sequence) and not isinstance(value, bytes)
    try:
        return tuple(map(read_item, value if is_list else [value]))
    except TypeError as error:
        raise TypeError(f"a list, each item {error}") from None


_READERS: dict[Any, Callable[[Any], Any]] = {
    int: _read_int,
    bool: lambda value: bool(_read_int(value)),
    float: _read_float,
    str: _read_str,
    NetDef: functools.partial(_read_message, NetDef),
    TensorProto: functools.partial(_read_message, TensorProto),
    Any: lambda value: value,
}
