"""Having a net tell how many examples each of its metrics is a mean over."""

from collections.abc import Iterable

from brew.helpers.losses import WEIGHTED_MEAN
from brew.proto.caffe2_pb2 import NetDef, OperatorDef

# Their second input has the labels, and a third the examples' weights.
_OVER_LABELS = ("Accuracy", "MultiClassAccuracy", "SoftmaxWithLoss", "SpatialSoftmaxWithLoss")
_OVER_ELEMENTS = ("AveragedLoss", "SumElements", "SumSqrElements", "Reduce")


def add_counts(net: NetDef, fed: Iterable[str], metrics: Iterable[str]) -> dict[str, str]:
    """Add operators that count, and return their blobs by metric. A metric may have none."""
    of_batch, counts = set(fed), {}
    for op in net.op:
        if not of_batch.isdisjoint(op.input):
            of_batch.update(op.output)
    for metric in dict.fromkeys(metrics):
        if (at := _reduction_behind(net, metric, of_batch)) is not None:
            op, counts[metric] = net.op[at], f"{metric}/examples"
            counted = op.input[-1 if op.type in _OVER_LABELS or op.name == WEIGHTED_MEAN else 0]
            kind = "SumElements" if len(op.input) == 3 or op.name == WEIGHTED_MEAN else "Size"
            counter = OperatorDef(type=kind, input=[counted], output=[counts[metric]])
            counter.device_option.CopyFrom(op.device_option)
            # After it where that is possible, so that errors name the user's operator.
            net.op.insert(at + (counted not in op.output), counter)
    return counts


def _reduction_behind(net: NetDef, name: str, of_batch: set[str]) -> int | None:
    """The position of the operator that merges the examples. Of a sum, its first term's."""
    for at, op in reversed(list(enumerate(net.op))):
        if name in op.output:
            if _merges_examples(op):
                return at
            name = next(filter(of_batch.__contains__, op.input), "")
    return None


def _merges_examples(op: OperatorDef) -> bool:
    axes = [axis for each in op.arg if each.name == "axes" for axis in each.ints]
    keeps_rows = op.type.startswith(("ReduceBack", "ReduceTail")) or (axes and 0 not in axes)
    reduces = op.type.startswith(_OVER_LABELS + _OVER_ELEMENTS) and not keeps_rows
    return reduces or op.name == WEIGHTED_MEAN
