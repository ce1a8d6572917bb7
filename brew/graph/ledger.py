"""The books that a `Net` keeps: its `NetDef`, its blobs' names, its origins and its owner."""

import itertools
import weakref
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any, Protocol

from brew.autodiff.naming import FreshNames
from brew.graph.rewrite import all_operators
from brew.graph.scope import ScopedName
from brew.graph.shaped.shapes import Shaped, Shapes
from brew.ops.base.provenance import Origins
from brew.ops.base.spec import Spec
from brew.ops.standard.checks import listed_inputs
from brew.proto.caffe2_pb2 import NetDef, OperatorDef
from brew.proto.forking import lock_freed_by_fork

_net_names, _net_names_lock = FreshNames(), lock_freed_by_fork()
# Lets a `NetDef` from `Net.Proto()` be traced back to the lines that built it.
_ledgers: "weakref.WeakValueDictionary[int, Ledger]" = weakref.WeakValueDictionary()
# Tells whether a net was made before or after a blob got its value.
clock = itertools.count()


class Owner(Protocol):
    """What a net knows of the model that it belongs to."""

    # Its `get(name)` is a parameter's row, or None.
    table: Any

    def guard(self, net: NetDef) -> Callable[[], None]:
        """A function that raises if the net must not run as things stand."""


class Ledger:
    def __init__(self, proto: NetDef, inplace: bool) -> None:
        self.proto, self.origins, self.made_at = proto, Origins(), next(clock)
        self._take_origins(proto)
        if not inplace:
            self.proto = NetDef()
            self.proto.CopyFrom(proto)
        self.owner: Owner | None = None
        # The blobs of operators from other nets: each with its row, or None if it had no model.
        self.joined: dict[str, Any] = {}
        # None while the `NetDef` may have been edited from outside.
        self._writers: dict[str, OperatorDef | None] | None = None
        self._declared_inputs: set[str] = set()
        self._name_counts: Counter[str] = Counter()
        self._reserved: set[str] = set()
        self._shapes = Shapes()
        # Whether the user has declared an input, and so wants to hear of a mismatch at once.
        self.checks_shapes = bool(listed_inputs(proto))
        # The books of its model's init net. Those in turn know the net of each of their models.
        self.init: Ledger | None = None
        self.filled_for: dict[Owner, Any] = {}
        with _net_names_lock:
            self.proto.name = _net_names.claim(proto.name)
        _ledgers[id(self.proto)] = self

    def editable(self) -> NetDef:
        self._writers, self._shapes.may_be_stale = None, True
        return self.proto

    def shapes(self) -> Shapes:
        self._shapes.follow(self.proto, self._stored)
        return self._shapes

    def shaped(self, name: str) -> Shaped | None:
        self.shapes().meet(name, self._stored)
        return self._shapes.of(name)

    def check_shapes(self, definition: OperatorDef) -> None:
        """For the operator that is appended next."""
        if self.checks_shapes:
            self.shapes().add(definition, self._stored, strict=True)

    def _stored(self, name: str) -> Spec | None:
        if self.init and self.init.writers().get(name):
            return self.init.shapes().fixed(name)
        row = self.owner.table.get(name) if self.owner else None
        return None if row is None or row.shape is None else Spec(tuple(map(int, row.shape)))

    def replace(self, proto: NetDef) -> None:
        if proto is not self.proto:
            self._take_origins(proto)
            _ledgers.pop(id(self.proto), None)
            _ledgers[id(proto)] = self
            self._shapes = Shapes()
        self.proto = proto
        self.editable()

    def writers(self) -> dict[str, OperatorDef | None]:
        """Each blob's last writer, or None for an external input that nothing writes."""
        if self._writers is None:
            self._declared_inputs = set(self.proto.external_input)
            self._writers = dict.fromkeys(self.proto.external_input)
            self._writers |= {name: op for op in self.proto.op for name in op.output}
        return self._writers

    def declare_inputs(self, names: Iterable[str]) -> None:
        for name in names:
            self.writers().setdefault(name)
            if name not in self._declared_inputs:
                self._declared_inputs.add(name)
                self.proto.external_input.append(name)

    def append(self, definition: OperatorDef) -> None:
        writers = self.writers()
        self.declare_inputs(name for name in definition.input if name and name not in writers)
        self.proto.op.append(definition)
        writers |= dict.fromkeys(definition.output, self.proto.op[-1])

    def next_name(self, prefix: str | None, output_id: int | None) -> str:
        if not prefix:
            self._name_counts[""] += 1
            return f"{self.proto.name}_blob_{self._name_counts[''] - 1}"
        base, suffix = f"{self.proto.name}/{prefix}", "" if output_id is None else f":{output_id}"
        name = base + suffix
        wish = ScopedName(name)
        while ScopedName(name) in self.writers():
            self._name_counts[wish] += 1
            name = f"{base}_{self._name_counts[wish] + 1}{suffix}"
        return name

    def reserve(self, prefix: str) -> str:
        """A name that no later call gives, though no operator may have written it yet."""
        numbered = (f"{prefix}_auto_{number}" for number in itertools.count())
        name = next(
            name
            for name in itertools.chain([prefix], numbered)
            if name not in self._reserved and name not in self.writers()
        )
        self._reserved.add(name)
        return name

    def join(self, other: NetDef, source: "Ledger | None") -> None:
        """Note whose parameters the blobs of another net's operators are."""
        owner, inner = (source.owner, source.joined) if source else (None, {})
        for op in all_operators(other):
            for name in (*op.input, *op.output):
                row = (owner.table.get(name) if owner else None) or inner.get(name)
                if row or owner is None or name in inner:
                    self.joined[name] = row or self.joined.get(name)

    def hand_over(self, owner: Owner) -> None:
        """Make the net a model's. The operators that it has already count as joined."""
        if self.owner is None or self.owner.table is not owner.table:
            self.join(self.proto, self)
            self.owner = self.owner or owner

    def _take_origins(self, proto: NetDef) -> None:
        if earlier := ledger_behind(proto):
            self.origins.absorb(earlier.origins)


def ledger_behind(proto: NetDef) -> Ledger | None:
    """That of the net whose `Proto()` this is."""
    return _ledgers.get(id(proto))
