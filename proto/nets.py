"""Questions about a `NetDef` that need no knowledge of its operators."""

import itertools
from collections.abc import Iterable, Iterator

from brew.proto.caffe2_pb2 import NetDef, OperatorDef
from brew.proto.limits import limits


def read_from_outside(net: NetDef) -> list[str]:
    """The blobs that the net reads before it writes them, whatever `external_input` says."""
    read: dict[str, None] = {}
    written: set[str] = set()
    for op in net.op:
        read |= dict.fromkeys(name for name in op.input if name and name not in written)
        written.update(op.output)
    return list(read)


def nested_nets(definition: OperatorDef) -> Iterator[NetDef]:
    """The nets in an operator's arguments."""
    for argument in definition.arg:
        if argument.HasField("n"):
            yield argument.n
        yield from argument.nets


def all_nets(net: NetDef) -> Iterator[NetDef]:
    """The net, and those inside it at any depth."""
    yield net
    for definition in net.op:
        for inner in nested_nets(definition):
            yield from all_nets(inner)


def nested_too_deep(definitions: Iterable[OperatorDef]) -> bool:
    level, depth = [net for op in definitions for net in nested_nets(op)], 1
    while level and depth <= limits.nesting:
        level = [inner for net in level for op in net.op for inner in nested_nets(op)]
        depth += 1
    return bool(level)


def copy_of_net(net: NetDef) -> NetDef:
    copy = NetDef()
    copy.CopyFrom(net)
    return copy


def forward_part(net: NetDef) -> NetDef:
    """The operators before the first that belongs to a gradient."""

    def is_forward(op: OperatorDef) -> bool:
        return not op.is_gradient_op and not any("_autogen_grad" in name for name in op.output)

    return NetDef(name=net.name, op=itertools.takewhile(is_forward, net.op))
