"""One-hot encodings."""

import torch
from torch import Tensor

from brew.ops.base.operator import ConstantOperator, register
from brew.ops.base.segments import Segmented, starts_of
from brew.ops.base.spec import Spec
from brew.ops.tensor.moving import expect_vector, single_integer
from brew.ops.tensor.search import count_by_column, expect_columns


def _width(size: Spec) -> int:
    if single_integer(size) < 0:
        size.fail("a size that is not negative")
    return single_integer(size)


@register("indices:int size:sizes -> Y")
class OneHot(ConstantOperator):
    """One float32 row of `size` columns for each index, with a 1 in that column."""

    def infer(self, indices: Spec, size: Spec) -> Spec:
        return Spec((expect_vector(indices), _width(size)))

    def run(self, indices: Tensor, size: Tensor) -> Tensor:
        indices = self.safe_indices("indices", indices, int(size))
        y = torch.zeros(len(indices), int(size), device=indices.device)
        return y.scatter_(1, indices.long()[:, None], 1.0)


@register("lengths:int indices:int size:sizes -> Y")
class SegmentOneHot(Segmented, ConstantOperator):
    """One float32 row of `size` columns for each segment of `indices`, with 1s in those columns."""

    def infer(self, lengths: Spec, indices: Spec, size: Spec) -> Spec:
        expect_vector(indices)
        return Spec((expect_vector(lengths), _width(size)))

    def run(self, lengths: Tensor, indices: Tensor, size: Tensor) -> Tensor:
        self.check_indices("indices", indices, int(size))
        y = torch.zeros(len(lengths), int(size), device=indices.device)
        y[self.row_segments(lengths, len(indices)), indices] = 1
        return y


def _expect_segment_per_column(x: Spec, lengths: Spec) -> None:
    lengths.expect_size(expect_columns(x), f"(one for each column of {x.label})")


@register("X:number lengths:int values:number -> Y")
class BatchOneHot(Segmented, ConstantOperator):
    """Compares each column of `X` with its own segment of `values`: 1 where they are equal."""

    def infer(self, x: Spec, lengths: Spec, values: Spec) -> Spec:
        _expect_segment_per_column(x, lengths)
        return x.like([x.shape[0], values.size])

    def run(self, x: Tensor, lengths: Tensor, values: Tensor) -> Tensor:
        return x[:, self.row_segments(lengths, values.numel())] == values.flatten()


@register("X lengths:int boundaries -> Y")
class BatchBucketOneHot(Segmented, ConstantOperator):
    """For each column of `X`, a one-hot of its bucket among its own segment of `boundaries`.

    A value on a boundary is in the bucket below; on a repeated one, in the middle of the repeats.
    """

    def infer(self, x: Spec, lengths: Spec, boundaries: Spec) -> Spec:
        _expect_segment_per_column(x, lengths)
        return x.like([x.shape[0], expect_vector(boundaries) + lengths.size])

    def run(self, x: Tensor, lengths: Tensor, boundaries: Tensor) -> Tensor:
        ids, count = self.row_segments(lengths, len(boundaries)), x.shape[1]
        below = count_by_column(boundaries < x[:, ids], ids, count)
        equal = count_by_column(boundaries == x[:, ids], ids, count)
        columns = starts_of(lengths.flatten() + 1) + below + equal // 2
        return x.new_zeros(len(x), len(boundaries) + count).scatter_(1, columns, 1.0)
