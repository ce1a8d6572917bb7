"""Choosing each call's kernel, and deciding what it may overwrite."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from brew.errors import OperatorError
from brew.ops.base.operator import Kernel, as_list
from brew.ops.base.spec import Spec
from brew.ops.cuda import faults
from brew.ops.cuda.indices import confine
from brew.ops.cuda.kernels import TUNERS
from brew.ops.cuda.site import WorkingCopy
from brew.plan.bad_indices import before_last_check
from brew.plan.cuda.calls import Call, Calls, spec_of
from brew.plan.interpreter import check_and_run, run_plain
from brew.plan.program import Node, Program, Value


@dataclass(eq=False)
class Memory:
    """The values that share one tensor's memory, from the first on."""

    values: list[Value] = field(default_factory=list)


class Binder:
    """Binds calls in order. torch allocates their results, from a pool once they are captured."""

    def __init__(self, program: Program, calls: Calls) -> None:
        self.program, self.calls = program, calls
        self.memory = {value: Memory([value]) for value in program.inputs.values()}
        self.copies: dict[Value | None, dict[tuple[torch.dtype, bool], WorkingCopy]] = {}
        # New state that its own kernel leaves as it was after a bad index. That is no use in a
        # kernel that runs before the index is found.
        self.spared: set[Value] = set()
        self.too_early = {id(node.definition) for node in before_last_check(program.whole_nodes)}

    def is_input(self, value: Value | None) -> bool:
        return value is not None and self.program.inputs.get(value.name) is value

    def may_overwrite(self, call: Call, old: Value, new: Value) -> bool:
        memory, position = self.memory[old], self.calls.position
        readers = [reader for value in memory.values for reader in self.calls.readers[value]]
        first = memory.values[0]
        return (
            old.spec == new.spec
            and self.calls.results.isdisjoint(memory.values)
            and readers.count(call) == 1
            and all(position[reader] <= position[call] for reader in readers)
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

    def bind(self, call: Call) -> Kernel:
        """A function from what the call reads to a list of its outputs."""
        operator, site = call.operator, _Site(self, call)
        operator.confine_indices = functools.partial(_confine, call.node)
        tuner = TUNERS.get(type(operator))
        kernel = tuner(operator, site, **call.options) if tuner and call.tunable else None
        shared = site.overwritten if kernel else {}
        known = len(site.outputs) == len(call.outputs)
        if kernel is None and known and operator.returns_view:
            kernel, shared = operator.run, {call.outputs[0]: call.node.inputs[0]}
        for value in call.outputs:
            self.memory[value] = self.memory[shared[value]] if value in shared else Memory()
            self.memory[value].values.append(value)
        if kernel is not None:
            return _adapted(call, kernel, site.outputs)
        if known and _is_constant(call):
            # Its values may come from the host, from which a graph cannot fetch them.
            made = functools.cache(lambda: run_plain(operator, [], site.outputs))
            return lambda: [blob.clone() for blob in made()]
        if known:
            return lambda *inputs: run_plain(operator, inputs, site.outputs)
        return lambda *inputs: check_and_run(operator, inputs)


def _is_constant(call: Call) -> bool:
    operator = call.operator
    tensors = all(operator.wanted) and not any(spec_of(value).opaque for value in call.outputs)
    return operator.pure and tensors and not call.reads and not operator.draws_random


def _adapted(call: Call, kernel: Kernel, specs: Sequence[Spec]) -> Kernel:
    operator, device = call.operator, call.operator.device
    on_host = {at for slot, at in operator.input_slots if slot.kind in ("sizes", "shape")}
    given = [at for at, value in enumerate(call.inputs) if value is not None]

    def run(*reads: Any) -> list[Any]:
        inputs: list[Any] = [None] * len(call.inputs)
        for at, blob in zip(given, reads, strict=False):
            # Sizes are computed on the host, and may then be used as data.
            moves = isinstance(blob, Tensor) and blob.device != device and at not in on_host
            inputs[at] = blob.to(device) if moves else blob
        keywords = dict(zip(call.keywords, reads[len(given) :], strict=True))
        outputs = as_list(kernel(*operator.spread(inputs), **keywords))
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

    def __init__(self, binder: Binder, call: Call) -> None:
        self._binder, self._call = binder, call
        self.overwritten: dict[Value, Value] = {}
        self.inputs = [value.spec for value in call.node.inputs if value.spec is not None]
        self.outputs = [value.spec for value in call.outputs if value.spec is not None]

    def in_place(self, input: int, output: int) -> bool:
        old, new = self._call.inputs[input], self._call.outputs[output]
        if old is None or not self._binder.may_overwrite(self._call, old, new):
            return False
        self.overwritten[new] = old
        return True

    def working_copy(self, input: int, dtype: torch.dtype, channels_last: bool) -> WorkingCopy:
        binder, weight = self._binder, self._call.node.inputs[input]
        steady = binder.is_input(weight) and weight.name not in binder.program.results
        copy = WorkingCopy(dtype, channels_last and spec_of(weight).ndim > 2, lasting=steady)
        return binder.copies.setdefault(weight, {}).setdefault((dtype, channels_last), copy)

    def copy_to_maintain(self, input: int) -> WorkingCopy | None:
        weight = self._call.inputs[input]
        copies = self._binder.copies.get(weight)
        if not copies or not self._binder.is_input(weight):
            return None
        copy = next(iter(copies.values()))
        copy.lasting = True
        return copy

    def fault_word(self, state: Sequence[tuple[int, int]]) -> Tensor | None:
        binder, call = self._binder, self._call
        pairs = [(call.node.inputs[old], call.outputs[new]) for old, new in state]
        if id(call.node.definition) in binder.too_early or not all(
            old.name == new.name and new.name in binder.program.read for old, new in pairs
        ):
            return None
        binder.spared.update(new for _, new in pairs)
        return faults.word_on(call.operator.device)
