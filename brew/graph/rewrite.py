"""Renaming the blobs of operators, and picking operators out of a net."""

from collections.abc import Callable, Collection, Iterable, Iterator

from brew.autodiff.naming import Forward
from brew.errors import BlobError, did_you_mean
from brew.proto.caffe2_pb2 import NetDef, OperatorDef
from brew.proto.nets import nested_nets

Rename = Callable[[str], str]


def all_operators(net: NetDef) -> Iterator[OperatorDef]:
    """A net's operators and those of the nets that they hold."""
    for definition in net.op:
        yield definition
        for nested in nested_nets(definition):
            yield from all_operators(nested)


def rename_blobs(definition: OperatorDef, rename: Rename) -> None:
    """Edit an operator, and the nets that it holds."""
    for names in (definition.input, definition.output, definition.control_input):
        names[:] = [name and rename(name) for name in names]
    # The net of a `Do` has names of its own, bound to the outer ones by position.
    if definition.type == "Do":
        return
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


def operators_between(
    net: NetDef, inputs: Collection[str], outputs: Collection[str], *, first_read: bool = False
) -> tuple[list[int], list[str]]:
    """The positions of the operators that lead from `inputs` to `outputs`, and what else they read.

    An input that the net reads from outside is its value on entry; any other is its last value.
    With `first_read` it is the value that is read first, so that what edits it in place stays.
    """
    forward = Forward(net, 0)
    for role, names in (("input", inputs), ("output", outputs)):
        for name in names:
            if name not in forward.latest:
                hint = did_you_mean(name, forward.latest)
                raise BlobError(f"Net {net.name!r} has no blob {name!r} to be an {role}.{hint}")
    entering = dict(forward.inputs)
    for step in reversed(forward.steps) if first_read else ():
        entering |= {value.name: value for value in step.inputs}
    given = {entering.get(name) or forward.latest[name] for name in inputs}
    needed = {forward.latest[name] for name in outputs} - given
    positions = []
    for step in reversed(forward.steps):
        if not needed.isdisjoint(step.outputs):
            needed.update(value for value in step.inputs if value not in given)
            positions.append(step.position)
    others = [name for name, value in forward.inputs.items() if name and value in needed]
    return positions[::-1], others


def unread_outputs(operators: Iterable[OperatorDef]) -> list[str]:
    unread: dict[str, None] = {}
    for definition in operators:
        for name in definition.input:
            unread.pop(name, None)
        unread |= dict.fromkeys(definition.output)
    return list(unread)
