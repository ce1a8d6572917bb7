"""Making lists of ids, given as lengths and values, and dividing them among shards."""

from typing import Any

import torch
from torch import Tensor

from brew.errors import OperatorError
from brew.ops.base.operator import ConstantOperator, Operator, register
from brew.ops.base.segments import Segmented, segment_sums
from brew.ops.base.spec import ShapeUnknown, Spec
from brew.ops.math.arithmetic import common_type
from brew.ops.tensor.moving import expect_rows, expect_vector
from brew.ops.tensor.search import expect_columns


def _kept_per_row(kept: Tensor) -> Tensor:
    return kept.sum(1).int()


@register("X:number -> lengths ids")
class DenseVectorToIdList(ConstantOperator):
    """For each row of a matrix, the columns that are not zero."""

    def infer(self, x: Spec) -> Spec:
        expect_columns(x)
        raise ShapeUnknown

    def run(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return _kept_per_row(x != 0), x.nonzero()[:, 1].int()


@register("lists:int* -> lengths ids")
class MergeIdLists(ConstantOperator):
    """Takes each list's lengths and ids in turn, and gives each row's distinct ids in order."""

    def setup(self) -> None:
        if len(self.definition.input) % 2:
            raise OperatorError("it needs its inputs in pairs: lengths, then ids.")

    def infer(self, *lists: Spec) -> Spec:
        for lengths, ids in zip(lists[::2], lists[1::2], strict=True):
            lengths.expect_shape([expect_vector(lists[0])])
            expect_vector(ids)
            if min(lengths.integers(), default=0) < 0 or sum(lengths.integers()) != ids.size:
                lengths.fail(f"lengths that add up to the {ids.size} of {ids.label}")
        raise ShapeUnknown

    def run(self, *lists: Tensor) -> tuple[Tensor, Tensor]:
        rows = torch.cat([torch.repeat_interleave(lengths.long()) for lengths in lists[::2]])
        ids = torch.cat(lists[1::2])
        rows, merged = torch.stack([rows, ids.long()]).unique(dim=1)
        return rows.bincount(minlength=len(lists[0])).int(), merged.to(ids.dtype)


@register("indices:int lengths:int mapping:int weights? -> indices lengths weights?")
class SparseLengthsSumSparseLookup(Segmented, ConstantOperator):
    """Renumbers an embedding sum's indices for a pruned table, dropping those mapped to -1."""

    def setup(self) -> None:
        if self.output_count != len(self.definition.input) - 1:
            raise OperatorError("it needs weights among both its inputs and outputs, or neither.")

    def infer(self, indices: Spec, lengths: Spec, mapping: Spec, weights: Spec | None) -> Spec:
        for vector in indices, lengths, mapping:
            expect_vector(vector)
        if weights is not None:
            weights.expect_like(indices)
        raise ShapeUnknown

    def run(
        self, indices: Tensor, lengths: Tensor, mapping: Tensor, weights: Tensor | None
    ) -> list[Tensor | None]:
        self.check_indices("indices", indices, len(mapping))
        mapped = mapping[indices].to(indices.dtype)
        kept = mapped != -1
        counts = segment_sums(kept.int(), self.row_segments(lengths, len(kept)), len(lengths))
        return [mapped[kept], counts, None if weights is None else weights[kept]]


@register("tensors:tensor* -> shards*")
class Partition(ConstantOperator):
    """Divides the first input, which holds integer keys, and the rows of the others by `key % n`.

    The outputs are the first shard of each input, then the second, and so on. With
    `pack_first_input` the keys become `key // n`.
    """

    pack_first_input: bool = False

    keeps_storage = True

    def setup(self) -> None:
        self._shards, left = divmod(self.output_count, len(self.definition.input))
        if left:
            raise OperatorError("it needs the same number of outputs for each of its inputs.")

    def infer(self, keys: Spec, *others: Spec) -> Spec:
        if keys.dtype not in (torch.int32, torch.int64):
            keys.fail("integers (int32 or int64)")
        for other in others:
            if other.shape[: keys.ndim] != keys.shape:
                other.fail(f"a shape that begins with {keys.shape}, as {keys.label} has")
        raise ShapeUnknown

    def run(self, keys: Tensor, *others: Tensor) -> list[Tensor]:
        packed = keys // self._shards if self.pack_first_input else keys
        masks = (keys % self._shards == shard for shard in range(self._shards))
        return [x[mask] for mask in masks for x in (packed, *others)]


@register("lengths:int tensors:tensor* -> shards*")
class LengthsPartition(Partition, Segmented):
    """`Partition` of segments: each shard begins with its own lengths."""

    def infer(self, lengths: Spec, *tensors: Spec) -> Spec:
        expect_vector(lengths)
        return super().infer(*tensors)

    def run(self, lengths: Tensor, *tensors: Tensor) -> list[Tensor]:
        keys, shards, width = tensors[0].flatten(), super().run(*tensors), len(tensors)
        rows, outputs = self.row_segments(lengths, len(keys)), []
        for shard in range(self._shards):
            outputs.append(segment_sums((keys % self._shards == shard).int(), rows, len(lengths)))
            outputs += shards[shard * width : (shard + 1) * width]
        return outputs


@register("keys:int shards:tensor* -> Y")
class GatherByKey(Operator):
    """The inverse of `Partition`: the shards' rows, back in the order of `keys`."""

    keeps_storage = True

    def infer(self, keys: Spec, *shards: Spec) -> Spec:
        for shard in shards:
            shard.expect_shape([expect_rows(shard), *shards[0].shape[1:]])
        return Spec((*keys.shape, *shards[0].shape[1:]), common_type(*shards))

    def run(self, keys: Tensor, *shards: Tensor) -> Tensor:
        homes = keys.flatten() % len(shards)
        needed, held = homes.bincount(minlength=len(shards)).tolist(), [*map(len, shards)]
        if needed != held:
            raise OperatorError(f"its shards have {held} rows, but the keys call for {needed}.")
        rows = torch.cat(shards)[homes.argsort(stable=True).argsort()]
        return rows.reshape(*keys.shape, *rows.shape[1:])


@register("scores lengths:int? -> decoded_lengths ids")
class CTCGreedyDecoder(ConstantOperator):
    """Each step's best class, for `scores` of shape `(time, batch, classes)`.

    Class 0 is the blank and is dropped. With `merge_repeated` so is a class that repeats.
    """

    merge_repeated: bool = True

    def infer(self, scores: Spec, lengths: Spec | None) -> Any:
        if scores.ndim != 3 or not scores.shape[2]:
            scores.fail("shape (time, batch, classes)")
        if lengths is not None:
            lengths.expect_shape(scores.shape[1:2], "(one for each sequence)")
        raise ShapeUnknown

    def run(self, scores: Tensor, lengths: Tensor | None) -> tuple[Tensor, Tensor]:
        best = scores.argmax(2).T
        kept = best != 0
        if self.merge_repeated:
            kept[:, 1:] &= best[:, 1:] != best[:, :-1]
        if lengths is not None:
            self.check_indices("lengths", lengths, len(scores) + 1)
            kept &= torch.arange(len(scores), device=scores.device) < lengths[:, None]
        return _kept_per_row(kept), best[kept].int()
