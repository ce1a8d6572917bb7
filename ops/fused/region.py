"""Neighbouring operators whose `run`s have been traced, so that one kernel can be made for all."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import torch

from brew.ops.base.layout import Layout
from brew.ops.base.operator import Operator, as_list
from brew.ops.base.signature import Signature
from brew.ops.base.spec import Spec
from brew.ops.base.storage import kernel_arguments
from brew.ops.fused.planned import Planned
from brew.ops.fused.sweeps import Sweep, sweeps_of
from brew.ops.fused.terms import Term, Untraceable


class Member(NamedTuple):
    operator: Operator
    inputs: Sequence[Hashable]
    outputs: Sequence[Hashable]
    # Those in which its outputs are stored.
    types: Sequence[torch.dtype] = ()


class Formula(NamedTuple):
    """What a region computes. Regions that are alike share one."""

    inputs: Sequence[Spec]
    # One for each output. An input's term has its position as its detail.
    terms: Sequence[Term]
    # The sweeps that have been worked out from them, or why there are none.
    lowered: dict[Hashable, list[Sweep] | str]


class Region(Planned):
    signature = Signature.parse("inputs:any* -> outputs*")
    keeps_storage = True

    def hold(self, members: Sequence[Member], whole: Member, formula: Formula) -> None:
        """`whole` says which of the members' values are the region's inputs and outputs."""
        self._members, self._inputs, self._outputs = members, whole.inputs, whole.outputs
        self._formula = formula

    def sweeps(self, layouts: Sequence[Layout]) -> list[Sweep] | None:
        """For inputs that lie so. Without any, `untraced` says why."""
        specs, terms, lowered = self._formula
        if (key := (*layouts, *self.wanted)) not in lowered:
            outputs = {at: term for at, term in enumerate(terms) if self.wanted[at]}
            try:
                lowered[key] = sweeps_of(
                    outputs, specs, layouts, [spec.dtype for spec in self.planned_specs]
                )
            except Untraceable as reason:
                lowered[key] = str(reason)
        if isinstance(found := lowered[key], str):
            self.untraced = found
            return None
        return found

    def run(self, *inputs: Any) -> list[Any]:
        held = dict(zip(self._inputs, inputs, strict=True))
        for operator, reads, writes, types in self._members:
            arguments = kernel_arguments(operator, [held[key] for key in reads])
            results = zip(as_list(operator.run(*arguments)), types, operator.wanted, strict=False)
            for key, (result, dtype, wanted) in zip(writes, results, strict=False):
                held[key] = result.to(dtype) if wanted else None
        return [held[key] for key in self._outputs]


class Converted(Planned):
    """`X` in the output's type of float."""

    signature = Signature.parse("X -> Y")
    keeps_storage = True
    is_as_defined = True

    def run(self, x: torch.Tensor) -> torch.Tensor:
        return x.to(self.planned_specs[0].dtype)
