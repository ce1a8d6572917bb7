"""Whose each blob of a workspace is, since two models may use one name for their own state."""

import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from brew.graph.fills import fill_digests
from brew.graph.ledger import Ledger, clock
from brew.graph.net import Net, definition_of, ledger_of
from brew.ops.base.operator import Blobs
from brew.proto.caffe2_pb2 import NetDef
from brew.proto.nets import read_from_outside


class Source(NamedTuple):
    # When the blob got its value, by the nets' clock and by the workspace's count of runs.
    at: int
    runs: int
    # The model's net that filled or trained it. None if the script fed or loaded it.
    net: "weakref.ref[Ledger] | None" = None
    # The digest of the last fill that a model gave it.
    fill: bytes | None = None
    # If it came from a checkpoint, what tells that checkpoint's net from others.
    checkpoint: bytes | None = None
    # It is what a batch of `fit` left behind.
    batch: bool = False
    # It is what `load_weights` fed.
    loaded: bool = False


class Sources(dict[str, Source]):
    def __init__(self) -> None:
        super().__init__()
        self.runs = 0
        # The nets that have filled or trained anything here.
        self.owners: weakref.WeakSet[Ledger] = weakref.WeakSet()
        # The state that a model had to give up to another. It goes when the model does.
        self.set_aside: weakref.WeakKeyDictionary[Ledger, dict[str, tuple[Source, Any]]] = (
            weakref.WeakKeyDictionary()
        )

    def note_fed(self, name: str, loaded: bool = False) -> None:
        earlier = self.get(name)
        self[name] = Source(
            next(clock), self.runs, fill=earlier.fill if earlier else None, loaded=loaded
        )

    def note_batch(self, names: Iterable[str]) -> None:
        self.update({name: self[name]._replace(batch=True) for name in names if name in self})

    def note_owned(
        self,
        net: Ledger,
        names: Iterable[str],
        fills: Mapping[str, bytes],
        checkpoint: bytes | None = None,
    ) -> None:
        at, reference = next(clock), weakref.ref(net)
        self.owners.add(net)
        for name in names:
            fill = fills.get(name) or (self[name].fill if name in self else None)
            self[name] = Source(at, self.runs, reference, fill, checkpoint)

    def is_fed(self, name: str) -> bool:
        return name in self and self[name].net is None and not self[name].batch

    def is_loaded(self, name: str) -> bool:
        return name in self and self[name].loaded

    def batch(self) -> list[str]:
        return [name for name, source in self.items() if source.batch]

    @contextmanager
    def noting(self, net: Net | NetDef, blobs: Blobs) -> Iterator[None]:
        """Around the single run of a net."""
        definition, ledger = definition_of(net), ledger_of(net)
        # A `Load` need not list what it writes.
        loads = any(op.type == "Load" for op in definition.op)
        before = {name: id(blob) for name, blob in blobs.items()} if loads else {}
        yield
        names = [name for op in definition.op for name in op.output]
        if loads:
            names += [name for name, blob in blobs.items() if before.get(name) != id(blob)]
        if ledger is None or ledger.owner is None:
            for name in names:
                self.note_fed(name)
        else:
            unfilled = {*read_from_outside(definition), *(info.name for info in ledger.owner.table)}
            self.note_owned(ledger, names, fill_digests(definition, unfilled))
