"""Sums, means and maxima over segments of rows, and of rows looked up in an embedding table.

An operator's name says how it reduces, and its slots' names say what it is given.
"""

import re
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from brew.ops.base.backward import Backward, SparseGradient
from brew.ops.base.operator import register
from brew.ops.base.segments import Segmented, places, segment_sums
from brew.ops.base.spec import Shape, ShapeUnknown, Spec, widened
from brew.ops.tensor.moving import expect_rows, expect_vector, per_row


class Reducing(Segmented):
    """What the forward operators and their gradients share."""

    # A table is not widened whole: only the rows that are looked up are.
    keeps_storage = True

    def setup(self) -> None:
        (self.reducer,) = re.findall("LogSumExp|LogMeanExp|Sum|Mean|Max", self.definition.type)

    def named(self, inputs: Sequence[Any]) -> dict[str, Any]:
        """The inputs that are there, by the names of their slots."""
        slots = zip(self.input_slots, inputs, strict=True)
        return {slot.name: blob for (slot, at), blob in slots if at is not None}

    def looked_up(self, given: dict[str, Tensor]) -> Tensor:
        """The rows to reduce."""
        x = given["X"]
        if "indices" in given:
            self.check_indices("indices", given["indices"], len(x))
            x = x.index_select(0, given["indices"])
        return x.to(widened(x.dtype))

    def sizes(self, ids: Tensor, like: Tensor) -> Tensor:
        """Each segment's length, but at least 1, to divide a row of `like` by."""
        return per_row(segment_sums(like.new_ones(len(ids)), ids, len(like)).clamp(min=1), like)


class SegmentReduction(Reducing):
    def row_shape(self, x: Spec) -> Shape:
        return x.shape[1:]

    def expect_weights(self, weights: Spec, rows: int) -> None:
        weights.expect_shape([rows], "(one for each row that is added)")

    def row_weights(self, given: dict[str, Tensor]) -> Tensor:
        return given["weights"]

    def fixed_count(self) -> int | None:
        """The number of segments, if an argument gives it."""
        return None

    def infer(self, *inputs: Spec) -> Spec:
        given = self.named(inputs)
        x, rows = given["X"], expect_rows(given["X"])
        if "indices" in given:
            rows = expect_vector(given["indices"])
        if "weights" in given:
            self.expect_weights(given["weights"], rows)
        row, dtype = self.row_shape(x), torch.promote_types(x.dtype, torch.float32)
        if "lengths" in given:
            return Spec((expect_vector(given["lengths"]), *row), dtype)
        given["segment_ids"].expect_shape([rows], "(one for each row that is added)")
        if (count := self.fixed_count()) is None:
            raise ShapeUnknown
        return Spec((count, *row), dtype)

    def segments(self, given: dict[str, Tensor], rows: int) -> tuple[Tensor, int]:
        """Each row's segment, and the number of segments."""
        if "lengths" in given:
            return self.row_segments(given["lengths"], rows), len(given["lengths"])
        ids = given["segment_ids"].long()
        if "Sorted" in self.definition.type and rows:
            steps = ids.diff()
            if ids[0] != 0 or ((steps < 0) | (steps > 1)).any():
                self.refuse("segment_ids", "does not count up from 0 without gaps")
        return ids, self.segment_count(ids, self.fixed_count())

    def run(self, *inputs: Tensor) -> Tensor:
        given = self.named(inputs)
        rows = self.looked_up(given)
        ids, count = self.segments(given, len(rows))
        if "weights" in given:
            rows = rows * per_row(self.row_weights(given), rows)
        if self.reducer in ("Sum", "Mean"):
            sums = segment_sums(rows, ids, count)
            return sums if self.reducer == "Sum" else sums / self.sizes(ids, sums)
        largest = rows.new_zeros(count, *rows.shape[1:]).scatter_reduce_(
            0, per_row(ids, rows).expand_as(rows), rows, "amax", include_self=False
        )
        if self.reducer == "Max":
            return largest
        shift = largest.nan_to_num(posinf=0, neginf=0)
        sums = segment_sums((rows - shift[ids]).exp(), ids, count)
        return shift + (sums if self.reducer == "LogSumExp" else sums / self.sizes(ids, sums)).log()

    def gradient_type(self) -> str:
        return self.definition.type + "Gradient"

    def gradient(self, backward: Backward) -> None:
        backward.emit_by_slot_names(self.gradient_type())
        indices = self.named(backward.inputs).get("indices")
        if indices is not None:
            (values, *_) = backward.operators[-1].outputs
            values.name += "_values"
            backward.input_grads[0] = SparseGradient(indices, values)


