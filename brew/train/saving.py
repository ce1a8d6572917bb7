"""The checkpoint of a run: the model, the place in the batches, and each process's own state."""

import json
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from brew.errors import BrewError, FileFormatError, warn
from brew.graph.net import definition_of
from brew.io.archive import Archive, read_archive
from brew.io.checkpoint import load_checkpoint, save_checkpoint
from brew.model.helper import ModelHelper, table_of
from brew.ops.nesting import net_access
from brew.ops.world import World
from brew.proto.files import StrPath
from brew.proto.nets import forward_part
from brew.runtime.current import current_workspace

# Blobs in the checkpoint: JSON, and for each further process a small checkpoint of its own.
_RECORD = "fit/record"
_PROCESS = "fit/process_{}"

Record = dict[str, Any]


class RunFile:
    def __init__(
        self, path: StrPath, model: ModelHelper, blobs: Sequence[str], world: World
    ) -> None:
        self.path, self._model, self._world = Path(path), model, world
        self._blobs = [*blobs, _RECORD]

    def exists(self) -> bool:
        found = self._world.gather(torch.tensor(int(self.path.exists())))
        if any(found) and not all(found):
            raise BrewError(
                f"Only some of the processes find {self.path}. Put it on a disk that all share, "
                "or copy it to each machine."
            )
        return all(found)

    def save(self, record: Record, fed: Iterable[str]) -> None:
        """Process 0 writes one file for all, so that no crash can leave them at different steps."""
        workspace, world = current_workspace(), self._world
        self._refuse_nan(record["step"])
        workspace.blobs[_RECORD] = json.dumps(record | {"processes": world.size}).encode()
        states = world.gather_bytes(self._own_state(fed) if world.rank else b"")
        if world.rank == 0:
            others = {_PROCESS.format(rank): states[rank] for rank in range(1, world.size)}
            workspace.blobs.update(others)
            save_checkpoint(self._model, self.path, [*self._blobs, *others])
        world.barrier()

    def _refuse_nan(self, step: int) -> None:
        for name in map(str, self._model.params):
            if current_workspace().read(name).isnan().any():
                raise BrewError(
                    f"Training has diverged: at step {step} the parameter {name!r} holds NaN. "
                    f"{self.path} is left as it was. Try a lower learning rate."
                )

    def _own_state(self, fed: Iterable[str] = ()) -> bytes:
        """What differs between processes: random state, readers and recurrent states."""
        net, has_value = definition_of(self._model.net), current_workspace().has_value
        shared = {*fed, *(info.name for info in table_of(self._model))}
        own = [name for name in net_access(forward_part(net)).reads if name not in shared]
        # No parameters, but the name by which the net's own readers are found.
        stand_in = ModelHelper()
        stand_in.Proto().name = stand_in.InitProto().name = net.name
        with _scratch_file() as path:
            save_checkpoint(stand_in, path, [name for name in own + self._blobs if has_value(name)])
            return path.read_bytes()

    def load(self) -> Record:
        """The record has no `batches` if the place in them is not known."""
        blobs, world = current_workspace().blobs, self._world
        if difference := self._difference(read_archive(self.path)):
            raise FileFormatError(
                f"{self.path} is the checkpoint of another model: {difference}. "
                "Choose another path, or pass resume=False to replace it."
            )
        blobs.pop(_RECORD, None)
        unused = self._own_state() if world.rank else None
        load_checkpoint(self.path)
        record = json.loads(blobs[_RECORD]) if _RECORD in blobs else None
        if record and record["processes"] == world.size:
            _restore(blobs[_PROCESS.format(world.rank)] if world.rank else None)
            return json.loads(blobs[_RECORD])
        # Otherwise every process would read the shard of process 0, and draw its masks.
        _restore(unused)
        if record is None:
            return {"step": int(blobs.get("optimizer_iteration", 0))}
        warn(
            f"{self.path} was written by {record['processes']} processes, and there are now "
            f"{world.size}. Training goes on from the start of the epoch."
        )
        return {"step": record["step"], "epoch": record["batches"]["epoch"]}

    def _difference(self, archive: Archive) -> str:
        ours = {info.name for info in table_of(self._model)}
        for name in sorted(ours ^ {row["name"] for row in archive.details["parameters"]}):
            return f"it {'lacks the' if name in ours else 'has another'} parameter {name!r}"
        for name in sorted(ours):
            built, saved = (
                tuple(getattr(blobs.get(name), "shape", ()))
                for blobs in (current_workspace().blobs, archive.blobs)
            )
            if current_workspace().has_value(name) and built != saved:
                return f"its {name!r} has shape {saved}, not {built}"
        return ""


@contextmanager
def _scratch_file() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder, "process.ckpt")


def _restore(state: bytes | None) -> None:
    if state is not None:
        with _scratch_file() as path:
            path.write_bytes(state)
            load_checkpoint(path)
