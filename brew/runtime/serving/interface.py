"""Working out what a predict net takes and gives, when its own lists cannot be relied on."""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from brew.graph.slots import parameter_blobs
from brew.ops.base.nesting import net_access, operator_access
from brew.ops.base.operator import Blobs, is_registered, operator_class
from brew.proto.caffe2_pb2 import NetDef, OperatorDef

_IDEMPOTENT = frozenset({"Cast", "Clip", "Copy", "StopGradient"})


class Inputs(NamedTuple):
    names: list[str]
    # The rest are guesses, which the init net has given a value.
    required: list[str]


def label_blobs(net: NetDef, *, indices: bool = True) -> set[str]:
    """The blobs that are read as labels, and perhaps those that are read as indices or lengths."""
    return {
        name
        for op in net.op
        if is_registered(op.type)
        for slot, name in zip(
            operator_class(op.type).signature.inputs.slots, op.input, strict=False
        )
        if slot.name in ("label", "target") or (indices and slot.kind == "int")
    }


def table_blobs(net: NetDef) -> set[str]:
    """The blobs in which rows are looked up."""
    lookups = (op for op in net.op if op.type == "Gather" or op.type.startswith("SparseLengths"))
    return {name for op in lookups for name in op.input[:1]}


def carried_state(net: NetDef) -> list[str]:
    """The blobs that one run leaves changed for the next, other than a layer's statistics."""

    def settles(op: OperatorDef) -> bool:
        """Whether it changes nothing from its second run on."""
        in_place = op.input[:1] == op.output[:1]
        return in_place and (op.type in _IDEMPOTENT or operator_class(op.type).returns_view)

    changed = {name for op in net.op if not settles(op) for name in operator_access(op).writes}
    changed -= parameter_blobs(net)
    return [name for name in net_access(net).reads if name in changed]


def inputs_of(net: NetDef, init: NetDef, read: Sequence[str], blobs: Blobs) -> Inputs:
    """Which of the blobs `read` are to be passed in, now that `init` has made `blobs`."""
    missing = {name for name in read if name not in blobs}
    parameters = parameter_blobs(net)
    filled = [name for name in read if name in blobs and name not in parameters]
    blank = [name for name in filled if is_blank(blobs[name])]
    # A blank blob in an operator's first slot, where all else is stored, leaves it nothing to do.
    stored = set(read) - missing
    leading = {op.input[0] for op in net.op if op.input and stored.issuperset(op.input)}
    if missing:
        certain = missing
        guessed = {name for name in blank if name in leading and blobs[name].numel() <= 1}
    else:
        # mobile_exporter fills each input with one zero. Scripts append a ConstantFill.
        given = {op.output[0] for op in init.op if op.type.startswith("GivenTensor")}
        certain = {name for name in blank if blobs[name].shape == (1, 1) and name in given}
        guessed = {name for name in blank if name in leading or (given and name not in given)}
        guessed = set() if certain else guessed or set(filled[:1])
        # Detectron's converter leaves all inputs empty.
        empty = {name for name in blank if not blobs[name].numel()}
        guessed |= empty if empty & guessed else set()
    return Inputs(
        [name for name in read if name in certain or name in guessed],
        [name for name in read if name in certain],
    )


def is_blank(blob: object) -> bool:
    return isinstance(blob, torch.Tensor) and not blob.is_meta and not (blob != 0).any()
