"""Choosing each node's kernel, and deciding what it may overwrite."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from brew.errors import OperatorError
from brew.ops.base.operator import Kernel, Operator, as_list
from brew.ops.base.spec import Spec
from brew.ops.base.storage import kernel_arguments
from brew.ops.base.tuning import Tuner, tuner_of
from brew.ops.cuda import kernels  # noqa: F401  (registers the tuners)
from brew.ops.cuda.indices import confine
from brew.ops.cuda.site import WorkingCopy
from brew.ops.devices import faults
from brew.plan.bad_indices import before_last_check
from brew.plan.cuda.narrow_gradients import leave_gradients_narrow
from brew.plan.interpreter import check_and_run, run_plain
from brew.plan.passes.editing import Uses
from brew.plan.program import Node, Program, Value, spec_of


def _tuner_for(node: Node) -> Tuner | None:
    """If all of its tensors are what `brew.ops.cuda.site.Site` promises."""
    specs = [value.spec for value in (*node.inputs, *node.outputs)]
    if all(spec and spec.size > 0 and spec.dtype != torch.float64 for spec in specs):
        return tuner_of("cuda", node.operator, list(map(spec_of, node.inputs)))
    return None


def has_kernel(node: Node) -> bool:
    return _tuner_for(node) is not None


@dataclass(eq=False)
class Memory:
    """The values that share one tensor's memory, from the first on."""

    values: list[Value] = field(default_factory=list)


class Binder:
    """Binds nodes in order. torch allocates their results, from a pool once they are captured."""

    def __init__(self, program: Program) -> None:
        self.program, self.uses = program, Uses(program)
        leave_gradients_narrow(program, self.uses, has_kernel)
        self.memory = {value: Memory([value]) for value in program.inputs.values()}
        self.copies: dict[Value, dict[tuple[torch.dtype, bool], WorkingCopy]] = {}
        # New state that its own kernel leaves as it was after a bad index. That is no use in a
        # kernel that runs before the index is found.
        self.spared: set[Value] = set()
        self.too_early = {id(node.definition) for node in before_last_check(program.whole_nodes)}

    def is_input(self, value: Value) -> bool:
        return self.program.inputs.get(value.name) is value

    def may_overwrite(self, node: Node, old: Value, new: Value) -> bool:
        memory, position = self.memory[old], self.uses.position
        readers = [reader for value in memory.values for reader in self.uses.readers[value]]
        first = memory.values[0]
        return (
            old.spec == new.spec
            and self.uses.results.isdisjoint(memory.values)
            and readers.count(node) == 1
            and all(position[reader] <= position[node] for reader in readers)
            # A blob of the workspace may be changed only by what writes that very blob.
            and (not self.is_input(first) or first.name == new.name)
        )

    def shared_results(self) -> list[Value]:
        """The results that must be copied, since no two blobs may share memory."""
        shared, taken = [], set()
        for value in self.program.results.values():
            memory = self.memory[value]
            first = memory.values[0]
            if memory in taken or (self.is_input(first) and first.name != value.name):
                shared.append(value)
            else:
                taken.add(memory)
        return shared

    def bind(self, node: Node) -> Kernel:
        """A function from the node's inputs to a list of its outputs."""
        operator, site, tuner = node.operator, _Site(self, node), _tuner_for(node)
        operator.confine_indices = functools.partial(_confine, node)
        kernel = tuner(operator, site) if tuner else None
        shared = site.overwritten if kernel else {}
        known = len(site.outputs) == len(node.outputs)
        if kernel is None and known and operator.returns_view:
            kernel, shared = operator.run, {node.outputs[0]: node.inputs[0]}
        for value in node.outputs:
            self.memory[value] = self.memory[shared[value]] if value in shared else Memory()
            self.memory[value].values.append(value)
        if kernel is not None:
            return _adapted(operator, kernel, site.outputs)
        if known:
            return lambda *inputs: run_plain(operator, inputs, site.outputs)
        return lambda *inputs: check_and_run(operator, inputs)


def _adapted(operator: Operator, kernel: Kernel, specs: Sequence[Spec]) -> Kernel:
    def run(*inputs: Any) -> list[Any]:
        # Sizes are computed on the host, and may then be used as data.
        outputs = as_list(kernel(*kernel_arguments(operator, inputs, widen=False)))
        return [
            (blob if spec.opaque else blob.to(spec.dtype)) if wanted else None
            for blob, spec, wanted in zip(outputs, specs, operator.wanted, strict=False)
        ]

    return run


def _confine(node: Node, indices: Tensor, lowest: int, limit: int, slot: str) -> Tensor:
    error = OperatorError(
        f"input {slot} held {faults.INDEX}, but expected values from {lowest} to {limit - 1}. "
        + faults.OUTCOME
    )
    message = faults.number_of(str(node.located(error)))
    return confine(indices, lowest, limit, faults.word_on(indices.device), message)


class _Site:
    """`brew.ops.cuda.site.Site`. What a tuner asked for counts only if it gives a kernel."""

    def __init__(self, binder: Binder, node: Node) -> None:
        self._binder, self._node = binder, node
        self.overwritten: dict[Value, Value] = {}
        self.inputs = [value.spec for value in node.inputs if value.spec is not None]
        self.outputs = [value.spec for value in node.outputs if value.spec is not None]

    def in_place(self, input: int, output: int) -> bool:
        old, new = self._node.inputs[input], self._node.outputs[output]
        if not self._binder.may_overwrite(self._node, old, new):
            return False
        self.overwritten[new] = old
        return True

    def working_copy(self, input: int, dtype: torch.dtype, channels_last: bool) -> WorkingCopy:
        binder, weight = self._binder, self._node.inputs[input]
        steady = binder.is_input(weight) and weight.name not in binder.program.results
        copy = WorkingCopy(dtype, channels_last and spec_of(weight).ndim > 2, lasting=steady)
        return binder.copies.setdefault(weight, {}).setdefault((dtype, channels_last), copy)

    def copy_to_maintain(self, input: int) -> WorkingCopy | None:
        weight = self._node.inputs[input]
        copies = self._binder.copies.get(weight)
        if not copies or not self._binder.is_input(weight):
            return None
        copy = next(iter(copies.values()))
        copy.lasting = True
        return copy

    def fault_word(self, state: Sequence[tuple[int, int]]) -> Tensor | None:
        binder, node = self._binder, self._node
        pairs = [(node.inputs[old], node.outputs[new]) for old, new in state]
        if id(node.definition) in binder.too_early or not all(
            old.name == new.name and new.name in binder.program.read for old, new in pairs
        ):
            return None
        binder.spared.update(new for _, new in pairs)
        return faults.word_on(node.operator.device)
