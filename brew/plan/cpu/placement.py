"""Where each value of a plan lies: in a slot, at an address, or both, and in which layouts."""

import functools
import itertools
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from brew.ops.base.layout import Layout, strides_of
from brew.ops.base.operator import Kernel
from brew.ops.base.spec import Shape, Spec
from brew.plan.cpu.calls import Command, Links, PythonCall, Slots, Stretch
from brew.plan.cpu.memory import OFFSET_BITS, Memory, Space
from brew.plan.cpu.packing import Preparation
from brew.plan.cpu.stock import Stock
from brew.plan.program import Node, Program, Value


class Place(NamedTuple):
    address: int
    layout: Layout


class View(NamedTuple):
    """A value in the plan's own memory that Python gets to see."""

    slot: int
    memory: Memory
    spec: Spec
    strides: Shape
    offset: int

    def tensor(self, stock: Stock) -> Tensor:
        memory, data = self.memory, self.memory.data
        if data is None:
            data = torch.from_numpy(stock.buffers[memory.buffer][memory.start :][: memory.size])
        return _part_of(self.spec, self.strides, self.offset, data.view(self.spec.dtype))


class Placement:
    """A plan in the making. Nodes are bound in order, each adding calls or commands."""

    def __init__(self, program: Program, stock: Stock) -> None:
        self._program, self._stock = program, stock
        self._input_names = list(program.inputs)
        self._last_read = {
            value: at for at, node in enumerate(program.nodes) for value in node.inputs
        }
        self.space = Space()
        self.preparation = Preparation()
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
        self.views: list[View] = []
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
            memory.protected, memory.buffer = True, value.name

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

    def prepare(self, commands: Sequence[Command], made: Sequence[Memory]) -> None:
        """Have these commands fill the memory `made`, whenever what they read has changed."""
        self.preparation.add(commands, made, self._input_at, self.space, self._stock)

    def _input_at(self, address: int) -> tuple[int, Hashable] | None:
        adopted = self._adopted.get(address >> OFFSET_BITS << OFFSET_BITS)
        return adopted and (adopted[0], (self._input_names[adopted[0]], *adopted[1:]))

    def slot_of(self, value: Value, node: Node) -> int:
        """The slot in which Python finds a value, from here on."""
        if value in self._slot_of:
            return self._slot_of[value]
        assert value.spec
        (address, layout), memory = self.places[value][0], self.memory[value]
        block, offset = address >> OFFSET_BITS << OFFSET_BITS, address % (1 << OFFSET_BITS)
        strides = strides_of(value.spec.shape, layout)
        if block not in self._adopted:
            slot = self.put_in_slot(value, memory)
            self.views.append(View(slot, memory, value.spec, strides, offset))
            return slot
        slot, *geometry = self._adopted[block]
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

    def add_command(self, command: Command) -> None:
        (stretch := self.stretch()).commands.append(command)
        addresses = [word for word in command.job if word >= 1 << OFFSET_BITS]
        self._note_uses(stretch, map(self.space.memory_at, addresses))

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

    def finish(self) -> tuple[Slots, Links]:
        """Lay the memory out and link the commands. The slots still lack the `views`."""
        stretches = [call for call in self.calls if isinstance(call, Stretch)]
        links = Stretch.link([self.preparation, *stretches], *self.space.arrange())
        for slot, memory in enumerate(self._slot_memory):
            if memory.last_use >= 0 and not (memory.size or memory.protected):
                self._moments[memory.last_use].released.append(slot)
        return self._slots, links


def _part_of(spec: Spec, strides: Shape, offset: int, tensor: Tensor) -> Tensor:
    start = tensor.storage_offset() + offset // spec.dtype.itemsize
    return tensor.as_strided(spec.shape, strides, start)
