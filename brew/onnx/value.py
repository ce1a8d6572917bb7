"""A tensor of the ONNX graph that is being built, with the arithmetic that forms are written in."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Union

import torch
from torch import Tensor

from brew.errors import OperatorError

if TYPE_CHECKING:
    from brew.onnx.graph import Graph

# The length of an axis: a number, or an int64 scalar of the graph if it can vary.
Size = Union[int, "Value"]
Operand = Union[float, "Value"]

_END = 2**63 - 1


class FixedSize(BaseException):
    """An axis that was taken to be dynamic cannot be.

    No `Exception`, so that it passes the operators that would take the blame for it.
    """


@dataclass(eq=False)
class Wire:
    """An edge of the graph. It gets its final name when the graph is written out."""

    name: str
    constant: Tensor | None = None


@dataclass(frozen=True, eq=False)
class Value:
    """Methods append nodes to `graph`, and mean what torch's methods of the same names do."""

    graph: "Graph"
    wire: Wire
    dtype: torch.dtype
    # None stands for a size that can vary, or for the whole if even the rank is unknown.
    known_shape: tuple[int | None, ...] | None

    @property
    def shape(self) -> tuple[int | None, ...]:
        if self.known_shape is None:
            raise OperatorError(
                "its ONNX form needs the rank of a tensor that has none: reshape it."
            )
        return self.known_shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def sizes(self) -> tuple[Size, ...]:
        return tuple(map(self.size, range(self.ndim)))

    def size(self, axis: int) -> Size:
        if (known := self.shape[axis]) is not None:
            return known
        return self.op("Shape").op("Gather", torch.tensor(axis % self.ndim))

    def fixed(self, axes: Iterable[int]) -> tuple[int, ...]:
        """The sizes of these axes, for a form that must write them into the graph."""
        sizes = {axis: self.shape[axis] for axis in axes}
        if varying := [axis for axis, size in sizes.items() if size is None]:
            raise FixedSize(
                f"the form for {self.graph.scope!r} needs a fixed size along axis {varying[0]}."
            )
        return tuple(size or 0 for size in sizes.values())

    def integers(self) -> list[Size]:
        """The elements of a short tensor of sizes."""
        if self.wire.constant is not None:
            return self.wire.constant.flatten().tolist()
        vector, count = self.to(torch.int64).flatten(), math.prod(self.fixed(range(self.ndim)))
        return [vector.op("Gather", torch.tensor(i)) for i in range(count)]

    def numel(self) -> Size:
        return math.prod(self.sizes)

    def op(self, op_type: str, *others: Any, **attributes: Any) -> "Value":
        """`graph.op`, with this as the first input."""
        return self.graph.op(op_type, self, *others, **attributes)

    def shaped(self, sizes: Iterable[Size | None]) -> "Value":
        """The same tensor, with sizes that ONNX's own inference may not find."""
        known = tuple(size if isinstance(size, int) else None for size in sizes)
        return Value(self.graph, self.wire, self.dtype, known)

    def _folded(self, constant: Tensor) -> "Value":
        return self.graph.constant(constant, name=self.wire.name)

    def to(self, dtype: torch.dtype) -> "Value":
        if dtype == self.dtype:
            return self
        if self.wire.constant is not None:
            return self._folded(self.wire.constant.to(dtype))
        return self.op("Cast", to=dtype)

    def reshape(self, sizes: Sequence[Size]) -> "Value":
        """At most one size may be -1, and only among fixed ones."""
        fixed = [size for size in sizes if isinstance(size, int)]
        if len(fixed) == len(sizes):
            if tuple(fixed) == self.known_shape:
                return self
            if self.wire.constant is not None:
                return self._folded(self.wire.constant.reshape(fixed))
        elif len(fixed) == len(sizes) - 1 and all(fixed):
            sizes = [size if isinstance(size, int) else -1 for size in sizes]
        y = self.op("Reshape", list(sizes), allowzero=1)
        return y.shaped(None if size == -1 else size for size in sizes)

    def flatten(self) -> "Value":
        return self if self.ndim == 1 else self.reshape([self.numel()])

    def as_matrix(self, axis: int) -> "Value":
        """All axes before `axis` flattened into rows, and the rest into columns."""
        if self.ndim == 2 and axis in (1, -1):
            return self
        return self.reshape([math.prod(self.sizes[:axis]), math.prod(self.sizes[axis:])])

    def permute(self, axes: Sequence[int]) -> "Value":
        if list(axes) == sorted(axes):
            return self
        if self.wire.constant is not None:
            return self._folded(self.wire.constant.permute(list(axes)))
        return self.op("Transpose", perm=list(axes))

    def movedim(self, source: int, destination: int) -> "Value":
        axes = list(range(self.ndim))
        axes.insert(destination % self.ndim, axes.pop(source))
        return self.permute(axes)

    def unsqueeze(self, *axes: int) -> "Value":
        return self.op("Unsqueeze", list(axes)) if axes else self

    def squeeze(self, *axes: int) -> "Value":
        return self.op("Squeeze", list(axes)) if axes else self

    def with_rank(self, ndim: int) -> "Value":
        """With axes of size 1 at the end, so that it broadcasts from the front."""
        return self.unsqueeze(*range(self.ndim, ndim))

    def expand(self, sizes: Sequence[Size]) -> "Value":
        return self.op("Expand", list(sizes)).shaped(sizes)

    def cut(self, axis: int, start: Size = 0, end: Size = _END) -> "Value":
        """`[start:end]` along one axis."""
        y = self.op("Slice", [start], [end], [axis])
        if isinstance(start, int) and isinstance(end, int):
            return y
        return y.shaped(None if i == axis % self.ndim else n for i, n in enumerate(self.shape))

    def take(self, indices: "Value", axis: int = 0) -> "Value":
        return self.op("Gather", indices, axis=axis)

    def reduce(self, how: str, axes: Iterable[int] | None = None, keep: bool = False) -> "Value":
        """`how` ends the name of an ONNX reduction, such as `Sum`. No `axes` means all."""
        listed = [axis % self.ndim for axis in (range(self.ndim) if axes is None else axes)]
        if not listed:
            return self.unsqueeze(0).reduce(how, [0])
        return self.op(f"Reduce{how}", listed, keepdims=int(keep))

    def sum(self, axes: Iterable[int] | None = None, keep: bool = False) -> "Value":
        return self.reduce("Sum", axes, keep)

    def mean(self, axes: Iterable[int] | None = None, keep: bool = False) -> "Value":
        return self.reduce("Mean", axes, keep)

    def clamp(self, low: Operand | None = None, high: Operand | None = None) -> "Value":
        # Clip's own default limits are finite, so it would change infinities.
        if high is None:
            return self.op("Max", low)
        return self.op("Min", high) if low is None else self.op("Clip", low, high)

    def abs(self) -> "Value":
        return self.op("Abs")

    def floor(self) -> "Value":
        return self.op("Floor")

    def sqrt(self) -> "Value":
        return self.op("Sqrt")

    def exp(self) -> "Value":
        return self.op("Exp")

    def log(self) -> "Value":
        return self.op("Log")

    def cos(self) -> "Value":
        return self.op("Cos")

    def sin(self) -> "Value":
        return self.op("Sin")

    def unbind(self, axis: int = 0) -> list["Value"]:
        return [self.take(self.graph.value(at), axis) for at in range(self.fixed([axis])[0])]

    def where(self, condition: "Value", other: Operand) -> "Value":
        return self.graph.op("Where", condition, self, other)

    def equals(self, other: Operand) -> "Value":
        return self.op("Equal", other)

    def __add__(self, other: Operand) -> "Value":
        return self if other == 0 else self.op("Add", other)

    def __mul__(self, other: Operand) -> "Value":
        return self if other == 1 else self.op("Mul", other)

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: Operand) -> "Value":
        return self if other == 0 else self.op("Sub", other)

    def __rsub__(self, other: Operand) -> "Value":
        return self.graph.op("Sub", other, self)

    def __truediv__(self, other: Operand) -> "Value":
        """Integers round towards zero."""
        return self if other == 1 else self.op("Div", other)

    __floordiv__ = __truediv__

    def __rtruediv__(self, other: Operand) -> "Value":
        return self.graph.op("Div", other, self)

    def __neg__(self) -> "Value":
        return self.op("Neg")

    def __lt__(self, other: Operand) -> "Value":
        return self.op("Less", other)

    def __le__(self, other: Operand) -> "Value":
        return self.op("LessOrEqual", other)

    def __gt__(self, other: Operand) -> "Value":
        return self.op("Greater", other)

    def __ge__(self, other: Operand) -> "Value":
        return self.op("GreaterOrEqual", other)

    def __and__(self, other: "Value") -> "Value":
        return self.op("And", other)

    def __or__(self, other: "Value") -> "Value":
        return self.op("Or", other)

    def __invert__(self) -> "Value":
        return self.op("Not")

    def __bool__(self) -> bool:
        raise TypeError("A value of the graph is not known yet, so Python cannot branch on it.")
