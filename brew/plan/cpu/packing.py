"""Packed weights, which are made once for all plans that would make them in the same way."""

import hashlib
import operator
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from brew.plan.cpu.calls import Command, Slots, Stretch
from brew.plan.cpu.memory import OFFSET_BITS, Memory, Space
from brew.plan.cpu.stock import Stock, aligned_bytes

_version = operator.attrgetter("_version")


class _Packing:
    def __init__(self, sizes: Sequence[int]) -> None:
        self.buffers = [torch.from_numpy(aligned_bytes(size)) for size in sizes]
        self.size = sum(sizes)
        # Weak, so that a packing which no plan has needed lately keeps no old weights alive.
        self.sources: list[weakref.ref[Tensor]] = []
        self.versions: list[int] | None = None


class _Recipe(NamedTuple):
    packing: _Packing
    sources: list[int]
    first_command: int
    commands: int


class Preparation(Stretch):
    """It adopts the workspace's blobs, and its commands run only for those that have changed."""

    def __init__(self) -> None:
        super().__init__()
        self._recipes: dict[_Packing, _Recipe] = {}
        self._packings: list[_Packing] = []
        self._sources: list[int] = []
        # For the memory of each packing, its recipe and which of its buffers it is.
        self._filled: dict[Memory, tuple[_Recipe, int]] = {}

    @property
    def packed_bytes(self) -> int:
        return sum(packing.size for packing in self._recipes)

    def add(
        self,
        commands: Sequence[Command],
        made: Sequence[Memory],
        source_at: Callable[[int], tuple[int, Hashable] | None],
        space: Space,
        stock: Stock,
    ) -> None:
        """Commands that fill the memory `made`. `source_at` gives a blob's slot and identity."""
        sources: dict[int, None] = {}

        def meaning(address: int) -> Hashable:
            """What an address stands for, in terms that hold in every plan."""
            memory, offset = space.memory_at(address), address % (1 << OFFSET_BITS)
            if source := source_at(address):
                sources[source[0]] = None
                return source[1], offset
            if memory in made:
                return made.index(memory), offset
            if memory in self._filled:
                earlier, number = self._filled[memory]
                sources.update(dict.fromkeys(earlier.sources))
                return earlier.packing, number, offset
            if memory.steady and memory.data is not None:
                return hashlib.sha256(memory.data.numpy().data).digest(), offset
            # Nothing says what this is, so the packing is the plan's own.
            return object()

        sizes = tuple(memory.size for memory in made)
        key = sizes + tuple(
            (
                each.kernel,
                each.items,
                *(meaning(w) if w >> OFFSET_BITS > 0 else w for w in each.job),
            )
            for each in commands
        )
        if (packing := stock.packings.get(key)) is None:
            packing = stock.packings[key] = _Packing(sizes)
        if packing not in self._recipes:
            recipe = _Recipe(packing, list(sources), len(self.commands), len(commands))
            self._recipes[packing] = recipe
            self._packings.append(packing)
            self.commands += commands
            self._sources += recipe.sources
        for number, memory in enumerate(made):
            memory.data = packing.buffers[number]
            self._filled[memory] = self._recipes[packing], number

    def refresh(self, slots: Slots, stock: Stock) -> None:
        """Pack and transform again those weights that have been fed or updated."""
        tensors = list(map(slots.__getitem__, self._sources))
        versions, last = _versions(tensors), stock.prepared
        if last and last[0] == self._packings and last[2] == versions and _are(last[1], tensors):
            return
        stock.prepared = None
        for packing, sources, first, count in self._recipes.values():
            own = [slots[slot] for slot in sources]
            counts = _versions(own)
            same = counts is not None and counts == packing.versions
            if not (same and _are([each() for each in packing.sources], own)):
                packing.versions = None
                self.run_commands(first, count)
                packing.sources, packing.versions = list(map(weakref.ref, own)), counts
        if versions is not None:
            stock.prepared = self._packings, tensors, versions


def _versions(tensors: list[Tensor]) -> list[int] | None:
    try:
        return list(map(_version, tensors))
    except RuntimeError:  # Tensors made under `torch.inference_mode` keep no count.
        return None


def _are(these: Sequence[Tensor | None], those: Sequence[Tensor]) -> bool:
    return all(map(operator.is_, these, those))
