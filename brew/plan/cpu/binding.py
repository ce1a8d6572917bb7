"""Choosing how each node runs: as native commands, by a tuned kernel or by its plain one."""

from collections.abc import Sequence

import torch

from brew.ops.base.operator import CPU, Kernel
from brew.ops.base.spec import HALF_TYPES, Spec
from brew.ops.base.tuning import Tuner, has_tuner, tuner_of
from brew.ops.cpu import kernels  # noqa: F401
from brew.ops.cpu.machine.halves import HAS_HALVES
from brew.ops.fused.layers import Constant
from brew.ops.fused.region import Region
from brew.plan.cpu import guarded  # noqa: F401
from brew.plan.cpu.memory import Memory
from brew.plan.cpu.placement import Placement
from brew.plan.cpu.row_updates import updates_rows, updating_in_place
from brew.plan.cpu.site import PlanSite
from brew.plan.interpreter import check_and_run, run_plain
from brew.plan.passes.editing import absorbing
from brew.plan.passes.widening import is_widened
from brew.plan.program import Node


def _tuner_for(node: Node) -> Tuner | None:
    """If all of its tensors are, or will be widened to, what `brew.ops.cpu.site.Site` promises."""
    operator, specs = node.operator, list[Spec]()
    if not has_tuner("cpu", operator) or operator.device != CPU:
        return None
    for value in node.inputs + node.outputs:
        spec = value.spec
        if spec is None or 0 in spec.shape or value.device != CPU:
            return None
        if spec.dtype is not torch.float32 and spec.dtype.is_floating_point:
            widens = isinstance(operator, Region | Constant) or is_widened(operator)
            if not (spec.dtype in HALF_TYPES and HAS_HALVES and widens):
                return None
            spec = spec.wide()
        specs.append(spec)
    return tuner_of("cpu", operator, specs[: len(node.inputs)])


def has_kernel(node: Node) -> bool:
    return _tuner_for(node) is not None


def bind_all(placement: Placement, nodes: Sequence[Node], threads: int) -> None:
    done = None
    for position, (node, after) in enumerate(zip(nodes, [*nodes[1:], None], strict=True)):
        if node is not done:
            region = after if after and isinstance(after.operator, Region) else None
            site = PlanSite(placement, position, node, threads, region)
            with node.blamed():
                _bind(placement, site, node)
            if region and site.next_site and site.next_site.is_native:
                done = region
                absorbing(node, region)


def _bind(placement: Placement, site: PlanSite, node: Node) -> None:
    tuner = _tuner_for(node)
    tuned = tuner(node.operator, site) if tuner else None
    if site.is_native:
        return
    if tuned is None:
        # What a kernel asked for counts only if it is then used.
        site.overwritten.clear()
    kernel = _python_kernel(placement, site, node, tuned)
    _expect_layouts(site, node)
    memories = {value: site.overwritten.get(value) or Memory() for value in node.outputs}
    placement.add_call(kernel, node.inputs, memories, node)


def _python_kernel(
    placement: Placement, site: PlanSite, node: Node, tuned: Kernel | None
) -> Kernel:
    """A function from the node's inputs to its outputs."""
    operator, specs = node.operator, site.outputs
    if updates_rows(operator):
        return updating_in_place(operator, site)
    if len(specs) < len(node.outputs):
        return lambda *inputs: check_and_run(operator, inputs)
    if tuned is None and operator.returns_view and node.inputs[0].device == operator.device:
        memory = placement.memory[node.inputs[0]]
        if placement.may_share(memory, node.outputs[0]):
            tuned, site.overwritten[node.outputs[0]] = operator.run, memory
    if tuned is None:
        return lambda *inputs: run_plain(operator, inputs, specs)
    if len(operator.input_slots) == len(node.inputs):
        return tuned
    return lambda *inputs: tuned(*operator.spread(inputs))


def _expect_layouts(site: PlanSite, node: Node) -> None:
    """torch tends to lay a result out like its input. If it does not, that costs a copy."""
    for value in node.outputs:
        if value.spec and value.layout is None:
            alike = (i for i, spec in enumerate(site.inputs) if spec.ndim == value.spec.ndim > 0)
            value.layout = next(map(site.layout, alike), None)
