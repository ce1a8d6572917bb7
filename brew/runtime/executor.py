"""One net in one workspace: a snapshot of its definition, and the stages that run it."""

from collections.abc import Callable, Collection

import torch

from brew.ops.base import Blobs
from brew.ops.provenance import Origins
from brew.proto.caffe2_pb2 import DeviceOption, NetDef, OperatorDef
from brew.runtime.blobs import expect_listed_blobs
from brew.runtime.calls import Record
from brew.runtime.collection import without_collection
from brew.runtime.program import Program, build_program, by_device_option
from brew.runtime.randomness import Stream, process_stream
from brew.runtime.stages import InterpretedStage, stages_of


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
    ) -> None:
        self.definition = _with_inherited_devices(net)
        self.host = _Host(self.definition.device_option, origins, streams)
        self.program = self.host.build(self.definition, device)
        known = [*self.program.results, *self.program.inputs]
        expect_listed_blobs("keep", keep or (), f"net {net.name!r}", known)
        promised = None if keep is None else {*keep, *net.external_output}
        self._stages = (
            stages_of(self.program, promised) if planned else [InterpretedStage(self.program)]
        )

    def is_of(self, net: NetDef) -> bool:
        return self.definition == _with_inherited_devices(net)

    def run(self, blobs: Blobs, record: Record | None = None) -> None:
        for stage in self._stages:
            stage(blobs, record)

    @property
    def working_bytes(self) -> int:
        return sum(stage.working_bytes for stage in self._stages)


class _Host:
    """What operators hold on to. It does not lead to the plans, which so go with the executor."""

    def __init__(self, option: DeviceOption, origins: Origins, streams: dict[int, Stream]) -> None:
        self._option, self._origins, self._streams = option, origins, streams
        self._nested: dict[int, tuple[NetDef, Program]] = {}

    def build(self, net: NetDef, device: torch.device | None) -> Program:
        place: Callable[[OperatorDef], torch.device] = (
            by_device_option if device is None else lambda _: device
        )
        return build_program(net, self._origins, self, place)

    def random_key(self, seed: int | None) -> int:
        stream = process_stream if seed is None else self._streams.setdefault(seed, Stream(seed))
        return stream.next_key()

    def runner(self, net: NetDef, device: torch.device) -> Callable[[Blobs], None]:
        if id(net) not in self._nested:
            # The net is held too, so that its id is not used again.
            inherited = _with_inherited_devices(net, self._option)
            self._nested[id(net)] = net, self.build(inherited, device)
        program = self._nested[id(net)][1]
        return InterpretedStage(program)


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