class _Weighted(SegmentReduction):
    grad_on_weights: bool = False

    def gradient_type(self) -> str:
        return self.definition.type + "WithMainInput" * self.grad_on_weights + "Gradient"


class _ById(SegmentReduction):
    num_segments: int = -1

    def fixed_count(self) -> int | None:
        return self.num_segments if self.num_segments >= 0 else None


def segment_operators(*endings: str, prefix: str = "") -> list[str]:
    return [f"{prefix}{order}Segment{end}" for order in ("Sorted", "Unsorted") for end in endings]


RANGE_OPERATORS = [
    f"SortedSegmentRange{reducer}" for reducer in ("Sum", "Mean", "Max", "LogSumExp", "LogMeanExp")
]


@register("X lengths:int -> Y", "LengthsSum", "LengthsMean", "LengthsMax")
class LengthsReduction(SegmentReduction):
    """The sum, mean or maximum of each segment of rows. An empty segment gives zeros."""

    def gradient_type(self) -> str:
        if self.reducer == "Max":
            return "LengthsMaxWithMainInputAndForwardOutputGradient"
        return f"LengthsIndicesInGradient{self.reducer}Gradient"


@register("X weights lengths:int -> Y")
class LengthsWeightedSum(_Weighted):
    """`LengthsSum` with a weight for each row. With `grad_on_weights` those get a gradient."""


@register("X indices:int lengths:int -> Y", "SparseLengthsSum", "SparseLengthsMean")
class SparseLengthsReduction(SegmentReduction):
    """The sum or mean of the rows of `X` at each segment of `indices`. Its gradient is sparse."""

    def gradient_type(self) -> str:
        return f"SparseLengthsIndicesInGradient{self.reducer}Gradient"


@register("X indices:int lengths:int -> Y")
class SparseLengthsMax(SegmentReduction):
    """The maximum of the rows of `X` at each segment of `indices`. Tied rows share its gradient."""

    def gradient(self, backward: Backward) -> None:
        backward.emit_automatic()


@register("X weights indices:int lengths:int -> Y")
class SparseLengthsWeightedSum(_Weighted):
    """`SparseLengthsSum` with a weight for each index. With `grad_on_weights` those get one too."""

    def gradient_type(self) -> str:
        return super().gradient_type().replace("Lengths", "LengthsIndicesInGradient")


@register("X weights indices:int lengths:int -> Y")
class SparseLengthsPositionalWeightedSum(SegmentReduction):
    """`SparseLengthsSum` with a weight for each position within a segment."""

    def expect_weights(self, weights: Spec, rows: int) -> None:
        expect_vector(weights)

    def row_weights(self, given: dict[str, Tensor]) -> Tensor:
        weights = given["weights"]
        return weights[places(self.checked_lengths(given["lengths"], most=len(weights)))[1]]

    def gradient(self, backward: Backward) -> None:
        backward.emit_automatic()


@register("X segment_ids:int -> Y", *segment_operators("Sum", "Mean"))
class SegmentSum(_ById):
    """The sum or mean of the rows with each segment id. Sorted ids count up from 0 without gaps.

    There are `num_segments` results, or else just enough.
    """


@register("X weights segment_ids:int -> Y", *segment_operators("WeightedSum"))
class SegmentWeightedSum(_ById, _Weighted):
    """The sum of the rows with each segment id, each multiplied by its weight."""


@register("X indices:int segment_ids:int -> Y", *segment_operators("Sum", "Mean", prefix="Sparse"))
class SparseSegmentSum(_ById):
    """The sum or mean, by segment id, of the rows `indices` of `X`. Its gradient is sparse."""


@register(
    "X weights indices:int segment_ids:int -> Y", *segment_operators("WeightedSum", prefix="Sparse")
)
class SparseSegmentWeightedSum(_ById, _Weighted):
    """The weighted sum, by segment id, of the rows `indices` of `X`. Its gradient is sparse."""


@register("X segment_ids:int -> Y", *RANGE_OPERATORS)
class SortedSegmentRange(SegmentReduction):
    """The sum, mean or maximum of each segment's rows, or the log of the sum or mean of their exp.

    The ids count up from 0 without gaps.
    """
