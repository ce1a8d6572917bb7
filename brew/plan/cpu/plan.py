"""The plan: a program fixed to one set of input shapes, as a straight list of calls."""

import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any

from torch.autograd.graph import increment_version

from brew.ops.base.operator import Blobs
from brew.ops.cpu.machine.halves import HAS_HALVES
from brew.ops.cpu.machine.team import thread_count
from brew.plan.cpu.binding import bind_all, has_kernel
from brew.plan.cpu.calls import Slots
from brew.plan.cpu.placement import Placement
from brew.plan.cpu.stock import Stock
from brew.plan.passes import apply_passes
from brew.plan.program import Program
from brew.plan.running import Record
from brew.plan.shaping import Shaped

# What the plans that are not running may take up, or else a share of what the running one does.
_SPARE_BYTES, _SPARE_SHARE = 96 << 20, 1 / 8
# About what Python's objects take for each node.
_NODE_BYTES = 2048
# From this size on, a result whose buffer is outgrown goes before the run that replaces it.
_LARGE_RESULT = 1 << 18


class Plan(Shaped):
    may_be_cut = True

    @classmethod
    def for_one_stage(cls) -> Callable[..., Shaped]:
        return functools.partial(cls, stock=Stock())

    def __init__(
        self,
        program: Program,
        blobs: Blobs,
        keep: Collection[str] | None,
        net_name: str,
        stock: Stock,
    ) -> None:
        self._stock = stock
        super().__init__(program, blobs, keep, net_name)
        apply_passes(program, has_kernel, widens=HAS_HALVES)
        self._lay_out(program)

    def _lay_out(self, program: Program) -> None:
        placement = Placement(program, self._stock)
        bind_all(placement, program.nodes, thread_count())
        results = program.results
        slots = [placement.slot_of(value, program.nodes[-1]) for value in results.values()]
        self._results, self._result_slots = list(results), slots
        (self._slots, self._links), self._views = placement.finish(), placement.views
        self._input_names, self.calls = list(program.inputs), placement.calls
        self._space = space = placement.space
        self._preparation = placement.preparation
        self.working_bytes = (
            sum(space.sizes.values())
            + space.constant_bytes
            + self._preparation.packed_bytes
            + placement.most_passing_bytes()
        )
        # A constant is also in the node that gave it, and a word of a command in `_links`.
        self._own_bytes = 2 * (space.constant_bytes + self._links.words.nbytes)
        self._own_bytes += _NODE_BYTES * len(program.nodes)
        pairs = list(zip(results.values(), slots, strict=True))
        self._written_natively = [slot for value, slot in pairs if value in placement.places]
        # Next run's input must not lie in a buffer that the same run writes.
        self._copied = [
            slot
            for value, slot in pairs
            if program.is_state(value.name) and placement.memory[value].size
        ]

    def has_room_for(self, others: Sequence[Any]) -> bool:
        packed = sum(packing.size for packing in self._stock.packings.values())
        spare = sum(each._own_bytes for each in others) + packed - self._preparation.packed_bytes
        return spare <= max(_SPARE_BYTES, self.working_bytes * _SPARE_SHARE)

    def _move_in(self, blobs: Blobs) -> Slots:
        """Point the commands at the stage's buffers. Returns the slots that follow the inputs."""
        stock, sizes = self._stock, self._space.sizes
        for name in stock.reserve(sizes):
            if name in self._after_failure and sizes[name] >= _LARGE_RESULT:
                blobs[name] = self._after_failure[name]
        self._links.point_at([stock.buffers[name] for name in sizes])
        slots = self._slots.copy()
        for view in self._views:
            slots[view.slot] = view.tensor(stock)
        stock.views[self] = own = slots[len(self._input_names) :]
        return own

    def run(self, inputs: list[Any], blobs: Blobs, record: Record | None = None) -> None:
        # Nothing else holds a rearranged weight's old copy, so the next one can have its memory.
        slots = inputs
        own = self._stock.views.get(self)
        slots += self._move_in(blobs) if own is None else own

        def replace_blob(slot: int) -> None:
            blobs[self._input_names[slot]] = slots[slot]

        self._preparation.bring_in(slots, replace_blob)
        if self._preparation.commands:
            self._preparation.refresh(slots, self._stock)
        written = [slots[slot] for slot in self._written_natively if slots[slot] is not None]
        try:
            for call in self.calls:
                if record:
                    record(call.timed(slots))
                else:
                    call.run(slots)
                for slot in call.released:
                    slots[slot] = None
            for slot in self._copied:
                slots[slot] = slots[slot].clone()
            results = map(slots.__getitem__, self._result_slots)
            blobs.update(zip(self._results, results, strict=True))
        except BaseException:
            # The buffers now hold a mixture of this run and the last.
            blobs.update(self._after_failure)
            raise
        finally:
            # Other plans go by this count, and torch has not seen the writes.
            increment_version(written)
        blobs.update(self._dropped)
