"""A trained model as a pair of Caffe2 nets: one that makes the parameters, one that predicts."""

from collections.abc import Sequence

from brew.errors import BlobError, BrewError
from brew.graph.blob import BlobOrBlobs, blob_names
from brew.graph.cutting import in_test_mode, pruned
from brew.graph.net import definition_of, writer
from brew.helpers.common import expect_model
from brew.importing.ownership import claim_weights
from brew.io.pair import write_pair
from brew.model.helper import ModelHelper, all_computed, all_parameters
from brew.ops.standard.checks import declarations, declare
from brew.proto.caffe2_pb2 import NetDef
from brew.proto.files import StrPath
from brew.proto.nets import all_nets
from brew.runtime.current import current_workspace


def export(
    model: ModelHelper,
    path: StrPath,
    inputs: BlobOrBlobs | None = None,
    outputs: BlobOrBlobs | None = None,
) -> None:
    """Write `init_net.pb` and `predict_net.pb` into the folder `path`.

    They hold the operators between `inputs` and `outputs`, in test mode and tied to no device,
    and the parameters as they now are in the workspace. `brew.load` and Caffe2 both run them.
    Weights past protobuf's 2 GiB go into a third file, which the init net loads.
    By default the inputs are those of `model.inputs` that are needed, and the outputs are
    `model.outputs`.
    """
    expect_model(model, "export")
    claim_weights(model)
    net, results = (
        definition_of(model.net),
        blob_names(model.outputs if outputs is None else outputs),
    )
    if inputs is None:
        needed = predict_net_of(net, [], results).external_input
        inputs = [blob for blob in model.inputs if str(blob) in needed]
    input_names = blob_names(inputs)
    predict = predict_net_of(net, input_names, results)
    stored = predict.external_input[len(input_names) :]
    parameters = {info.name for info in all_parameters(model)}
    others = [name for name in stored if name not in parameters]
    if missing := [name for name in others if writer(model.param_init_net, name) is None]:
        raise BlobError(
            f"The outputs also depend on {missing}. List each in inputs, or store it with the "
            "model by making it a parameter: model.computed_params.append(name)."
        )
    weights = {name: current_workspace().read(name) for name in stored}
    write_pair(path, predict, weights, {*others, *blob_names(all_computed(model))})


def predict_net_of(net: NetDef, inputs: Sequence[str], outputs: Sequence[str]) -> NetDef:
    if not outputs:
        raise BrewError("An exported net needs at least one output.")
    predict = pruned(in_test_mode(net), inputs, outputs)
    _make_portable(predict)
    declare(predict, (each for each in declarations(net) if each.input[0] in inputs))
    return predict


def _make_portable(net: NetDef) -> None:
    """Edit a pruned net so that it needs no particular device."""
    used = set(net.external_output)
    for each in all_nets(net):
        each.ClearField("device_option")
        used.update(each.external_output, *(op.input for op in each.op))
    for each in all_nets(net):
        for op in each.op:
            op.ClearField("device_option")
            # Caffe2 has this operator only for CUDA.
            if op.type == "MaxPoolWithIndex" and each is net and used.isdisjoint(op.output[1:]):
                op.type = "MaxPool"
                del op.output[1:]
