"""The plan: a program fixed to one set of input shapes, as a straight list of calls."""

import operator
from collections.abc import Collection
from typing import Any

from torch import Tensor
from torch.autograd.graph import increment_version

from brew.ops.base.operator import Blobs
from brew.ops.cpu.machine.launch import thread_count
from brew.plan.cpu.binding import bind, has_kernel
from brew.plan.cpu.calls import Slots
from brew.plan.cpu.placement import Placement
from brew.plan.passes import apply_passes
from brew.plan.program import Program
from brew.plan.running import Record
from brew.plan.shaping import Shaped

_version = operator.attrgetter("_version")


class Plan(Shaped):
    def __init__(
        self, program: Program, blobs: Blobs, keep: Collection[str] | None, net_name: str
    ) -> None:
        super().__init__(program, blobs, keep, net_name)
        apply_passes(program, has_kernel)
        self._lay_out(program)

    def _lay_out(self, program: Program) -> None:
        placement, threads = Placement(program), thread_count()
        for position, node in enumerate(program.nodes):
            with node.blamed():
                bind(placement, position, node, threads)
        results = program.results
        slots = [placement.slot_of(value, program.nodes[-1]) for value in results.values()]
        self._results, self._result_slots = list(results), slots
        self._empty_slots = placement.finish()[len(program.inputs) :]
        self._input_names, self.calls = list(program.inputs), placement.calls
        # The commands reach it by address alone, so the plan has to hold on to it.
        self._space = placement.space
        self.working_bytes = placement.space.size + placement.most_passing_bytes()
        self._preparation, self._sources = placement.preparation, sorted(placement.sources)
        self._prepared_from: tuple[list[Tensor], list[int]] | None = None
        pairs = list(zip(results.values(), slots, strict=True))
        self._written_natively = [slot for value, slot in pairs if value in placement.places]
        # Next run's input must not lie in a buffer that the same run writes.
        self._copied = [
            slot
            for value, slot in pairs
            if program.is_state(value.name) and placement.memory[value].size
        ]

    def run(self, inputs: list[Any], blobs: Blobs, record: Record | None = None) -> None:
        # Nothing else holds a rearranged weight's old copy, so the next one can have its memory.
        slots = inputs
        slots += self._empty_slots

        def replace_blob(slot: int) -> None:
            blobs[self._input_names[slot]] = slots[slot]

        self._preparation.bring_in(slots, replace_blob)
        if self._preparation.commands:
            self._prepare(slots)
        written = [slots[slot] for slot in self._written_natively if slots[slot] is not None]
        try:
            for call in self.calls:
                if record:
                    record(call.timed(slots))
                else:
                    call.run(slots)
                for slot in call.released:
                    slots[slot] = None
        except BaseException:
            # The buffers now hold a mixture of this run and the last.
            blobs.update(self._after_failure)
            raise
        finally:
            # Other plans go by this count, and torch has not seen the writes.
            increment_version(written)
        for slot in self._copied:
            slots[slot] = slots[slot].clone()
        blobs.update(zip(self._results, map(slots.__getitem__, self._result_slots), strict=True))
        blobs.update(self._dropped)

    def _prepare(self, slots: Slots) -> None:
        """Pack and transform the weights again, if any of them has been fed or updated."""
        tensors = [slots[slot] for slot in self._sources]
        try:
            versions = list(map(_version, tensors))
        except RuntimeError:  # Tensors made under `torch.inference_mode` keep no count.
            versions, self._prepared_from = [], None
        known = self._prepared_from
        if not known or known[1] != versions or any(map(operator.is_not, known[0], tensors)):
            self._preparation.run_commands(0, len(self._preparation.commands))
            self._prepared_from = tensors, versions
