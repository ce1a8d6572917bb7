"""Writes operators.md and editors' stubs from the operators' definitions: `make catalogue`."""

import inspect
import math
import re
import sys
import textwrap
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from brew.graph.net import Net
from brew.ops.base.arguments import IGNORED
from brew.ops.base.describing import call_signature, description, facts_of, quoted, slots_of
from brew.ops.base.left_out import LEFT_OUT
from brew.ops.base.operator import (
    GradientOperator,
    Operator,
    is_registered,
    operator_class,
    registered_operators,
)

PAGE = Path(__file__).with_name("operators.md")
STUBS = Path(__file__).parents[1] / "brew" / "graph" / "completions.pyi"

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
            f"These are ignored where an entry does not list them: {quoted(sorted(IGNORED))}."
        ),
        "".join(f"- [{title}](#{_anchor(title)})\n" for title in [*sections, "Left out"]),
    ]
    for title, entries in sections.items():
        blocks += [f"## {title}\n", *_section(entries)]
    return "\n".join([*blocks, *_left_out()])


def stubs() -> str:
    lines = ["# `make catalogue` generates this file.", "# fmt: off", "# ruff: noqa: E501"]
    lines += ["from typing import Any", "", "class Operators:"]
    for name in registered_operators():
        cls = operator_class(name)
        if cls.__module__.startswith("brew.") and not (_is_gradient(name) or name in vars(Net)):
            keywords = [
                f"{each.name}: Any = {_literal(each.default)}"
                for each in call_signature(cls).parameters.values()
                if each.kind is each.KEYWORD_ONLY
            ]
            listed = ["self", "inputs: Any = ()", "outputs: Any = None"]
            listed += [*["*"] * bool(keywords), *keywords, "**kwargs: Any"]
            summary = " ".join(" ".join(description(cls).split("\n\n")[:2]).split())
            lines += [f"    def {name}({', '.join(listed)}) -> Any:", f'        """{summary}"""']
    return "\n".join(lines) + "\n"


def _literal(default: Any) -> str:
    is_plain = default is None or isinstance(default, int | float | str | tuple)
    return repr(default) if is_plain and default not in (math.inf, -math.inf) else "..."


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
        yield _paragraph(f"**Added by gradient generation:** {quoted(sorted(gradients))}.")


def _entry(cls: type[Operator], names: list[str]) -> Iterator[str]:
    first = cls.__name__ if cls.__name__ in names else names[0]
    yield f"### {first}\n"
    others = [name for name in names if name != first]
    yield _paragraph(f"`{slots_of(cls)}`" + f". Likewise {quoted(others)}." * bool(others))
    yield inspect.cleandoc(cls.__doc__ or "") + "\n"
    facts = [f"- {fact}" for fact in facts_of(cls)]
    if facts:
        yield "".join(_paragraph(fact, indent="  ") for fact in facts)


def _left_out() -> Iterator[str]:
    yield "## Left out\n"
    yield _paragraph(
        "A net that uses any of these operators of Caffe2's is refused before it runs, with all of "
        "them listed. `*` stands for any text. The [guide](guide.md) shows how to add your own."
    )
    rows = ["| Family | Operators |", "|---|---|"]
    for family, patterns in LEFT_OUT.items():
        if missing := [name for name in patterns.split() if not is_registered(name)]:
            rows.append(f"| {family[0].upper()}{family[1:]} | {quoted(missing)} |")
    yield "\n".join(rows) + "\n"


def _anchor(title: str) -> str:
    return re.sub(r"[^\w-]", "", title.lower().replace(" ", "-"))


def _paragraph(text: str, indent: str = "") -> str:
    wrapper = textwrap.TextWrapper(100, subsequent_indent=indent, break_on_hyphens=False)
    return wrapper.fill(text) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
    STUBS.write_text(stubs(), encoding="utf-8")
