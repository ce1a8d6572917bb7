"""From a batch to the blobs of a net, and from the net's blobs to numbers."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import torch

from brew.errors import BlobError, did_you_mean
from brew.graph.blob import BlobOrBlobs, blob_name, blob_names
from brew.graph.net import definition_of
from brew.io.examples import was_fed_with
from brew.model.helper import ModelHelper, all_parameters
from brew.ops.base.nesting import operator_access
from brew.ops.devices.faults import raise_pending
from brew.ops.training.world import World
from brew.proto.nets import read_from_outside
from brew.runtime.current import current_workspace


class Inputs:
    """Gives each part of a batch the name of its blob."""

    def __init__(self, model: ModelHelper, names: BlobOrBlobs | None) -> None:
        net = definition_of(model.net)
        self._net_name = net.name
        self._read = {name for op in net.op for name in operator_access(op)[0]}
        made = {name for op in definition_of(model.param_init_net).op for name in op.output}
        made.update(info.name for info in all_parameters(model))
        self._unfilled = [name for name in read_from_outside(net) if name not in made]
        self._declared = blob_names(model.inputs)
        self._names = None if names is None else self._checked(blob_names(names))

    def _checked(self, names: list[str], advice: str = "") -> list[str]:
        for name in names:
            if name not in self._read and name not in self._declared:
                hint = did_you_mean(name, self._unfilled) or f" It reads {self._unfilled}.{advice}"
                raise BlobError(f"Net {self._net_name!r} does not read a blob {name!r}.{hint}")
        return names

    def of(self, batch: Any) -> dict[str, Any]:
        """Without an input that is declared and not read."""
        return {name: part for name, part in self._parts(batch).items() if name in self._read}

    def _parts(self, batch: Any) -> dict[str, Any]:
        if isinstance(batch, Mapping):
            parts = {blob_name(key): value for key, value in batch.items()}
            if self._names is None:
                self._checked(list(parts), " To feed only some of a batch, list them in inputs.")
                return parts
            if missing := [name for name in self._names if name not in parts]:
                raise BlobError(f"inputs lists {missing}, but a batch has only {list(parts)}.")
            return {name: parts[name] for name in self._names}
        values = batch if isinstance(batch, tuple | list) else [batch]
        if not (names := self._declared if self._names is None else self._names):
            raise BlobError(
                "A batch that is not a dictionary needs inputs=[...], the blobs of its "
                f"{len(values)} parts in order. Net {self._net_name!r} reads {self._unfilled}."
            )
        if len(values) != len(names):
            if values is batch:
                raise BlobError(f"A batch has {len(values)} parts, but inputs is {names}.")
            raise BlobError(
                f"A batch is one {type(batch).__name__}, but inputs is {names}. "
                "To pass whole arrays as one batch, put their tuple in a list."
            )
        return dict(zip(names, values, strict=True))


def refuse_leftovers(kind: str, reads: Iterable[str], fed: Collection[str]) -> None:
    """Refuse to read, in place of a part that a batch lacks, what an earlier batch left behind.

    `reads` are the blobs that are about to be read from the workspace, beside those `fed`.
    """
    batch = set(current_workspace().sources.batch())
    for name in reads:
        if name not in fed and (name in batch or was_fed_with(name, fed)):
            raise BlobError(
                f"A {kind} batch has only {list(fed)}, but the net also reads {name!r}, which "
                "still holds that part of an earlier training batch. Add it to the batch, or feed "
                "a value that holds for all batches with workspace.FeedBlob."
            )


def holds_examples(name: str) -> bool:
    """One number may be a setting, which a batch changes now and then."""
    blob = current_workspace().blobs.get(name)
    return not isinstance(blob, torch.Tensor) or blob.numel() > 1


class Means:
    """Running means of blobs. They stay on their devices until they are asked for."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self._sums: list[Any] = [0.0] * len(names)
        self._weights: list[Any] = [0] * len(names)
        self.count = 0

    def add(self, blobs: Iterable[str], weights: Sequence[Any] | None = None) -> None:
        for at, blob in enumerate(map(current_workspace().read, blobs)):
            if not isinstance(blob, torch.Tensor):
                raise BlobError(f"The metric {self._names[at]!r} is not a numeric tensor.")
            weight = 1 if weights is None else weights[at]
            self._sums[at] += blob.double().mean() * weight
            self._weights[at] += weight
        self.count += 1

    def over(self, world: World) -> dict[str, float]:
        for total in self._sums:
            if isinstance(total, torch.Tensor):
                raise_pending(total.device)
        own = torch.tensor([*map(float, self._sums + self._weights)], dtype=torch.float64)
        sums, weights = world.sum(own).view(2, -1)
        return dict(zip(self._names, (sums / weights).tolist(), strict=True))
