"""Why a step on the CPU runs in Python, and not in the plan's native loop."""

import inspect

import torch

from brew.ops.base.operator import CPU
from brew.ops.base.tuning import has_tuner, tuner_of
from brew.plan.cpu.calls import Stretch
from brew.plan.program import Node, spec_of
from brew.plan.ragged import ragged_nodes
from brew.plan.running import Timings
from brew.plan.stages import InterpretedStage
from brew.runtime.executor import Executor


def are_native(timings: Timings) -> bool:
    """Whether a stretch of native commands gives them."""
    return inspect.isgenerator(timings) and timings.gi_code is Stretch.timed.__code__


class Reasons:
    """Gives the reason for a node that has run in Python, or None if it is on another device."""

    def __init__(self, executor: Executor) -> None:
        # Stages run copies of the nodes, which share their definitions.
        self._ragged = {id(node.definition) for node in ragged_nodes(executor.program)}
        self._interpreted = all(isinstance(each, InterpretedStage) for each in executor._stages)

    def __call__(self, node: Node) -> str | None:
        if node.operator.device != CPU:
            return None
        if isinstance(untraced := getattr(node.operator, "untraced", None), str):
            return untraced
        if node.operator.stands_alone:
            return "it stands alone, between plans"
        if self._interpreted:
            return "the net was created with interpret=True"
        if id(node.definition) in self._ragged:
            return "it works on ragged data, whose shapes change on every run"
        return _fault_of_values(node) or _fault_of_kernel(node)


def _fault_of_values(node: Node) -> str | None:
    values = (*node.inputs, *node.outputs)
    if any(value.spec is None for value in values):
        return "its shapes depend on data"
    if any(value.device != CPU for value in values):
        return "it reads from another device"
    for spec in map(spec_of, values):
        if spec.dtype.is_floating_point and spec.dtype != torch.float32:
            return f"it works on {str(spec.dtype).removeprefix('torch.')}"
    return "it has an empty tensor" if any(spec_of(value).size == 0 for value in values) else None


def _fault_of_kernel(node: Node) -> str:
    if not has_tuner("cpu", node.operator):
        return "the operator has no native kernel"
    if tuner_of("cpu", node.operator, list(map(spec_of, node.inputs))) is None:
        return "its kernel does not take these arguments, shapes or types"
    return "its kernel leaves this case to torch"
