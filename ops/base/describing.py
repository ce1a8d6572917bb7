"""An operator in words, for the catalogue and for `help`."""

import functools
import inspect
import types
import typing
from collections.abc import Iterable, Iterator
from inspect import Parameter
from typing import Any, Literal

from brew.ops.base.arguments import REQUIRED, Declared
from brew.ops.base.operator import ConstantOperator, Operator
from brew.ops.base.signature import Slots

_KINDS = {int: "int", float: "float", bool: "bool", str: "string", Any: "any"}


@functools.cache
def description(cls: type[Operator]) -> str:
    parts = f"`{slots_of(cls)}`", inspect.cleandoc(cls.__doc__ or ""), "\n".join(facts_of(cls))
    return "\n\n".join(filter(None, parts))


@functools.cache
def call_signature(cls: type[Operator]) -> inspect.Signature:
    """That of `net.<Operator>`."""
    blobs = {"inputs": (), "outputs": None}
    defaults = {
        name: Parameter.empty if declared.default is REQUIRED else declared.default
        for name, declared in cls.arguments.items()
        if name not in blobs
    }
    return inspect.Signature(
        [
            *(Parameter(n, Parameter.POSITIONAL_OR_KEYWORD, default=x) for n, x in blobs.items()),
            *(Parameter(n, Parameter.KEYWORD_ONLY, default=x) for n, x in defaults.items()),
            Parameter("kwargs", Parameter.VAR_KEYWORD),
        ]
    )


def slots_of(cls: type[Operator]) -> str:
    return f"{_slots(cls.signature.inputs)} -> {_slots(cls.signature.outputs)}".strip()


def facts_of(cls: type[Operator]) -> Iterator[str]:
    if cls.arguments:
        yield f"Arguments: {', '.join(_argument(*each) for each in cls.arguments.items())}."
    if cls.ignored_arguments:
        yield f"Accepted without effect: {quoted(cls.ignored_arguments)}."
    if not cls.differentiable:
        yield "Differentiating through it is an error."
    elif cls.gradient is ConstantOperator.gradient and cls.signature.inputs.slots:
        yield "No gradient flows back through it."
    if cls.needs_trust is True:
        yield "`brew.load` refuses it unless `trusted=True`."


def _slots(side: Slots) -> str:
    return " ".join(
        slot.name
        + f":{slot.kind}" * (slot.kind != "float")
        + "?" * slot.optional
        + "*" * slot.repeats
        for slot in side.slots
    )


def _argument(name: str, declared: Declared) -> str:
    default = "" if declared.default is REQUIRED else f"={declared.default!r}"
    return f"`{name}{default}` ({_kind(declared.type)})"


def _kind(hint: Any) -> str:
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        return _kind(parts[0])
    if origin is Literal:
        return " or ".join(parts) if len(parts) == 2 else f"one of {', '.join(parts)}"
    if origin is tuple:
        return f"{_kind(parts[0])} list"
    return _KINDS.get(hint) or hint.__name__


def quoted(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)
