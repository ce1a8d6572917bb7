"""An operator's inputs and outputs, written as in `"X W b? -> Y"`.

A slot is a name, then `:kind` unless it takes floating-point tensors, then `?` if it may be
left out, `*` if it repeats, or both. The other kinds are `scalar` (one float), `int`, `sizes`
(integers that stay on the host), `settings` (any numbers that do), `number` (floats or integers),
`tensor`, `any`, and `shape` (anything, left where it is because only its shape matters).
"""

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from brew.errors import OperatorError
from brew.ops.base.spec import Spec

_SLOT = re.compile(
    r"(\w+)(?::(float|scalar|int|sizes|settings|number|tensor|any|shape))?(\??)(\*?)"
)


@dataclass(frozen=True)
class Slot:
    name: str
    kind: str
    optional: bool
    repeats: bool

    @staticmethod
    def parse(text: str) -> "Slot":
        match = _SLOT.fullmatch(text)
        if match is None:
            raise ValueError(f"{text!r} is not a slot such as 'X', 'label:int', 'b?' or 'X*'.")
        return Slot(match[1], match[2] or "float", bool(match[3]), bool(match[4]))

    @property
    def is_setting(self) -> bool:
        return self.kind in ("sizes", "settings")

    def check(self, spec: Spec) -> None:
        if self.kind in ("any", "shape"):
            return
        if spec.opaque:
            spec.fail("a numeric tensor")
        floating = spec.dtype.is_floating_point
        if self.kind in ("float", "scalar") and not floating:
            spec.fail("float32", "Feed it as .astype(np.float32), or add a Cast operator.")
        if self.kind in ("int", "sizes") and spec.dtype not in (torch.int32, torch.int64):
            spec.fail("integers (int32 or int64)", "Feed it as .astype(np.int32).")
        if self.kind == "number" and spec.dtype in (torch.bool, torch.uint16):
            spec.fail("floats or signed integers")
        if self.kind == "scalar":
            spec.expect_size(1)


@dataclass(frozen=True, eq=False)
class Slots:
    """One side of a signature."""

    side: str
    slots: tuple[Slot, ...]

    @functools.lru_cache(4096)  # noqa: B019  (signatures last as long as their classes)
    def assign(self, count: int) -> Sequence[tuple[Slot, int | None]]:
        """Each kernel parameter's slot and blob position; None for an optional one left out."""
        required = sum(not slot.optional for slot in self.slots)
        optional = len(self.slots) - required
        repeats = any(slot.repeats for slot in self.slots)
        if count < required or (count > len(self.slots) and not repeats):
            expected = f"{required} or more" if repeats else f"{required} to {len(self.slots)}"
            raise OperatorError(
                f"it has {count} {self.side}{'s' * (count != 1)}, but expected "
                f"{expected if repeats or optional else required} "
                f"({', '.join(slot.name for slot in self.slots) or 'none'})."
            )
        spare, position = count - required, 0
        assigned: list[tuple[Slot, int | None]] = []
        for slot in self.slots:
            more = spare if slot.repeats else min(spare, slot.optional)
            spare, taken = spare - more, more + (not slot.optional)
            absent = [] if slot.repeats else [(slot, None)]
            assigned += [(slot, position + i) for i in range(taken)] or absent
            position += taken
        return assigned

    def given(self, names: Sequence[str]) -> tuple[list[str], list[tuple[Slot, int | None]]]:
        """`assign`, where an empty name leaves an optional slot out. Also the names that remain."""
        remaining: list[str] = []
        assigned: list[tuple[Slot, int | None]] = []
        for slot, at in self.assign(len(names)):
            if at is None or (slot.optional and not slot.repeats and not names[at]):
                assigned.append((slot, None))
            else:
                assigned.append((slot, len(remaining)))
                remaining.append(names[at])
        return remaining, assigned

    def of_each(self, count: int) -> list[Slot]:
        return [slot for slot, at in self.assign(count) if at is not None]


@dataclass(frozen=True)
class Signature:
    inputs: Slots
    outputs: Slots

    @staticmethod
    def parse(text: str) -> "Signature":
        inputs, outputs = (tuple(map(Slot.parse, side.split())) for side in text.split("->"))
        return Signature(Slots("input", inputs), Slots("output", outputs))
