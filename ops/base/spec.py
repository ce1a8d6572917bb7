"""What a shape rule knows about a blob, and the checks that turn into error messages."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np
import torch

from brew.errors import OperatorError
from brew.proto.limits import limits, past_limit

Shape = tuple[int, ...]

HALF_TYPES = (torch.float16, torch.bfloat16)
# A tensor this small whose contents decide a shape is taken as a constant of the plan.
MOST_SIZES = 16


class ShapeUnknown(Exception):
    """An output's shape depends on data that exists only once the net is running."""


class TooLarge(OperatorError):
    """An output is past `brew.limits.tensor_bytes`."""


def type_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def widened(dtype: torch.dtype) -> torch.dtype:
    """The type that arithmetic on `dtype` is done in."""
    return torch.float32 if dtype in HALF_TYPES else dtype


@dataclass(frozen=True, slots=True)
class Spec:
    """A blob's shape and element type."""

    shape: Shape
    dtype: torch.dtype = torch.float32
    # How messages name the blob, such as "input X 'data'".
    label: str = field(default="", compare=False)
    # Set for what is no numeric tensor, such as "a string".
    opaque: str = ""
    # Gives the elements of a tensor of sizes or indices, where they can be known.
    reader: Callable[[], Shape] | None = field(default=None, compare=False)

    @staticmethod
    def of(blob: Any, label: str = "") -> "Spec":
        if isinstance(blob, torch.Tensor):
            return Spec(
                tuple(blob.shape), blob.dtype, label, reader=lambda: tuple(blob.flatten().tolist())
            )
        if isinstance(blob, np.ndarray):
            return Spec(blob.shape, label=label, opaque="a tensor of strings")
        kind = "a string" if isinstance(blob, bytes) else f"a {type(blob).__name__}"
        return Spec((), label=label, opaque=kind)

    @staticmethod
    def holding(values: Iterable[int], dtype: torch.dtype) -> "Spec":
        """A vector whose elements follow from shapes alone."""
        known = tuple(values)
        return Spec((len(known),), dtype, reader=lambda: known)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def within_limit(self) -> "Spec":
        """Refuse an output that is too large, before any memory is taken for it."""
        if self.nbytes > limits.tensor_bytes:
            size = past_limit("tensor_bytes", self.nbytes)
            raise TooLarge(f"its output would be {self}, which takes {size}.")
        return self

    def called(self, label: str) -> "Spec":
        return type(self)(self.shape, self.dtype, label, self.opaque, self.reader)

    def like(self, shape: Iterable[int] | None = None, dtype: torch.dtype | None = None) -> "Spec":
        return Spec(self.shape if shape is None else tuple(shape), dtype or self.dtype)

    def wide(self, shape: Iterable[int] | None = None) -> "Spec":
        """Like this, but never in half storage: for losses, sums and statistics."""
        return self.like(shape, widened(self.dtype))

    def integers(self) -> Shape:
        if self.reader is None:
            raise ShapeUnknown
        return self.reader()

    def __str__(self) -> str:
        return self.opaque or f"{type_name(self.dtype)} of shape {self.shape}"

    def fail(self, expected: str, hint: str = "") -> NoReturn:
        raise OperatorError(f"{self.label} is {self}, but expected {expected}. {hint}".rstrip())

    def expect_shape(self, shape: Iterable[int], reason: str = "") -> None:
        if self.shape != (expected := tuple(shape)):
            self.fail(f"shape {expected} {reason}".rstrip())

    def expect_size(self, size: int, reason: str = "") -> None:
        if self.size != size:
            self.fail(f"{size} element{'s' * (size != 1)} {reason}".rstrip())

    def expect_like(self, other: "Spec") -> None:
        self.expect_shape(other.shape, f"to match {other.label}" if other.label else "")

    def axis(self, axis: int, *, extra: int = 0) -> int:
        """`axis` counted from the front, in a tensor with `extra` more axes than this one."""
        ndim = self.ndim + extra
        if not -ndim <= axis < ndim:
            needed = (axis + 1 if axis >= 0 else -axis) - extra
            self.fail(f"at least {needed} ax{'is' if needed == 1 else 'es'}, for axis={axis}")
        return axis % ndim

    def as_matrix(self, axis: int) -> tuple[int, int]:
        """Rows and columns when all axes from `axis` on are flattened into one."""
        return matrix_shape(self.shape, self.axis(axis))


def optional_spec(blob: Any) -> Spec | None:
    return None if blob is None else Spec.of(blob)


def matrix_shape(shape: Shape, axis: int) -> tuple[int, int]:
    return math.prod(shape[:axis]), math.prod(shape[axis:])


def as_matrix(tensor: torch.Tensor, axis: int) -> torch.Tensor:
    return tensor.reshape(matrix_shape(tensor.shape, axis))


def holds_floats(spec: Spec) -> bool:
    return spec.dtype.is_floating_point and not spec.opaque
