"""The few primitives in which a traced `run` is spelt: element-wise steps, views and reductions.

All values are float32. A truth value is 1 or 0, and the steps "float16" and "bfloat16" round.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from brew.ops.base.spec import Shape

VIEWS = ("reshape", "permute", "expand")
REDUCTIONS = ("sum", "max")


class Untraceable(Exception):
    """The primitives cannot say this. The message is the reason."""


@dataclass(eq=False, slots=True)
class Term:
    # A view, a reduction, "input", "number", or the name of an element-wise step.
    kind: str
    shape: Shape
    operands: tuple["Term", ...] = ()
    # Which input, the number, a permutation, or the axes that are reduced to size 1.
    detail: Any = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def _view(self, kind: str, shape: Iterable[int], detail: Any = None) -> "Term":
        shape = tuple(shape)
        if self.kind == "number":
            return Term("number", shape, detail=self.detail)
        return self if shape == self.shape and not detail else Term(kind, shape, (self,), detail)

    def reshape(self, shape: Iterable[int]) -> "Term":
        return self._view("reshape", shape)

    def permute(self, axes: Sequence[int]) -> "Term":
        return self._view("permute", (self.shape[axis] for axis in axes), tuple(axes))

    def expand(self, shape: Shape) -> "Term":
        leading = (1,) * (len(shape) - len(self.shape))
        return self.reshape(leading + self.shape)._view("expand", shape)

    def reduce(self, kind: str, axes: Iterable[int]) -> "Term":
        axes = tuple(sorted(axis for axis in axes if self.shape[axis] > 1))
        shape = tuple(1 if axis in axes else size for axis, size in enumerate(self.shape))
        return Term(kind, shape, (self,), axes) if axes else self

    def __add__(self, other: "Operand") -> "Term":
        return step("add", self, other)

    def __sub__(self, other: "Operand") -> "Term":
        return step("subtract", self, other)

    def __rsub__(self, other: float) -> "Term":
        return step("subtract", other, self)

    def __mul__(self, other: "Operand") -> "Term":
        is_one = isinstance(other, int | float) and other == 1
        return self if is_one else step("multiply", self, other)

    def __truediv__(self, other: "Operand") -> "Term":
        return step("divide", self, other)

    def __rtruediv__(self, other: float) -> "Term":
        return step("divide", other, self)

    def __neg__(self) -> "Term":
        return step("negate", self)

    __radd__, __rmul__ = __add__, __mul__


Operand = Term | float


def as_term(x: Operand) -> Term:
    return x if isinstance(x, Term) else Term("number", (), detail=float(x))


def step(kind: str, *operands: Operand) -> Term:
    """An element-wise step, whose operands broadcast."""
    terms = list(map(as_term, operands))
    rank = max(len(term.shape) for term in terms)
    padded = [(1,) * (rank - len(term.shape)) + term.shape for term in terms]
    shape = tuple(map(max, zip(*padded, strict=True)))
    if any(size not in (1, full) for own in padded for size, full in zip(own, shape, strict=True)):
        raise Untraceable("its operands do not broadcast")
    return Term(kind, shape, tuple(term.expand(shape) for term in terms))


def in_order(roots: Iterable[Term]) -> list[Term]:
    """All the terms that lead to these, each after its operands."""
    done: dict[Term, None] = {}
    waiting = list(roots)
    while waiting:
        if missing := [operand for operand in waiting[-1].operands if operand not in done]:
            waiting += missing
        else:
            done[waiting.pop()] = None
    return list(done)
