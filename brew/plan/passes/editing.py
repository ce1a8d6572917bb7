"""What passes share: finding who makes and who reads a value, and making new nodes."""

import functools
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any

from brew.ops.base.operator import Operator
from brew.ops.fused.planned import Planned, Wrapping
from brew.ops.nn.conv import Conv
from brew.plan.program import Node, Program, Value, spec_of
from brew.proto.arguments import set_arguments
from brew.proto.caffe2_pb2 import OperatorDef

_spec = attrgetter("spec")
HasKernel = Callable[[Node], bool]


class Uses:
    """A program's data flow, as it was when this was made."""

    def __init__(self, program: Program) -> None:
        self._nodes, self.results = program.nodes.copy(), set(program.results.values())
        self.readers: dict[Value, list[Node]] = defaultdict(list)
        for node in program.nodes:
            for value in node.inputs:
                self.readers[value].append(node)

    # Most passes find nothing to do, and so never ask for these.
    @functools.cached_property
    def producer(self) -> dict[Value, Node]:
        return {value: node for node in self._nodes for value in node.outputs}

    @functools.cached_property
    def position(self) -> dict[Node, int]:
        return {node: at for at, node in enumerate(self._nodes)}

    def is_private(self, value: Value) -> bool:
        """Whether it is read just once and kept by nobody, so that it need never exist."""
        return len(self.readers[value]) == 1 and value not in self.results

    def private_source(
        self, value: Value, kind: type[Operator] | tuple[type[Operator], ...]
    ) -> Node | None:
        """The node of that kind whose first output is this private value."""
        node = self.producer.get(value)
        fits = node and isinstance(node.operator, kind) and node.outputs[0] is value
        return node if node and fits and self.is_private(value) and _is_shaped(node) else None


def _is_shaped(node: Node) -> bool:
    return node.operator.pure and all(map(_spec, node.inputs + node.outputs))


def shaped_nodes(program: Program, *kinds: type[Operator]) -> list[Node]:
    """The nodes of these kinds whose shapes are all known."""
    return [x for x in program.nodes if isinstance(x.operator, kinds) and _is_shaped(x)]


def arguments_of(operator: Operator) -> OperatorDef:
    """Those that it heeds."""
    return OperatorDef(
        arg=[each for each in operator.definition.arg if each.name in operator.arguments]
    )


def new_node(
    like: Node,
    kind: type[Operator],
    inputs: Sequence[Value | None],
    outputs: Sequence[Value],
    *,
    inherit: Operator | None = None,
    **arguments: Any,
) -> Node:
    """A node that is blamed on the same line as `like`, with the arguments of `inherit`."""
    definition = arguments_of(inherit) if inherit else OperatorDef()
    definition.type = kind.__name__
    definition.input.extend("" if value is None else value.name or "_" for value in inputs)
    definition.output.extend(value.name for value in outputs)
    set_arguments(definition, **arguments)
    operator = kind(definition)
    operator.host, operator.device = like.operator.host, like.operator.device
    operator.storage = inherit.storage if inherit else None
    if isinstance(operator, Planned):
        operator.planned_specs = list(map(spec_of, outputs))
    if isinstance(operator, Conv) and isinstance(inherit, Conv):
        operator.keeps_ties = inherit.keeps_ties
    present = [value for value in inputs if value is not None]
    return replace(like, operator=operator, inputs=present, outputs=list(outputs))


def wrapping(
    like: Node,
    kind: type[Wrapping],
    inner: Operator,
    inputs: Sequence[Value],
    extras: Mapping[str, Value],
    outputs: Sequence[Value],
    **arguments: Any,
) -> Node:
    node = new_node(like, kind, [*inputs, *extras.values()], outputs, **arguments)
    assert isinstance(node.operator, Wrapping)
    node.operator.wrap(inner, list(extras))
    return node


def absorbing(node: Node, *others: Node) -> Node:
    """Note for the profile that it also does the others' work."""
    parts = [*node.absorbed, *(x for other in others for x in (other.definition, *other.absorbed))]
    # Several nodes may be parts of one operator.
    node.absorbed = tuple({id(x): x for x in parts if x is not node.definition}.values())
    return node


def substitute(program: Program, changes: dict[Node, list[Node]]) -> None:
    program.nodes = [new for node in program.nodes for new in changes.get(node, [node])]
