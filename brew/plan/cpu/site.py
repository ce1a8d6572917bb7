"""`brew.ops.cpu.site.Site`, over a plan in the making."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from brew.ops.base.layout import Layout, strides_of
from brew.ops.base.spec import Spec
from brew.ops.cpu.elementwise.copy import copy, copy_bytes
from brew.ops.cpu.machine.launch import WORD, Job, task
from brew.ops.cpu.machine.team import BRANCH, FAILED
from brew.ops.cpu.machine.vector import F
from brew.ops.cpu.site import Complaint
from brew.ops.fused.region import Region
from brew.plan.cpu.calls import Command
from brew.plan.cpu.memory import STATE, Memory
from brew.plan.cpu.placement import Placement
from brew.plan.overflow import Guarded
from brew.plan.program import Node, Value
from brew.proto.tensors import Array

# Less work than this is not worth waking a thread for.
_FEWEST_CYCLES = 20_000
# Threads take long jobs in shares of about this, so that a slow one holds up no other.
_SHARE_CYCLES, _MOST_SHARES = 20_000, 32

_NOTHING = Spec((), opaque="nothing")


class PlanSite:
    def __init__(
        self,
        placement: Placement,
        position: int,
        node: Node,
        threads: int,
        following: Node | None = None,
    ) -> None:
        self._placement, self._space = placement, placement.space
        self._position, self._node, self.threads = position, node, threads
        self._values: list[Value | None] = node.operator.spread(node.inputs)
        self.inputs = [value.spec if value and value.spec else _NOTHING for value in self._values]
        self.outputs = [value.spec for value in node.outputs if value.spec]
        # For a Python kernel: the outputs that it may leave in an input's memory.
        self.overwritten: dict[Value, Memory] = {}
        self.is_native = False
        self.weight_type = node.operator.storage or torch.float32
        self._following = following
        # That of the region which comes next, once a tuner has asked for it.
        self.next_site: PlanSite | None = None
        self._addresses: dict[int, int] = {}
        # While weights are being prepared: the commands so far, and the memory that they fill.
        self._preparing: tuple[list[Command], list[Memory]] | None = None
        self._branch = 0
        self._complaint: Complaint | None = None

    def _value(self, input: int) -> Value:
        value = self._values[input]
        assert value
        return value

    def has(self, input: int) -> bool:
        return input < len(self._values) and self._values[input] is not None

    def layout(self, input: int) -> Layout:
        value = self._value(input)
        places = self._placement.places.get(value)
        return places[0].layout if places else value.layout

    def read(self, input: int, layout: Layout = None, *, settle: bool = False) -> int:
        self.is_native = True
        if not self.has(input):
            return 0
        value, placement = self._value(input), self._placement
        if value not in placement.places:
            as_it_lies = not settle and self.inputs[input].dtype.itemsize == F
            placement.adopt(value, value.layout if as_it_lies else layout)
        spec = self.inputs[input]
        found = (
            address
            for address, own in placement.places[value]
            if own == layout or _order(spec, own) == _order(spec, layout)
        )
        self._addresses[input] = next(found, 0) or self._rearranged(value, spec, layout)
        return self._addresses[input]

    def _rearranged(self, value: Value, spec: Spec, layout: Layout) -> int:
        placement = self._placement
        if spec.dtype.itemsize != F:
            twin = Value("", spec)
            placement.add_call(Tensor.clone, [value], {twin: Memory()}, self._node)
            return placement.put_at(value, placement.adopt(twin, layout), layout)
        source, old = placement.places[value][0]
        target = placement.put_at(value, self._new(spec), layout)
        copy(
            self,
            spec.shape,
            source,
            strides_of(spec.shape, old),
            target,
            strides_of(spec.shape, layout),
        )
        return target

    def _new(self, spec: Spec) -> int:
        return self._space.address_in(Memory(spec.size * spec.dtype.itemsize))

    def _may_overwrite(self, input: int, output: int) -> bool:
        """Other inputs in the same memory must be the very same elements."""
        address = self._addresses[input]
        memory = self._space.memory_at(address)
        others = {
            each for each in self._addresses.values() if self._space.memory_at(each) is memory
        }
        return others == {address} and self._placement.may_overwrite(
            memory, self._position, self._node.outputs[output]
        )

    def write(self, output: int, layout: Layout = None, *, over: Sequence[int] = ()) -> int:
        self.is_native = True
        free = (self._addresses[i] for i in over if self.has(i) and self._may_overwrite(i, output))
        address = next(free, 0) or self._new(self.outputs[output])
        return self._placement.put_at(self._node.outputs[output], address, layout)

    def update(self, input: int, output: int, layout: Layout = None) -> int:
        source, spec = self.read(input, layout, settle=True), self.outputs[output]
        target = self.write(output, layout, over=[input] * self._is_only_way_in(input))
        if target != source:
            copy_bytes(self, source, target, spec.size * spec.dtype.itemsize)
        return target

    def _is_only_way_in(self, input: int) -> bool:
        """A guard names the old state a second time, but only to hand it on."""
        memory, operator, inputs = self._placement.memory, self._node.operator, self._node.inputs
        inputs = inputs[: operator.own_inputs] if isinstance(operator, Guarded) else inputs
        return sum(memory[each] is memory[self._value(input)] for each in inputs) == 1

    def view(self, input: int, output: int, old: Layout, new: Layout, offset: int = 0) -> None:
        self._show(self.read(input, old) + offset * self.inputs[input].dtype.itemsize, output, new)

    def _show(self, address: int, output: int, layout: Layout) -> None:
        value, spec = self._node.outputs[output], self.outputs[output]
        if self._placement.may_share(self._space.memory_at(address), value):
            self._placement.put_at(value, address, layout)
        else:
            copy_bytes(self, address, self.write(output, layout), spec.size * spec.dtype.itemsize)

    def constant(self, output: int, value: Any) -> None:
        self.is_native = True
        if isinstance(value, Tensor):
            self._show(
                self._space.holding(value.clone(memory_format=torch.contiguous_format)),
                output,
                None,
            )
        else:
            self._placement.put_in_slot(self._node.outputs[output], Memory(protected=True), value)

    def in_place(self, input: int, output: int) -> bool:
        memory, new = self._placement.memory[self._value(input)], self._node.outputs[output]
        allowed = self._is_only_way_in(input) and self._placement.may_overwrite(
            memory, self._position, new
        )
        if allowed:
            self.overwritten[new] = memory
        return allowed

    def scratch(self, floats: int) -> int:
        memory = Memory(max(floats, 1) * F)
        if self._preparing:
            self._preparing[1].append(memory)
        return self._space.address_in(memory)

    def table(self, values: Array) -> int:
        return self._space.table(values)

    def each_run(self, word: Callable[[], int]) -> int:
        cell = np.zeros(1, np.uint64)
        self._placement.stretch().fresh_words.append((cell, word))
        return self._space.holding(torch.from_numpy(cell))

    def failure_words(self, complaint: Complaint) -> int:
        self._complaint = complaint
        return STATE + FAILED * WORD

    def branch_word(self) -> int:
        return STATE + BRANCH * WORD

    @contextlib.contextmanager
    def branch(self, number: int) -> Iterator[None]:
        self._branch = number
        yield
        self._branch = 0

    def follower(self, output: int) -> "tuple[Region, PlanSite, int] | None":
        node, outputs = self._following, self._node.outputs
        if node is None or [x for x in node.inputs if x in outputs] != [outputs[output]]:
            return None
        assert isinstance(node.operator, Region)
        self.next_site = PlanSite(self._placement, self._position + 1, node, self.threads)
        return node.operator, self.next_site, node.inputs.index(outputs[output])

    def is_steady(self, input: int) -> bool:
        address = self._addresses[input]
        return self._space.memory_at(address).steady and self._placement.exists_before_run(address)

    @contextlib.contextmanager
    def preparing(self, input: int | None) -> Iterator[None]:
        self._preparing = ([], []) if input is not None and self.is_steady(input) else None
        yield
        if self._preparing:
            self._placement.prepare(*self._preparing)
        self._preparing = None

    def run(self, kernel: task[Job], job: Job, items: int = 1, *, cycles: float = 0) -> None:
        threads = self.threads if items > 1 and items * cycles >= _FEWEST_CYCLES else 1
        shares = min(max(int(items * cycles / (threads * _SHARE_CYCLES)), 1), _MOST_SHARES)
        share = -(-items // (threads * shares)) if threads > 1 else items
        words, branch = kernel.words(job), 0 if self._preparing else self._branch
        command = Command(
            kernel.address, words, items, share, threads, branch, self._node, self._complaint
        )
        if self._preparing:
            self._preparing[0].append(command)
        else:
            self._placement.add_command(command)


def _order(spec: Spec, layout: Layout) -> list[int]:
    """Two layouts are the same memory if they differ only in axes of size 1."""
    return [axis for axis in layout or range(spec.ndim) if spec.shape[axis] > 1]
