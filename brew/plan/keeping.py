"""A planned stage, and the plans that it keeps for the shapes that it has seen."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import torch

from brew.ops.base.operator import Blobs
from brew.ops.base.reading import Unavailable
from brew.ops.base.spec import Spec
from brew.ops.tensor.fill import GivenTensorFill
from brew.plan.collection import without_collection
from brew.plan.program import Node, Program, copy_of
from brew.plan.running import Record
from brew.plan.seen import Seen
from brew.plan.shaping import Shaped, ShapedByData
from brew.proto.forking import lock_freed_by_fork

# A stage keeps the plans for this many sets of shapes: between the two, as memory allows.
FEWEST_PLANS, MOST_PLANS = 4, 512


class _Kept(NamedTuple):
    key: list[Any]
    plan: Any
    # The key's hash, by which hundreds of others are passed over quickly.
    digest: int


class PlannedStage:
    """A stretch of operators, and its plans for the latest sets of input shapes."""

    def __init__(
        self,
        nodes: Sequence[Node],
        keep: Collection[str] | None,
        whole: Program,
        plan_type: type[Shaped],
    ) -> None:
        program = copy_of(nodes)
        self._nodes, self._input_names = nodes, list(program.inputs)
        self._keep = None if keep is None else {name for name in program.results if name in keep}
        # The most recently used comes first.
        self._plans: list[_Kept] = []
        # For the inputs of the last run, and then the number of threads.
        self._key: list[Any] = [None] * (len(self._input_names) + 1)
        self._hashes, self._seen = [0] * len(self._input_names), Seen()
        self._new_plan, self._whole = plan_type.for_one_stage(), whole
        # The stages that take its place, once a shape has turned out to depend on data.
        self._parts: list[PlannedStage] = []
        self._plan_type = plan_type
        # The plans' memory serves one run at a time.
        self._lock = lock_freed_by_fork()

    @property
    def working_bytes(self) -> int:
        """Those of the plan that ran last."""
        own = self._plans[0].plan.working_bytes if self._plans else 0
        return own + sum(part.working_bytes for part in self._parts)

    def __call__(self, blobs: Blobs, record: Record | None = None) -> None:
        if not self._parts:
            inputs = list(map(blobs.get, self._input_names))
            with self._lock:
                try:
                    self._plan_for(inputs, blobs).run(inputs, blobs, record)
                except ShapedByData as cut:
                    self._parts, self._plans = self._halves(cut.count), []
        for part in self._parts:
            part(blobs, record)

    def _halves(self, count: int) -> "list[PlannedStage]":
        first, second = self._nodes[:count], self._nodes[count:]
        # The second half repeats the fills that it reads, to have them as constants.
        read, last_writes = copy_of(second).inputs, {y.name: x for x in first for y in x.outputs}
        fills = (last_writes[name] for name in read if name in last_writes)
        second = [
            *(x for x in fills if isinstance(x.operator, GivenTensorFill) and not x.inputs),
            *second,
        ]
        needed = None if self._keep is None else {*self._keep, *copy_of(second).inputs}
        return [
            PlannedStage(nodes, keep, self._whole, self._plan_type)
            for nodes, keep in ((first, needed), (second, self._keep))
        ]

    def _plan_for(self, inputs: list[Any], blobs: Blobs) -> Shaped:
        key, hashes = self._key, self._hashes
        for at in self._seen.new_among(inputs):
            self._seen.note(at, None)
            key[at] = _key_of(inputs[at])
            hashes[at] = hash(key[at])
            self._seen.note(at, inputs[at])
        key[-1] = torch.get_num_threads()
        plans = self._plans
        if plans and plans[0].key == key and plans[0].plan.still_holds(blobs):
            return plans[0].plan
        digest = hash(tuple(hashes))
        for index, kept in enumerate(plans):
            if kept.digest == digest and kept.key == key and kept.plan.still_holds(blobs):
                plans.insert(0, plans.pop(index))
                return kept.plan
        with without_collection():
            program = copy_of(self._nodes, self._whole)
            plan = self._new_plan(program, blobs, self._keep, self._nodes[0].net_name)
        plans.insert(0, _Kept(key.copy(), plan, digest))
        self._forget_oldest()
        return plan

    def _forget_oldest(self) -> None:
        plans = self._plans
        del plans[MOST_PLANS:]
        while len(plans) > FEWEST_PLANS:
            if plans[0].plan.has_room_for([kept.plan for kept in plans[1:]]):
                return
            plans.pop()


def _key_of(blob: Any) -> Any:
    if type(blob) is torch.Tensor:
        return blob.shape, blob.dtype, blob.device
    return None if blob is None or isinstance(blob, Unavailable) else Spec.of(blob)
