"""Saving a model in training, and taking it up again exactly where it was."""

from collections.abc import Iterable, Mapping
from typing import Any

from brew.errors import BlobError
from brew.graph.blob import Blob, BlobReference, GradientSlice, blob_names
from brew.graph.net import GradientMap, Net, definition_of, gradient_map
from brew.helpers.common import expect_model
from brew.io.archive import Archive, damage_reported, read_archive, write_archive
from brew.model.helper import ModelHelper, set_gradients, table_of
from brew.model.parameters import ParameterInfo
from brew.ops.nesting import net_access
from brew.proto.caffe2_pb2 import NetDef
from brew.proto.files import StrPath
from brew.proto.reader import DBReader
from brew.runtime.blobs import Unavailable
from brew.runtime.current import current_workspace
from brew.runtime.randomness import Stream, process_stream

# Starts the name of a reader that is no blob, since an operator of the net opened and holds it.
_OWN_READER = "!!READER_OF/"


def save_checkpoint(model: ModelHelper, path: StrPath, blobs: Iterable[Blob] = ()) -> None:
    """Write one file with both nets, every parameter, and the optimizer's and random state.

    Whatever else the net reads from the workspace goes in too, such as a recurrent state that
    is carried from step to step, and so do the extra `blobs`. An older file at `path` stays
    whole until the new one is.
    """
    expect_model(model, "save_checkpoint")
    workspace, table = current_workspace(), table_of(model)
    net, init = definition_of(model.net), definition_of(model.param_init_net)
    required = [
        *(info.name for info in table),
        *blob_names(blobs),
    ]
    try:
        saved = {name: workspace.read(name) for name in required}
    except BlobError as error:
        raise BlobError(f"Cannot save {path}. {error}") from None
    for name in [*(name for op in init.op for name in op.output), *net_access(net).reads]:
        if name in workspace.blobs and not isinstance(workspace.blobs[name], Unavailable):
            saved[name] = workspace.blobs[name]
    saved |= {_OWN_READER + name: reader for name, reader in workspace.own_readers(net).items()}
    details = {
        "model": {
            "name": model.name,
            "init_params": bool(model.init_params),
            "skip_sparse_optim": bool(model.skip_sparse_optim),
            "arg_scope": {
                k: v for k, v in model.arg_scope.items() if isinstance(v, str | int | float)
            },
        },
        "parameters": [_describe(info) for info in table],
        "gradients": _names(model.grad_map | model.param_to_grad)
        if model.gradient_ops_added
        else None,
        "process_stream": [process_stream.seed, process_stream.drawn],
        "seeded_streams": [[stream.seed, stream.drawn] for stream in workspace.streams.values()],
    }
    write_archive(Archive(details, {"net": net, "param_init_net": init}, saved), path)


def _describe(info: ParameterInfo) -> dict[str, Any]:
    return {
        "name": info.name,
        "shape": None if info.shape is None else [int(size) for size in info.shape],
        "tags": sorted(info.tags),
        "copies": [[int(dtype), str(blob)] for dtype, blob in (info.blob_copy or {}).items()],
    }


def _names(gradients: GradientMap) -> dict[str, str | list[str]]:
    return {
        str(blob): [str(part) for part in grad] if isinstance(grad, GradientSlice) else str(grad)
        for blob, grad in gradients.items()
    }


def load_checkpoint(path: StrPath) -> ModelHelper:
    """Put a checkpoint's blobs into the current workspace, and return its model.

    Go on with `workspace.CreateNet(model.net)`. Running `param_init_net` would start afresh.
    A file that cannot be read changes nothing.
    """
    archive = read_archive(path)
    with damage_reported(path):
        model = _rebuild(archive)
        seed, drawn = map(int, archive.details["process_stream"])
        seeded = [Stream(*map(int, each)) for each in archive.details["seeded_streams"]]
    workspace = current_workspace()
    readers = {
        name.removeprefix(_OWN_READER): archive.blobs.pop(name)
        for name, blob in list(archive.blobs.items())
        if name.startswith(_OWN_READER) and isinstance(blob, DBReader)
    }
    workspace.resume_readers(readers)
    workspace.blobs.update(archive.blobs)
    workspace.streams.clear()
    workspace.streams.update({stream.seed: stream for stream in seeded})
    process_stream.seed, process_stream.drawn = seed, drawn
    workspace.adopt(definition_of(model.net))
    return model


def _rebuild(archive: Archive) -> ModelHelper:
    model = ModelHelper(**archive.details["model"])
    model.net, model.param_init_net = (
        _named_net(archive.nets[role]) for role in ("net", "param_init_net")
    )
    for row in archive.details["parameters"]:
        copies = {dtype: BlobReference(name) for dtype, name in row["copies"]}
        blob = BlobReference(row["name"], model.param_init_net)
        table_of(model).insert(
            ParameterInfo(None, blob, shape=row["shape"], blob_copy=copies or None), row["tags"]
        )
    gradients: Mapping[str, str | list[str]] | None = archive.details["gradients"]
    if gradients is not None:
        set_gradients(model, gradient_map(gradients, model.net))
    return model


def _named_net(definition: NetDef) -> Net:
    """A net that keeps its saved name, even if this process has used that name before."""
    name, net = definition.name, Net(definition, inplace=True)
    definition.name = name
    return net
