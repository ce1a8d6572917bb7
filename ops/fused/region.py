"""Neighbouring operators whose `run`s have been traced, so that one kernel can be made for all."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from brew.ops.base.operator import Operator, as_list
from brew.ops.base.signature import Signature
from brew.ops.fused.planned import Planned
from brew.ops.fused.terms import Term


class Member(NamedTuple):
    operator: Operator
    inputs: Sequence[Hashable]
    outputs: Sequence[Hashable]


class Formula(NamedTuple):
    """What a region computes. Regions that are alike share one."""

    # One for each output. An input's term has its position as its detail.
    terms: Sequence[Term]
    # For a tuner to keep what it has worked out from them.
    lowered: dict[Hashable, Any]


class Region(Planned):
    signature = Signature.parse("inputs:any* -> outputs*")

    def hold(self, members: Sequence[Member], whole: Member, formula: Formula) -> None:
        """`whole` says which of the members' values are the region's inputs and outputs."""
        self._members, self._inputs, self._outputs = members, whole.inputs, whole.outputs
        self.formula = formula

    def run(self, *inputs: Any) -> list[Any]:
        held = dict(zip(self._inputs, inputs, strict=True))
        for operator, reads, writes in self._members:
            results = as_list(operator.run(*operator.spread([held[key] for key in reads])))
            for key, result, wanted in zip(writes, results, operator.wanted, strict=False):
                held[key] = result.float() if wanted else None
        return [held[key] for key in self._outputs]
