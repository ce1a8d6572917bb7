"""Where in a net the gradients are summed, and which of them travel together."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

from brew.errors import BrewError
from brew.graph.blob import Blob, BlobReference, GradientSlice, blob_names, gradient_values
from brew.graph.net import Net, definition_of, writer
from brew.graph.placement import IsGPUDeviceType
from brew.model.helper import ModelHelper
from brew.proto.caffe2_pb2 import OperatorDef
from brew.train.splicing import Splice

BUCKET_MB = 4.0


@dataclass(frozen=True)
class Peers:
    """The processes that a net is built for."""

    size: int
    # Whether gradients are averaged. If not, the losses have been scaled down.
    average: bool = False
    bucket_mb: float = BUCKET_MB
    # The blob from `CreateCommonWorld`, unless they are the processes of the job.
    world: tuple[str, ...] = ()

    def broadcast(self, net: Net, blobs: Iterable[Blob]) -> None:
        """Append the operators that give every process the blobs of process 0."""
        splice = Splice(net)
        for name in blob_names(blobs) if self.size > 1 else ():
            source = writer(net, name) or OperatorDef()
            splice.add(len(splice.ops), source, "Broadcast", [*self.world, name], [name])
        splice.apply()

    def exchange(
        self, splice: Splice, start: int, like: OperatorDef, names: Sequence[str], **arguments: Any
    ) -> list[str]:
        """Start to sum blobs over the processes. Returns the inputs of the `WaitAllreduce`."""
        placed = like if like.HasField("device_option") else definition_of(splice.net)
        on_gpu = IsGPUDeviceType(placed.device_option.device_type)
        op_type = "NCCLAllreduce" if on_gpu else "Allreduce"
        transfer = splice.names.claim(f"{names[0]}_bucket")
        splice.add(start, like, op_type, [*self.world, *names], [transfer], bucket=1, **arguments)
        return [transfer, *names]


class _Item(NamedTuple):
    """A blob that can be sent from position `ready` on, and is needed at position `due`."""

    name: str
    ready: int
    due: int
    nbytes: int
    source: OperatorDef


def allreduce_gradients(
    model: ModelHelper, copies: Iterable[Sequence[BlobReference]], peers: Peers
) -> None:
    """Make the gradient of each parameter's first copy the sum over all copies and processes."""
    splice, groups = Splice(model.net), list(copies)
    finals = {
        name: _final_writer(splice, name)
        for group in groups
        for name in (str(gradient_values(model.param_to_grad[param])) for param in group)
    }
    backward = {*finals.values(), *(at for at, op in enumerate(splice.ops) if op.is_gradient_op)}
    items = []
    for group in groups:
        names = [str(gradient_values(model.param_to_grad[param])) for param in group]
        # The backward pass may yet read a gradient that it has finished, and needs its own share.
        ready = 1 + max(at for name in names for at in splice.users[name] if at in backward)
        source, due = splice.ops[finals[names[0]]], splice.next_use(names, ready)
        if isinstance(model.param_to_grad[group[0]], GradientSlice):
            _join_sparse(model, splice, group, source, due, peers)
            continue
        if len(names) > 1:
            splice.add(ready, source, "Sum", names, names[:1])
        items.append(_Item(names[0], ready, due, _nbytes(model, group[0]), source))
    _send(splice, items, peers, peers.average)


def share_computed(model: ModelHelper, params: Iterable[BlobReference], peers: Peers) -> None:
    """Keep in step those of the computed parameters that the net changes."""
    splice, items = Splice(model.net), []
    for param in params:
        writers = splice.writers[name := str(param)]
        if layers := [at for at in writers if splice.ops[at].type == "SpatialBN"]:
            source, ready = splice.ops[layers[-1]], layers[-1] + 1
            due = splice.next_use([name], ready)
            items.append(_Item(name, ready, due, _nbytes(model, param), source))
        elif writers and peers.size > 1:
            # Nothing says that a mean of this one makes sense: it may be a count or a maximum.
            source = splice.ops[writers[-1]]
            splice.add(len(splice.ops), source, "Broadcast", [*peers.world, name], [name])
    _send(splice, items, peers, average=True)


def _nbytes(model: ModelHelper, param: Blob) -> int:
    return 4 * (getattr(model.get_param_info(param), "size", None) or 0)


def _final_writer(splice: Splice, grad: str) -> int:
    """The last operator that computes a gradient, before an optimizer edits it in place."""

    def computes(position: int) -> bool:
        op = splice.ops[position]
        # A `Sum` adds up the uses of a shared parameter, and is not marked as a gradient.
        return op.is_gradient_op or op.type == "Sum" or grad not in op.input

    positions = list(itertools.takewhile(computes, splice.writers[grad]))
    if not positions:
        raise BrewError(f"No operator of net {splice.net.Name()!r} computes the gradient {grad!r}.")
    return positions[-1]


def _join_sparse(
    model: ModelHelper,
    splice: Splice,
    group: Sequence[BlobReference],
    source: OperatorDef,
    due: int,
    peers: Peers,
) -> None:
    if splice.writers[str(group[0])]:
        raise BrewError(
            f"The gradient of {str(group[0])!r} is sparse, so the model must be parallelized "
            "before it gets its optimizer."
        )
    parts = [
        str(part) for param in group for part in cast(GradientSlice, model.param_to_grad[param])
    ]
    # The indices get a new blob, since theirs is an input of the forward pass.
    joined = [splice.names.claim(f"{group[0]}_grad_all_indices"), parts[1]]
    inputs = [*peers.world, *parts]
    splice.add(due, source, "AllreduceSparse", inputs, joined, average=peers.average)
    grad = GradientSlice(*(BlobReference(name, model.net) for name in joined))
    model.param_to_grad[group[0]] = model.grad_map[group[0]] = grad


def _send(splice: Splice, items: Sequence[_Item], peers: Peers, average: bool) -> None:
    waits = []
    for bucket in _buckets(items, peers.bucket_mb * 2**20) if peers.size > 1 else ():
        names, like = [item.name for item in bucket], bucket[0].source
        inputs = peers.exchange(splice, bucket[-1].ready, like, names, average=average)
        waits.append((min(item.due for item in bucket), like, "WaitAllreduce", inputs, names))
    # Last, so that where a start and a wait fall together, nothing waits before it is started.
    for wait in waits:
        splice.add(*wait)
    splice.apply()


def _buckets(items: Sequence[_Item], limit: float) -> Iterator[list[_Item]]:
    bucket: list[_Item] = []
    for item in sorted(items, key=lambda item: item.ready):
        if bucket and (
            (sum(each.nbytes for each in bucket) >= limit and item.ready > bucket[-1].ready)
            or item.ready > min(each.due for each in bucket)
            or item.source.device_option != bucket[0].source.device_option
        ):
            yield bucket
            bucket = []
        bucket.append(item)
    if bucket:
        yield bucket
