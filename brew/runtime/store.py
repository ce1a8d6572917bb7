"""`Workspace`: named blobs, and the nets that have been created over them."""

import weakref
from collections import ChainMap
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from typing import Any, cast

import numpy as np
import torch

from brew.autodiff.naming import FreshNames
from brew.errors import BlobError, BrewError, OperatorError, did_you_mean
from brew.graph.blob import Blob, blob_names
from brew.graph.net import Net, definition_of, ledger_of, origins_of
from brew.graph.operators import origin_of_loose
from brew.ops.base.operator import CPU, Blobs
from brew.ops.base.provenance import Origins
from brew.ops.base.reading import Unavailable, read_blob
from brew.ops.data.root_folder import ROOT_FOLDER
from brew.ops.devices.faults import raise_pending_for
from brew.ops.math.alias import Aliases
from brew.plan.blobs import from_blob, to_blob
from brew.plan.interpreter import interpret
from brew.proto.caffe2_pb2 import BlobProto, NetDef, OperatorDef
from brew.proto.files import parse_net
from brew.proto.limits import too_deep
from brew.proto.nets import nested_too_deep
from brew.proto.reader import DBReader
from brew.proto.tensors import NUMPY_DTYPES, array_to_tensor_proto
from brew.runtime.executor import Executor
from brew.runtime.not_finite import explained
from brew.runtime.once import RecentNets
from brew.runtime.randomness import Stream, process_stream
from brew.runtime.readers import hand_over, openers
from brew.runtime.refeeding import Refeeding
from brew.runtime.sources import Sources

AnyNet = Net | NetDef | bytes

_NUMBERS = frozenset(NUMPY_DTYPES.values())
_EMPTY = Unavailable("was created but never given a value. Feed it with workspace.FeedBlob.")


def shallow_enough(net: AnyNet) -> Net | NetDef:
    """`as_net`, for a net that is about to be copied, which protobuf fails at if it is deep."""
    net = as_net(net)
    if nested_too_deep(definition_of(net).op):
        raise OperatorError(f"Net {definition_of(net).name!r} is refused: {too_deep()}.")
    return net


def as_net(net: AnyNet) -> Net | NetDef:
    if isinstance(net, bytes):
        return parse_net(net)
    if not isinstance(net, Net | NetDef):
        hint = " Pass model.net or model.param_init_net." * hasattr(net, "param_init_net")
        raise TypeError(f"Expected a Net, a NetDef or its bytes, not {type(net).__name__}.{hint}")
    return net


def net_name(net: Net | NetDef | str) -> str:
    return net if isinstance(net, str) else definition_of(as_net(net)).name


class _Inherited(ChainMap[str, Any]):
    """A child's own blobs, then its parent's, which are updated where they are."""

    def __setitem__(self, name: str, blob: Any) -> None:
        own, parent = self.maps
        (parent if name in parent and name not in own else own)[name] = blob


