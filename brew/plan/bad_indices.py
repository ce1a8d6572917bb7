"""Keeping a net's state from a bad index that a GPU has found and not yet reported.

A plan looks after the state that it reads and writes (`sparing`). What lies between plans is here.
"""

import threading
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from brew.errors import OperatorError
from brew.ops.base.operator import Blobs
from brew.ops.base.spec import Spec
from brew.ops.devices import faults
from brew.ops.training.collective import WaitAllreduce
from brew.plan.devices import moved
from brew.plan.overflow import Guarded
from brew.plan.program import Node, Program, Value, copy_of
from brew.plan.running import Record, Stage


def before_last_check(nodes: Sequence[Node]) -> Sequence[Node]:
    """The nodes that run while the step may still turn out to have a bad index.

    An optimizer's indices do not count, since the forward pass has been through them.
    """
    gradients = [at for at, node in enumerate(nodes) if node.definition.is_gradient_op]
    checks = [
        at
        for at, node in enumerate(nodes)
        if isinstance(node.operator, WaitAllreduce)
        or (_takes_indices(node) and at <= max(gradients[-1:], default=at))
    ]
    return nodes[: max(checks, default=0)]


def _takes_indices(node: Node) -> bool:
    operator = node.operator.update if isinstance(node.operator, Guarded) else node.operator
    return any(slot.name in ("label", "indices") for slot, _ in operator.input_slots)


def are_alike(old: Any, new: Any) -> bool:
    tensors = isinstance(old, Tensor) and isinstance(new, Tensor)
    return tensors and old.device == new.device and Spec.of(old) == Spec.of(new)


class Stretch(NamedTuple):
    stage: Stage
    nodes: Sequence[Node]
    is_gpu_plan: bool


def with_checks(stretches: Sequence[Stretch], whole: Program) -> list[Stage]:
    """The stages of a net, and between them what a bad index calls for."""
    if not any(each.is_gpu_plan for each in stretches):
        return [each.stage for each in stretches]
    undo = _Undo(_beyond_plans(stretches, whole))
    stages: list[Stage] = [_Between(undo.save)] * bool(undo.names)
    for each in stretches:
        if not each.is_gpu_plan:
            stages.append(_Between(undo.reporter(_read_by(each.nodes))))
        stages.append(each.stage)
    return stages + [_Between(undo.restore)] * bool(undo.names)


def _read_by(nodes: Sequence[Node]) -> list[str]:
    """The blobs from before these nodes of which they need more than the shape."""
    own, used = copy_of(nodes), set[Value]()
    for node in own.nodes:
        shapes = {at for slot, at in node.operator.input_slots if slot.kind == "shape"}
        used.update(value for at, value in enumerate(node.inputs) if at not in shapes)
    return [name for name, value in own.inputs.items() if value in used]


def _beyond_plans(stretches: Sequence[Stretch], whole: Program) -> set[str]:
    """The state that a stage writes before a later one's check, or without reading it."""
    early = set(before_last_check(whole.nodes))
    names: set[str] = set()
    for each in stretches:
        own = copy_of(each.nodes)
        if each.nodes[-1] in early:
            names |= own.results.keys()
        elif each.is_gpu_plan:
            names |= own.results.keys() - own.inputs.keys()
    return names & whole.inputs.keys()


@dataclass
class _Between:
    act: Callable[[Blobs], None]
    working_bytes = 0

    def __call__(self, blobs: Blobs, record: Record | None = None) -> None:
        self.act(blobs)


class _Undo(threading.local):
    """Copies of some state as this thread's run found it."""

    def __init__(self, names: Collection[str]) -> None:
        self.names = names
        self._saved: dict[str, Tensor] = {}

    def save(self, blobs: Blobs) -> None:
        self._saved = {
            name: blob.clone() for name in self.names if isinstance(blob := blobs.get(name), Tensor)
        }

    def restore(self, blobs: Blobs) -> None:
        saved, self._saved = self._saved, {}
        for name, old in saved.items():
            new = blobs.get(name)
            if isinstance(new, Tensor) and faults.is_watched(new.device):
                old = moved(old, new.device)
                if are_alike(old, new):
                    blobs[name] = torch.where(faults.is_pending(new.device), old, new)

    def reporter(self, reads: Sequence[str]) -> Callable[[Blobs], None]:
        """For a stage outside the GPU's plans, which would wait for what it reads from them."""

        def report(blobs: Blobs) -> None:
            try:
                faults.raise_pending_for(map(blobs.get, reads))
            except OperatorError:
                blobs.update(self._saved)
                raise

        return report
