"""Which blobs operators and nets touch, counting those that they reach by name."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from brew.errors import OperatorError
from brew.ops.base.arguments import MissingArgument
from brew.ops.base.operator import WorkspaceOperator, instantiate, is_registered, operator_class
from brew.proto.arguments import listed_strings
from brew.proto.caffe2_pb2 import NetDef, OperatorDef
from brew.proto.limits import too_deep
from brew.proto.nets import nested_nets, nested_too_deep


class Access(NamedTuple):
    # The blobs whose earlier values may be read.
    reads: Sequence[str]
    writes: Sequence[str]
    # Those of `writes` that some runs leave as they were.
    optional: Sequence[str] = ()

    @property
    def certain(self) -> set[str]:
        return set(self.writes).difference(self.optional)


class NestingOperator(WorkspaceOperator):
    """Base of operators that run nets on the workspace. `setup` sets `self.access`."""

    def setup(self) -> None:
        self.access: Access
        check_depth(self.definition)

    def reads(self) -> Sequence[str]:
        return self.access.reads

    def writes(self) -> Sequence[str]:
        return self.access.writes


def unique(*groups: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(name for group in groups for name in group))


def operator_access(definition: OperatorDef) -> Access:
    name = definition.type
    if is_registered(name) and issubclass(operator_class(name), WorkspaceOperator):
        with suppress(MissingArgument):
            operator = instantiate(definition)
            if isinstance(operator, NestingOperator):
                return operator.access
            assert isinstance(operator, WorkspaceOperator)
            return Access(operator.reads(), operator.writes())
    # An empty name leaves an optional input out.
    reads = [*filter(None, definition.input), *unlisted_reads(definition)]
    return Access(reads, definition.output)


def unlisted_reads(definition: OperatorDef) -> list[str]:
    """The outer blobs that a recurrence's step net reads by name, though they are no inputs."""
    if not definition.type.startswith("RecurrentNetwork"):
        return []
    check_depth(definition)
    given = {argument.name: argument for argument in definition.arg}
    if "step_net" not in given:
        return []
    clock = given["timestep"].s.decode(errors="replace") if "timestep" in given else "timestep"
    known = {clock, *definition.input, *listed_strings(definition, "link_internal")}
    steps = nested_nets(OperatorDef(type=definition.type, arg=[given["step_net"]]))
    return [name for step in steps for name in net_access(step).reads if name not in known]


def net_access(net: NetDef) -> Access:
    """What a net touches, whatever `external_input` and `external_output` say."""
    return in_turn(map(operator_access, net.op))


def in_turn(parts: Iterable[Access]) -> Access:
    """What parts touch that run one after another."""
    reads: list[str] = []
    writes: list[str] = []
    certain: set[str] = set()
    for part in parts:
        reads += [name for name in part.reads if name and name not in certain]
        writes += part.writes
        certain |= part.certain
    writes = unique(writes)
    return Access(unique(reads), writes, [name for name in writes if name not in certain])


def perhaps(part: Access) -> Access:
    """What a part touches that may not run."""
    return part._replace(optional=part.writes)


def check_depth(definition: OperatorDef) -> None:
    if nested_too_deep([definition]):
        raise OperatorError(f"{too_deep()}. Each brew.cond or brew.loop takes two levels.")
