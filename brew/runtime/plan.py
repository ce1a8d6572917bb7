"""The plan: a program fixed to one set of input shapes, as a straight list of calls."""

import functools
from collections.abc import Collection
from dataclasses import replace
from typing import Any, NamedTuple

from torch import Tensor

from brew.errors import BrewError
from brew.ops.base import Blobs, Kernel
from brew.ops.spec import Shape, ShapeUnknown, Spec
from brew.runtime.binding import Binder
from brew.runtime.blobs import Unavailable, read_blob
from brew.runtime.passes import PASSES
from brew.runtime.program import Node, Program, Value

# An input this small whose contents decide a shape is taken as a constant of the plan.
_MOST_SIZES = 16


class _Step(NamedTuple):
    kernel: Kernel
    inputs: list[int]
    outputs: list[int]
    # The slots that no later step reads.
    released: list[int]
    node: Node


class Plan:
    """Every shape error is raised while a plan is made, before anything has been changed."""

    def __init__(
        self, program: Program, blobs: Blobs, keep: Collection[str] | None, net_name: str
    ) -> None:
        self._assumed: dict[str, Shape] = {}
        self._infer_shapes(program, blobs)
        temporary = [name for name in program.results if name not in program.inputs]
        dropped = [] if keep is None else [name for name in program.results if name not in keep]
        for name in dropped:
            del program.results[name]
        self._dropped = dict.fromkeys(
            dropped,
            Unavailable(
                f"was not kept by net {net_name!r}. Add it to keep=[...] in workspace.CreateNet."
            ),
        )
        self._after_failure = dict.fromkeys(
            temporary,
            Unavailable(f"has no value, because the last run of net {net_name!r} did not finish."),
        )
        for apply_pass in PASSES:
            apply_pass(program)
        self._lay_out(program)

    def _infer_shapes(self, program: Program, blobs: Blobs) -> None:
        for node in program.nodes:
            with node.blamed():
                for value in node.inputs:
                    if value.spec is None and program.inputs.get(value.name) is value:
                        self._describe_input(value, read_blob(blobs, value.name))
                specs = [value.spec for value in node.inputs if value.spec is not None]
                if len(specs) < len(node.inputs):
                    continue
                try:
                    outputs = node.operator.output_specs(specs)
                except ShapeUnknown:
                    continue  # This node and all that follow from it are checked as they run.
                for value, spec in zip(node.outputs, outputs, strict=False):
                    value.spec = spec

    def _describe_input(self, value: Value, blob: Any) -> None:
        spec = Spec.of(blob)
        small = spec.reader is not None and spec.size <= _MOST_SIZES
        value.spec = replace(
            spec, reader=functools.partial(self._assume, value.name, spec) if small else None
        )
        if isinstance(blob, Tensor):
            value.device = blob.device

    def _assume(self, name: str, spec: Spec) -> Shape:
        return self._assumed.setdefault(name, spec.integers())

    def _lay_out(self, program: Program) -> None:
        binder = Binder(program)
        slots = {value: slot for slot, value in enumerate(program.inputs.values())}
        last_use: dict[Value, _Step] = {}
        self._steps = []
        for position, node in enumerate(program.nodes):
            with node.blamed():
                kernel = binder.bind(position, node)
            outputs = [slots.setdefault(value, len(slots)) for value in node.outputs]
            step = _Step(kernel, [slots[value] for value in node.inputs], outputs, [], node)
            last_use |= dict.fromkeys([*node.inputs, *node.outputs], step)
            self._steps.append(step)
        for value, step in last_use.items():
            if program.results.get(value.name) is not value:
                step.released.append(slots[value])
        self._empty_slots = [None] * (len(slots) - len(program.inputs))
        self._results = [(name, slots[value]) for name, value in program.results.items()]
        # Next run's input must not lie in a buffer that the same run writes.
        self._copied = [
            slots[value]
            for name, value in program.results.items()
            if name in program.inputs and binder.memory_of(value).reused
        ]

    def still_holds(self, blobs: Blobs) -> bool:
        """Whether the inputs that decided shapes have the contents that they had."""
        return all(
            Spec.of(blobs[name]).integers() == sizes for name, sizes in self._assumed.items()
        )

    def run(self, inputs: list[Any], blobs: Blobs) -> None:
        slots = inputs + self._empty_slots
        try:
            for step in self._steps:
                kernel, reads, writes, released, _ = step
                result = kernel(*[slots[slot] for slot in reads])
                if isinstance(result, tuple | list):
                    for slot, blob in zip(writes, result, strict=False):
                        slots[slot] = blob
                else:
                    slots[writes[0]] = result
                for slot in released:
                    slots[slot] = None
        except BaseException as error:
            # The buffers now hold a mixture of this run and the last.
            blobs.update(self._after_failure)
            if not isinstance(error, Exception):
                raise
            raise step.node.located(error) from (
                error.__cause__ if isinstance(error, BrewError) else error
            )
        for slot in self._copied:
            slots[slot] = slots[slot].clone()
        for name, slot in self._results:
            blobs[name] = slots[slot]
        blobs.update(self._dropped)
