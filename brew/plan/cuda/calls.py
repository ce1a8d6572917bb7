"""A program as the GPU's passes see it: calls, whose kernels can take on their neighbours' work."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import torch

from brew.ops.base.operator import Operator
from brew.ops.base.spec import Spec
from brew.plan.program import Node, Program, Value


def tunable_on_gpu(node: Node) -> bool:
    """Whether its tensors are what `brew.ops.cuda.site.Site` promises."""
    return all(
        value.spec is not None and value.spec.size > 0 and value.spec.dtype != torch.float64
        for value in (*node.inputs, *node.outputs)
    )


@dataclass(eq=False)
class Call:
    # Whose line an error points at, and whose inputs' shapes the kernel is chosen by.
    node: Node
    operator: Operator
    # None for an input that the kernel has no use for.
    inputs: list[Value | None]
    # The operator's outputs, and then any that fusion has added.
    outputs: list[Value]
    # Further inputs of the kernel, and further arguments of the function that makes it.
    keywords: dict[str, Value] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def reads(self) -> list[Value]:
        return [*filter(None, self.inputs), *self.keywords.values()]

    @property
    def tunable(self) -> bool:
        return tunable_on_gpu(self.node)

    def is_a(self, *classes: type[Operator]) -> bool:
        return type(self.operator) in classes and self.tunable


def spec_of(value: Value | None) -> Spec:
    assert value is not None and value.spec is not None
    return value.spec


class Calls:
    """Calls in order, and who writes and reads each value."""

    def __init__(self, program: Program) -> None:
        self.results = set(program.results.values())
        self.order = [
            Call(node, node.operator, list(node.inputs), list(node.outputs))
            for node in program.nodes
        ]
        self.tidy()

    def tidy(self) -> None:
        """After a pass: drop the calls that nothing needs, and see the rest afresh."""
        live, needed = set(self.results), []
        for call in reversed(self.order):
            call.operator.wanted = [value in live for value in call.outputs]
            if any(call.operator.wanted) or call.operator.draws_random:
                live.update(call.reads)
                needed.append(call)
        self.order = needed[::-1]
        self.position = {call: at for at, call in enumerate(self.order)}
        self.writer: dict[Value | None, Call] = {
            value: call for call in self.order for value in call.outputs
        }
        self.readers: dict[Value, list[Call]] = defaultdict(list)
        for call in self.order:
            for value in call.reads:
                self.readers[value].append(call)

    def private_writer(self, value: Value | None, *classes: type[Operator]) -> Call | None:
        """The call whose first output this is, if it has one reader and nobody will fetch it."""
        call = self.writer.get(value)
        if call is None or call.outputs[0] is not value or not call.is_a(*classes):
            return None
        return call if len(self.readers[value]) == 1 and value not in self.results else None
