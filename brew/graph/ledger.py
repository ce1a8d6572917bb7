"""The part of `Net` that keeps the books: its `NetDef`, its blobs' names and its origins."""

import itertools
import weakref
from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol, cast

from brew.autodiff.naming import FreshNames
from brew.errors import BlobError, did_you_mean
from brew.graph.blob import Blob, BlobReference, ScopedBlobReference, blob_name
from brew.graph.rewrite import all_operators
from brew.graph.scope import ScopedName
from brew.ops.base.provenance import Origins
from brew.proto.caffe2_pb2 import NetDef, OperatorDef
from brew.proto.forking import lock_freed_by_fork

if TYPE_CHECKING:
    from brew.graph.net import Net

_net_names, _net_names_lock = FreshNames(), lock_freed_by_fork()
# Lets a `NetDef` from `Net.Proto()` be traced back to the lines that built it.
_nets_by_proto: "weakref.WeakValueDictionary[int, Ledger]" = weakref.WeakValueDictionary()
# Tells whether a net was made before or after a blob got its value.
clock = itertools.count()


class Owner(Protocol):
    """What a net knows of the model that it belongs to."""

    # Its `get(name)` is a parameter's row, or None.
    table: Any

    def guard(self, net: NetDef) -> Callable[[], None]:
        """A function that raises if the net must not run as things stand."""


