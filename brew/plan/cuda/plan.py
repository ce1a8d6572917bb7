"""The plan for one GPU: a straight list of kernels, which is captured as a graph if it can be."""

import functools
import itertools
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from brew.errors import BrewError
from brew.ops.base.operator import Blobs, Kernel
from brew.ops.devices import faults
from brew.plan.cuda.binding import Binder, has_kernel
from brew.plan.cuda.capture import Capture
from brew.plan.cuda.sparing import Sparing
from brew.plan.passes import apply_passes
from brew.plan.precision import float32_sums
from brew.plan.program import Node, Program, Value
from brew.plan.running import Record, timed
from brew.plan.shaping import Shaped


class _Step(NamedTuple):
    node: Node
    kernel: Kernel
    # The values that no later step reads.
    released: list[Value]

    def run(self, held: dict[Value, Any]) -> None:
        try:
            results = self.kernel(*map(held.__getitem__, self.node.inputs))
        except Exception as error:
            # No variable may keep the error, or a cycle would keep the step's tensors with it.
            raise self.node.located(error) from (
                error.__cause__ if isinstance(error, BrewError) else error
            )
        held.update(zip(self.node.outputs, results, strict=False))
        for value in self.released:
            held.pop(value, None)


class GpuPlan(Shaped):
    """It leaves inference mode, which hides copies from the watch and makes tensors read-only."""

    @torch.inference_mode(False)
    def __init__(
        self, program: Program, blobs: Blobs, keep: Collection[str] | None, net_name: str
    ) -> None:
        super().__init__(program, blobs, keep, net_name)
        apply_passes(program, has_kernel)
        self._program, self._binder = program, Binder(program)
        self.steps: list[_Step] = []
        last_use: dict[Value, _Step] = {}
        for node in program.nodes:
            with node.blamed():
                step = _Step(node, self._binder.bind(node), [])
            last_use |= dict.fromkeys([*node.inputs, *node.outputs], step)
            self.steps.append(step)
        for value, step in last_use.items():
            if program.results.get(value.name) is not value:
                step.released.append(value)
        self._shared = self._binder.shared_results()
        self._sparing = Sparing(self._binder)
        self.capture = Capture(self._compute, program, net_name)

    @torch.inference_mode(False)
    def run(self, inputs: list[Any], blobs: Blobs, record: Record | None = None) -> None:
        faults.note_step()
        try:
            results = self._compute(inputs, record) if record else self.capture.run(inputs)
        except BaseException:
            blobs.update(self._after_failure)
            raise
        blobs.update(results)
        blobs.update(self._dropped)

    def _compute(self, inputs: list[Any], record: Record | None = None) -> Blobs:
        held = dict(zip(self._program.inputs.values(), inputs, strict=True))
        before = self._sparing.save(held)
        # A capture and its watch belong to this thread, and autograd has others for each GPU.
        with float32_sums, torch.autograd.set_multithreading_enabled(False):
            for step in self.steps:
                if record:
                    record(timed(step.node, functools.partial(step.run, held)))
                else:
                    step.run(held)
        for value in self._shared:
            if isinstance(held[value], Tensor):
                held[value] = held[value].clone()
        self._sparing.restore(held, before)
        return {name: held[value] for name, value in self._program.results.items()}

    @property
    def working_bytes(self) -> int:
        return self.activation_bytes(())

    def activation_bytes(self, parameters: Iterable[str]) -> int:
        """The most that a step's results take up at once, less the gradients of `parameters`."""
        grads = {f"{name}_grad" for name in parameters}
        live: set[Value] = set()
        peak = 0
        for step in self.steps:
            live.update(itertools.compress(step.node.outputs, step.node.operator.wanted))
            firsts = {self._binder.memory[value].values[0] for value in live}
            counted = (v for v in firsts if not self._binder.is_input(v) and v.name not in grads)
            peak = max(peak, sum(v.spec.size * v.spec.dtype.itemsize for v in counted if v.spec))
            live.difference_update(step.released)
        return peak
