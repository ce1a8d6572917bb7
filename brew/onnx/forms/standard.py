"""The operators of imported models, most of which are ONNX's own."""

from typing import Any

from brew.onnx.graph import Graph
from brew.onnx.registry import form
from brew.onnx.value import Value
from brew.ops.base.operator import registered_operators
from brew.ops.standard.defining import PREFIX

_AS_THEY_ARE = [
    name for name in registered_operators() if name.startswith(PREFIX) and "Gradient" not in name
]


@form(*_AS_THEY_ARE)
def as_it_is(graph: Graph, op: Any, *inputs: Value | None) -> list[Value]:
    given = {
        each.name: getattr(op, each.name) for each in op.definition.arg if each.name in op.arguments
    }
    attributes = {k: int(x) if isinstance(x, bool) else x for k, x in given.items() if x != ()}
    present = list(inputs)
    while present[-1] is None:
        present.pop()
    name = op.definition.type.removeprefix(PREFIX)
    return graph.ops(name, 2 if name == "TopK" else op.output_count, *present, **attributes)


@form("ExpectShape", "ExpectTrue")
def unchecked(graph: Graph, op: Any, x: Value, *_: Value) -> Value:
    return x
