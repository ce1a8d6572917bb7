"""A trained model as a pair of Caffe2 nets: one that makes the parameters, one that predicts."""

from collections.abc import Sequence

from brew.errors import BlobError, BrewError
from brew.graph.blob import BlobOrBlobs, blob_names
from brew.graph.net import definition_of, writer
from brew.helpers.common import expect_model
from brew.io.loading import load
from brew.io.pair import write_pair
from brew.io.prune import in_test_mode, make_portable, pruned
from brew.model.helper import ModelHelper
from brew.proto.caffe2_pb2 import NetDef
from brew.proto.files import StrPath
from brew.runtime.current import current_workspace

__all__ = ["export", "load"]


def export(model: ModelHelper, path: StrPath, inputs: BlobOrBlobs, outputs: BlobOrBlobs) -> None:
    """Write `init_net.pb` and `predict_net.pb` into the folder `path`.

    They hold the operators between `inputs` and `outputs`, in test mode and tied to no device,
    and the parameters as they now are in the workspace. `brew.load` and Caffe2 both run them.
    Weights past protobuf's 2 GiB go into a third file, which the init net loads.
    """
    expect_model(model, "export")
    input_names = blob_names(inputs)
    predict = predict_net_of(definition_of(model.net), input_names, blob_names(outputs))
    stored = predict.external_input[len(input_names) :]
    if missing := [name for name in stored if not _is_part_of(model, name)]:
        raise BlobError(
            f"The outputs also depend on {missing}. List each in inputs, or store it with the "
            "model by making it a parameter: model.computed_params.append(name)."
        )
    weights = {name: current_workspace().read(name) for name in stored}
    write_pair(path, predict, weights, set(stored).difference(blob_names(model.params)))


def predict_net_of(net: NetDef, inputs: Sequence[str], outputs: Sequence[str]) -> NetDef:
    if not outputs:
        raise BrewError("An exported net needs at least one output.")
    predict = pruned(in_test_mode(net), inputs, outputs)
    make_portable(predict)
    return predict


def _is_part_of(model: ModelHelper, name: str) -> bool:
    return model.get_param_info(name) is not None or writer(model.param_init_net, name) is not None
