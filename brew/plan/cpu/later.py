"""Nodes that follow a shape which depends on data. They are planned when a run reaches them."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from brew.ops.base.operator import CPU
from brew.plan.cpu.calls import PythonCall, Slots
from brew.plan.cpu.memory import Memory
from brew.plan.cpu.placement import Placement
from brew.plan.keeping import PlannedStage
from brew.plan.program import Node, Program, Value
from brew.plan.ragged import RaggedStage
from brew.plan.running import Record, Timings

# Fewer nodes do not repay a plan of their own.
_FEWEST_NODES = 3
# With more rows than this, their number seldom comes again, so a plan would serve once. The rule
# looks at one run alone, since results must not depend on the runs before.
MOST_ROWS = 256


def later_groups(program: Program) -> dict[Node, "Group"]:
    """For each node that is to be planned later, its group."""
    runs = [nodes for nodes in _unshaped_runs(program) if len(nodes) >= _FEWEST_NODES]
    if not runs:
        return {}
    last_reader = {value: node for node in program.nodes for value in node.inputs}
    groups: dict[Node, Group] = {}
    for nodes in runs:
        members, results = set(nodes), program.results
        outputs = [
            value
            for node in nodes
            for value in node.outputs
            if last_reader.get(value, node) not in members or results.get(value.name) is value
        ]
        made = {value for node in nodes for value in node.outputs}
        inputs = {value: None for node in nodes for value in node.inputs if value not in made}
        groups |= dict.fromkeys(nodes, Group(nodes, list(inputs), outputs))
    return groups


def _unshaped_runs(program: Program) -> Iterator[list[Node]]:
    nodes: list[Node] = []
    named: dict[str, Value] = {}
    for node in program.nodes:
        waits = (
            not all(value.spec for value in node.inputs)
            and node.operator.pure
            and node.operator.device == CPU
            and all(value.device == CPU for value in node.inputs)
            # State is updated in place where it can be, which only this plan may do.
            and not any(value.name in program.inputs for value in node.outputs)
        )
        # Within a group, values go by their names.
        if not waits or any(named.get(value.name, value) is not value for value in node.inputs):
            yield nodes
            nodes, named = [], {}
        if waits:
            nodes.append(node)
            named |= {value.name: value for value in (*node.inputs, *node.outputs)}
    yield nodes


@dataclass
class Group:
    nodes: list[Node]
    inputs: list[Value]
    outputs: list[Value]

    def bind(self, placement: Placement, stages: dict[Any, "Later"], plans: "PlansFor") -> None:
        """`stages` serve all plans of the outer stage."""
        kept = frozenset(value.name for value in self.outputs)
        steady = frozenset(x.name for x in self.inputs if _is_weight(placement, x))
        readable = frozenset(x.name for x in self.inputs if x.spec and x.spec.reader)
        varying = frozenset(x.name for x in self.inputs if not x.spec)
        key = *(id(node.definition) for node in self.nodes), kept, steady, readable, varying
        if key not in stages:
            stages[key] = Later(self, steady, plans(readable))
        memories = {value: Memory() for value in self.outputs}
        placement.add_call(stages[key], self.inputs, memories, self.nodes[0], _LaterCall)


# From the names of the inputs whose contents may decide shapes, what makes a group's plans.
PlansFor = Callable[[Collection[str]], Callable[..., Any]]


def _is_weight(placement: Placement, value: Value) -> bool:
    """Of anything else, the count of versions does not tell when native code has changed it."""
    memory = placement.memory[value]
    return memory.steady and memory.owner == value.name


class Later:
    """A kernel that runs a group among blobs of its own."""

    def __init__(self, group: Group, steady: Collection[str], plans: Callable[..., Any]) -> None:
        self._inputs = [value.name for value in group.inputs]
        self._outputs = [value.name for value in group.outputs]
        self._varying = [value.name for value in group.inputs if not value.spec]
        written = {value.name for node in group.nodes for value in node.outputs}
        self._overwritten = written.intersection(self._inputs)
        whole = Program(results={x.name: x for x in group.inputs if x.name not in steady})
        self._planned = PlannedStage(group.nodes, self._outputs, whole, plans)
        self._plain = RaggedStage(group.nodes, self._outputs, whole)

    def __call__(self, inputs: Sequence[Any], record: Record | None) -> list[Any]:
        blobs = dict(zip(self._inputs, inputs, strict=True))
        varying = (blob for name in self._varying if isinstance(blob := blobs[name], Tensor))
        if math.prod({max(len(blob), 1) for blob in varying if blob.ndim}) > MOST_ROWS:
            self._plain(blobs, record)
            return [blobs[name] for name in self._outputs]
        # Each plan writes over what it takes to be its own.
        blobs |= {name: _copied(blobs[name]) for name in self._overwritten}
        self._planned(blobs, record)
        return [_copied(blobs[name]) for name in self._outputs]


def _copied(blob: Any) -> Any:
    return blob.clone() if isinstance(blob, Tensor) else blob


class _LaterCall(PythonCall):
    """Its errors and times are those of the group's own nodes."""

    def run(self, slots: Slots, record: Record | None = None) -> None:
        results = self.kernel([slots[slot] for slot in self.inputs], record)
        for slot, blob in zip(self.outputs, results, strict=True):
            slots[slot] = blob

    def timed(self, slots: Slots) -> Timings:
        timings: list[tuple[Node, float]] = []
        self.run(slots, timings.extend)
        yield from timings
