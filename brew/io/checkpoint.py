"""Saving a model in training, and taking it up again exactly where it was."""

import hashlib
from collections.abc import Iterable, Mapping
from typing import Any

from brew.errors import BlobError
from brew.graph.blob import Blob, BlobReference, GradientSlice, blob_names
from brew.graph.fills import fill_digests
from brew.graph.net import GradientMap, definition_of, gradient_map, ledger_of
from brew.helpers.common import expect_model
from brew.importing.ownership import claim_weights
from brew.io.archive import Archive, damage_reported, read_archive, write_archive
from brew.io.examples import last_batch
from brew.io.finite import refuse_to_spoil
from brew.io.shards import place_in_job, take_own_shards
from brew.model.helper import ModelHelper, all_parameters, freezing_of, set_gradients, table_of
from brew.model.parameters import ParameterInfo
from brew.ops.base.nesting import net_access
from brew.ops.base.reading import Unavailable
from brew.ops.devices.faults import raise_pending_for
from brew.ops.standard.checks import declared_inputs
from brew.proto.caffe2_pb2 import Argument, NetDef, OperatorDef
from brew.proto.files import StrPath
from brew.proto.reader import DBReader, in_shard_of
from brew.runtime.current import current_workspace
from brew.runtime.randomness import Stream, process_stream

# Starts the name of a reader that is no blob, since an operator of the net opened and holds it.
_OWN_READER = "!!READER_OF/"


def save_checkpoint(model: ModelHelper, path: StrPath, blobs: Iterable[Blob] = ()) -> None:
    """Write one file with both nets, every parameter, and the optimizer's and random state.

    Whatever else the net reads from the workspace goes in too, such as a recurrent state that
    is carried from step to step, and so do the extra `blobs`; but not a batch that `fit` has fed.
    An older file at `path` stays whole until the new one is, and is never replaced by state that
    has ceased to be finite.
    """
    expect_model(model, "save_checkpoint")
    claim_weights(model)
    workspace, table = current_workspace(), all_parameters(model)
    net, init = definition_of(model.net), definition_of(model.param_init_net)
    required = [
        *(info.name for info in table),
        *blob_names(blobs),
    ]
    try:
        saved = {name: workspace.read(name) for name in required}
    except BlobError as error:
        raise BlobError(f"Cannot save {path}. {error}") from None
    present = workspace.blobs.keys() - last_batch(net)
    for name in [*(name for op in init.op for name in op.output), *net_access(net).reads]:
        if name in present and not isinstance(workspace.blobs[name], Unavailable):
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
        "withheld": sorted(freezing_of(model).withheld),
        "batch": [name for name in workspace.sources.batch() if name in saved],
        "process": place_in_job(),
        "process_stream": [process_stream.seed, process_stream.drawn],
        "seeded_streams": [[stream.seed, stream.drawn] for stream in workspace.streams.values()],
    }
    archive = Archive(details, {"net": net, "param_init_net": init}, saved)
    raise_pending_for(saved.values())
    refuse_to_spoil(archive, path)
    write_archive(archive, path)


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
        take_own_shards(archive)
        model = _rebuild(archive)
    take_up(archive, path)
    workspace, net = current_workspace(), definition_of(model.net)
    fills = fill_digests(definition_of(model.param_init_net), {row.name for row in table_of(model)})
    state = [name for name in archive.blobs if name not in archive.details.get("batch", ())]
    workspace.sources.note_owned(ledger_of(model.net), state, fills, likeness(net))
    for op in definition_of(model.param_init_net).op:
        workspace.aliases.note(op)
    workspace.adopt(net)
    return model


def take_up(archive: Archive, path: StrPath) -> None:
    """Put the archive's blobs, readers and random state into the current workspace."""
    with damage_reported(path):
        seed, drawn = map(int, archive.details["process_stream"])
        seeded = [Stream(*map(int, each)) for each in archive.details["seeded_streams"]]
        batch = list(map(str, archive.details.get("batch", ())))
    workspace = current_workspace()
    readers = {
        name.removeprefix(_OWN_READER): archive.blobs.pop(name)
        for name, blob in list(archive.blobs.items())
        if name.startswith(_OWN_READER) and isinstance(blob, DBReader)
    }
    blobs = {
        name: in_shard_of(workspace.blobs.get(name), blob) for name, blob in archive.blobs.items()
    }
    workspace.resume_readers(readers)
    workspace.blobs.update(blobs)
    for name in batch:
        workspace.sources.note_fed(name)
    workspace.sources.note_batch(batch)
    workspace.streams.clear()
    workspace.streams.update({stream.seed: stream for stream in seeded})
    process_stream.seed, process_stream.drawn = seed, drawn


def likeness(net: NetDef) -> bytes:
    """The same for two nets from one script, whose blobs' names may be numbered differently."""
    bare = NetDef(op=[OperatorDef(type=op.type, arg=_plain_arguments(op)) for op in net.op])
    return hashlib.sha256(bare.SerializeToString()).digest()


def _plain_arguments(op: OperatorDef) -> list[Argument]:
    return [each for each in op.arg if not (each.HasField("n") or each.nets or each.strings)]


def _rebuild(archive: Archive) -> ModelHelper:
    model = ModelHelper(**archive.details["model"])
    # The nets keep their saved names, even if this process has used those names before.
    model.net._net, model.param_init_net._net = archive.nets["net"], archive.nets["param_init_net"]
    model.inputs = [BlobReference(name, model.net) for name in declared_inputs(archive.nets["net"])]
    for row in archive.details["parameters"]:
        copies = {dtype: BlobReference(name) for dtype, name in row["copies"]}
        blob = BlobReference(row["name"], model.param_init_net)
        table_of(model).insert(
            ParameterInfo(None, blob, shape=row["shape"], blob_copy=copies or None), row["tags"]
        )
    gradients: Mapping[str, str | list[str]] | None = archive.details["gradients"]
    if gradients is not None:
        set_gradients(model, gradient_map(gradients, model.net))
        for name in archive.details.get("withheld", ()):
            model.param_to_grad.pop(name, None)
        freezing_of(model).withheld_at.clear()
    return model
