"""Caffe2's way of cutting the part that predicts out of a model's net."""

from collections.abc import Iterable, Mapping
from typing import Any

from brew.errors import BlobError, OperatorError
from brew.graph.blob import Blob, BlobOrBlobs, blob_names
from brew.graph.cutting import operators_between
from brew.graph.net import Net, definition_of, origins_of
from brew.graph.rewrite import all_operators
from brew.ops.base.provenance import located
from brew.proto.caffe2_pb2 import DeviceOption, NetDef


def ExtractPredictorNet(
    net_proto: NetDef | Net,
    input_blobs: BlobOrBlobs,
    output_blobs: BlobOrBlobs,
    device: DeviceOption | None = None,
    renames: Mapping[Any, Blob] | None = None,
    disabled_inputs: Iterable[Blob] | None = None,
) -> tuple[Net, list[str]]:
    """The operators that lead from inputs to outputs, and the parameters that they need.

    Args:
        net_proto: A net that was built in test mode. `brew.export` takes one that trains.
        input_blobs: The blobs that will be fed.
        output_blobs: The blobs that will be fetched.
        device: Where all the operators are to run.
        renames: New names for blobs.
        disabled_inputs: Blobs whose branches are cut off where a `Sum` or `Concat` joins them.
    """
    whole = Net(f"{definition_of(net_proto).name}_whole")
    whole.AppendNet(net_proto).Proto().device_option.CopyFrom(
        definition_of(net_proto).device_option
    )
    inputs, outputs = blob_names(input_blobs), blob_names(output_blobs)
    if lost := _cut_off(whole.Proto(), blob_names(disabled_inputs or ())).intersection(outputs):
        raise BlobError(f"The outputs {sorted(lost)} cannot do without the disabled inputs.")
    positions, _ = operators_between(whole.Proto(), inputs, outputs, first_read=True)
    name = f"{definition_of(net_proto).name}_predict"
    net = whole.Clone(name, renames, positions, update_external_list=True)
    proto, renamed = net.Proto(), {str(old): str(new) for old, new in (renames or {}).items()}
    _refuse_training(net)
    inputs = [renamed.get(blob, blob) for blob in inputs]
    parameters = [blob for blob in proto.external_input if blob not in inputs]
    proto.external_input[:] = [*inputs, *parameters]
    proto.external_output[:] = [renamed.get(blob, blob) for blob in outputs]
    if device is not None:
        for definition in all_operators(proto):
            definition.device_option.CopyFrom(device)
    return net, parameters


def _cut_off(net: NetDef, disabled: Iterable[str]) -> set[str]:
    """Take what follows from `disabled` out of sums and joins. Returns the blobs that are lost."""
    sources, lost = set(disabled), set(disabled)
    for definition in net.op:
        remaining = [name for name in definition.input if name not in lost]
        if remaining and definition.type in ("Sum", "Concat"):
            definition.input[:] = remaining
        if len(remaining) < len(definition.input):
            lost.update(definition.output)
        else:
            lost -= set(definition.output) - sources
    return lost


def _refuse_training(net: Net) -> None:
    operators = definition_of(net).op
    for definition, origin in zip(operators, origins_of(net).of(operators), strict=True):
        if any(argument.name == "is_test" and not argument.i for argument in definition.arg):
            error = OperatorError(
                "it has is_test=0, so it would train. Build the net with is_test=1, or use "
                "brew.export, which switches it."
            )
            raise located(error, definition, origin, net.Name())
