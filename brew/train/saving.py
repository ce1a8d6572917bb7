"""The checkpoint of a run: the model, the place in the batches, and each process's own state."""

import json
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from brew.errors import BrewError, FileFormatError, warn
from brew.graph.net import definition_of
from brew.io.archive import Archive, damage_reported, read_archive
from brew.io.checkpoint import save_checkpoint, take_up
from brew.io.finite import spoiled
from brew.model.helper import ModelHelper, table_of
from brew.ops.base.nesting import net_access
from brew.ops.training.world import World
from brew.proto.files import StrPath
from brew.proto.nets import forward_part
from brew.proto.reader import DBReader
from brew.runtime.current import current_workspace
from brew.runtime.not_finite import Flaw, flaw_of, holding
from brew.runtime.randomness import process_stream
from brew.train.resuming import (
    crc_of,
    fed_settings,
    follow_readers,
    loaded_weights,
    recipe_of,
    refilled,
)
from brew.train.starting import State

# Blobs in the checkpoint: JSON, and for each further process a small checkpoint of its own.
_RECORD = "fit/record"
_PROCESS = "fit/process_{}"
# Stands for the nets among the names of settings.
_RECIPE = ""
_RANDOM_STATE = ("process_stream", "seeded_streams")

Record = dict[str, Any]