class Ledger:
    def __init__(self, name_or_proto: str | NetDef, inplace: bool = False) -> None:
        self._made_at = next(clock)
        self._owner: Owner | None = None
        # The blobs of operators from other nets: each with its row, or None if it had no model.
        self._joined: dict[str, Any] = {}
        self._origins = Origins()
        if isinstance(name_or_proto, NetDef):
            self._origins.absorb(origins_of(name_or_proto))
            self._proto = name_or_proto if inplace else NetDef()
            if not inplace:
                self._proto.CopyFrom(name_or_proto)
        else:
            self._proto = NetDef(name=name_or_proto)
        with _net_names_lock:
            self._proto.name = _net_names.claim(self._proto.name)
        # Each blob's last writer, or None for an external input that nothing writes.
        self._known: dict[str, OperatorDef | None] = {}
        self._declared_inputs: set[str] = set()
        # False once `Proto()` has handed the net out for editing.
        self._known_is_current = False
        self._name_counts: Counter[str] = Counter()
        # Names from `NextBlob`, which no operator may have written yet.
        self._reserved: set[str] = set()
        _nets_by_proto[id(self._proto)] = self

    def Name(self) -> str:
        """The net's name."""
        return self._proto.name

    def __str__(self) -> str:
        return self.Name()

    def Proto(self) -> NetDef:
        """The `NetDef` itself, which may be edited in place."""
        self._known_is_current = False
        return self._proto

    @property
    def _net(self) -> NetDef:
        """Caffe2's own attribute, to which scripts assign a net that they have rewritten."""
        return self.Proto()

    @_net.setter
    def _net(self, proto: NetDef) -> None:
        if proto is not self._proto:
            self._origins.absorb(origins_of(proto))
            _nets_by_proto.pop(id(self._proto), None)
            _nets_by_proto[id(proto)] = self
        self._proto, self._known_is_current = proto, False

    def _join(self, net: "Ledger | NetDef") -> None:
        owner, inner = owner_of(net), joined_blobs(net)
        for op in all_operators(definition_of(net)):
            for name in (*op.input, *op.output):
                row = (owner.table.get(name) if owner else None) or inner.get(name)
                if row or owner is None or name in inner:
                    self._joined[name] = row or self._joined.get(name)

    def _reference(self, blob: Blob) -> BlobReference:
        return BlobReference(blob, cast("Net", self))

    def _defined(self) -> dict[str, OperatorDef | None]:
        if not self._known_is_current:
            self._declared_inputs = set(self._proto.external_input)
            self._known = dict.fromkeys(self._proto.external_input)
            self._known |= {name: op for op in self._proto.op for name in op.output}
            self._known_is_current = True
        return self._known

    def _append(self, definition: OperatorDef) -> None:
        defined = self._defined()
        self.AddExternalInputs(*(name for name in definition.input if name and name not in defined))
        self._proto.op.append(definition)
        defined |= dict.fromkeys(definition.output, self._proto.op[-1])

    def BlobIsDefined(self, blob: Blob) -> bool:
        """Whether the blob is an external input or an operator's output."""
        return blob_name(blob) in self._defined()

    def UsesBlob(self, blob: Blob) -> bool:
        """Whether the blob is an operator's input or an external input."""
        return self.is_external_input(blob) or any(
            blob_name(blob) in definition.input for definition in self._proto.op
        )

    def UsedBlobNames(self) -> set[str]:
        """Every blob that the net reads, writes or declares."""
        proto = self._proto
        used = {name for op in proto.op for name in (*op.input, *op.output)}
        return {*used, *proto.external_input, *proto.external_output}

    def GetBlobRef(self, blob_name: Blob) -> BlobReference:
        """A reference to a blob that the net defines."""
        if not self.BlobIsDefined(blob_name):
            raise KeyError(f"Net {self.Name()!r} does not define the blob {str(blob_name)!r}.")
        return self._reference(blob_name)

    def NextName(self, prefix: str | None = None, output_id: int | None = None) -> str:
        """A blob name that is not in use yet."""
        if not prefix:
            self._name_counts[""] += 1
            return f"{self.Name()}_blob_{self._name_counts[''] - 1}"
        base, suffix = f"{self.Name()}/{prefix}", "" if output_id is None else f":{output_id}"
        name = base + suffix
        wish = ScopedName(name)
        while self.BlobIsDefined(ScopedName(name)):
            self._name_counts[wish] += 1
            name = f"{base}_{self._name_counts[wish] + 1}{suffix}"
        return name

    def NextBlob(self, prefix: Blob = "unnamed") -> BlobReference:
        """Reserve a new blob: `prefix`, or else `prefix_auto_0` and so on. Scopes do not apply."""
        numbered = (f"{prefix}_auto_{number}" for number in itertools.count())
        name = next(
            name
            for name in itertools.chain([str(prefix)], numbered)
            if name not in self._reserved and not self.BlobIsDefined(name)
        )
        self._reserved.add(name)
        return self._reference(name)

    def NextScopedBlob(self, prefix: str = "unnamed") -> BlobReference:
        """`NextBlob` inside the current name scope."""
        return self.NextBlob(ScopedName(prefix))

    def AddExternalInput(self, *inputs: Blob) -> Any:
        """Declare blobs that come from outside. Returns a reference, or a list of them."""
        references = self.AddExternalInputs(*inputs)
        return references[0] if len(references) == 1 else references

    def AddExternalInputs(self, *inputs: Blob) -> list[BlobReference]:
        """Declare blobs that come from outside. Name scopes do not apply."""
        for name in map(blob_name, inputs):
            self._defined().setdefault(name)
            if name not in self._declared_inputs:
                self._declared_inputs.add(name)
                self._proto.external_input.append(name)
        return list(map(self._reference, inputs))

    def AddScopedExternalInputs(self, *inputs: Blob) -> list[BlobReference]:
        """`AddExternalInputs` inside the current name scope."""
        return self.AddExternalInputs(*map(ScopedBlobReference, inputs))

    def AddExternalOutput(self, *outputs: Blob) -> None:
        """Declare the blobs that are the net's results."""
        for name in map(blob_name, outputs):
            if name not in self._defined():
                hint = did_you_mean(name, self._defined())
                raise BlobError(f"Net {self.Name()!r} has no blob {name!r} to output.{hint}")
            self._proto.external_output.append(name)

    AddExternalOutputs = AddExternalOutput

    def AddScopedExternalOutputs(self, *outputs: Blob) -> None:
        """`AddExternalOutput` inside the current name scope."""
        self.AddExternalOutput(*map(ScopedBlobReference, outputs))

    def is_external_input(self, blob: Blob) -> bool:
        """Whether the blob is declared to come from outside."""
        return blob_name(blob) in self._proto.external_input

    @property
    def external_inputs(self) -> list[BlobReference]:
        return list(map(self._reference, self._proto.external_input))

    @property
    def external_outputs(self) -> list[BlobReference]:
        return list(map(self._reference, self._proto.external_output))


def ledger_of(net: Ledger | NetDef) -> Ledger | None:
    """The net itself, or the one whose `Proto()` it is."""
    return net if isinstance(net, Ledger) else _nets_by_proto.get(id(net))


def origins_of(net: Ledger | NetDef) -> Origins:
    """The lines that built a net, as far as they are known."""
    built = ledger_of(net)
    return Origins() if built is None else built._origins


def owner_of(net: Ledger | NetDef) -> Owner | None:
    built = ledger_of(net)
    return None if built is None else built._owner


def hand_over(net: Ledger, owner: Owner) -> None:
    """Make a net a model's. The operators that it has already count as joined."""
    if net._owner is None or net._owner.table is not owner.table:
        net._join(net)
        net._owner = net._owner or owner


def joined_blobs(net: Ledger | NetDef) -> dict[str, Any]:
    built = ledger_of(net)
    return {} if built is None else built._joined


def made_at(net: Ledger) -> int:
    return net._made_at


def definition_of(net: Ledger | NetDef) -> NetDef:
    """A net's `NetDef`, to be read and not edited."""
    return net._proto if isinstance(net, Ledger) else net


def writer(net: Ledger, blob: Blob) -> OperatorDef | None:
    """The last operator that writes a blob."""
    return net._defined().get(blob_name(blob))
