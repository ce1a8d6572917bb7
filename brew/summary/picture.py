"""A summary as a Graphviz graph: a box for each operator, and shapes along the arrows."""

import itertools
from typing import Any

from brew.errors import optional_module
from brew.ops.base.spec import Spec
from brew.proto.arguments import argument_value
from brew.summary.table import Row, Summary, printable, shape_text

# By a word in the operator's name. The first that fits counts.
_COLOURS = {
    "#cfe2f7": ("Conv", "FC", "MatMul", "LC", "Gather", "Recurrent", "LSTM", "GRU"),
    "#d5ecd0": ("Pool", "Reduce", "Resize"),
    "#fdf0c2": ("BN", "Norm", "LRN", "Affine"),
    "#fbdcc6": ("Relu", "Elu", "Selu", "Gelu", "Tanh", "Sigmoid", "Softmax", "Swish"),
}
_PLAIN, _UNSUPPORTED = "#eeeeee", "#f4a6a6"
_SHOWN_ARGUMENTS = ("kernel", "stride", "pad", "dilation", "group", "activation", "global_pooling")
_MOST_PARAMETERS = 5
_LONGEST_NAME = 100
# Graphviz reads backslash escapes and HTML entities even between quotes.
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;", "\n": "\\n", "\r": "", "\0": ""})


def quoted(text: str) -> str:
    return f'"{text.translate(_ESCAPES)}"'


def picture(summary: Summary, direction: str = "TB") -> Any:
    """A `pydot.Dot`. Names appear only in quoted labels, so they stay text."""
    pydot = optional_module("pydot", extra="drawing")
    graph = pydot.Dot(quoted(printable(summary.name) or "net"), rankdir=direction, ranksep="0.25")
    font = {"fontname": "Helvetica", "color": '"#666666"'}
    box = {"shape": "box", "style": '"rounded,filled"', "height": "0.3"}
    graph.set_node_defaults(fontsize="11", **box, **font)
    graph.set_edge_defaults(fontsize="9", arrowsize="0.7", fontcolor='"#444444"', **font)
    numbers = itertools.count()

    def add(lines: list[str], fill: str, **style: str) -> str:
        name, label = f"n{next(numbers)}", quoted("\n".join(map(_shortened, lines)))
        graph.add_node(pydot.Node(name, label=label, fillcolor=f'"{fill}"', **style))
        return name

    # Where each blob's present value comes from, and its shape.
    sources: dict[str, tuple[str, Spec | None]] = {
        name: (add([name], "#ffffff", shape="ellipse"), spec)
        for name, spec in summary.inputs.items()
    }

    def connect(blob: str, target: str) -> None:
        source, spec = sources[blob]
        label = {"label": quoted(f" {shape_text(spec)} ")} if spec and not spec.opaque else {}
        graph.add_edge(pydot.Edge(source, target, **label))

    for row in summary.rows:
        stored = [name for name in row.reads if name in summary.parameters and name not in sources]
        node = add(_lines(row, stored, summary), _colour(row, summary))
        for name in dict.fromkeys(row.reads):
            if name in sources:
                connect(name, node)
        outputs = zip(row.definition.output, row.outputs, strict=True)
        sources |= {name: (node, spec) for name, spec in outputs}
    for name in summary.outputs:
        node = add([name], "#ffffff", shape="ellipse", peripheries="2")
        if name in sources:
            connect(name, node)
    return graph


def _shortened(line: str) -> str:
    text, half = printable(line), _LONGEST_NAME // 2
    return text if len(text) <= _LONGEST_NAME else f"{text[:half]}...{text[-half:]}"


def _colour(row: Row, summary: Summary) -> str:
    name = row.definition.type
    fitting = (colour for colour, words in _COLOURS.items() if any(word in name for word in words))
    return _UNSUPPORTED if name in summary.unsupported else next(fitting, _PLAIN)


def _lines(row: Row, stored: list[str], summary: Summary) -> list[str]:
    definition = row.definition
    lines = [": ".join([definition.type, *definition.output[:1]])]
    values = {arg.name: argument_value(arg) for arg in definition.arg}
    settings = [
        f"{name} {_text(values[each])}"
        for name in _SHOWN_ARGUMENTS
        for each in (name, f"{name}s")
        if values.get(each)
    ]
    lines += [", ".join(settings)] * bool(settings)
    for name in stored[:_MOST_PARAMETERS]:
        spec = summary.parameters[name].spec
        lines.append(f"{name}  {shape_text(spec)}" if spec else name)
    more = len(stored) - _MOST_PARAMETERS
    return lines + [f"and {more} more"] * (more > 0)


def _text(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return "x".join(map(str, value)) if hasattr(value, "__len__") else str(value)
