"""Works out once, while planning, what depends on nothing but shapes and arguments."""

from typing import Any

import torch

from brew.ops.fused.layers import Constant
from brew.plan.interpreter import run_plain
from brew.plan.passes.editing import new_node
from brew.plan.program import Node, Program, Value

# A constant is kept for as long as the plan is. A larger one is better made on each run.
_MOST_ELEMENTS = 1 << 20


def fold_constants(program: Program) -> None:
    known: dict[Value, Any] = {}
    for position, node in enumerate(program.nodes):
        inputs = _known_inputs(node, known)
        if inputs is None or not node.outputs or not _is_foldable(node):
            continue
        with node.blamed():
            results = run_plain(node.operator, inputs, [v.spec for v in node.outputs if v.spec])
        known |= zip(node.outputs, results, strict=True)
        program.nodes[position] = folded = new_node(node, Constant, [], node.outputs)
        assert isinstance(folded.operator, Constant)
        folded.operator.results = results


def _known_inputs(node: Node, known: dict[Value, Any]) -> list[Any] | None:
    inputs = []
    shapes_suffice = not getattr(node.operator, "input_as_shape", False)
    slots = (slot for slot, at in node.operator.input_slots if at is not None)
    for slot, value in zip(slots, node.inputs, strict=True):
        if value in known:
            inputs.append(known[value])
        elif slot.kind == "shape" and shapes_suffice and value.spec and not value.spec.opaque:
            inputs.append(torch.empty((), dtype=value.spec.dtype).expand(value.spec.shape))
        else:
            return None
    return inputs


def _is_foldable(node: Node) -> bool:
    # The values that an operator's arguments list are in memory anyway.
    most = max(_MOST_ELEMENTS, node.definition.ByteSize())
    small = all(v.spec and not v.spec.opaque and v.spec.size <= most for v in node.outputs)
    return small and node.operator.pure and not node.operator.draws_random
