"""One net in one workspace: a snapshot of its definition, and the stages that run it."""

import functools
from collections.abc import Callable, Collection

import torch

from brew.graph.unfetched import kept_of
from brew.ops.base.operator import CPU, Blobs
from brew.ops.base.provenance import Origins
from brew.ops.base.signals import HeldSignals
from brew.ops.base.unread import warn_of_lost_settings
from brew.ops.devices.faults import raise_pending_for
from brew.ops.fused.finite import ExpectFinite
from brew.ops.math.alias import Aliases
from brew.plan.aliasing import Stages
from brew.plan.blobs import expect_listed_blobs
from brew.plan.collection import without_collection
from brew.plan.program import Node, Program, Value, build_program, by_device_option
from brew.plan.running import Record, Stage
from brew.plan.stages import InterpretedStage, stages_of
from brew.proto.caffe2_pb2 import DeviceOption, NetDef, OperatorDef
from brew.runtime.declared import DeclaredInputs
from brew.runtime.moments import make_floats, moments_of
from brew.runtime.randomness import Stream, process_stream


class Executor:
    @without_collection()
    def __init__(
        self,
        net: NetDef,
        origins: Origins,
        streams: dict[int, Stream],
        *,
        keep: Collection[str] | None = None,
        planned: bool = True,
        device: torch.device | None = None,
        aliases: Aliases | None = None,
        finite: Collection[str] = (),
    ) -> None:
        self.definition = _with_inherited_devices(net)
        self._aliases = Aliases() if aliases is None else aliases
        self.host = _Host(self.definition.device_option, origins, streams, self._aliases)
        self.program = self.host.build(self.definition, device)
        warn_of_lost_settings(net)
        known = [*self.program.results, *self.program.inputs]
        expect_listed_blobs("keep", keep or (), f"net {net.name!r}", known)
        expect_listed_blobs("finite", finite, f"net {net.name!r}", self.program.results)
        self.origins = origins
        # The blob of `finite` at which the last run has stopped, if any.
        self.not_finite: list[str] = []
        for name in finite:
            self._check_finite(self.program.results[name])
        self._declared = DeclaredInputs(net, origins, self.program.inputs)
        self._moments = moments_of(self.program)
        keep = kept_of(net, self.program.results) if keep is None else keep
        promised = None if keep is None else {*keep, *net.external_output}
        # Only a GPU's plan can hold back its updates while a bad index waits to be reported.
        operators = (node.operator for node in self.program.nodes)
        self._reports = not planned or all(x.device == CPU or x.stands_alone for x in operators)
        cut = functools.partial(stages_of, keep=promised) if planned else _interpreted
        self._stages = Stages(self.program, self._aliases, cut)
        self._has_state = not self.program.inputs.keys().isdisjoint(self.program.results)

    def _check_finite(self, value: Value) -> None:
        nodes, check = self.program.nodes, ExpectFinite(value.name, self.not_finite)
        at = next(at for at, node in enumerate(nodes) if value in node.outputs)
        check.host, check.device = self.host, nodes[at].operator.device
        nodes.insert(
            at + 1, Node(check, [value], [], check.definition, nodes[at].origin, nodes[at].net_name)
        )

    def is_of(self, net: NetDef) -> bool:
        return self.definition == _with_inherited_devices(net)

    def run(self, blobs: Blobs, record: Record | None = None) -> None:
        self._declared.check(blobs)
        make_floats(blobs, self._moments)
        if self._reports:
            raise_pending_for(map(blobs.get, self.program.inputs))
        if self._aliases.groups:
            self._aliases.forget_all_but_tensors(blobs)
        if not self._has_state:
            self._stages.run(blobs, record)
            return
        # An interrupt between two updates would leave weights and moments of different steps.
        with HeldSignals():
            self._stages.run(blobs, record)

    @property
    def working_bytes(self) -> int:
        return sum(stage.working_bytes for stage in self._stages)


def _interpreted(program: Program) -> list[Stage]:
    return [InterpretedStage(program)]


class _Host:
    """What operators hold on to. It does not lead to the plans, which so go with the executor."""

    def __init__(
        self, option: DeviceOption, origins: Origins, streams: dict[int, Stream], aliases: Aliases
    ) -> None:
        self._option, self._origins, self._streams = option, origins, streams
        self._aliases = aliases
        self._nested: dict[int, tuple[NetDef, Program]] = {}
        self._runners: dict[int, Stages] = {}

    def build(self, net: NetDef, device: torch.device | None) -> Program:
        place: Callable[[OperatorDef], torch.device] = (
            by_device_option if device is None else lambda _: device
        )
        return build_program(net, self._origins, self, place)

    def random_key(self, seed: int | None) -> int:
        stream = process_stream if seed is None else self._streams.setdefault(seed, Stream(seed))
        return stream.next_key()

    def nested(self, net: NetDef, device: torch.device) -> Program:
        if id(net) not in self._nested:
            # The net is held too, so that its id is not used again.
            inherited = _with_inherited_devices(net, self._option)
            self._nested[id(net)] = net, self.build(inherited, device)
        return self._nested[id(net)][1]

    def runner(
        self, net: NetDef, device: torch.device, *, in_workspace: bool = False
    ) -> Callable[[Blobs], None]:
        if id(net) not in self._runners:
            aliases = self._aliases if in_workspace else None
            self._runners[id(net)] = Stages(self.nested(net, device), aliases, _interpreted)
        return self._runners[id(net)].run


def _with_inherited_devices(net: NetDef, outer: DeviceOption | None = None) -> NetDef:
    """A copy in which each operator has its net's device and seed, unless it has its own."""
    copy = NetDef(device_option=outer)
    copy.MergeFrom(net)
    if copy.device_option.ByteSize():
        for definition in copy.op:
            own = definition.device_option.SerializeToString()
            definition.device_option.CopyFrom(copy.device_option)
            definition.device_option.MergeFromString(own)
    return copy
