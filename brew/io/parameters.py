"""A model's parameters to and from files of weights, without its nets."""

from collections.abc import Mapping
from typing import Any

import torch

from brew.errors import BlobError, did_you_mean
from brew.graph.blob import blob_names
from brew.graph.net import writer
from brew.helpers.common import expect_model
from brew.io.weights import matched, read_weights, unscoped
from brew.model.helper import ModelHelper
from brew.ops.spec import Spec
from brew.proto.files import StrPath
from brew.proto.safetensors_file import write_safetensors
from brew.runtime.blobs import to_blob
from brew.runtime.current import current_workspace
from brew.runtime.devices import torch_device


def save_weights(model: ModelHelper, path: StrPath) -> None:
    """Write the model's trained and computed parameters, as they now are, to a safetensors file."""
    expect_model(model, "save_weights")
    names = blob_names(model.GetAllParams(""))
    write_safetensors(path, {name: current_workspace().read(name) for name in names})


def load_weights(
    model: ModelHelper, source: StrPath | Mapping[str, Any], *, strict: bool = True
) -> list[str]:
    """Feed the model's parameters, and return the names of those that `source` lacks.

    Nothing is fed unless all is well.

    Args:
        model: Its parameters keep their devices and element types.
        source: Any file that `brew.read_weights` reads, or arrays or torch tensors by name.
        strict: Refuse a source that lacks a parameter. With False those keep their values, so run
            `param_init_net` first.
    """
    expect_model(model, "load_weights")
    stored = dict(source) if isinstance(source, Mapping) else read_weights(source)
    label = "The dictionary" if isinstance(source, Mapping) else str(source)
    names = blob_names(model.GetAllParams(""))
    found = matched(stored, names)
    missing = [name for name in names if name not in found]
    if missing and strict:
        known = set(map(unscoped, names))
        surplus = [name for name in stored if unscoped(name) not in known]
        raise BlobError(
            f"{label} lacks {len(missing)} of the model's parameters: {missing[:10]}."
            + f" It has {len(surplus)} others: {surplus[:10]}." * bool(surplus)
            + did_you_mean(missing[0], surplus)
        )
    blobs = {name: _as_parameter(model, name, value, label) for name, value in found.items()}
    current_workspace().blobs.update(blobs)
    return missing


def _as_parameter(model: ModelHelper, name: str, value: Any, label: str) -> Any:
    workspace, info = current_workspace(), model.get_param_info(name)
    held = workspace.read(name) if workspace.has_value(name) else None
    shape: tuple[int, ...] | None
    if isinstance(held, torch.Tensor):
        device, dtype, shape = held.device, held.dtype, tuple(held.shape)
    else:
        fill, option = writer(model.param_init_net, name), model.InitProto().device_option
        device = torch_device(
            fill.device_option if fill and fill.HasField("device_option") else option
        )
        dtype, shape = None, None if info is None or info.shape is None else tuple(info.shape)
    blob = to_blob(name, value, device)
    if shape not in (None, Spec.of(blob).shape):
        raise BlobError(
            f"{label} has {name!r} as {Spec.of(blob)}, but the model's shape is {shape}."
        )
    if dtype is None and isinstance(blob, torch.Tensor) and blob.is_floating_point():
        dtype = torch.float32
    return blob.to(dtype) if dtype and isinstance(blob, torch.Tensor) else blob
