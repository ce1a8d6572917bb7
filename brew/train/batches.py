"""A place in a stream of batches, which can be stored and found again."""

import itertools
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader

from brew.errors import BrewError, warn
from brew.train.generators import Generators

Batches = Iterable[Any] | Callable[[int], Any] | None

# Stands in for a batch when an epoch has none left.
END = object()


class Cursor:
    """Hands out batches, epoch after epoch."""

    def __init__(self, batches: Batches) -> None:
        if isinstance(batches, Mapping | np.ndarray | torch.Tensor | str):
            raise TypeError(
                f"batches is one {type(batches).__name__}, but expected an iterable of batches, "
                "such as a list or a DataLoader, or a function from a step's number to its batch."
            )
        self._source: Any = (lambda _: {}) if batches is None else batches
        self.generators = Generators(batches)
        self.epoch, self._taken = 0, 0
        self._iterator: Iterator[Any] | None = None
        self._last: Any = None
        self._sought: Mapping[str, Any] | None = None
        # The latest epoch from which the batches can be made again, and the random state then.
        self._origin = 0, self.generators.states()

    @property
    def is_endless(self) -> bool:
        return not (isinstance(self._source, Iterable) or hasattr(self._source, "__getitem__"))

    def __len__(self) -> int:
        """The batches in an epoch, or 0 if that is not known."""
        try:
            return len(self._source)
        except TypeError:  # A DataLoader has the method even when its dataset does not.
            return 0

    @property
    def has_taken_all(self) -> bool:
        """Whether the epoch is known to have no batch left."""
        return not self.is_endless and self._taken == len(self)

    def next(self) -> Any:
        if (state := self._sought) is not None:
            self._sought = None
            self._go_to(state)
        if self._iterator is None:
            self._iterator = self._open()
        batch = next(self._iterator, END)
        if batch is not END:
            self._taken, self._last = self._taken + 1, batch
        return batch

    def end_epoch(self) -> None:
        if not self._taken:
            raise BrewError(
                f"Epoch {self.epoch + 1} has no batches."
                + " A generator runs out: pass a list, a DataLoader or a function."
                * (self.epoch > 0)
            )
        self.epoch, self._taken, self._iterator, self._last = self.epoch + 1, 0, None, None
        if _has_independent_epochs(self._source):
            self._origin = self.epoch, self.generators.states()

    def _open(self, start: int = 0) -> Iterator[Any]:
        source = self._source
        if self.is_endless:
            return map(source, itertools.count(start))
        samplers = [getattr(source, name, None) for name in ("sampler", "batch_sampler", "dataset")]
        for part in (source, *samplers, getattr(samplers[1], "sampler", None)):
            if hasattr(part, "set_epoch"):
                part.set_epoch(self.epoch)  # type: ignore[union-attr]
        if isinstance(source, Sequence):
            return map(source.__getitem__, range(start, len(source)))
        return iter(source)

    def state(self) -> dict[str, Any]:
        """The place, as something that JSON can hold."""
        drawn_from = self.generators.changed()
        epoch, states = self._origin
        return {
            "epoch": self.epoch,
            "taken": self._taken,
            "checksum": None if self._can_jump or self._last is None else _checksum(self._last),
            "generators": drawn_from,
            "origin": [epoch, {name: states[name] for name in drawn_from}],
        }

    @property
    def _can_jump(self) -> bool:
        return self.is_endless or isinstance(self._source, Sequence)

    def seek(self, state: Mapping[str, Any]) -> None:
        """Go to a stored place, once a batch is asked for."""
        self._sought, self.epoch = state, state["epoch"]

    def _go_to(self, state: Mapping[str, Any]) -> None:
        """Directly if the source allows it, or else by reading up to the place."""
        self.epoch, states = state["origin"]
        self.generators.restore(states)
        self._origin = self.epoch, self.generators.states()
        if self._can_jump:
            self.epoch, self._taken = state["epoch"], state["taken"]
            self._iterator = self._open(self._taken)
        else:
            while (self.epoch, self._taken) < (state["epoch"], state["taken"]):
                if self.next() is END:
                    self.end_epoch()
            if state["checksum"] not in (None, _checksum(self._last)):
                warn(
                    "The batches are not those that the checkpoint was trained on, so training "
                    "goes on, but not exactly as it would have. The data or its order has changed, "
                    "or it draws from a random generator of its own that has no fixed seed."
                )
        self.generators.restore(state["generators"])

    def skip_to(self, step: int, epoch: int | None) -> None:
        """Without a stored place: to the start of `epoch`, or else past `step` batches."""
        if self.is_endless:
            self._taken, self._iterator = step, self._open(step)
            return
        if epoch is not None:
            step = 0
        elif len(self):
            epoch, step = divmod(step, len(self))
        self.epoch = epoch or 0
        self._origin = self.epoch, self._origin[1]
        while step:
            if self.next() is END:
                self.end_epoch()
            else:
                step -= 1


def _has_independent_epochs(source: Any) -> bool:
    """Whether an epoch follows from its number and the random state, whatever came before."""
    if isinstance(source, DataLoader):
        return not source.persistent_workers
    return isinstance(source, Sequence) or hasattr(source, "set_epoch")


def _checksum(batch: Any, running: int = 0) -> int:
    if isinstance(batch, Mapping | list | tuple):
        for part in batch.values() if isinstance(batch, Mapping) else batch:
            running = _checksum(part, running)
        return running
    if isinstance(batch, torch.Tensor):
        batch = batch.detach().cpu().contiguous().view(-1).view(torch.uint8)
    array = np.asarray(batch)
    return running if array.dtype == object else zlib.crc32(array.tobytes(), running)
