"""Bases of the operators that passes make.

Each has a `run` like any other, so that the passes can be tested with no kernel.
"""

import copy
from collections.abc import Sequence
from typing import Any, ClassVar

from brew.ops.base.operator import Operator
from brew.ops.base.signature import Signature
from brew.ops.base.spec import Spec


class Planned(Operator):
    """It is made for one set of shapes, which the operators that it replaces have checked."""

    # Its definition and its specs say all that it does, so that two alike can share a trace.
    is_as_defined: ClassVar[bool] = False

    def setup(self) -> None:
        super().setup()
        self.planned_specs: list[Spec] = []

    def output_specs(self, inputs: Sequence[Spec]) -> list[Spec]:
        return self.planned_specs


class Wrapping(Planned):
    """Another operator, and some work before it. After that one's inputs come those in `extras`."""

    signature = Signature.parse("inputs:any* -> outputs*")

    def wrap(self, inner: Operator, extras: Sequence[str]) -> None:
        self._inner, self.extras = copy.copy(inner), list(extras)

    @property
    def inner(self) -> Any:
        inner = self._inner
        inner.device, inner.confine_indices = self.device, self.confine_indices
        inner.wanted = self.wanted[: inner.output_count]
        return inner

    def parts(self, inputs: Sequence[Any]) -> tuple[list[Any], dict[str, Any]]:
        """The inner operator's inputs, and the others by name."""
        count = len(inputs) - len(self.extras)
        return list(inputs[:count]), dict(zip(self.extras, inputs[count:], strict=True))
