"""A trained model as a pair of Caffe2 nets: one that makes the parameters, one that predicts."""

from pathlib import Path

import torch

from brew.errors import BlobError, BrewError, FileFormatError
from brew.graph.blob import BlobOrBlobs, blob_names
from brew.graph.net import definition_of, writer
from brew.io.fills import add_fill
from brew.io.prune import in_test_mode, pruned
from brew.model.helper import ModelHelper
from brew.proto.arguments import set_arguments
from brew.proto.caffe2_pb2 import NetDef
from brew.proto.files import TEXT_SUFFIXES, StrPath, read_net, write_nets
from brew.runtime.current import current_workspace
from brew.runtime.predictor import Predictor


def export(model: ModelHelper, path: StrPath, inputs: BlobOrBlobs, outputs: BlobOrBlobs) -> None:
    """Write `init_net.pb` and `predict_net.pb` into the folder `path`.

    They hold the operators between `inputs` and `outputs`, in test mode and tied to no device,
    and the parameters as they now are in the workspace. `brew.load` and Caffe2 both run them.
    """
    input_names, output_names = blob_names(inputs), blob_names(outputs)
    if not output_names:
        raise BrewError("export needs at least one output.")
    predict = pruned(in_test_mode(definition_of(model.net)), input_names, output_names)
    _clear_devices(predict)
    stored = predict.external_input[len(input_names) :]
    if missing := [name for name in stored if not _is_part_of(model, name)]:
        raise BlobError(
            f"The outputs also depend on {missing}. List each in inputs, or store it with the "
            "model by making it a parameter: model.computed_params.append(name)."
        )
    init, workspace = NetDef(name=f"{predict.name}_init"), current_workspace()
    for name in stored:
        add_fill(init, name, workspace.read(name))
    computed = set(model.computed_params)
    set_arguments(init, computed_params=[name for name in stored if name in computed] or None)
    write_nets({Path(path, "init_net.pb"): init, Path(path, "predict_net.pb"): predict})


def _is_part_of(model: ModelHelper, name: str) -> bool:
    return model.get_param_info(name) is not None or writer(model.param_init_net, name) is not None


def _clear_devices(net: NetDef) -> None:
    net.ClearField("device_option")
    for definition in net.op:
        definition.ClearField("device_option")
        for argument in definition.arg:
            if argument.HasField("n"):
                _clear_devices(argument.n)


def load(
    path: StrPath, predict_net: StrPath | None = None, *, device: str | torch.device | None = None
) -> Predictor:
    """Open a trained model as a function of arrays: `brew.load("lenet/")(data=images)`.

    Args:
        path: A folder with `init_net.pb` and `predict_net.pb`; or the init net's file.
        predict_net: The predict net's file, if `path` is the init net's. Either may be binary
            or text.
        device: Where to run, such as `"cuda"`. By default, where the nets say.
    """
    if predict_net is None:
        path, predict_net = _find(Path(path), "init_net"), _find(Path(path), "predict_net")
    init, predict = read_net(path), read_net(predict_net)
    if any(op.input for op in init.op[:1]) and not any(op.input for op in predict.op[:1]):
        raise FileFormatError(f"{path} looks like a predict net: pass the init net first.")
    return Predictor(init, predict, device)


def _find(folder: Path, stem: str) -> Path:
    if folder.is_file():
        raise FileFormatError(
            f"{folder} is one file, but a model is two: pass their folder, or both paths. "
            "A checkpoint is opened with brew.load_checkpoint."
        )
    for suffix in (".pb", *TEXT_SUFFIXES):
        if (file := folder / (stem + suffix)).is_file():
            return file
    raise FileNotFoundError(f"There is no {stem}.pb in {folder}.")
