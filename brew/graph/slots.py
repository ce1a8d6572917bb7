"""Telling a net's parameters from its data, by where its operators read them."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from brew.errors import OperatorError
from brew.ops.base.operator import operator_class
from brew.ops.base.signature import Slot
from brew.proto.caffe2_pb2 import NetDef, OperatorDef

# Beyond an operator's first input, the slots that hold what a layer has learnt.
_PARAMETER_SLOTS = frozenset({"W", "b", "scale", "bias", "mean", "var", "slope", "gamma", "beta"})
# These have a slot of such a name, for data.
_NO_LAYERS = frozenset({"SquareRootDivide", "ChannelBackpropStats"})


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


def statistics_blobs(operators: Iterable[OperatorDef]) -> set[str]:
    """The running means and variances of batch norms."""
    return {name for op in operators if op.type == "SpatialBN" for name in op.input[3:5]}
