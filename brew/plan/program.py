"""A net, ready to run: its operators parsed and placed, and each value given one definition."""

import copy
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field

import torch

from brew.errors import OperatorError, Origin
from brew.ops.base.layout import Layout
from brew.ops.base.left_out import missing_hint
from brew.ops.base.operator import (
    CPU,
    Host,
    Operator,
    WorkspaceOperator,
    instantiate,
    is_registered,
    registered_operators,
)
from brew.ops.base.provenance import Origins, blamed_on, located
from brew.ops.base.spec import Spec
from brew.ops.base.storage import storage_of
from brew.ops.math.cast import Cast
from brew.ops.points.sparse_grid import Voxelize
from brew.ops.tensor.indexing import Gather
from brew.ops.tensor.moving import Moving
from brew.ops.training.schedule import Iter, LearningRate
from brew.plan.devices import torch_device
from brew.proto.caffe2_pb2 import NetDef, OperatorDef
from brew.proto.nets import all_nets


@dataclass(eq=False)
class Value:
    """What one blob holds between one write and the next."""

    name: str
    # None until shapes are inferred, and afterwards if the shape depends on data.
    spec: Spec | None = None
    device: torch.device = CPU
    # How it is expected to lie in memory, if it arrives as a tensor.
    layout: Layout = None


def spec_of(value: Value) -> Spec:
    assert value.spec
    return value.spec


@dataclass(eq=False)
class Node:
    operator: Operator
    inputs: list[Value]
    outputs: list[Value]
    # The operator as the user wrote it, whatever passes have made of it since.
    definition: OperatorDef
    origin: Origin | None
    net_name: str
    # The user's other operators that passes have fused into it.
    absorbed: tuple[OperatorDef, ...] = ()

    def blamed(self) -> AbstractContextManager[None]:
        return blamed_on(self.definition, self.origin, self.net_name)

    def located(self, error: Exception) -> OperatorError:
        return located(error, self.definition, self.origin, self.net_name)


@dataclass
class Program:
    nodes: list[Node] = field(default_factory=list)
    # The values that are read from the workspace, by name.
    inputs: dict[str, Value] = field(default_factory=dict)
    # The values that are left in the workspace, by name.
    results: dict[str, Value] = field(default_factory=dict)
    # If it is a stage: the blobs that the whole net writes, and those that it reads first.
    written: Collection[str] = ()
    read: Collection[str] = ()
    # If it is a stage: the nodes of the whole net.
    whole_nodes: Sequence[Node] = ()

    def is_state(self, name: str) -> bool:
        """Whether the next run begins with this result."""
        return name in self.inputs or name in self.read

    def append(
        self, operator: Operator, definition: OperatorDef, origin: Origin | None, net_name: str
    ) -> None:
        """`definition` is the user's, which the operator may only stand in for."""
        reads, writes = (
            (operator.reads(), operator.writes())
            if isinstance(operator, WorkspaceOperator)
            else (operator.input_names, operator.definition.output)
        )
        for name in reads:
            if name not in self.results and name not in self.inputs:
                self.inputs[name] = Value(name)
        inputs = [self.results.get(name) or self.inputs[name] for name in reads]
        outputs = [Value(name, device=operator.device) for name in writes]
        self.results |= {value.name: value for value in outputs}
        self.nodes.append(Node(operator, inputs, outputs, definition, origin, net_name))


def build_program(
    net: NetDef, origins: Origins, host: Host, place: Callable[[OperatorDef], torch.device]
) -> Program:
    lines = origins.of(net.op)
    refuse_unknown_operators(net, origins)
    storage, operators = storage_of(net), []
    for definition, origin in zip(net.op, lines, strict=True):
        with blamed_on(definition, origin, net.name):
            operator = instantiate(definition)
            operator.host, operator.device = host, operator.fixed_device or place(definition)
            if storage and (operator.narrows or operator.widens):
                operator.storage = storage if operator.narrows else torch.float32
        operators.append(operator)
    _move_schedules(operators)
    program = Program()
    for operator, origin in zip(operators, lines, strict=True):
        program.append(operator, operator.definition, origin, net.name)
    _mark_gathers_of_sites(program)
    return program


def _mark_gathers_of_sites(program: Program) -> None:
    sites: set[Value] = set()
    for node in program.nodes:
        operator = node.operator
        if isinstance(operator, Voxelize):
            sites.update(node.outputs[3:])
        elif isinstance(operator, Gather) and node.inputs[1] in sites:
            operator.indexes_sites = True
        elif not sites.isdisjoint(node.inputs) and (
            operator.returns_view or isinstance(operator, Moving | Cast)
        ):
            sites.update(node.outputs)


def _move_schedules(operators: list[Operator]) -> None:
    """Caffe2 counts iterations on the CPU. Here the count goes to the device that uses it."""
    used_on: dict[str, torch.device] = {}
    for operator in reversed(operators):
        if isinstance(operator, Iter | LearningRate) and operator.device == CPU:
            operator.device = used_on.get(operator.definition.output[0], CPU)
        if operator.device != CPU:
            used_on |= dict.fromkeys(operator.definition.input, operator.device)


def copy_of(nodes: Iterable[Node], whole: Program | None = None) -> Program:
    """A program of these nodes, with values and operators of its own for a plan to work on.

    `whole` is the program of which they are a stage.
    """
    program = Program()
    if whole:
        program = Program(written=whole.results, read=whole.inputs, whole_nodes=whole.nodes)
    for node in nodes:
        program.append(copy.copy(node.operator), node.definition, node.origin, node.net_name)
    return program


def by_device_option(definition: OperatorDef) -> torch.device:
    return torch_device(definition.device_option)


def refuse_unknown_operators(net: NetDef, origins: Origins, *companions: NetDef) -> None:
    """List all of them at once, with those of nested nets and of the net's `companions`."""
    unknown: dict[str, Origin | None] = {}
    for part in (part for whole in (*companions, net) for part in all_nets(whole)):
        if not all(is_registered(op.type) for op in part.op):
            for op, line in zip(part.op, origins.of(part.op), strict=True):
                if not is_registered(op.type):
                    unknown.setdefault(op.type, line)
    if unknown:
        raise OperatorError(
            f"Net {net.name!r} uses operators that do not exist:"
            + "".join(
                f"\n  {name!r}.{missing_hint(name, registered_operators())}"
                + (f" Added at {line}" if line else "")
                for name, line in unknown.items()
            )
        )
