"""`brew.from_onnx` and `brew.from_torch`: an imported net as a model to build on and train."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import torch

from brew.errors import BlobError, optional_module
from brew.graph.blob import BlobOrBlobs, BlobReference, blob_names
from brew.graph.cutting import pruned
from brew.graph.dynamic_axes import GivenAxes
from brew.graph.net import origins_of
from brew.graph.scope import CurrentDeviceScope
from brew.helpers.common import expect_model
from brew.importing.finishing import Imported
from brew.importing.ownership import claim_weights
from brew.model.helper import ModelHelper, all_parameters, table_of
from brew.model.parameters import ParameterInfo
from brew.ops.base.spec import Spec
from brew.plan.program import refuse_unknown_operators
from brew.proto.caffe2_pb2 import NetDef
from brew.proto.files import StrPath
from brew.runtime.current import current_workspace
from brew.runtime.fills import add_fill
from brew.runtime.serving.trust import admit

if TYPE_CHECKING:
    import onnx


def read_onnx(
    source: "StrPath | onnx.ModelProto", dynamic_axes: GivenAxes | None = None
) -> Imported:
    optional_module("onnx", extra="onnx")
    from brew.importing.onnx_graph import import_onnx

    return import_onnx(source, dynamic_axes)


def from_onnx(
    source: "StrPath | onnx.ModelProto",
    *,
    inputs: BlobOrBlobs | None = None,
    outputs: BlobOrBlobs | None = None,
    dynamic_axes: GivenAxes | None = None,
    storage: str | None = None,
) -> ModelHelper:
    """An ONNX model as a `ModelHelper`, whose `param_init_net` fills the trained weights.

    Args:
        source: The file, or an `onnx.ModelProto`.
        inputs: The blobs to feed, if not the model's own. At an inner blob, the net is cut.
        outputs: The blobs to compute, if not the model's own. What lies beyond them is left out.
        dynamic_axes: Axes that may vary though the file fixes them, as `{"image": [0]}`.
        storage: As for `ModelHelper`.
    """
    imported = read_onnx(source, dynamic_axes)
    if inputs is not None or outputs is not None:
        fed = blob_names(inputs or ())
        net = pruned(imported.net, fed, blob_names(outputs or imported.net.external_output))
        read = list(net.external_input)
        imported = imported._replace(
            net=net,
            inputs=[*fed, *(name for name in imported.inputs if name in read and name not in fed)],
            weights={k: x for k, x in imported.weights.items() if k in read and k not in fed},
        )
    return _as_model(imported, storage)


def from_torch(
    module: torch.nn.Module,
    example: Mapping[str, Any],
    *,
    dynamic_axes: GivenAxes | None = None,
    storage: str | None = None,
) -> ModelHelper:
    """A torch module as a `ModelHelper`, in the module's mode and with copies of its weights.

    Args:
        module: Any that `torch.export` takes. Its parameters and buffers keep their names.
        example: A tensor or an array for each input, by the name that its blob is to have. They
            are passed by keyword if `forward` has parameters of those names, and else in order.
        dynamic_axes: Axes that may vary besides the first, as `{"tokens": {1: "time"}}`.
        storage: As for `ModelHelper`.
    """
    from brew.importing.torch_graph import import_torch

    return _as_model(import_torch(module, example, dynamic_axes or {}), storage)


def _as_model(imported: Imported, storage: str | None) -> ModelHelper:
    refuse_unknown_operators(imported.net, imported.origins)
    admit(NetDef(), {"the model": imported.net}, trusted=False)
    model = ModelHelper(imported.net.name, storage=storage)
    table_of(model).is_imported = True
    net, init = model.Proto(), model.InitProto()
    net.op.extend(imported.net.op)
    origins_of(model.net).absorb(imported.origins)
    for name, tensor in imported.weights.items():
        add_fill(init, name, tensor, is_weight=False)
        blob = BlobReference(name, model.param_init_net)
        table_of(model).insert(
            ParameterInfo(None, blob, shape=[*tensor.shape]), imported.tags[name]
        )
    if (device := CurrentDeviceScope()) is not None:
        for definition in (*net.op, *init.op):
            definition.device_option.MergeFrom(device)
    model.inputs = list(map(model.net.AddExternalInput, imported.inputs))
    model.outputs = [BlobReference(name, model.net) for name in imported.net.external_output]
    return model


def copy_to_torch(model: ModelHelper, module: torch.nn.Module) -> None:
    """Copy the parameters and buffers of a model from `from_torch`, as they now are, into a module.

    Nothing is copied unless each of the module's parameters is there, in its shape.
    """
    expect_model(model, "copy_to_torch")
    claim_weights(model)
    held = {info.name for info in all_parameters(model)}
    buffers = {name: x for name, x in module.named_buffers() if name in held}
    targets: dict[str, torch.Tensor] = dict(module.named_parameters()) | buffers
    if missing := [name for name in targets if name not in held]:
        raise BlobError(
            f"Model {model.name!r} lacks the module's parameters {missing[:10]}. "
            "Pass the module that brew.from_torch was given, or another like it."
        )
    values = {name: current_workspace().read(name) for name in targets}
    for name, value in values.items():
        if Spec.of(value).shape != (shape := tuple(targets[name].shape)):
            raise BlobError(f"Blob {name!r} is {Spec.of(value)}, but the module's is {shape}.")
    with torch.no_grad():
        for name, value in values.items():
            targets[name].copy_(value)
