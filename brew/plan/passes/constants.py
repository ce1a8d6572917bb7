"""Works out once, while planning, what depends on nothing but shapes and arguments."""

from typing import Any

import torch
from torch import Tensor

from brew.ops.base.spec import Spec
from brew.ops.fused.layers import Constant
from brew.plan.interpreter import run_plain
from brew.plan.passes.editing import new_node
from brew.plan.program import Node, Program, Value, spec_of

# A constant is kept for as long as the plan is. A larger one is better made on each run.
_MOST_ELEMENTS = 1 << 20


def fold_constants(program: Program) -> None:
    known: dict[Value, Any] = {}
    for position, node in enumerate(program.nodes):
        if isinstance(node.operator, Constant):
            known |= zip(node.outputs, node.operator.results, strict=True)
        elif all(map(known.__contains__, read_values(node))) and is_foldable(node):
            inputs = [known[x] if x in known else stand_in(spec_of(x)) for x in node.inputs]
            with node.blamed():
                results = run_plain(node.operator, inputs, list(map(spec_of, node.outputs)))
            known |= zip(node.outputs, results, strict=True)
            program.nodes[position] = as_constant(node, results)


def as_constant(node: Node, results: list[Any]) -> Node:
    folded = new_node(node, Constant, [], node.outputs)
    assert isinstance(folded.operator, Constant)
    folded.operator.results = results
    return folded


def read_values(node: Node) -> list[Value]:
    """The inputs of which it needs more than their specs say."""
    if getattr(node.operator, "input_as_shape", False):
        return node.inputs
    slots = (slot for slot, at in node.operator.input_slots if at is not None)
    return [
        value
        for slot, value in zip(slots, node.inputs, strict=True)
        if slot.kind != "shape" or not value.spec or value.spec.opaque
    ]


def stand_in(spec: Spec) -> Tensor:
    """For an input that is there for its shape."""
    return torch.empty((), dtype=spec.dtype).expand(spec.shape)


def is_foldable(node: Node) -> bool:
    # The values that an operator's arguments list are in memory anyway.
    most = max(_MOST_ELEMENTS, node.definition.ByteSize())
    small = all(v.spec and not v.spec.opaque and v.spec.size <= most for v in node.outputs)
    return bool(node.outputs) and small and node.operator.pure and not node.operator.draws_random
