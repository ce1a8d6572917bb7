"""Cutting a program where devices change or operators stand alone, and planning each stretch."""

import functools
import importlib
import itertools
from collections.abc import Collection, Sequence

import torch

from brew.errors import warn
from brew.ops.base.operator import CPU, Blobs
from brew.ops.devices.toolchain import triton_obstacle
from brew.plan.bad_indices import Stretch, with_checks
from brew.plan.cpu.plan import Plan
from brew.plan.dequeues import dequeues_first
from brew.plan.devices import moved
from brew.plan.interpreter import interpret
from brew.plan.keeping import PlannedStage
from brew.plan.overflow import with_guards
from brew.plan.passes.ties import protect_ties
from brew.plan.precision import exact_float32
from brew.plan.program import Node, Program, copy_of
from brew.plan.ragged import RaggedStage, ragged_nodes
from brew.plan.running import Record, Stage, timed
from brew.plan.shaping import Shaped


class InterpretedStage:
    working_bytes = 0

    def __init__(self, program: Program) -> None:
        self._program = with_guards(program)
        on_gpu = any(node.operator.device != CPU for node in program.nodes)
        self._interpret = exact_float32(interpret) if on_gpu else interpret

    def __call__(self, blobs: Blobs, record: Record | None = None) -> None:
        if record is None:
            self._interpret(self._program, blobs)
            return
        for node in self._program.nodes:
            record(timed(node, functools.partial(self._interpret, Program([node]), blobs)))


def stages_of(program: Program, keep: Collection[str] | None) -> list[Stage]:
    protect_ties(program)
    program = with_guards(program)
    ragged = ragged_nodes(program)
    groups = itertools.groupby(
        dequeues_first(program), lambda node: (_planned_on(node), node in ragged)
    )
    # Besides what the user keeps, a stage leaves the net's state and what later stages read.
    needed = None if keep is None else {*keep, *program.inputs}
    stretches: list[Stretch] = []
    stage: Stage
    for (device, is_ragged), nodes in reversed([(key, list(nodes)) for key, nodes in groups]):
        if device is None:
            stage = InterpretedStage(Program(nodes))
        elif device != CPU:
            stage = GpuStage(nodes, needed, whole=program, is_ragged=is_ragged)
        elif is_ragged:
            stage = RaggedStage(nodes, needed, program)
        else:
            stage = PlannedStage(nodes, needed, program, Plan)
        stretches.append(Stretch(stage, nodes, device not in (None, CPU) and not is_ragged))
        if needed is not None:
            needed.update(copy_of(nodes).inputs)
    return with_checks(stretches[::-1], program)


def _planned_on(node: Node) -> torch.device | None:
    return None if node.operator.stands_alone else node.operator.device


class GpuStage:
    """A stage on one GPU."""

    def __init__(
        self,
        nodes: Sequence[Node],
        keep: Collection[str] | None,
        *,
        whole: Program,
        is_ragged: bool,
    ) -> None:
        self.stage: Stage = (
            RaggedStage(nodes, keep, whole)
            if is_ragged
            else PlannedStage(nodes, keep, whole, _gpu_plan_type())
        )
        self._homes = _homes_of(nodes)

    @property
    def working_bytes(self) -> int:
        return self.stage.working_bytes

    def __call__(self, blobs: Blobs, record: Record | None = None) -> None:
        for name, device in self._homes.items():
            if isinstance(blob := blobs.get(name), torch.Tensor) and blob.device != device:
                blobs[name] = moved(blob, device)
        with exact_float32:
            self.stage(blobs, record)


def _homes_of(nodes: Sequence[Node]) -> dict[str, torch.device]:
    """Inputs move to the GPU and stay, except for sizes, which move away."""
    program = copy_of(nodes)
    homes: dict[str, torch.device] = {}
    for node in program.nodes:
        for slot, at in node.operator.input_slots:
            if at is None or program.inputs.get(name := node.inputs[at].name) != node.inputs[at]:
                continue
            if slot.is_setting:
                homes[name] = CPU
            elif slot.kind != "shape":
                homes.setdefault(name, node.operator.device)
    return homes


@functools.cache
def _gpu_plan_type() -> type[Shaped]:
    if obstacle := triton_obstacle():
        warn(f"{obstacle}, so the GPU runs plain kernels.")
        return Plan
    return importlib.import_module("brew.plan.cuda.plan").GpuPlan
