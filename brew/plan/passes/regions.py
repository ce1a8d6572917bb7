"""Traces the operators that have no kernel, and joins neighbours into regions that get one.

A value that is kept or read elsewhere is just one more store, so this needs no `keep`.
"""

from dataclasses import dataclass, field

from brew.ops.base.operator import Operator
from brew.ops.fused.layers import ActivatedSum
from brew.ops.fused.region import Member, Region
from brew.ops.fused.terms import Term, Untraceable, in_order
from brew.ops.fused.tracing import trace
from brew.ops.math.activations import PointwiseGradient, Relu, Sigmoid, Tanh
from brew.ops.math.arithmetic import Add, Sum
from brew.ops.math.functions import Clip
from brew.ops.math.relu_variants import HardSigmoid
from brew.plan.passes.editing import HasKernel, Uses, absorbing, new_node, shaped_nodes, substitute
from brew.plan.program import Node, Program, Value, spec_of

# These have kernels, but are better done while a neighbour has their values in its registers.
_JOINING = (Add, Sum, ActivatedSum, Relu, Sigmoid, Tanh, Clip, HardSigmoid, PointwiseGradient)
# Past these, values spill from the registers and streams of memory crowd each other out.
_MOST_TERMS, _MOST_STREAMS = 120, 10


@dataclass
class _Trace:
    inputs: dict[Value, Term]
    outputs: dict[Value, Term]
    size: int


@dataclass(eq=False)
class _Group:
    """It takes the place of its last node, which comes first here."""

    nodes: list[Node] = field(default_factory=list)
    terms: int = 0
    streams: set[Value] = field(default_factory=set)


def fuse_regions(program: Program, has_kernel: HasKernel) -> None:
    nodes = [node for node in shaped_nodes(program, Operator) if node.inputs and node.outputs]
    lacking = {node for node in nodes if not has_kernel(node)}
    if not lacking:
        return
    uses, traces = Uses(program), dict[Node, _Trace]()
    for node in nodes:
        is_candidate = node in lacking or _stands_beside(node, lacking, uses)
        if is_candidate and has_kernel(_region_node(node, node.inputs, _wanted(node))):
            try:
                traces[node] = _traced(node)
            except Untraceable as reason:
                node.operator.untraced = str(reason)
    groups = _groups(traces, uses)
    # Nodes that all have kernels stay where they are, which others have to allow for.
    while idle := {
        node for each in groups if lacking.isdisjoint(each.nodes) for node in each.nodes
    }:
        groups = _groups(traces := {k: own for k, own in traces.items() if k not in idle}, uses)
    changes: dict[Node, list[Node]] = {}
    for group in groups:
        changes |= {node: [] for node in group.nodes}
        changes[group.nodes[0]] = [_joined(group.nodes[::-1], traces, uses)]
    substitute(program, changes)


def _stands_beside(node: Node, lacking: set[Node], uses: Uses) -> bool:
    neighbours = [*map(uses.producer.get, node.inputs), *uses.readers[node.outputs[0]]]
    return isinstance(node.operator, _JOINING) and not lacking.isdisjoint(neighbours)


def _wanted(node: Node) -> list[Value]:
    return [v for v, wanted in zip(node.outputs, node.operator.wanted, strict=True) if wanted]


def _region_node(like: Node, inputs: list[Value], outputs: list[Value]) -> Node:
    return new_node(like, Region, inputs, outputs or like.outputs)


def _traced(node: Node) -> _Trace:
    inputs = {value: Term("input", spec_of(value).shape) for value in node.inputs}
    given = [(inputs[value], spec_of(value)) for value in node.inputs]
    terms = trace(node.operator, given, list(map(spec_of, node.outputs)))
    outputs = {value: term for value, term in zip(node.outputs, terms, strict=True) if term}
    used = set(in_order(outputs.values()))
    if any(term in used and not spec.dtype.is_floating_point for term, spec in given):
        raise Untraceable("it reads integers or truth values")
    return _Trace(inputs, outputs, len(used))


def _groups(traces: dict[Node, _Trace], uses: Uses) -> list[_Group]:
    """A node joins the group of its first reader, if no other reader comes before that group."""
    group_of: dict[Node, _Group] = {}
    for node, own in reversed(traces.items()):
        readers = [reader for value in own.outputs for reader in uses.readers[value]]
        places = {group_of[x].nodes[0] if x in group_of else x for x in readers}
        group = group_of.get(min(places, key=uses.position.__getitem__)) if places else None
        streams = {*node.inputs, *(value for value in own.outputs if not uses.is_private(value))}
        if group:
            joint = (group.streams - own.outputs.keys()) | streams
            fits = group.terms + own.size <= _MOST_TERMS and len(joint) <= _MOST_STREAMS
            group, streams = (group, joint) if fits else (None, streams)
        group_of[node] = group = group or _Group()
        group.nodes.append(node)
        group.terms, group.streams = group.terms + own.size, streams
    return list(dict.fromkeys(group_of.values()))


def _joined(nodes: list[Node], traces: dict[Node, _Trace], uses: Uses) -> Node:
    inputs: dict[Value, int] = {}
    made: dict[Value, Term] = {}
    for own in map(traces.__getitem__, nodes):
        for value, leaf in own.inputs.items():
            if value in made:
                leaf.kind, leaf.operands = "reshape", (made[value],)
            else:
                leaf.detail = inputs.setdefault(value, len(inputs))
        made |= own.outputs
    outputs = [v for v in made if v in uses.results or not set(uses.readers[v]) <= set(nodes)]
    node = _region_node(nodes[-1], list(inputs), outputs)
    assert isinstance(node.operator, Region)
    members = [Member(each.operator, each.inputs, each.outputs) for each in nodes]
    node.operator.hold(
        members, Member(node.operator, node.inputs, outputs), [made[value] for value in outputs]
    )
    return absorbing(node, *nodes[:-1])
