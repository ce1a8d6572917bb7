"""What a run that resumes takes from its script, and not from the file."""

import zlib
from collections.abc import Mapping

import torch

from brew.graph.fills import fill_digests
from brew.graph.net import definition_of
from brew.io.archive import Archive
from brew.ops.base.spec import Spec
from brew.proto.caffe2_pb2 import NetDef
from brew.proto.reader import DBReader
from brew.runtime.current import current_workspace
from brew.train.starting import State


def fed_settings(state: State) -> dict[str, int]:
    """A CRC of each number or vector that the script has fed, and that the net only reads."""
    workspace = current_workspace()
    names = set(state.access.reads).difference(state.access.writes, state.parameters)
    blobs = {name: workspace.blobs.get(name) for name in names if workspace.sources.is_fed(name)}
    return {
        name: zlib.crc32(workspace.fetch(name).tobytes())
        for name, blob in blobs.items()
        if isinstance(blob, torch.Tensor) and blob.ndim <= 1
    }


def refilled(state: State, archive: Archive) -> set[str]:
    """The blobs that the script's `param_init_net` is to fill, whatever the file holds.

    One whose fill is unchanged is state, since the net or a callback may have changed it.
    """
    old = fill_digests(archive.nets["param_init_net"], state.parameters)
    written, names = set(state.access.writes), set()
    for name, fill in state.fills.items():
        if name not in archive.blobs:
            names.add(name)
        elif old.get(name) != fill:
            spec, saved = state.specs.get(name), Spec.of(archive.blobs[name])
            fits = spec is None or (spec.shape, spec.dtype) == (saved.shape, saved.dtype)
            if not (name in written and fits):
                names.add(name)
    before, now = _methods(archive.nets["net"]), _methods(definition_of(state.model.net))
    trained = [name for name in state.rows if name in before and name in now]
    if any(before[name] != now[name] for name in trained):
        names |= state.of_optimizer
    return names


def _methods(net: NetDef) -> Mapping[str, str]:
    """By blob, the kind of operator that writes it first. Momentum is a setting of SGD."""
    methods: dict[str, str] = {}
    for op in net.op:
        is_sgd = "SGD" in op.type or op.type.endswith("WeightedSum")
        # A method with state of its own updates several of its inputs.
        if is_sgd or len(set(op.output).intersection(op.input)) > 1:
            for name in op.output:
                methods.setdefault(name, "SGD" if is_sgd else op.type.removeprefix("Sparse"))
    return methods


def follow_readers(archive: Archive) -> None:
    """The script says what to read, and the file how far that has come."""
    blobs = current_workspace().blobs
    for name, saved in list(archive.blobs.items()):
        if isinstance(saved, DBReader) and isinstance(blobs.get(name), DBReader):
            blobs[name].following(archive.blobs.pop(name))
