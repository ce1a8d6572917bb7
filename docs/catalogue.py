"""Writes operators.md from the operators' definitions. Run it with `make catalogue`."""

import inspect
import re
import sys
import textwrap
import types
import typing
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Literal

from brew.ops.base.arguments import IGNORED, REQUIRED, Declared
from brew.ops.base.left_out import LEFT_OUT
from brew.ops.base.operator import (
    ConstantOperator,
    GradientOperator,
    Operator,
    is_registered,
    operator_class,
    registered_operators,
)
from brew.ops.base.signature import Slots

PAGE = Path(__file__).with_name("operators.md")

INTRODUCTION = """\
# Operators

`make catalogue` generates this page from the definitions, so edit those and not the page.

Add an operator with `net.Name(inputs, outputs, **arguments)`. Each entry begins with its inputs
and outputs, as in `X W b? -> Y`: `?` may be left out, `*` repeats, and `?*` both. An input takes
floating-point tensors unless it is marked:

| Mark | Takes |
|---|---|
| `:scalar` | One float |
| `:int`, `:sizes` | int32 or int64. `sizes` stay on the host |
| `:settings` | Any numbers, which stay on the host |
| `:number` | Floats or integers |
| `:tensor` | Any tensor of numbers, and strings too where elements are only moved |
| `:any`, `:shape` | Any blob. Of a `shape` input, most operators read only the shape |

An argument without a default is required. Gradients flow through an operator unless its entry
says otherwise.
"""

_KINDS = {int: "int", float: "float", bool: "bool", str: "string", Any: "any"}

Entries = dict[type[Operator], list[str]]


def page() -> str:
    sections: dict[str, Entries] = defaultdict(lambda: defaultdict(list))
    for name in registered_operators():
        cls = operator_class(name)
        # Not those that a user of this process has added.
        if cls.__module__.startswith("brew."):
            sections[_section_of(cls)][cls].append(name)
    sections = dict(sorted(sections.items()))
    blocks = [
        INTRODUCTION,
        _paragraph(
            f"These are ignored where an entry does not list them: {_names(sorted(IGNORED))}."
        ),
        "".join(f"- [{title}](#{_anchor(title)})\n" for title in [*sections, "Left out"]),
    ]
    for title, entries in sections.items():
        blocks += [f"## {title}\n", *_section(entries)]
    return "\n".join([*blocks, *_left_out()])


def _section_of(cls: type[Operator]) -> str:
    """What the docstring of the operator's folder begins with."""
    folder = sys.modules[cls.__module__.rpartition(".")[0]]
    return str(folder.__doc__).partition(":")[0]


def _is_gradient(name: str) -> bool:
    return issubclass(operator_class(name), GradientOperator) or (
        name.endswith("Gradient") and is_registered(name.removesuffix("Gradient"))
    )


def _section(entries: Entries) -> Iterator[str]:
    gradients = []
    for cls, names in entries.items():
        if _is_gradient(names[0]):
            gradients += names
        else:
            yield from _entry(cls, names)
    if gradients:
        yield _paragraph(f"**Added by gradient generation:** {_names(sorted(gradients))}.")


def _entry(cls: type[Operator], names: list[str]) -> Iterator[str]:
    first = cls.__name__ if cls.__name__ in names else names[0]
    yield f"### {first}\n"
    signature = f"{_slots(cls.signature.inputs)} -> {_slots(cls.signature.outputs)}".strip()
    others = [name for name in names if name != first]
    yield _paragraph(f"`{signature}`" + f". Likewise {_names(others)}." * bool(others))
    yield inspect.cleandoc(cls.__doc__ or "") + "\n"
    facts = [f"- {fact}" for fact in _facts(cls)]
    if facts:
        yield "".join(_paragraph(fact, indent="  ") for fact in facts)


def _facts(cls: type[Operator]) -> Iterator[str]:
    if cls.arguments:
        yield f"Arguments: {', '.join(_argument(*each) for each in cls.arguments.items())}."
    if cls.ignored_arguments:
        yield f"Accepted without effect: {_names(cls.ignored_arguments)}."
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


def _left_out() -> Iterator[str]:
    yield "## Left out\n"
    yield _paragraph(
        "A net that uses any of these operators of Caffe2's is refused before it runs, with all of "
        "them listed. `*` stands for any text. The [guide](guide.md) shows how to add your own."
    )
    rows = ["| Family | Operators |", "|---|---|"]
    for family, patterns in LEFT_OUT.items():
        if missing := [name for name in patterns.split() if not is_registered(name)]:
            rows.append(f"| {family[0].upper()}{family[1:]} | {_names(missing)} |")
    yield "\n".join(rows) + "\n"


def _names(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _anchor(title: str) -> str:
    return re.sub(r"[^\w-]", "", title.lower().replace(" ", "-"))


def _paragraph(text: str, indent: str = "") -> str:
    wrapper = textwrap.TextWrapper(100, subsequent_indent=indent, break_on_hyphens=False)
    return wrapper.fill(text) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
