"""Batch normalisation over the batches of all devices and processes."""

from collections.abc import Sequence

from brew.graph.net import Net
from brew.proto.arguments import argument_value, set_arguments
from brew.proto.caffe2_pb2 import OperatorDef
from brew.train.buckets import Peers
from brew.train.splicing import Splice

# For each operator, the one that sums what it needs, and the positions of the inputs for that.
_SUMS = {
    "SpatialBN": ("ChannelStats", [0]),
    "SpatialBNGradient": ("ChannelBackpropStats", [0, 3, 4, 2]),
}


def normalises_batch(op: OperatorDef) -> bool:
    return op.type in _SUMS and not any(each.name == "is_test" and each.i for each in op.arg)


def combine_batch_norms(net: Net, copies: int, peers: Peers) -> None:
    """The copies of one layer must follow each other, with nothing between that reads them."""
    splice = Splice(net)
    positions = [at for at, op in enumerate(splice.ops) if normalises_batch(op)]
    for first in range(0, len(positions), copies):
        _combine(splice, positions[first : first + copies], peers)
    splice.apply()


def _combine(splice: Splice, positions: Sequence[int], peers: Peers) -> None:
    layers, here, pairs = [splice.ops[at] for at in positions], positions[-1], []
    for layer in layers:
        op_type, slots = _SUMS[layer.type]
        pairs.append([splice.names.claim(f"{layer.output[0]}_sums") for _ in range(2)])
        order = {each.name: argument_value(each) for each in layer.arg if each.name == "order"}
        splice.add(here, layer, op_type, [layer.input[at] for at in slots], pairs[-1], **order)
    totals, like = pairs[0], layers[0]
    if len(layers) > 1:
        for parts in zip(*pairs, strict=True):
            splice.add(here, like, "Sum", parts, parts[:1])
    if peers.size > 1:
        inputs = peers.exchange(splice, here, like, totals, size=peers.size)
        splice.add(here, like, "WaitAllreduce", inputs, totals)
    for position, layer in zip(positions, layers, strict=True):
        pooled = OperatorDef()
        pooled.CopyFrom(layer)
        pooled.input.extend(totals)
        set_arguments(pooled, num_batches=len(layers) * peers.size)
        splice.replace(position, here, pooled)
