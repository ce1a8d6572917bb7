"""What a run that resumes takes from its script, and not from the file."""

import zlib
from collections.abc import Collection, Mapping
from typing import Any

import torch

from brew.errors import BrewError
from brew.graph.fills import fill_digests
from brew.graph.net import definition_of
from brew.io.archive import Archive
from brew.ops.base.spec import Spec
from brew.plan.blobs import from_blob
from brew.proto.caffe2_pb2 import NetDef, OperatorDef
from brew.proto.reader import DBReader
from brew.runtime.current import current_workspace
from brew.train.starting import State


def crc_of(blob: Any) -> int:
    return zlib.crc32(from_blob("", blob).tobytes() if isinstance(blob, torch.Tensor) else b"")


def loaded_weights(state: State) -> dict[str, int]:
    """A CRC of each parameter that is as `load_weights` fed it."""
    workspace = current_workspace()
    names = (name for name in state.rows if workspace.sources.is_loaded(name))
    return {name: crc_of(workspace.read(name)) for name in names if workspace.has_value(name)}


def recipe_of(net: NetDef, init: NetDef, parameters: Collection[str]) -> int:
    """A CRC of which parameters are updated, and how. Other blobs' names may be numbered anew."""
    trained = sorted({name for op in net.op for name in op.output if name in parameters})
    needed, steps = set(trained), []
    for op in reversed([*(op for op in init.op if op.type == "ConstantFill"), *net.op]):
        if not needed.isdisjoint(op.output):
            needed.update(op.input)
            numbers = [(x.name, x.f, x.i, *x.floats, *x.ints) for x in op.arg]
            steps.append((op.type, _policy(op), sorted(numbers)))
    return zlib.crc32(repr((trained, steps)).encode())


def _policy(op: OperatorDef) -> bytes | None:
    return next((each.s for each in op.arg if each.name == "policy"), None)


def fed_settings(state: State) -> dict[str, int]:
    """A CRC of each number or vector that the script has fed, and that the net only reads."""
    workspace = current_workspace()
    names = set(state.access.reads).difference(state.access.writes, state.parameters)
    blobs = {name: workspace.blobs.get(name) for name in names if workspace.sources.is_fed(name)}
    return {
        name: crc_of(blob)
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
        return names | state.of_optimizer
    return names | _restarted_by_thawing(state, names)


def _restarted_by_thawing(state: State, afresh: set[str]) -> set[str]:
    """Adam and its kin correct all moments by one count, so none may start unless all do."""
    ops, names = definition_of(state.model.net).op, set[str]()
    for counter in {op.output[0] for op in ops if op.type in ("Iter", "AtomicIter")} - afresh:
        corrections = (op for op in ops if op.type == "AdamCorrections" and counter in op.input)
        counts = {counter, *(name for op in corrections for name in op.output)}
        readers = [
            op for op in ops if counts.intersection(op.input) and counts.isdisjoint(op.output)
        ]
        updates = [op for op in readers if len(op.output) > 1 and op.output[0] in state.parameters]
        if thawed := [op.output[0] for op in updates if op.output[1] in afresh]:
            if any(op not in updates and _policy(op) != b"fixed" for op in readers):
                raise BrewError(
                    f"The checkpoint has no moments for {thawed[0]!r}, which was frozen. New ones "
                    "need a new step count, and that would restart the schedule. Start a second "
                    "stage: brew.load_weights from this checkpoint, and fit with another."
                )
            names.update([counter], *(op.output for op in updates))
    return names & state.of_optimizer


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
