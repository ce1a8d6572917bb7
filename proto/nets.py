"""Questions about a `NetDef` that need no knowledge of its operators."""

import itertools
from collections.abc import Iterable, Iterator

from google.protobuf.text_format import ParseError

from brew.errors import FileFormatError
from brew.proto.caffe2_pb2 import Argument, NetDef, OperatorDef
from brew.proto.limits import limits, too_deep
from brew.proto.text import net_from_text


def read_from_outside(net: NetDef) -> list[str]:
    """The blobs that the net reads before it writes them, whatever `external_input` says."""
    read: dict[str, None] = {}
    written: set[str] = set()
    for op in net.op:
        read |= dict.fromkeys(name for name in op.input if name and name not in written)
        written.update(op.output)
    return list(read)


def nested_nets(definition: OperatorDef) -> Iterator[NetDef]:
    """The nets in an operator's arguments. To edit them, call `decode_step_nets` first."""
    for argument in definition.arg:
        if argument.HasField("n"):
            yield argument.n
        elif _is_text_net(definition, argument):
            yield _decoded(argument)
        yield from argument.nets


def _is_text_net(definition: OperatorDef, argument: Argument) -> bool:
    """Until late 2017, Caffe2 stored step nets as text."""
    return (
        argument.HasField("s")
        and argument.name in ("step_net", "backward_step_net")
        and definition.type in ("RecurrentNetwork", "RecurrentNetworkGradient")
    )


def _decoded(argument: Argument) -> NetDef:
    try:
        return net_from_text(argument.s.decode())
    except (ParseError, ValueError) as error:
        reason = f"is no net: read as text, it fails at {error!s:.200}"
    except RecursionError:
        reason = f"is refused: {too_deep()}"
    raise FileFormatError(f"The argument {argument.name} of a recurrent network {reason}.")


def decode_step_nets(definition: OperatorDef) -> None:
    """Edit an operator so that it holds nets where it held their text."""
    for argument in [each for each in definition.arg if _is_text_net(definition, each)]:
        if argument.s and not argument.HasField("n"):
            argument.n.CopyFrom(_decoded(argument))
        argument.ClearField("s")
        # Empty text stood for no backward net.
        if not argument.HasField("n"):
            definition.arg.remove(argument)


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
    """A copy that can be edited at any depth."""
    copy = NetDef()
    copy.CopyFrom(net)
    for each in all_nets(copy):
        for definition in each.op:
            decode_step_nets(definition)
    return copy


def is_forward(op: OperatorDef) -> bool:
    return not op.is_gradient_op and not any("_autogen_grad" in name for name in op.output)


def forward_part(net: NetDef) -> NetDef:
    """The operators before the first that belongs to a gradient."""
    return NetDef(name=net.name, op=itertools.takewhile(is_forward, net.op))
