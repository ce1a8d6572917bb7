"""The parameters of nets that were joined to a model's, as by `AppendNet`.

As in Caffe2 they are in none of the model's lists, so they are not trained until they are added.
"""

from brew.graph.blob import BlobReference
from brew.graph.net import Net, definition_of, ledger_of, writer
from brew.graph.slots import parameter_blobs, statistics_blobs
from brew.model.parameters import ParameterInfo, ParameterTags
from brew.ops.base.nesting import net_access
from brew.proto.caffe2_pb2 import OperatorDef
from brew.proto.nets import forward_part


def joined_parameters(net: Net, init: Net) -> list[ParameterInfo]:
    """Those that their own model listed or, if they had none, that look like parameters."""
    from_net, from_init = ledger_of(net).joined, ledger_of(init).joined
    if not (from_net or from_init):
        return []
    forward = forward_part(definition_of(net))
    in_layers = parameter_blobs(forward)
    statistics = statistics_blobs(forward.op)
    rows = []
    for name in net_access(forward).reads:
        listed = from_net.get(name) or from_init.get(name)
        if not (
            listed
            or (name in from_net and name in in_layers)
            or (name in from_init and _fills_weights(writer(init, name)))
        ):
            continue
        row = ParameterInfo(None, BlobReference(name, init))
        if listed:
            row = ParameterInfo(None, row.blob, shape=listed.shape, blob_copy=listed.blob_copy)
        computed = name in statistics or (listed and ParameterTags.COMPUTED_PARAM in listed.tags)
        row._tags = {ParameterTags.COMPUTED_PARAM if computed else ParameterTags.FROZEN}
        rows.append(row)
    return rows


def _fills_weights(fill: OperatorDef | None) -> bool:
    """A single number is a setting, or stands in for an input."""
    return fill is not None and any(len(argument.floats) > 1 for argument in fill.arg)
