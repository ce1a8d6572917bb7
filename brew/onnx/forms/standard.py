"""The operators of imported models, most of which are ONNX's own."""

from typing import Any

import torch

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


@form("ExpectShape")
def unchecked(graph: Graph, op: Any, x: Value) -> Value:
    return x


@form("ExpectTrue")
def checked(graph: Graph, op: Any, x: Value, *conditions: Value) -> Value:
    """ONNX has no assertion, but a runtime refuses an index that is out of range."""
    faults = [each.reshape([]).op("Not").to(torch.int64) for each in conditions]
    return x.unsqueeze(0).take(sum(faults[1:], faults[0]))
