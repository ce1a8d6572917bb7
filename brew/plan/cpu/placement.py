"""Where each value of a plan lies: in a slot, at an address, or both, and in which layouts."""

import functools
import itertools
from collections.abc import Iterable
from typing import Any, NamedTuple

from torch import Tensor

from brew.ops.base.layout import Layout, strides_of
from brew.ops.base.operator import Kernel
from brew.ops.base.spec import Shape, Spec
from brew.plan.cpu.calls import Command, PythonCall, Slots, Stretch
from brew.plan.cpu.memory import OFFSET_BITS, Memory, Space
from brew.plan.program import Node, Program, Value


class Place(NamedTuple):
    address: int
    layout: Layout


class Placement:
    """A plan in the making. Nodes are bound in order, each adding calls or commands."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._last_read = {
            value: at for at, node in enumerate(program.nodes) for value in node.inputs
        }
        self.space = Space()
        # It adopts the workspace's blobs, and its commands run only when `sources` have changed.
        self.preparation = Stretch()
        self.sources: set[int] = set()
        self.calls: list[PythonCall | Stretch] = []
        # Counts commands and Python calls. For each of those moments, the call that it is in.
        self._moments: list[PythonCall | Stretch] = []
        # A value's first memory, in which a slot shows it. Copies in other layouts have their own.
        self.memory: dict[Value, Memory] = {}
        self.places: dict[Value, list[Place]] = {}
        self._slot_of: dict[Value, int] = {}
        self._slots: Slots = []
        # The slot, the shape and the strides behind each adopted address.
        self._adopted: dict[int, tuple[int, Shape, Shape]] = {}
        self._in_own_memory: list[Value] = []
        self._slot_memory: list[Memory] = []
        for name, value in program.inputs.items():
            # What has a gradient will be updated, if need be by another net.
            trained = name in program.written or f"{name}_grad" in program.written
            unchanged = name not in program.results
            memory = Memory(owner=name, protected=unchanged, steady=unchanged and not trained)
            self.put_in_slot(value, memory)

    def is_result(self, value: Value) -> bool:
        return self._program.results.get(value.name) is value

    def may_share(self, memory: Memory, value: Value) -> bool:
        # Memory from the workspace may be another plan's buffer, which only that name can hold.
        return not self.is_result(value) or (
            not memory.protected and memory.owner in (None, value.name)
        )

    def may_overwrite(self, memory: Memory, position: int, output: Value) -> bool:
        return (
            memory.last_read == position
            and not memory.protected
            and memory.owner in (None, output.name)
        )

    def _settle_in(self, value: Value, memory: Memory) -> None:
        memory.last_read = max(memory.last_read, self._last_read.get(value, -1))
        if self.memory.setdefault(value, memory) is memory and self.is_result(value):
            memory.protected = memory.lasting = True

    def put_at(self, value: Value, address: int, layout: Layout) -> int:
        self._settle_in(value, self.space.memory_at(address))
        self.places.setdefault(value, []).append(Place(address, layout))
        return address

    def put_in_slot(self, value: Value, memory: Memory, content: Any = None) -> int:
        self._settle_in(value, memory)
        self._slot_of[value] = slot = self._new_slot(memory, content)
        return slot

    def _new_slot(self, memory: Memory, content: Any = None) -> int:
        self._slots.append(content)
        self._slot_memory.append(memory)
        return len(self._slots) - 1

    def adopt(self, value: Value, layout: Layout) -> int:
        """Give an address to a value that is only in a slot so far."""
        assert value.spec
        slot, address = self._slot_of[value], self.space.open_address_in(self.memory[value])
        strides = strides_of(value.spec.shape, layout)
        is_input = slot < len(self._program.inputs)
        stretch = self.preparation if is_input else self.stretch()
        stretch.adopt(slot, strides, address)
        if not is_input:
            self._note_uses(stretch, [self.memory[value]])
        self._adopted[address] = slot, value.spec.shape, strides
        return self.put_at(value, address, layout)

    def _adopted_slot(self, address: int) -> int | None:
        adopted = self._adopted.get(address >> OFFSET_BITS << OFFSET_BITS)
        return adopted and adopted[0]

    def exists_before_run(self, address: int) -> bool:
        """What Python makes during the run does not, even if it is only a view."""
        slot = self._adopted_slot(address)
        return slot is None or slot < len(self._program.inputs)

    def depend_on(self, address: int) -> None:
        """Have the preparation run again whenever what lies there changes."""
        if (slot := self._adopted_slot(address)) is not None:
            self.sources.add(slot)

    def slot_of(self, value: Value, node: Node) -> int:
        """The slot in which Python finds a value, from here on."""
        if value in self._slot_of:
            return self._slot_of[value]
        assert value.spec
        (address, layout), memory = self.places[value][0], self.memory[value]
        block, offset = address >> OFFSET_BITS << OFFSET_BITS, address % (1 << OFFSET_BITS)
        if block not in self._adopted:
            self._in_own_memory.append(value)
            return self.put_in_slot(value, memory)
        slot, *geometry = self._adopted[block]
        strides = strides_of(value.spec.shape, layout)
        if geometry == [value.spec.shape, strides]:
            self._slot_of[value] = slot
        else:
            view = functools.partial(_part_of, value.spec, strides, offset)
            self._append(
                PythonCall(view, [slot], [self.put_in_slot(value, memory)], node), [memory]
            )
        return self._slot_of[value]

    def stretch(self) -> Stretch:
        if not self.calls or not isinstance(self.calls[-1], Stretch):
            self.calls.append(Stretch())
        assert isinstance(self.calls[-1], Stretch)
        return self.calls[-1]

    def add_command(self, command: Command, preparing: bool) -> None:
        stretch = self.preparation if preparing else self.stretch()
        stretch.commands.append(command)
        if not preparing:
            memories = (
                self.space.memory_at(word) for word in command.job if word >> OFFSET_BITS > 0
            )
            self._note_uses(stretch, memories)

    def add_call(
        self, kernel: Kernel, inputs: list[Value], outputs: dict[Value, Memory], node: Node
    ) -> None:
        reads = [self.slot_of(value, node) for value in inputs]
        writes = [self.put_in_slot(value, memory) for value, memory in outputs.items()]
        memories = [self.memory[value] for value in (*inputs, *outputs)]
        self._append(PythonCall(kernel, reads, writes, node), memories)

    def _append(self, call: PythonCall, memories: Iterable[Memory]) -> None:
        self.calls.append(call)
        self._note_uses(call, memories)

    def _note_uses(self, call: PythonCall | Stretch, memories: Iterable[Memory]) -> None:
        for memory in memories:
            memory.use(len(self._moments))
        self._moments.append(call)

    def most_passing_bytes(self) -> int:
        """The most that the tensors which Python kernels return take up at one time."""
        sizes = {
            memory: value.spec.size * value.spec.dtype.itemsize
            for value, memory in self.memory.items()
            if value.spec and not (memory.size or memory.owner or value.spec.opaque)
        }
        changes = [0] * (len(self._moments) + 1)
        for memory, size in sizes.items():
            changes[memory.first_use] += size
            changes[-1 if memory.protected else memory.last_use + 1] -= size
        return max(itertools.accumulate(changes))

    def finish(self) -> Slots:
        """Provide the memory and link the commands. Returns the slots as a run finds them."""
        stretches = [call for call in self.calls if isinstance(call, Stretch)]
        Stretch.link([self.preparation, *stretches], self.space.allocate())
        for value in self._in_own_memory:
            (address, layout), data = self.places[value][0], self.memory[value].data
            assert value.spec and data is not None
            strides, offset = strides_of(value.spec.shape, layout), address % (1 << OFFSET_BITS)
            tensor = _part_of(value.spec, strides, offset, data.view(value.spec.dtype))
            self._slots[self._slot_of[value]] = tensor
        for slot, memory in enumerate(self._slot_memory):
            if memory.last_use >= 0 and not (memory.size or memory.protected):
                self._moments[memory.last_use].released.append(slot)
        return self._slots


def _part_of(spec: Spec, strides: Shape, offset: int, tensor: Tensor) -> Tensor:
    start = tensor.storage_offset() + offset // spec.dtype.itemsize
    return tensor.as_strided(spec.shape, strides, start)
