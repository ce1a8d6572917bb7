"""An optimizer's state may be fed as integers, which is what `np.full(shape, 0)` gives."""

import torch

from brew.ops.base.operator import Blobs
from brew.ops.training.update import Update
from brew.plan.program import Program

_SLOTS = ("moment", "squares", "first", "second", "steps")
_INTEGERS = (torch.int32, torch.int64)


def moments_of(program: Program) -> list[str]:
    """The blobs that updates carry from one run to the next."""
    return [
        name
        for node in program.nodes
        if isinstance(node.operator, Update)
        for slot, at in node.operator.input_slots
        if at is not None and slot.name in _SLOTS
        if (name := node.inputs[at].name) in program.inputs and name in node.definition.output
    ]


def make_floats(blobs: Blobs, names: list[str]) -> None:
    for name in names:
        if getattr(blobs.get(name), "dtype", None) in _INTEGERS:
            blobs[name] = blobs[name].float()
