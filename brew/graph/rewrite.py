"""Renaming the blobs of operators, and going through those of a net."""

from collections.abc import Callable, Iterator

from brew.ops.base.operator import is_registered
from brew.proto.caffe2_pb2 import NetDef, OperatorDef
from brew.proto.nets import decode_step_nets, nested_nets

Rename = Callable[[str], str]

# Most operators' later outputs are bookkeeping, such as a mask. Not so these.
_SEVERAL_RESULTS = frozenset({"Split", "SplitByLengths", "SoftmaxWithLoss", "TopK", "Moments"})


def all_operators(net: NetDef) -> Iterator[OperatorDef]:
    """A net's operators and those of the nets that they hold."""
    for definition in net.op:
        yield definition
        for nested in nested_nets(definition):
            yield from all_operators(nested)


def all_registered(*definitions: OperatorDef) -> bool:
    """Whether these operators exist, and all those that they hold."""
    return all(
        is_registered(op.type) and all(all_registered(*net.op) for net in nested_nets(op))
        for op in definitions
    )


def rename_blobs(definition: OperatorDef, rename: Rename) -> None:
    """Edit an operator, and the nets that it holds."""
    for names in (definition.input, definition.output, definition.control_input):
        names[:] = [name and rename(name) for name in names]
    # The net of a `Do` has names of its own, bound to the outer ones by position.
    if definition.type == "Do":
        return
    decode_step_nets(definition)
    for net in nested_nets(definition):
        rename_externals(net, rename)
        for inner in net.op:
            rename_blobs(inner, rename)
    if definition.type.startswith("RecurrentNetwork"):
        for argument in definition.arg:
            argument.strings[:] = [rename(name.decode()).encode() for name in argument.strings]
            if argument.name == "timestep":
                argument.s = rename(argument.s.decode()).encode()


def rename_externals(net: NetDef, rename: Rename) -> None:
    for names in (net.external_input, net.external_output):
        names[:] = map(rename, list(names))


def unread_outputs(net: NetDef, *, side_outputs: bool = False) -> list[str]:
    """What the net computes and does not go on to use."""
    unread: dict[str, None] = {}
    for op in net.op:
        for name in op.input:
            unread.pop(name, None)
        every = side_outputs or op.type in _SEVERAL_RESULTS
        unread |= dict.fromkeys(op.output if every else op.output[:1])
    return list(unread)
