"""Traces the operators that have no kernel, and joins neighbours into regions that get one.

A value that is kept or read elsewhere is just one more store, so this needs no `keep`.
"""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace

from torch import Tensor

from brew.ops.base.operator import Operator, is_registered, operator_class
from brew.ops.fused.layers import ActivatedSum, Constant
from brew.ops.fused.planned import Planned
from brew.ops.fused.region import Formula, Member, Region
from brew.ops.fused.terms import Term, Untraceable, in_order
from brew.ops.fused.tracing import TYPES, trace
from brew.ops.math.activations import Relu, ReluGradient
from brew.ops.math.arithmetic import Add, Sum
from brew.ops.math.functions import Clip
from brew.plan.passes.editing import HasKernel, Uses, absorbing, new_node, shaped_nodes, substitute
from brew.plan.program import Node, Program, Value, spec_of

# These have kernels, but are better done while a neighbour has their values in its registers.
_JOINING = (Add, Sum, ActivatedSum, Relu, Clip, ReluGradient)
# Past these, values spill from the registers and streams of memory crowd each other out.
_MOST_TERMS, _MOST_STREAMS = 120, 10


@dataclass(eq=False)
class _Trace:
    """One serves all nodes that are alike, as those of a net's repeated layers are."""

    # By the outputs' positions. An input's term has its position as its detail.
    outputs: dict[int, Term]
    terms: list[Term]

    def of(self, node: Node) -> dict[Value, Term]:
        return {node.outputs[at]: term for at, term in self.outputs.items()}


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
    known: dict[Hashable, _Trace | str | None] = {}
    for node in nodes:
        is_candidate = node in lacking or _stands_beside(node, lacking, uses)
        if not is_candidate:
            continue
        settings = _settings(node, uses)
        if (
            key := (_likeness(node), *map(repr, map(Tensor.tolist, settings.values())))
        ) not in known:
            fits = has_kernel(_region_node(node, node.inputs, _wanted(node)))
            known[key] = _traced(node, settings) if fits else None
        if isinstance(found := known[key], _Trace):
            traces[node] = found
        else:
            node.operator.untraced = found
    groups = _groups(traces, uses)
    # Nodes that all have kernels stay where they are, which others have to allow for.
    while idle := {
        node for each in groups if lacking.isdisjoint(each.nodes) for node in each.nodes
    }:
        groups = _groups(traces := {k: own for k, own in traces.items() if k not in idle}, uses)
    changes: dict[Node, list[Node]] = {}
    formulas: dict[Hashable, Formula] = {}
    for group in groups:
        changes |= {node: [] for node in group.nodes}
        changes[group.nodes[0]] = [_joined(group.nodes[::-1], traces, uses, formulas)]
    substitute(program, changes)


def _stands_beside(node: Node, lacking: set[Node], uses: Uses) -> bool:
    neighbours = [*map(uses.producer.get, node.inputs), *uses.readers[node.outputs[0]]]
    return isinstance(node.operator, _JOINING) and not lacking.isdisjoint(neighbours)


def _wanted(node: Node) -> list[Value]:
    return [v for v, wanted in zip(node.outputs, node.operator.wanted, strict=True) if wanted]


def _region_node(like: Node, inputs: list[Value], outputs: list[Value]) -> Node:
    return new_node(like, Region, inputs, outputs or like.outputs)


def _likeness(node: Node) -> Hashable:
    operator, name = node.operator, node.operator.definition.type
    is_own = is_registered(name) and type(operator) is operator_class(name)
    if not (is_own or (isinstance(operator, Planned) and operator.is_as_defined)):
        return node  # It may hold more than its definition says.
    arguments = tuple(each.SerializeToString() for each in operator.definition.arg)
    specs = tuple((value.spec, value.device) for value in (*node.inputs, *node.outputs))
    return (
        name,
        arguments,
        specs,
        tuple(at for _, at in operator.input_slots),
        tuple(operator.wanted),
    )


def _settings(node: Node, uses: Uses) -> dict[int, Tensor]:
    """Sizes and the like that have been worked out while planning, by the inputs' positions."""
    found = {}
    for at in node.operator.setting_positions():
        maker = uses.producer.get(value := node.inputs[at])
        if maker and isinstance(maker.operator, Constant):
            found[at] = maker.operator.results[maker.outputs.index(value)]
    return found


def _traced(node: Node, settings: dict[int, Tensor]) -> _Trace | str:
    """Or the reason why not."""
    specs = list(map(spec_of, node.inputs))
    given = [(Term("input", spec.shape, detail=at), spec) for at, spec in enumerate(specs)]
    try:
        results = trace(node.operator, given, list(map(spec_of, node.outputs)), settings)
    except Untraceable as reason:
        return str(reason)
    outputs = {at: term for at, term in enumerate(results) if term}
    terms = in_order(outputs.values())
    if any(x.kind == "input" and specs[x.detail].dtype not in TYPES for x in terms):
        return "it reads integers"
    return _Trace(outputs, terms)


def _groups(traces: dict[Node, _Trace], uses: Uses) -> list[_Group]:
    """A node joins the group of its first reader, if no other reader comes before that group."""
    group_of: dict[Node, _Group] = {}
    for node, own in reversed(traces.items()):
        made, size = own.of(node).keys(), len(own.terms)
        readers = [reader for value in made for reader in uses.readers[value]]
        places = {group_of[x].nodes[0] if x in group_of else x for x in readers}
        group = group_of.get(min(places, key=uses.position.__getitem__)) if places else None
        streams = {*node.inputs, *(value for value in made if not uses.is_private(value))}
        if group:
            joint = (group.streams - made) | streams
            fits = group.terms + size <= _MOST_TERMS and len(joint) <= _MOST_STREAMS
            group, streams = (group, joint) if fits else (None, streams)
        group_of[node] = group = group or _Group()
        group.nodes.append(node)
        group.terms, group.streams = group.terms + size, streams
    return list(dict.fromkeys(group_of.values()))


def _joined(
    nodes: list[Node], traces: dict[Node, _Trace], uses: Uses, formulas: dict[Hashable, Formula]
) -> Node:
    made = [value for node in nodes for value in traces[node].of(node)]
    inputs = list(dict.fromkeys(v for node in nodes for v in node.inputs if v not in made))
    outputs = [v for v in made if v in uses.results or not set(uses.readers[v]) <= set(nodes)]
    place = {value: at for at, value in enumerate([*inputs, *made])}
    wiring = [(traces[node], *map(place.get, node.inputs)) for node in nodes]
    if (key := (*wiring, *map(place.get, outputs))) not in formulas:
        terms = {v: Term("input", spec_of(v).shape, detail=at) for at, v in enumerate(inputs)}
        for node in nodes:
            copies: dict[Term, Term] = {}
            for term in traces[node].terms:
                copies[term] = (
                    terms[node.inputs[term.detail]]
                    if term.kind == "input"
                    else replace(term, operands=tuple(copies[each] for each in term.operands))
                )
            terms |= {value: copies[term] for value, term in traces[node].of(node).items()}
        formulas[key] = Formula(list(map(spec_of, inputs)), [terms[value] for value in outputs], {})
    region = _region_node(nodes[-1], inputs, outputs)
    assert isinstance(region.operator, Region)
    members = [
        Member(x.operator, x.inputs, x.outputs, [spec_of(v).dtype for v in x.outputs])
        for x in nodes
    ]
    region.operator.hold(members, Member(region.operator, inputs, outputs), formulas[key])
    return absorbing(region, *nodes[:-1])
