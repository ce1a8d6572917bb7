"""What a plan is a list of: calls into Python, and stretches of native commands.

Tensors pass between them in a list of slots. A stretch runs without Python, whatever its length.
"""

import functools
import itertools
import operator
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from brew.errors import BrewError
from brew.ops.base.operator import Kernel
from brew.ops.base.spec import Shape
from brew.ops.cpu.machine.launch import WORD
from brew.ops.cpu.machine.team import COMMAND_WORDS, FAILED, STATE_WORDS, run_commands
from brew.ops.cpu.site import Complaint
from brew.plan.cpu.memory import OFFSET_BITS, STATE
from brew.plan.program import Node
from brew.plan.running import Timings, timed
from brew.plan.seen import Seen
from brew.proto.tensors import Array

Slots = list[Any]

_OFFSET = (1 << OFFSET_BITS) - 1


@dataclass
class PythonCall:
    kernel: Kernel
    inputs: list[int]
    outputs: list[int]
    node: Node
    # The slots that nothing later reads.
    released: list[int] = field(default_factory=list)

    def run(self, slots: Slots) -> None:
        try:
            result = self.kernel(*[slots[slot] for slot in self.inputs])
        except Exception as error:
            cause = error.__cause__ if isinstance(error, BrewError) else error
            raise self.node.located(error) from cause
        if isinstance(result, tuple | list):
            for slot, blob in zip(self.outputs, result, strict=False):
                slots[slot] = blob
        else:
            slots[self.outputs[0]] = result

    def timed(self, slots: Slots) -> Timings:
        return timed(self.node, lambda: self.run(slots))


class Command(NamedTuple):
    kernel: int
    job: list[int]
    items: int
    share: int
    threads: int
    branch: int
    node: Node
    complaint: Complaint | None


class Links(NamedTuple):
    """The words of a plan's commands that point into its stage's buffers, which may move."""

    words: Array
    places: Array
    buffers: Array
    offsets: Array

    def point_at(self, buffers: Sequence[Array]) -> None:
        starts = np.array([each.ctypes.data for each in buffers], np.int64)
        self.words[self.places] = starts[self.buffers] + self.offsets


class Stretch:
    """Commands in a row, and the tensors from slots that they are the first to reach."""

    def __init__(self) -> None:
        self.commands: list[Command] = []
        self.released: list[int] = []
        # Words that are written before each run: where, and what gives the value.
        self.fresh_words: list[tuple[Array, Callable[[], int]]] = []
        self.adopted_slots: list[int] = []
        self._strides: list[Shape] = []
        self._blocks: list[int] = []
        self._pointers: list[int] = []
        self._seen = Seen()

    def adopt(self, slot: int, strides: Shape, address: int) -> None:
        self.adopted_slots.append(slot)
        self._strides.append(strides)
        self._blocks.append(address >> OFFSET_BITS)

    def bring_in(self, slots: Slots, rearranged: Callable[[int], None] | None = None) -> None:
        """Point the commands at this run's tensors, and tell of each slot that is rearranged."""
        tensors = list(map(slots.__getitem__, self.adopted_slots))
        for at in self._seen.new_among(tensors):
            old, slot, strides = tensors[at], self.adopted_slots[at], self._strides[at]
            if old.stride() != strides and not _lies_as(old, strides):
                new = torch.empty_strided(old.shape, strides, dtype=old.dtype)
                slots[slot] = tensors[at] = new.copy_(old)
                if rearranged:
                    rearranged(slot)
            self._seen.note(at, tensors[at])
        pointers = list(map(Tensor.data_ptr, tensors))
        if pointers != self._pointers:
            self._words[self._patched] = np.array(pointers)[self._which] + self._offsets
            self._pointers = pointers

    def run(self, slots: Slots) -> None:
        self._begin(slots)
        self.run_commands(0, len(self.commands))

    def timed(self, slots: Slots) -> Timings:
        self._begin(slots)
        first = 0
        for node, commands in itertools.groupby(self.commands, operator.attrgetter("node")):
            count = len(list(commands))
            yield from timed(node, functools.partial(self.run_commands, first, count))
            first += count

    def _begin(self, slots: Slots) -> None:
        if self.adopted_slots:
            self.bring_in(slots)
        for word, draw in self.fresh_words:
            word[0] = draw()

    def run_commands(self, first: int, count: int) -> None:
        if not count:
            return
        table = self._table + first * COMMAND_WORDS * WORD
        done = run_commands(table, count, self._state, self._threads)
        if done < count:
            position, value = self._words[FAILED : FAILED + 2].tolist()
            self._words[FAILED] = 0
            command = self.commands[first + done]
            assert command.complaint
            raise command.node.located(command.complaint(position - 1, value))

    @staticmethod
    def link(stretches: Sequence["Stretch"], starts: Array, buffers: Array) -> "Links":
        """Write all commands into one array, with real addresses where they are known by now.

        It begins with the state of a run, at which `STATE` points.
        """
        commands = [command for each in stretches for command in each.commands]
        jobs = np.fromiter(itertools.chain.from_iterable(each.job for each in commands), np.int64)
        table_size = len(commands) * COMMAND_WORDS
        first_job = STATE_WORDS + table_size
        words = np.zeros(first_job + len(jobs), np.int64)
        state = words.ctypes.data
        places = np.flatnonzero(jobs >> OFFSET_BITS > 0)
        blocks, offsets = jobs[places] >> OFFSET_BITS, jobs[places] & _OFFSET
        starts[STATE >> OFFSET_BITS] = state
        jobs[places] = starts[blocks] + offsets
        words[first_job:] = jobs
        ends = itertools.accumulate((len(each.job) for each in commands), initial=first_job)
        rows = [
            (each.kernel, state + at * WORD, each.items, each.share, each.branch)
            for each, at in zip(commands, ends, strict=False)
        ]
        words[STATE_WORDS:first_job] = np.ravel(rows)
        mentions = defaultdict(list)
        for at in np.flatnonzero((starts[blocks] == 0) & (buffers[blocks] < 0)).tolist():
            mentions[int(blocks[at])].append(at)
        table = state + STATE_WORDS * WORD
        for each in stretches:
            pairs = [(at, i) for i, block in enumerate(each._blocks) for at in mentions[block]]
            own, which = np.array(pairs, np.int64).reshape(-1, 2).T
            each._attach(words, table, first_job + places[own], which, offsets[own])
            table += len(each.commands) * COMMAND_WORDS * WORD
        for command in commands:
            command.job.clear()
        shared = buffers[blocks] >= 0
        own = places[shared]
        return Links(words, first_job + own, buffers[blocks[shared]], jobs[own])

    def _attach(
        self, words: Array, table: int, patched: Array, which: Array, offsets: Array
    ) -> None:
        self._words, self._table, self._state = words, table, words.ctypes.data
        self._patched, self._which, self._offsets = patched, which, offsets
        self._threads = max((each.threads for each in self.commands), default=1)


def _lies_as(tensor: Tensor, strides: Shape) -> bool:
    axes = zip(tensor.shape, tensor.stride(), strides, strict=True)
    return all(size == 1 or own == wanted for size, own, wanted in axes)