class Workspace:
    def __init__(self, blobs: Blobs | None = None, root_folder: str = ".") -> None:
        self.blobs: Blobs = {} if blobs is None else blobs
        self.root_folder = root_folder
        self.nets: dict[str, Executor] = {}
        # Nets that `create_net` may replace without being told to.
        self.replaceable: set[str] = set()
        # The streams of operators that have a `random_seed`, by that seed.
        self.streams: dict[int, Stream] = {}
        # From a checkpoint, for operators that open a database themselves, by their first output.
        self._resumed: dict[str, DBReader] = {}
        self.aliases, self.sources = Aliases(), Sources()
        self._refeeding, self._recent = Refeeding(), RecentNets()
        # What the models of created nets check before each run.
        self._guards: weakref.WeakKeyDictionary[Executor, Callable[[], None]] = (
            weakref.WeakKeyDictionary()
        )

    def child(self) -> "Workspace":
        """A workspace that shares this one's blobs, and keeps new ones to itself."""
        child = Workspace(cast(Blobs, _Inherited({}, self.blobs)), self.root_folder)
        child.streams = self.streams
        child.aliases = Aliases(self.aliases.groups.values())
        return child

    def create_blob(self, name: str) -> None:
        self.blobs.setdefault(name, _EMPTY)

    def has_value(self, name: str) -> bool:
        with suppress(BlobError):
            return name in self.blobs and read_blob(self.blobs, name) is not None
        return False

    def feed(self, name: str, value: Any, device: torch.device) -> None:
        is_plain = type(value) is np.ndarray and value.dtype in _NUMBERS and device == CPU
        if not is_plain or name in self.aliases.groups:
            self.aliases.store(self.blobs, name, to_blob(name, value, device))
        elif not self._refeeding.overwrites(self.blobs, name, value):
            self.blobs[name] = self._refeeding.fresh(name, value)
        self.sources.note_fed(name)

    def read(self, name: str) -> Any:
        """The blob itself, uncopied."""
        self._refeeding.forget(name)
        try:
            return read_blob(self.blobs, name)
        except BlobError as error:
            raise BlobError(f"The {error}") from None

    def set_aside(self, name: str) -> None:
        """Keep a blob for the model that owns it, since another is about to take the name."""
        source = self.sources[name]
        if (owner := source.net and source.net()) and self.has_value(name):
            self.sources.set_aside.setdefault(owner, {})[name] = source, self.read(name)

    def fetch(self, name: str) -> Any:
        if self.blobs.get(name) is _EMPTY:
            # As in Caffe2, a description: scripts fetch every blob to print or to save it.
            return f"{name}, an uninitialized blob".encode()
        return from_blob(name, self.read(name))

    def serialized(self, name: str, stored_as: str) -> bytes:
        if isinstance(held := self.read(name), bytes):
            return BlobProto(name=stored_as, type="std::string", content=held).SerializeToString()
        if not isinstance(array := self.fetch(name), np.ndarray):
            raise BlobError(f"Cannot serialize {array.decode()}.")
        tensor = array_to_tensor_proto(array, stored_as)
        return BlobProto(name=stored_as, type="Tensor", tensor=tensor).SerializeToString()

    def deserialize(self, name: str, serialized: bytes, device: torch.device) -> None:
        proto = BlobProto.FromString(serialized)
        if proto.type not in ("Tensor", "std::string"):
            raise BlobError(f"Cannot feed {name!r} from a blob of type {proto.type!r}.")
        self.feed(name, proto.tensor if proto.type == "Tensor" else proto.content, device)

    def create_net(
        self,
        net: AnyNet,
        overwrite: bool = False,
        keep: Blob | Iterable[Blob] | None = None,
        planned: bool = True,
        finite: Blob | Iterable[Blob] = (),
    ) -> Executor:
        net = shallow_enough(net)
        definition = definition_of(net)
        if (
            definition.name in self.nets
            and not overwrite
            and definition.name not in self.replaceable
        ):
            raise BrewError(
                f"The workspace already has a net called {definition.name!r}. "
                "To replace it, pass overwrite=True to CreateNet."
            )
        names = None if keep is None else blob_names(keep)
        executor = self._executor(
            net, self.streams, keep=names, planned=planned, finite=blob_names(finite)
        )
        hand_over(self._resumed, executor)
        self.nets[definition.name] = executor
        self.replaceable.discard(definition.name)
        # As in Caffe2, `HasBlob` and `Blobs` know a net's results before it has run.
        pending = Unavailable(f"has no value until net {definition.name!r} has run.")
        for name in executor.program.results:
            if name not in executor.program.inputs:
                self.blobs.setdefault(name, pending)
        return executor

    def _executor(self, net: Net | NetDef, streams: dict[int, Stream], **options: Any) -> Executor:
        executor = Executor(
            definition_of(net), origins_of(net), streams, aliases=self.aliases, **options
        )
        self.guard(executor, net)
        return executor

    def guard(self, executor: Executor, net: Net | NetDef) -> None:
        """Let the model of `net`, if it has one, refuse each run of the executor made from it."""
        if (ledger := ledger_of(net)) and ledger.owner:
            self._guards[executor] = ledger.owner.guard(executor.definition)

    def adopt(self, net: NetDef) -> None:
        """Make way for a net that was loaded, when one of its name has been created here.

        If that is the same net it can be run on, or created again. If not, this one is renamed.
        """
        created = self.nets.get(net.name)
        if created is not None and created.is_of(net):
            self.replaceable.add(net.name)
        elif created is not None:
            net.name = FreshNames(self.nets).claim(net.name)

    def own_readers(self, net: NetDef) -> dict[str, DBReader]:
        """The readers that a created net's operators have opened, by their first outputs."""
        created = self.nets.get(net.name)
        found = {} if created is None else openers(created)
        opened = {name: each.opened for name, each in found.items() if each.opened is not None}
        return self._resumed | opened

    def resume_readers(self, readers: dict[str, DBReader]) -> None:
        """Make nets go on from what `own_readers` gave, whether they exist yet or not."""
        self._resumed = readers
        for executor in self.nets.values():
            hand_over(readers, executor)

    def created_net(self, net: Net | NetDef | str) -> Executor:
        name = net_name(net)
        if name not in self.nets:
            raise BrewError(
                f"The workspace has no net called {name!r}: call workspace.CreateNet first."
                + did_you_mean(name, self.nets)
            )
        return self.nets[name]

    def run_created(self, executor: Executor) -> None:
        if guard := self._guards.get(executor):
            guard()
        self.sources.runs += 1
        self._refeeding.note_run()
        outer, drawn = ROOT_FOLDER.set(self.root_folder), process_stream.drawn
        try:
            executor.run(self.blobs)
        except OperatorError:
            if executor.not_finite:
                raise explained(executor, self.blobs, drawn) from None
            raise
        finally:
            ROOT_FOLDER.reset(outer)

    def run_operator(self, definition: OperatorDef | bytes) -> None:
        if isinstance(definition, bytes):
            definition = OperatorDef.FromString(definition)
        if not isinstance(definition, OperatorDef):
            kind = type(definition).__name__
            raise TypeError(f"Expected an operator from core.CreateOperator, not {kind}.")
        net, origin = NetDef(op=[definition]), origin_of_loose(definition)
        if not self._ran_again(key := self._recent.key(net, origin)):
            origins = Origins()
            origins.record(definition, origin)
            executor = Executor(net, origins, {}, planned=False, aliases=self.aliases)
            self._run_first(net, executor, key)

    def run_once(self, net: AnyNet, device: torch.device | None = None) -> None:
        net = as_net(net)
        ledger, key = ledger_of(net), None
        if not (ledger and ledger.owner):
            key = self._recent.key(definition_of(net), (ledger and ledger.origins, device))
        if not self._ran_again(key):
            # New streams, so that a net with a `random_seed` gives the same values every time.
            executor = self._executor(shallow_enough(net), {}, planned=False, device=device)
            self._run_first(net, executor, key)

    def _run_first(self, net: Net | NetDef, executor: Executor, key: Hashable) -> None:
        with self.sources.noting(net, self.blobs):
            self.run_created(executor)
        self._recent.offer(key, executor)

    def _ran_again(self, key: Hashable) -> bool:
        if (executor := self._recent.get(key)) is None:
            return False
        if executor.program.results:
            self.run_created(executor)
            for name in executor.program.results:
                self.sources.note_fed(name)
        else:
            # It only fills queues, so no alias, guard or state needs looking after.
            raise_pending_for(map(self.blobs.get, executor.program.inputs))
            interpret(executor.program, self.blobs)
        return True