class RunFile:
    def __init__(self, path: StrPath, state: State, blobs: Sequence[str], world: World) -> None:
        self.path, self._state, self._model, self._world = Path(path), state, state.model, world
        self._blobs = [*blobs, _RECORD]
        self._settings, self._first_weights = fed_settings(state), loaded_weights(state)
        recipe = recipe_of(definition_of(state.model.net), state.init, state.parameters)
        self._wanted = self._settings | {_RECIPE: recipe}
        # Each value that a setting has had. A script may train several stages into one file.
        self._tried: dict[str, list[int]] = {}
        self._changing = sorted(set(state.access.reads).intersection(state.access.writes))
        # Such as a running minimum, which the script has fed with its start.
        self._infinite = self._infinite_now()

    def _infinite_now(self) -> set[str]:
        blobs = current_workspace().blobs
        return {name for name in self._changing if flaw_of(blobs.get(name)) is Flaw.INFINITY}

    def exists(self) -> bool:
        found = self._world.gather(torch.tensor(int(self.path.exists())))
        if any(found) and not all(found):
            raise BrewError(
                f"Only some of the processes find {self.path}. Put it on a disk that all share, "
                "or copy it to each machine."
            )
        return all(found)

    def save(self, record: Record, shared: Sequence[str] = ()) -> None:
        """Process 0 writes one file for all, so that no crash can leave them at different steps."""
        workspace, world = current_workspace(), self._world
        self._refuse_divergence(record["step"])
        for name in self._wanted.keys() - set(workspace.sources.batch()):
            self._tried[name] = sorted({*self._tried.get(name, ()), self._wanted[name]})
        record = record | {"processes": world.size, "settings": self._settings}
        record |= {"tried": self._tried, "first_weights": self._first_weights}
        workspace.blobs[_RECORD] = json.dumps(record).encode()
        states = world.gather_bytes(self._own_state() if world.rank else b"")
        if world.rank == 0:
            others = {_PROCESS.format(rank): states[rank] for rank in range(1, world.size)}
            workspace.blobs.update(others)
            save_checkpoint(self._model, self.path, [*self._blobs, *shared, *others])
        world.barrier()

    def refuse_untried_settings(self, step: int) -> None:
        """For a run that has resumed, and found no step left."""
        if any(crc not in self._tried.get(name, [crc]) for name, crc in self._wanted.items()):
            raise BrewError(
                f"{self.path} is at step {step} already, so nothing was trained with the script's "
                "new settings or frozen parameters. steps and epochs count from the start of the "
                "run: raise them to go on, or choose another path for a new run."
            )

    def _refuse_to_replace_loaded(self, archive: Archive, record: Record) -> None:
        loaded = self._first_weights
        self._first_weights = record.get("first_weights", loaded)
        for name, crc in loaded.items():
            if crc != self._first_weights.get(name) and crc != crc_of(archive.blobs.get(name)):
                raise BrewError(
                    f"Resuming from {self.path} would replace the {name!r} that load_weights has "
                    "fed, and that run began with other weights. To train these, choose another "
                    "path or pass resume=False. To go on with that run, do not load them."
                )

    def _refuse_divergence(self, step: int) -> None:
        workspace, state = current_workspace(), self._state
        batch = set(workspace.sources.batch())
        names = sorted(set(self._changing) - batch, key=lambda name: (name not in state.rows, name))
        flaws = spoiled(workspace.blobs, names, state.init, self._infinite)
        own = next((holding(name, flaw) for name, flaw in flaws.items()), "")
        if found := next(filter(None, self._world.gather_bytes(own.encode())), None):
            raise BrewError(
                f"Training has diverged: at step {step} the blob {found.decode()}. {self.path} is "
                "left as it was. Look for outliers in the batches, or try a lower learning rate."
            )

    def _own_names(self) -> list[str]:
        """What differs between processes: readers, recurrent states and what the script fed."""
        workspace, state = current_workspace(), self._state
        forward = set(net_access(forward_part(definition_of(self._model.net))).reads)
        shared = {*workspace.sources.batch(), *state.parameters}
        return [
            name
            for name in dict.fromkeys([*state.access.reads, *state.fills])
            if name not in shared
            and (name in forward or isinstance(workspace.blobs.get(name), DBReader))
        ]

    def _own_state(self) -> bytes:
        names = filter(current_workspace().has_value, self._own_names() + self._blobs)
        # No parameters, but the name by which the net's own readers are found.
        stand_in = ModelHelper()
        stand_in.Proto().name = stand_in.InitProto().name = self._model.net.Name()
        with _scratch_file() as path:
            save_checkpoint(stand_in, path, names)
            return path.read_bytes()

    def load(self) -> Record:
        """Set the model's state up. The record has no `batches` if the place is not known."""
        workspace, state, archive = current_workspace(), self._state, read_archive(self.path)
        with damage_reported(self.path):
            difference = self._difference(archive)
            record = json.loads(archive.blobs.get(_RECORD, b"{}"))
            processes = record.get("processes")
        if difference:
            raise FileFormatError(
                f"{self.path} is the checkpoint of another model: {difference}. "
                "Choose another path, or pass resume=False to replace it."
            )
        self._refuse_to_replace_loaded(archive, record)
        step = int(archive.blobs.get("optimizer_iteration", 0))
        if self._world.rank:
            self._make_own(archive, has_own=processes == self._world.size)
            record = json.loads(archive.blobs.get(_RECORD, b"{}"))
        if processes is None:
            nets = archive.nets["net"], archive.nets["param_init_net"]
            self._tried = {_RECIPE: [recipe_of(*nets, state.parameters)]}
        elif processes == self._world.size:
            self._tried = record.get("tried", {})
        before = record.get("settings", self._settings)
        changed = {name for name, crc in self._settings.items() if before.get(name) != crc}
        afresh = refilled(state, archive)
        # The parameters come first, since an optimizer's fills take their shapes from them.
        workspace.blobs.update({n: b for n, b in archive.blobs.items() if n in state.parameters})
        state.set_up({name for name in afresh if not workspace.sources.is_fed(name)})
        follow_readers(archive)
        for name in afresh | changed:
            archive.blobs.pop(name, None)
        take_up(archive, self.path)
        self._settings = before | self._settings
        self._infinite = self._infinite_now() | (self._infinite - state.parameters)
        if processes == self._world.size:
            return dict(record)
        if processes is None:
            return {"step": step}
        warn(
            f"{self.path} was written by {processes} processes, and there are now "
            f"{self._world.size}. Training goes on from the start of the epoch."
        )
        epoch = record.pop("batches")["epoch"]
        return dict(record, epoch=epoch)

    def _make_own(self, archive: Archive, has_own: bool) -> None:
        """Otherwise every process would carry the states of process 0, and draw its masks."""
        workspace = current_workspace()
        if has_own:
            with _scratch_file() as path:
                path.write_bytes(archive.blobs[_PROCESS.format(self._world.rank)])
                own = read_archive(path)
            archive.blobs |= own.blobs
            archive.details |= {key: own.details[key] for key in _RANDOM_STATE}
            return
        carried = set(self._own_names()).intersection(self._state.access.writes)
        for name in carried - self._state.of_optimizer:
            if workspace.has_value(name) or name in self._state.fills:
                archive.blobs.pop(name, None)
        seeded = [[stream.seed, stream.drawn] for stream in workspace.streams.values()]
        streams = [process_stream.seed, process_stream.drawn], seeded
        archive.details |= dict(zip(_RANDOM_STATE, streams, strict=True))

    def _difference(self, archive: Archive) -> str:
        listed = {row["name"] for row in archive.details["parameters"]}
        for name in sorted(self._state.rows.keys() - listed):
            if table_of(self._model).get(name) or name not in archive.blobs:
                return f"it lacks the parameter {name!r}"
        for name in sorted(listed - self._state.rows.keys()):
            return f"it has another parameter {name!r}"
        for name, difference in self._state.misfits(archive.blobs).items():
            return f"its {name!r} {difference}"
        return ""


@contextmanager
def _scratch_file() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder, "process.ckpt")
