"""Working out what a predict net takes and gives, when its own lists cannot be relied on."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import torch

from brew.errors import OperatorError
from brew.ops.base import Blobs, operator_class
from brew.ops.signature import Slot
from brew.proto.caffe2_pb2 import NetDef, OperatorDef

# Beyond an operator's first input, the slots that hold what a layer has learnt.
_PARAMETER_SLOTS = frozenset({"W", "b", "scale", "bias", "mean", "var", "slope", "gamma", "beta"})
# These have a slot of such a name, for data.
_NO_LAYERS = frozenset({"SquareRootDivide", "ChannelBackpropStats"})
# Most operators' later outputs are bookkeeping, such as a mask. Not so these.
_SEVERAL_RESULTS = frozenset({"Split", "SplitByLengths", "SoftmaxWithLoss", "TopK", "Moments"})


class Inputs(NamedTuple):
    names: list[str]
    # The rest are guesses, which the init net has given a value.
    required: list[str]


def _slots(op: OperatorDef) -> Iterator[tuple[Slot, str]]:
    # What is wrong with an operator is reported when its net is created.
    with suppress(OperatorError):
        slots = operator_class(op.type).signature.inputs.of_each(len(op.input))
        yield from list(zip(slots, op.input, strict=True))[1:]


def parameter_blobs(net: NetDef) -> set[str]:
    """The blobs that are read only where a layer takes its weights or its statistics."""
    layers = (op for op in net.op if op.type not in _NO_LAYERS)
    found = {name for op in layers for slot, name in _slots(op) if slot.name in _PARAMETER_SLOTS}
    return found.difference(op.input[0] for op in net.op if op.input)


def inputs_of(net: NetDef, init: NetDef, read: Sequence[str], blobs: Blobs) -> Inputs:
    """Which of the blobs `read` are to be passed in, now that `init` has made `blobs`."""
    missing = {name for name in read if name not in blobs}
    parameters = parameter_blobs(net)
    filled = [name for name in read if name in blobs and name not in parameters]
    blank = [name for name in filled if _is_blank(blobs[name])]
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
    return Inputs(
        [name for name in read if name in certain or name in guessed],
        [name for name in read if name in certain],
    )


def _is_blank(blob: object) -> bool:
    return isinstance(blob, torch.Tensor) and not blob.is_meta and not (blob != 0).any()


def unread_outputs(net: NetDef, *, side_outputs: bool = False) -> list[str]:
    """What the net computes and does not go on to use."""
    unread: dict[str, None] = {}
    for op in net.op:
        for name in op.input:
            unread.pop(name, None)
        every = side_outputs or op.type in _SEVERAL_RESULTS
        unread |= dict.fromkeys(op.output if every else op.output[:1])
    return list(unread)
