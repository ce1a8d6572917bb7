"""One net in one workspace: a snapshot of its definition, and its cache of plans."""

from collections.abc import Callable, Collection
from typing import Any

import torch

from brew.errors import BlobError, did_you_mean
from brew.ops.base import Blobs
from brew.ops.provenance import Origins
from brew.ops.spec import Spec
from brew.proto.caffe2_pb2 import DeviceOption, NetDef, OperatorDef
from brew.runtime.blobs import Unavailable
from brew.runtime.interpreter import interpret
from brew.runtime.plan import Plan
from brew.runtime.program import Program, build_program, by_device_option
from brew.runtime.randomness import Stream, process_stream

# Each plan owns its buffers, so this also bounds memory when input shapes keep changing.
MOST_PLANS = 4


class Executor:
    """Also the `Host` of its operators."""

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
        self._origins, self._streams, self._planned, self._device = (
            origins,
            streams,
            planned,
            device,
        )
        self._nested: dict[int, tuple[NetDef, Program]] = {}
        self.program = self._build(self.definition, device)
        self._input_names = list(self.program.inputs)
        self._keep = None if keep is None else {*keep, *net.external_output}
        known = [*self.program.results, *self.program.inputs]
        for name in sorted(set(keep or ()).difference(known)):
            raise BlobError(
                f"keep lists {name!r}, but net {net.name!r} has no such blob."
                + did_you_mean(name, known)
            )
        # The most recently used comes first.
        self._plans: list[tuple[list[Any], Plan]] = []

    def _build(self, net: NetDef, device: torch.device | None) -> Program:
        place: Callable[[OperatorDef], torch.device] = (
            by_device_option if device is None else lambda _: device
        )
        return build_program(net, self._origins, self, place)

    def is_of(self, net: NetDef) -> bool:
        return self.definition == _with_inherited_devices(net)

    def run(self, blobs: Blobs) -> None:
        if not self._planned:
            interpret(self.program, blobs)
            return
        inputs = list(map(blobs.get, self._input_names))
        self._plan_for(inputs, blobs).run(inputs, blobs)

    def _plan_for(self, inputs: list[Any], blobs: Blobs) -> Plan:
        key = [
            (blob.shape, blob.dtype, blob.device)
            if type(blob) is torch.Tensor
            else _other_key(blob)
            for blob in inputs
        ]
        for index, (known, plan) in enumerate(self._plans):
            if known == key and plan.still_holds(blobs):
                if index:
                    self._plans.insert(0, self._plans.pop(index))
                return plan
        plan = Plan(
            self._build(self.definition, self._device), blobs, self._keep, self.definition.name
        )
        self._plans = [(key, plan), *self._plans[: MOST_PLANS - 1]]
        return plan

    def random_key(self, seed: int | None) -> int:
        stream = process_stream if seed is None else self._streams.setdefault(seed, Stream(seed))
        return stream.next_key()

    def runner(self, net: NetDef, device: torch.device) -> Callable[[Blobs], None]:
        if id(net) not in self._nested:
            # The net is held too, so that its id is not used again.
            inherited = _with_inherited_devices(net, self.definition.device_option)
            self._nested[id(net)] = net, self._build(inherited, device)
        program = self._nested[id(net)][1]
        return lambda blobs: interpret(program, blobs)


def _other_key(blob: Any) -> Any:
    return None if blob is None or isinstance(blob, Unavailable) else Spec.of(blob)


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
