"""A predictor's blobs: its own, and those of the workspace that it is a child of."""

import io
import pickle
import threading
import weakref
from collections import ChainMap
from collections.abc import Collection, Iterable
from typing import Any, cast

import torch

from brew.ops.base.nesting import net_access
from brew.ops.base.operator import Blobs
from brew.ops.devices.faults import raise_pending_for
from brew.proto.forking import lock_freed_by_fork
from brew.runtime.executor import Executor
from brew.runtime.serving.turns import Turns
from brew.runtime.store import Workspace

_turns_in: "weakref.WeakKeyDictionary[Workspace, Turns]" = weakref.WeakKeyDictionary()


class PredictorWorkspace:
    """It reads any of the parent's blobs, and writes those that the parent had at the start.

    Attributes:
        store: All the blobs, as nets see them.
        shared: The names of those that are written in the parent.
    """

    def __init__(self, own: Blobs, parent: Workspace | None) -> None:
        self._own, self._parent = Workspace(own), parent or Workspace()
        self.store, self.turns = self._own, Turns()
        self.shared = frozenset(self._parent.blobs.keys() - own.keys())
        # What the init net has written into the parent.
        self._filled: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()
        # The model's own values of the blobs that the latest call passed in.
        self._displaced: Blobs = {}
        self._remembers_feeds = parent is not None
        if parent is not None:
            self.store = parent.child()
            cast(ChainMap[str, Any], self.store.blobs).maps[0] = own
            # The parent's seeded draws do not depend on how often the predictor is called.
            self.store.streams = {}

    def initialise(self, init: Executor) -> tuple[Blobs, Blobs]:
        """Run the init net. Returns the model's blobs, and the parent's others."""
        before, written = dict(self._parent.blobs), set(net_access(init.definition).writes)
        self.store.run_created(init)
        seen = self.in_parent(list(self._parent.blobs))
        made = {n: blob for n, blob in seen.items() if n in written or blob is not before.get(n)}
        self._filled.update({n: blob for n, blob in made.items() if isinstance(blob, torch.Tensor)})
        return made | self._own.blobs, {n: blob for n, blob in seen.items() if n not in made}

    def expect_writes(self, names: Collection[str]) -> None:
        """Predictors that write a parent's blobs take turns, so each reads its own results."""
        if not self.shared.isdisjoint(names):
            self.turns = _turns_in.setdefault(self._parent, self.turns)

    def begin_call(self, overridden: Iterable[str] = ()) -> None:
        """No call sees what another passed in, except in a workspace's child, as in Caffe2."""
        self._own.blobs.update(self._displaced)
        names = () if self._remembers_feeds else overridden
        self._displaced = {name: self._own.blobs[name] for name in names if name in self._own.blobs}

    def reserve(self, name: str) -> None:
        """A blob that the parent gains later is not the predictor's to overwrite."""
        if name not in self.shared:
            self._own.create_blob(name)

    def forget(self, name: str) -> None:
        """Let the parent's blob show."""
        self._own.blobs.pop(name, None)

    def in_parent(self, names: Iterable[str]) -> Blobs:
        """Those that have a value there, other than the init net's placeholder."""
        blobs = self._parent.blobs
        return {
            name: blobs[name]
            for name in names
            if self._parent.has_value(name) and blobs[name] is not self._filled.get(name)
        }

    def values(self, names: Iterable[str]) -> Blobs:
        """Those that have a value, uncopied."""
        held = {name: self.store.read(name) for name in names if self.store.has_value(name)}
        raise_pending_for(held.values())
        return held

    def as_stored(self, names: Iterable[str]) -> Blobs:
        """`values`, as the next call will find them."""
        return {name: self._displaced.get(name, blob) for name, blob in self.values(names).items()}

    def pickled(self, own: Iterable[str], inherited: Iterable[str]) -> bytes:
        """Bytes, since `multiprocessing` would have a copy and its original share their tensors."""
        store = self.store
        groups = (self.as_stored([*own, *store.aliases.groups]), self.in_parent(inherited))
        blobs = [{name: _compact(blob) for name, blob in each.items()} for each in groups]
        contents = (*blobs, store.root_folder, store.streams, store.aliases, self._remembers_feeds)
        _Pickler(file := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(contents)
        return file.getvalue()

    @classmethod
    def unpickled(cls, data: bytes) -> "PredictorWorkspace":
        own, inherited, *settings, remembers_feeds = pickle.loads(data)
        copy = cls(own, Workspace(inherited) if inherited else None)
        copy.store.root_folder, copy.store.streams, copy.store.aliases = settings
        copy._remembers_feeds = remembers_feeds
        return copy


def _compact(blob: Any) -> Any:
    """A tensor is pickled with all the memory that it is a view of."""
    is_view = isinstance(blob, torch.Tensor) and blob.untyped_storage().nbytes() > blob.nbytes
    return blob.clone() if is_view else blob


class _Pickler(pickle.Pickler):
    def reducer_override(self, held: Any) -> Any:
        # Counters, readers and queues have locks, and a copy gets new ones.
        if isinstance(held, type(threading.Lock())):
            return lock_freed_by_fork, ()
        if isinstance(held, threading.Condition):
            return threading.Condition, ()
        return NotImplemented
