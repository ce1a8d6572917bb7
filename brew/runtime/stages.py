"""Cutting a program at the operators that stand alone, and planning the stretches between."""

import functools
import itertools
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch

from brew.ops.base import Blobs
from brew.ops.spec import Spec
from brew.runtime.blobs import Unavailable
from brew.runtime.interpreter import interpret
from brew.runtime.plan import Plan
from brew.runtime.program import Node, Program, copy_of

Stage = Callable[[Blobs], None]

# Each plan owns its buffers, so this also bounds memory when input shapes keep changing.
MOST_PLANS = 4


def interpreted(program: Program) -> Stage:
    return functools.partial(interpret, program)


def stages_of(program: Program, keep: Collection[str] | None) -> list[Stage]:
    groups = itertools.groupby(program.nodes, lambda node: node.operator.stands_alone)
    # Besides what the user keeps, a stage leaves the net's state and what later stages read.
    needed = None if keep is None else {*keep, *program.inputs}
    stages: list[Stage] = []
    for alone, nodes in reversed([(alone, list(nodes)) for alone, nodes in groups]):
        stages.append(interpreted(Program(nodes)) if alone else PlannedStage(nodes, needed))
        if needed is not None:
            needed.update(copy_of(nodes).inputs)
    return stages[::-1]


class PlannedStage:
    """A stretch of operators, and its plans for the latest sets of input shapes."""

    def __init__(self, nodes: Sequence[Node], keep: Collection[str] | None) -> None:
        program = copy_of(nodes)
        self._nodes, self._input_names = nodes, list(program.inputs)
        self._keep = None if keep is None else {name for name in program.results if name in keep}
        # The most recently used comes first.
        self._plans: list[tuple[list[Any], Plan]] = []

    def __call__(self, blobs: Blobs) -> None:
        inputs = list(map(blobs.get, self._input_names))
        self._plan_for(inputs, blobs).run(inputs, blobs)

    def _plan_for(self, inputs: list[Any], blobs: Blobs) -> Plan:
        key = [
            (blob.shape, blob.dtype, blob.device)
            if type(blob) is torch.Tensor
            else _other_key(blob)
            for blob in inputs
        ]
        for index, (known, plan) in enumerate(self._plans):
            if known == key and plan.still_holds(blobs):
                if index:
                    self._plans.insert(0, self._plans.pop(index))
                return plan
        plan = Plan(copy_of(self._nodes), blobs, self._keep, self._nodes[0].net_name)
        self._plans = [(key, plan), *self._plans[: MOST_PLANS - 1]]
        return plan


def _other_key(blob: Any) -> Any:
    return None if blob is None or isinstance(blob, Unavailable) else Spec.of(blob)
