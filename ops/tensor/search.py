"""Looking values up: among others, or among the boundaries of buckets."""

import numpy as np
import torch
from torch import Tensor

from brew.ops.base.operator import ConstantOperator, register
from brew.ops.base.segments import Segmented, segment_sums
from brew.ops.base.spec import ShapeUnknown, Spec
from brew.ops.tensor.moving import expect_vector


def last_positions(keys: Tensor, queries: Tensor, missing: int = -1) -> Tensor:
    """Where in the vector `keys` each query occurs last, or `missing`."""
    queries = queries.long().contiguous()
    if not len(keys):
        return torch.full_like(queries, missing)
    ordered, positions = keys.long().sort(stable=True)
    at = torch.searchsorted(ordered, queries, right=True) - 1
    return torch.where(ordered[at] == queries, positions[at], missing)


@register("X:number -> values remapping?")
class Unique(ConstantOperator):
    """The distinct values of `X` in rising order, and each element's int32 index among them."""

    keeps_storage = True

    def infer(self, x: Spec) -> tuple[Spec, Spec]:
        raise ShapeUnknown

    def run(self, x: Tensor) -> tuple[Tensor, Tensor]:
        values, remapping = x.unique(return_inverse=True)
        return values, remapping.int()


@register("keys:int queries:int -> positions")
class Find(ConstantOperator):
    """Where in the flattened `keys` each query occurs last, or `missing_value`."""

    missing_value: int = -1

    def infer(self, keys: Spec, queries: Spec) -> Spec:
        return queries.like()

    def run(self, keys: Tensor, queries: Tensor) -> Tensor:
        return last_positions(keys.flatten(), queries, self.missing_value)


@register("X:any -> indices")
class FindDuplicateElements(ConstantOperator):
    """The int64 indices of the numbers or strings in a vector that equal an earlier one."""

    def infer(self, x: Spec) -> Spec:
        expect_vector(x)
        raise ShapeUnknown

    def run(self, x: Tensor | np.ndarray) -> Tensor:
        values = x.cpu().numpy() if isinstance(x, Tensor) else x
        _, firsts = np.unique(values, return_index=True, equal_nan=False)
        return torch.tensor(np.delete(np.arange(len(values)), firsts), device=self.device)


@register("X:number -> buckets")
class Bucketize(ConstantOperator):
    """For each value, how many of the rising `boundaries` lie below it, as int32."""

    boundaries: tuple[float, ...] = ()

    def setup(self) -> None:
        rising = list(self.boundaries) == sorted(self.boundaries)
        self.check_argument("boundaries", rising, "them in rising order")

    def infer(self, x: Spec) -> Spec:
        return x.like(dtype=torch.int32)

    def run(self, x: Tensor) -> Tensor:
        return torch.bucketize(x.contiguous(), torch.tensor(self.boundaries, device=x.device))


def expect_columns(x: Spec) -> int:
    if x.ndim != 2:
        x.fail("a matrix")
    return x.shape[1]


def count_by_column(holds: Tensor, columns: Tensor, count: int) -> Tensor:
    """For each row, how many of `holds` are true in each of `count` groups of columns."""
    return segment_sums(holds.T.long(), columns, count).T


@register("X indices:int boundaries lengths:int -> buckets")
class BatchBucketize(Segmented, ConstantOperator):
    """`Bucketize` for the columns `indices` of a matrix, each with a segment of `boundaries`."""

    def infer(self, x: Spec, indices: Spec, boundaries: Spec, lengths: Spec) -> Spec:
        expect_columns(x)
        expect_vector(boundaries)
        lengths.expect_like(indices)
        return Spec((x.shape[0], expect_vector(indices)), torch.int32)

    def run(self, x: Tensor, indices: Tensor, boundaries: Tensor, lengths: Tensor) -> Tensor:
        self.check_indices("indices", indices, x.shape[1])
        ids = self.row_segments(lengths, len(boundaries))
        return count_by_column(x[:, indices[ids]] > boundaries, ids, len(lengths))
