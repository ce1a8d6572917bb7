"""Copies of one model on several devices of one process, each in a name scope such as `gpu_0/`."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any

from brew.errors import BrewError
from brew.graph.blob import Blob, BlobReference, GradientSlice, gradient_values
from brew.graph.net import Net, definition_of, origins_of
from brew.graph.rewrite import rename_blobs
from brew.graph.scope import DeviceOption, DeviceScope, NameScope
from brew.model.helper import ModelHelper, all_parameters, table_of
from brew.proto.caffe2_pb2 import OperatorDef
from brew.train.batch_norm import normalises_batch
from brew.train.buckets import Peers, allreduce_gradients


@dataclass
class Replicas:
    """The first device's copy is the one that is saved, and that the others follow."""

    model: ModelHelper
    devices: list[int]
    device_type: int
    prefix: str
    peers: Peers

    def name(self, device: int, blob: Blob = "") -> str:
        return f"{self.prefix}_{device}/{blob}"

    @property
    def first(self) -> str:
        return self.name(self.devices[0])

    def on(self, device: int) -> AbstractContextManager[None]:
        return DeviceScope(DeviceOption(self.device_type, device))

    @contextmanager
    def inside(self, device: int) -> Iterator[None]:
        with self.on(device), NameScope(self.name(device).removesuffix("/")):
            yield

    def for_each(self, build: Callable[[ModelHelper], Any]) -> dict[int, Any]:
        results = {}
        for device in self.devices:
            with self.inside(device):
                results[device] = build(self.model)
        return results

    def unscoped(self, blob: Blob) -> str | None:
        """A blob's name within its copy, or None if it belongs to no copy."""
        scope, _, name = str(blob).partition("/")
        return name if f"{scope}/" in map(self.name, self.devices) else None

    def copies(self, blob: Blob) -> list[BlobReference]:
        """A blob's name on each device in turn."""
        inner = self.unscoped(blob)
        names = [blob] if inner is None else [self.name(at, inner) for at in self.devices]
        return list(map(BlobReference, names))

    def groups(self, blobs: Iterable[Blob]) -> list[list[BlobReference]]:
        """The blobs, with those that are copies of each other together."""
        given = dict.fromkeys(blobs)
        groups = (tuple(copy for copy in self.copies(blob) if copy in given) for blob in given)
        return list(map(list, dict.fromkeys(groups)))

    def device_of(self, blob: Blob) -> int:
        return next(at for at in self.devices if str(blob).startswith(self.name(at)))

    def spread(self, net: Net, groups: Iterable[Sequence[Blob]]) -> None:
        """Append the operators that give each blob's other copies the value of its first."""
        for first, *others in (map(BlobReference, group) for group in groups):
            for other in others:
                with self.on(self.device_of(other)):
                    net.Copy(first, other)

    def synchronise(self, net: Net, groups: Sequence[Sequence[Blob]]) -> None:
        """`spread`, from the first copy of the first process."""
        self.peers.broadcast(net, [group[0] for group in groups])
        self.spread(net, groups)

    def sum_gradients(self, *, use_nccl: bool, shared: bool) -> None:
        """With `shared`, only the first copy gets the sum."""
        model, groups = self.model, self.groups(self.model.param_to_grad)
        grads = model.param_to_grad
        if len(self.devices) * self.peers.size == 1:
            return
        rest, whole = [], use_nccl and self.peers.size == 1 and not self.peers.world
        for group in groups:
            if whole and isinstance(grads[group[0]], BlobReference):
                names = [grads[param] for param in group]
                with self.on(self.devices[0]):
                    model.net.NCCLAllreduce(names, names)
            else:
                rest.append(group)
        allreduce_gradients(model, rest, self.peers)
        # An operator leaves its outputs on one device, so the other copies fetch theirs.
        for first, *others in () if shared else groups:
            total = grads[first]
            self.spread(model.net, [[gradient_values(grads[each]) for each in (first, *others)]])
            if isinstance(total, GradientSlice):
                for param in others:
                    own = BlobReference(gradient_values(grads[param]), model.net)
                    grads[param] = model.grad_map[param] = GradientSlice(total.indices, own)

    def share_parameters(self) -> None:
        """Make all copies read the first one's trained parameters, and drop their own."""
        model = self.model
        firsts = {str(p): str(first) for first, *rest in self.groups(model.params) for p in rest}
        dropped = set(firsts)
        for name in firsts:
            info = table_of(model).pop(name)
            dropped.update(map(str, (info.blob_copy or {}).values()))
            model.param_to_grad.pop(info.blob, None)
        init = model.param_init_net.Proto()
        for position in reversed(range(len(init.op))):
            if dropped.intersection(init.op[position].output):
                del init.op[position]
        for net in (model.net, model.param_init_net):
            origins, proto = origins_of(net), net.Proto()
            for op, origin in zip(proto.op, origins.of(proto.op), strict=True):
                rename_blobs(op, lambda name: firsts.get(name, name))
                origins.record(op, origin)
            proto.external_input[:] = [name for name in proto.external_input if name not in dropped]

    def align_batch_norms(self, starts: Sequence[int]) -> None:
        """Reorder the copies' operators, which begin at `starts`, to reach each layer together."""
        ops = self.model.net.Proto().op
        ends = [*starts[1:], len(ops)]
        stretches = [_stretches(ops[start:end]) for start, end in zip(starts, ends, strict=True)]
        if len(set(map(len, stretches))) > 1:
            raise BrewError("combine_spatial_bn needs the same SpatialBN layers on every device.")
        aligned = [
            op.SerializeToString()
            for turn in zip(*stretches, strict=True)
            for part in turn
            for op in part
        ]
        del ops[starts[0] :]
        ops.extend(map(OperatorDef.FromString, aligned))

    def filled(self) -> list[list[BlobReference]]:
        """The copies of every parameter, and of every other tensor that `param_init_net` makes."""
        made = (
            name
            for op in definition_of(self.model.param_init_net).op
            # Readers, queues, counters and mutexes are no tensors.
            if not op.type.startswith("Create") and not op.type.endswith("Create")
            for name in op.output
            if self.unscoped(name) is not None
        )
        parameters = (info.name for info in all_parameters(self.model))
        return self.groups(itertools.chain(parameters, made))


def _stretches(ops: Iterable[OperatorDef]) -> list[list[OperatorDef]]:
    """Each batch normalisation on its own, and the runs of operators around them."""
    stretches: list[list[OperatorDef]] = [[]]
    for op in ops:
        if normalises_batch(op):
            stretches += [[op], []]
        else:
            stretches[-1].append(op)
    return stretches
