"""The part of a net whose shapes change on every run, such as all that works on a point cloud.

A plan would serve it once, so it runs by plain kernels. Which nodes belong to it follows from
the net alone, never from the shapes seen so far, so that a resumed run repeats bit for bit.
"""

import functools
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from brew.ops.base.operator import Blobs
from brew.ops.base.reading import read_blob
from brew.plan.interpreter import check_and_run
from brew.plan.passes.dead_code import remove_dead_code
from brew.plan.program import Node, Program, Value, copy_of
from brew.plan.running import Record, timed
from brew.plan.shaping import drop_unkept


def ragged_nodes(program: Program) -> set[Node]:
    """The ragged operators, and every node that is joined to one by values that may be ragged.

    Joins count in both directions, since labels and raw features have a row per site too.
    """
    found = {node for node in program.nodes if node.operator.ragged}
    if not found:
        return found
    touching: defaultdict[Value, list[Node]] = defaultdict(list)
    for node in program.nodes:
        for value in (*node.inputs, *node.outputs):
            touching[value].append(node)
    slots = [slot for node in found for slot in _slots(node)]
    waiting = [value for value, fixed in slots if not fixed]
    settled = {value for value, _ in slots} | _state_and_its_gradients(program)
    while waiting:
        for node in touching[waiting.pop()]:
            if node not in found:
                found.add(node)
                waiting += {*node.inputs, *node.outputs} - settled
    return found


def _slots(node: Node) -> Iterator[tuple[Value, bool]]:
    """Each value of a ragged operator, and whether its shape is fixed."""
    signature = node.operator.signature
    for side, values in ((signature.inputs, node.inputs), (signature.outputs, node.outputs)):
        for slot, value in zip(side.of_each(len(values)), values, strict=True):
            yield value, slot.name in node.operator.fixed_slots


def _state_and_its_gradients(program: Program) -> set[Value]:
    """The inputs that the net overwrites, and the gradients that go into their new values."""
    names = program.inputs.keys() & program.results.keys()
    fixed = {program.inputs[name] for name in names}
    updating = {program.results[name] for name in names}
    after_gradients = any(node.definition.is_gradient_op for node in program.nodes)
    for node in reversed(program.nodes):
        if node.definition.is_gradient_op:
            fixed |= updating.intersection(node.outputs)
            after_gradients = False
        elif not updating.isdisjoint(node.outputs):
            updating.update(node.inputs)
            # Earlier on, such a name may be that of features which are changed in place.
            fixed.update(value for value in node.inputs if after_gradients and value.name in names)
    return fixed


class RaggedStage:
    """A stretch of such nodes. As in a plan, work and values that nobody will see are dropped."""

    working_bytes = 0

    def __init__(self, nodes: Sequence[Node], keep: Collection[str] | None, whole: Program) -> None:
        self._program = program = copy_of(nodes, whole)
        self._dropped, self._unfinished = drop_unkept(program, keep, nodes[0].net_name)
        remove_dead_code(program)
        last_use = {
            value: node for node in program.nodes for value in (*node.inputs, *node.outputs)
        }
        self._released: dict[Node, list[Value]] = {node: [] for node in program.nodes}
        for value, node in last_use.items():
            if program.results.get(value.name) is not value:
                self._released[node].append(value)

    def __call__(self, blobs: Blobs, record: Record | None = None) -> None:
        # The last run's results go first, so that this run's can have their memory.
        blobs.update(self._unfinished)
        values: dict[Value, Any] = {}
        for node, released in self._released.items():
            if record:
                record(timed(node, functools.partial(_run, node, values, blobs)))
            else:
                _run(node, values, blobs)
            for value in released:
                values.pop(value, None)
        blobs.update((name, values[value]) for name, value in self._program.results.items())
        blobs.update(self._dropped)


def _run(node: Node, values: dict[Value, Any], blobs: Blobs) -> None:
    with node.blamed():
        inputs = [values[v] if v in values else read_blob(blobs, v.name) for v in node.inputs]
        values.update(zip(node.outputs, check_and_run(node.operator, inputs), strict=True))
