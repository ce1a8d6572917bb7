"""The gradients of the reductions over segments: one kernel, under each of Caffe2's signatures.

`dX` has a row for each row that was reduced. With `indices` it is a sparse gradient's values.
"""

from torch import Tensor

from brew.ops.base.operator import GradientOperator, register
from brew.ops.base.spec import ShapeUnknown, Spec, matrix_shape, widened
from brew.ops.segments.sums import RANGE_OPERATORS, Reducing, segment_operators
from brew.ops.tensor.moving import expect_rows, expect_vector, per_row


class _SegmentGradient(Reducing, GradientOperator):
    ignored_arguments = ("grad_on_weights", "num_segments")

    def infer(self, *inputs: Spec) -> list[Spec]:
        given = self.named(inputs)
        dy, segments = given["dY"], expect_rows(given["dY"])
        if "lengths" in given:
            given["lengths"].expect_shape([segments], f"(one for each row of {dy.label})")
        if "Y" in given:
            dy.expect_like(given["Y"])
        if "X" in given:
            given["X"].expect_shape([expect_rows(given["X"]), *dy.shape[1:]])
        vectors = [given[name] for name in ("indices", "weights", "segment_ids") if name in given]
        for vector in vectors:
            vector.expect_shape([expect_vector(vectors[0])])
        if not vectors and "X" not in given:
            raise ShapeUnknown
        rows = expect_rows(vectors[0] if vectors else given["X"])
        if "X" in given and "indices" not in given and self.wants(1):
            given["X"].expect_shape([rows, *dy.shape[1:]], "(a row for each weight)")
        return [dy.wide([rows, *dy.shape[1:]]), dy.wide([rows])]

    def run(self, *inputs: Tensor) -> tuple[Tensor, Tensor | None]:
        given = self.named(inputs)
        dy = given["dY"].to(widened(given["dY"].dtype))
        if "lengths" in given:
            rows = next((len(given[n]) for n in ("indices", "weights", "X") if n in given), None)
            ids = self.row_segments(given["lengths"], rows)
        else:
            ids = given["segment_ids"]
            self.segment_count(ids, len(dy))
        if self.reducer in ("Mean", "LogMeanExp"):
            dy = dy / self.sizes(ids, dy)
        dx, dweights = dy.index_select(0, ids), None
        if self.reducer == "Max":
            dx = dx * (given["X"] == given["Y"][ids])  # Every tied maximum gets the whole of it.
        elif self.reducer.startswith("Log"):
            dx = dx * (given["X"] - given["Y"][ids]).exp()
        if self.wants(1):
            dweights = (dx * self.looked_up(given)).reshape(matrix_shape(dx.shape, 1)).sum(1)
        return dx * per_row(given["weights"], dx) if "weights" in given else dx, dweights


def _lengths_operators(*endings: str, prefix: str = "") -> list[str]:
    return [f"{prefix}Lengths{form}{end}" for form in ("", "IndicesInGradient") for end in endings]


@register("dY lengths:int X:shape? -> dX", *_lengths_operators("SumGradient", "MeanGradient"))
class LengthsReductionGradient(_SegmentGradient):
    pass


@register(
    "dY lengths:int indices:int? -> dX",
    *_lengths_operators("SumGradient", "MeanGradient", prefix="Sparse"),
)
class SparseLengthsReductionGradient(_SegmentGradient):
    pass


@register(
    "weights dY lengths:int indices:int? -> dX",
    "LengthsWeightedSumGradient",
    *_lengths_operators("WeightedSumGradient", prefix="Sparse"),
)
class LengthsWeightedSumGradient(_SegmentGradient):
    pass


@register(
    "weights dY lengths:int X indices:int? -> dX dweights",
    "LengthsWeightedSumWithMainInputGradient",
    *_lengths_operators("WeightedSumWithMainInputGradient", prefix="Sparse"),
)
class LengthsWeightedSumWithMainInputGradient(_SegmentGradient):
    pass


@register("Y dY lengths:int X -> dX")
class LengthsMaxWithMainInputAndForwardOutputGradient(_SegmentGradient):
    pass


def _dense_and_sparse(*endings: str) -> list[str]:
    return segment_operators(*endings) + segment_operators(*endings, prefix="Sparse")


@register("dY segment_ids:int -> dX", *_dense_and_sparse("SumGradient", "MeanGradient"))
class SegmentSumGradient(_SegmentGradient):
    pass


@register("weights dY segment_ids:int -> dX", *_dense_and_sparse("WeightedSumGradient"))
class SegmentWeightedSumGradient(_SegmentGradient):
    pass


@register(
    "weights dY segment_ids:int X indices:int? -> dX dweights",
    *_dense_and_sparse("WeightedSumWithMainInputGradient"),
)
class SegmentWeightedSumWithMainInputGradient(_SegmentGradient):
    pass


@register("X Y dY segment_ids:int -> dX", *(f"{name}Gradient" for name in RANGE_OPERATORS))
class SortedSegmentRangeGradient(_SegmentGradient):
    pass
