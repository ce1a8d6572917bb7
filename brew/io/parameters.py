"""A model's parameters to and from files of weights, without its nets."""

from collections.abc import Mapping
from typing import Any

import torch

from brew.errors import BlobError, did_you_mean
from brew.graph.fills import filled_specs
from brew.graph.net import definition_of, writer
from brew.helpers.common import expect_model
from brew.importing.ownership import claim_weights
from brew.io.weights import matched, read_weights, unscoped
from brew.model.helper import ModelHelper, all_parameters
from brew.model.parameters import ParameterInfo
from brew.ops.base.spec import Spec
from brew.ops.math.cast import torch_dtype
from brew.plan.blobs import to_blob
from brew.plan.devices import torch_device
from brew.proto.files import StrPath
from brew.proto.safetensors_file import write_safetensors
from brew.runtime.current import current_workspace


def save_weights(model: ModelHelper, path: StrPath) -> None:
    """Write all the model's parameters, frozen or not, as they now are, to a safetensors file."""
    expect_model(model, "save_weights")
    claim_weights(model)
    names = [info.name for info in all_parameters(model)]
    write_safetensors(path, {name: current_workspace().read(name) for name in names})


def load_weights(
    model: ModelHelper, source: StrPath | Mapping[str, Any], *, strict: bool = True
) -> list[str]:
    """Feed the model's parameters, frozen or not, and return the names of those that were not fed.

    Nothing is fed unless all is well.

    Args:
        model: Its parameters keep their devices and element types.
        source: Any file that `brew.read_weights` reads, or arrays or torch tensors by name.
        strict: Refuse a source that lacks a parameter, or has it in another shape. With False
            those keep their values, or get them from `param_init_net` in `fit`.
    """
    expect_model(model, "load_weights")
    stored = dict(source) if isinstance(source, Mapping) else read_weights(source)
    label = "The dictionary" if isinstance(source, Mapping) else str(source)
    rows = {info.name: info for info in all_parameters(model)}
    names = list(rows)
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
    specs, blobs = filled_specs(definition_of(model.param_init_net)), {}
    for name, value in found.items():
        blob, shape = _as_parameter(model, rows[name], specs.get(name), value)
        if shape not in (None, Spec.of(blob).shape):
            if not strict:
                continue
            raise BlobError(
                f"{label} has {name!r} as {Spec.of(blob)}, but the model's shape is {shape}. "
                "For a new head, strict=False skips such parameters and returns their names."
            )
        blobs[name] = blob
        if rows[name].blob_copy:
            blobs |= copies_of(rows[name], to_blob(name, value, blobs[name].device))
    workspace = current_workspace()
    for name, blob in blobs.items():
        workspace.aliases.store(workspace.blobs, name, blob)
        workspace.sources.note_fed(name, loaded=True)
    return [name for name in names if name not in blobs]


def copies_of(info: ParameterInfo, value: torch.Tensor) -> dict[str, torch.Tensor]:
    """The parameter in its other types. An optimizer would put a stale copy in its place."""
    return {
        str(name): value.to(torch_dtype("blob_copy", dtype), copy=True)
        for dtype, name in (info.blob_copy or {}).items()
    }


def declared_shape(info: ParameterInfo, filled: Spec | None) -> tuple[int, ...] | None:
    if filled is not None:
        return filled.shape
    return None if info.shape is None else tuple(map(int, info.shape))


def _as_parameter(
    model: ModelHelper, info: ParameterInfo, filled: Spec | None, value: Any
) -> tuple[Any, tuple[int, ...] | None]:
    """The value on the parameter's device and in its type, and the shape that it should have."""
    workspace, name = current_workspace(), info.name
    held = workspace.read(name) if workspace.has_value(name) else None
    shape = declared_shape(info, filled)
    dtype = None if filled is None or filled.opaque else filled.dtype
    if isinstance(held, torch.Tensor):
        device, dtype = held.device, dtype or held.dtype
        shape = tuple(held.shape) if shape is None else shape
    else:
        fill, option = writer(model.param_init_net, name), model.InitProto().device_option
        device = torch_device(
            fill.device_option if fill and fill.HasField("device_option") else option
        )
    blob = to_blob(name, value, device)
    if dtype is None and isinstance(blob, torch.Tensor) and blob.is_floating_point():
        dtype = torch.float32
    return blob.to(dtype) if dtype and isinstance(blob, torch.Tensor) else blob, shape
