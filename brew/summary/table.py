"""`Summary`, and its forms as text, as HTML and as plain data."""

import html
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from brew.ops.base.spec import Spec, type_name
from brew.proto.caffe2_pb2 import OperatorDef

TAGS = ("weight", "bias", "computed")

_HEADINGS = ("Operator", "Output", "Shape", "Parameters", "FLOPs")
_FIRST_NUMBER_COLUMN = 3


class Parameter(NamedTuple):
    spec: Spec | None
    tag: str


class Row(NamedTuple):
    definition: OperatorDef
    reads: list[str]
    outputs: list[Spec | None]
    # Those that this operator is the first to read.
    parameters: dict[str, Parameter]
    flops: int | None


@dataclass(frozen=True, repr=False)
class Summary:
    """A model's operators, shapes, parameters and FLOPs. Whatever cannot be told is None.

    It prints as a table, and shows as one in a notebook.
    """

    name: str
    inputs: dict[str, Spec | None]
    outputs: dict[str, Spec | None]
    parameters: dict[str, Parameter]
    rows: list[Row]
    unsupported: list[str]

    @property
    def flops(self) -> int | None:
        """The multiplications and additions of convolutions and matrix products."""
        return _total(row.flops for row in self.rows)

    def parameter_count(self, tag: str | None = None) -> int | None:
        """How many numbers are stored: all, or those tagged `weight`, `bias` or `computed`."""
        return _count(each for each in self.parameters.values() if tag in (None, each.tag))

    def as_dict(self) -> dict[str, Any]:
        """All of it, ready for `json.dump`."""
        operators = [
            {
                "type": row.definition.type,
                "inputs": list(row.definition.input),
                "outputs": _listed(zip(row.definition.output, row.outputs, strict=True)),
                "parameters": _count(row.parameters.values()),
                "flops": row.flops,
            }
            for row in self.rows
        ]
        return {
            "name": self.name,
            "inputs": _listed(self.inputs.items()),
            "outputs": _listed(self.outputs.items()),
            "parameter_counts": {"total": self.parameter_count()}
            | {tag: self.parameter_count(tag) for tag in TAGS},
            "flops": self.flops,
            "unsupported_operators": self.unsupported,
            "parameters": [
                _blob(name, each.spec) | {"tag": each.tag} for name, each in self.parameters.items()
            ],
            "operators": operators,
        }

    def _cells(self) -> list[Sequence[str]]:
        return [
            (
                printable(row.definition.type),
                printable(", ".join(row.definition.output[:1])),
                shape_text(row.outputs[0]) if row.outputs else "",
                _number(_count(row.parameters.values()), zero=""),
                _number(row.flops, zero=""),
            )
            for row in self.rows
        ]

    def _facts(self) -> dict[str, str]:
        by_tag = ", ".join(f"{_number(self.parameter_count(tag))} {tag}" for tag in TAGS)
        unshaped = None in self.inputs.values()
        facts = {
            "Net": printable(self.name) or "(unnamed)",
            "Inputs": _described(self.inputs),
            "Outputs": _described(self.outputs),
            "Operators": f"{len(self.rows):,}",
            "Parameters": f"{_number(self.parameter_count())} in {len(self.parameters):,} blobs"
            + f" ({by_tag})" * (self.parameter_count() is not None),
            "FLOPs": _number(self.flops)
            + " (give the inputs' shapes to count them)" * (self.flops is None and unshaped),
            "Unsupported": printable(", ".join(self.unsupported)),
        }
        return {title: text for title, text in facts.items() if text}

    def __repr__(self) -> str:
        cells = [_HEADINGS, *self._cells()]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        cells.insert(1, ["-" * width for width in widths])
        table = [
            "  ".join(
                cell.ljust(width) if at < _FIRST_NUMBER_COLUMN else cell.rjust(width)
                for at, (cell, width) in enumerate(zip(row, widths, strict=True))
            ).rstrip()
            for row in cells
        ]
        facts = [f"{title + ':':<13}{text}" for title, text in self._facts().items()]
        return "\n".join([*table, "", *facts])

    def _repr_html_(self) -> str:
        def line(cells: Iterable[str], tag: str) -> str:
            parts = (
                f'<{tag} style="text-align:{"left" if at < _FIRST_NUMBER_COLUMN else "right"}">'
                f"{html.escape(cell)}</{tag}>"
                for at, cell in enumerate(cells)
            )
            return f"<tr>{''.join(parts)}</tr>"

        facts = "".join(line(fact, "td") for fact in self._facts().items())
        rows = "".join(line(cells, "td") for cells in self._cells())
        # Those classes keep a notebook from reading `$x$` in a name as mathematics.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><table>{facts}</table>'
            '<div style="max-height:32em;overflow:auto"><table>'
            f"<thead>{line(_HEADINGS, 'th')}</thead><tbody>{rows}</tbody></table></div></div>"
        )


def printable(text: str) -> str:
    """A name from a file could hold a terminal's control codes."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def shape_text(spec: Spec | None) -> str:
    if spec is None:
        return "?"
    return "x".join(map(str, spec.shape)) or spec.opaque or "scalar"


def _type_text(spec: Spec) -> str:
    return ("string" if spec.shape else "object") if spec.opaque else type_name(spec.dtype)


def _described(blobs: Mapping[str, Spec | None]) -> str:
    return ", ".join(
        printable(name) + (f" ({shape_text(spec)} {_type_text(spec)})" if spec else "")
        for name, spec in blobs.items()
    )


def _blob(name: str, spec: Spec | None) -> dict[str, Any]:
    return {"name": name, "shape": spec and list(spec.shape), "type": spec and _type_text(spec)}


def _listed(blobs: Iterable[tuple[str, Spec | None]]) -> list[dict[str, Any]]:
    return [_blob(*each) for each in blobs]


def _total(numbers: Iterable[int | None]) -> int | None:
    listed = list(numbers)
    return None if None in listed else sum(filter(None, listed))


def _count(parameters: Iterable[Parameter]) -> int | None:
    return _total(None if each.spec is None else each.spec.size for each in parameters)


def _number(number: int | None, zero: str = "0") -> str:
    return "?" if number is None else f"{number:,}" if number else zero
