"""From one description of segments to another, and taking segments out of a tensor."""

import torch
from torch import Tensor

from brew.errors import OperatorError
from brew.ops.base.arguments import MissingArgument
from brew.ops.base.backward import Backward
from brew.ops.base.operator import ConstantOperator, register
from brew.ops.base.segments import Segmented, places, ranges, starts_of
from brew.ops.base.spec import ShapeUnknown, Spec, optional_spec
from brew.ops.tensor.moving import Moving, expect_rows, expect_vector, single_integer


class _FromLengths(Segmented, ConstantOperator):
    def infer(self, lengths: Spec) -> Spec:
        expect_vector(lengths)
        raise ShapeUnknown


def _as_ranges(lengths: Tensor) -> Tensor:
    return torch.stack([starts_of(lengths), lengths], 1).int()


@register("lengths:int -> segment_ids")
class LengthsToSegmentIds(_FromLengths):
    """The int32 number of each row's segment."""

    def run(self, lengths: Tensor) -> Tensor:
        return self.row_segments(lengths).int()


@register("lengths:int -> weights")
class LengthsToWeights(_FromLengths):
    """For each row, its segment's length to the power of `-power`."""

    power: float = 0.5

    def run(self, lengths: Tensor) -> Tensor:
        return lengths[self.row_segments(lengths)].float() ** -self.power


@register("lengths:int -> ranges")
class LengthsToRanges(_FromLengths):
    """An int32 row `start, length` for each segment."""

    def infer(self, lengths: Spec) -> Spec:
        return Spec((expect_vector(lengths), 2), torch.int32)

    def run(self, lengths: Tensor) -> Tensor:
        return _as_ranges(self.checked_lengths(lengths))


@register("lengths:int -> offsets")
class LengthsToOffsets(_FromLengths):
    """Where each segment starts, as int32; with `include_last_offset`, also where the last ends."""

    include_last_offset: bool = False

    def infer(self, lengths: Spec) -> Spec:
        return Spec((expect_vector(lengths) + self.include_last_offset,), torch.int32)

    def run(self, lengths: Tensor) -> Tensor:
        lengths = self.checked_lengths(lengths)
        return starts_of(torch.cat([lengths, lengths.new_zeros(int(self.include_last_offset))]))


@register("lengths:int -> shape")
class LengthsToShape(_FromLengths):
    """The int32 vector `count, length` for segments that all have one length."""

    def infer(self, lengths: Spec) -> Spec:
        if not expect_vector(lengths):
            lengths.fail("at least one length")
        return Spec((2,), torch.int32)

    def run(self, lengths: Tensor) -> Tensor:
        shortest, longest = map(int, self.checked_lengths(lengths).aminmax())
        if shortest != longest:
            self.refuse("lengths", f"holds {shortest} and {longest}, but expected equal lengths")
        return torch.tensor([len(lengths), longest])


@register("lengths:int n_split:sizes? -> parts")
class LengthsSplit(Segmented, ConstantOperator):
    """Each length divided into `n_split` nearly equal ones, the longer first."""

    n_split: int | None = None

    def setup(self) -> None:
        if self.n_split is None and len(self.definition.input) == 1:
            raise MissingArgument("it needs the argument n_split, or n_split as a second input.")

    def parts(self, n_split: Spec | None) -> int:
        parts = (self.n_split or 0) if n_split is None else single_integer(n_split)
        if parts < 1:
            raise OperatorError(f"n_split is {parts}, but expected 1 or more.")
        return parts

    def infer(self, lengths: Spec, n_split: Spec | None) -> Spec:
        return lengths.like([expect_vector(lengths) * self.parts(n_split)])

    def run(self, lengths: Tensor, n_split: Tensor | None) -> Tensor:
        parts, lengths = self.parts(optional_spec(n_split)), self.checked_lengths(lengths)[:, None]
        longer = torch.arange(parts, device=lengths.device) < lengths % parts
        return (lengths // parts + longer).flatten()


@register("segment_ids:int like:shape? -> lengths")
class SegmentIdsToLengths(Segmented, ConstantOperator):
    """The int32 length of each segment, from sorted ids: one for each row of `like`, if given."""

    def infer(self, segment_ids: Spec, like: Spec | None) -> Spec:
        expect_vector(segment_ids)
        if like is None:
            raise ShapeUnknown
        return Spec((expect_rows(like),), torch.int32)

    def run(self, segment_ids: Tensor, like: Tensor | None) -> Tensor:
        count = self.segment_count(segment_ids, None if like is None else len(like))
        if (segment_ids.diff() < 0).any():
            self.refuse("segment_ids", "is not sorted")
        return segment_ids.bincount(minlength=count).int()


@register("segment_ids:int like:shape? -> ranges")
class SegmentIdsToRanges(SegmentIdsToLengths):
    """`SegmentIdsToLengths`, then `LengthsToRanges`. Segments past the last id start at 0."""

    def infer(self, segment_ids: Spec, like: Spec | None) -> Spec:
        return Spec((super().infer(segment_ids, like).size, 2), torch.int32)

    def run(self, segment_ids: Tensor, like: Tensor | None) -> Tensor:
        rows = _as_ranges(super().run(segment_ids, like))
        return rows * (rows[:, :1] < len(segment_ids))


@register("X:tensor lengths:int -> Y")
class LengthsTile(Segmented, Moving):
    """Each row of `X`, repeated as often as `lengths` says."""

    def infer(self, x: Spec, lengths: Spec) -> Spec:
        lengths.expect_shape([expect_rows(x)], f"(one for each row of {x.label})")
        raise ShapeUnknown

    def move(self, x: Tensor, lengths: Tensor) -> Tensor:
        return x.index_select(0, self.row_segments(lengths))

    def gradient(self, backward: Backward) -> None:
        inputs = [backward.output_grad(), backward.inputs[1]]
        backward.emit("LengthsSum", inputs, [backward.input_grad()])


@register("X:tensor lengths:int indices:int -> Y")
class LengthsGather(Segmented, Moving):
    """The rows of the segments `indices`, one segment after another."""

    def infer(self, x: Spec, lengths: Spec, indices: Spec) -> Spec:
        expect_rows(x)
        expect_vector(lengths)
        expect_vector(indices)
        raise ShapeUnknown

    def move(self, x: Tensor, lengths: Tensor, indices: Tensor) -> Tensor:
        lengths = self.checked_lengths(lengths, len(x))
        self.check_indices("indices", indices, len(lengths))
        return x.index_select(0, ranges(starts_of(lengths)[indices], lengths[indices]))


@register("X:number lengths:int -> Y")
class LengthsPad(Segmented, ConstantOperator):
    """`X` with each segment filled up to `target_length` rows with `padding_value`."""

    target_length: int
    padding_value: float = -1.0

    keeps_storage = True

    def setup(self) -> None:
        self.check_argument("target_length", self.target_length > 0, "1 or more")

    def infer(self, x: Spec, lengths: Spec) -> Spec:
        expect_rows(x)
        return x.like([expect_vector(lengths) * self.target_length, *x.shape[1:]])

    def run(self, x: Tensor, lengths: Tensor) -> Tensor:
        lengths = self.checked_lengths(lengths, len(x), most=self.target_length)
        y = x.new_full((len(lengths), self.target_length, *x.shape[1:]), self.padding_value)
        return y.index_put_(places(lengths), x).flatten(0, 1)


class _Ranges(Segmented, Moving):
    def expect_ranges(self, x: Spec, given: Spec) -> None:
        expect_vector(x)
        if given.ndim != 3 or given.shape[2] != 2:
            given.fail("shape (examples, ranges, 2), holding starts and lengths")

    def rows_in(self, given: Tensor, size: int) -> Tensor:
        """The positions that the ranges cover, in a vector of `size` elements."""
        pairs = given.reshape(-1, 2).long()
        starts, lengths = pairs.unbind(1)
        bad = (lengths < 0) | (lengths > 0) & ((starts < 0) | (starts + lengths > size))
        if bad.any():
            start, length = pairs[bad][0].tolist()
            self.refuse("ranges", f"asks for {length} items from {start} on, but X has {size}")
        return ranges(starts, lengths)


@register("X:tensor ranges:int -> Y lengths")
class GatherRanges(_Ranges):
    """The ranges `start, length` of a vector, joined, and the int32 total for each example."""

    def infer(self, x: Spec, given: Spec) -> tuple[Spec, Spec]:
        self.expect_ranges(x, given)
        raise ShapeUnknown

    def move(self, x: Tensor, given: Tensor) -> tuple[Tensor, Tensor]:
        return x.index_select(0, self.rows_in(given, len(x))), given[..., 1].sum(1).int()


@register("X:tensor ranges:int keys:int? -> Y*")
class GatherRangesToDense(_Ranges, ConstantOperator):
    """For each column of `ranges`, a matrix whose rows are those ranges of the vector `X`.

    A row is zero if its range does not have that column's length in `lengths`. With `keys`, which
    has one for each element of `X`, every row is sorted by them.
    """

    lengths: tuple[int, ...]

    moved_outputs = None
    ignored_arguments = ("min_observation", "max_mismatched_ratio", "max_empty_ratio")

    def setup(self) -> None:
        fits = len(self.lengths) == self.output_count and min(self.lengths) > 0
        self.check_argument("lengths", fits, "a positive length for each output")

    def infer(self, x: Spec, given: Spec, keys: Spec | None) -> list[Spec]:
        self.expect_ranges(x, given)
        given.expect_shape([given.shape[0], self.output_count, 2], "(a range for each output)")
        if keys is not None:
            keys.expect_like(x)
        return [x.like([given.shape[0], length]) for length in self.lengths]

    def move(self, x: Tensor, given: Tensor, keys: Tensor | None) -> list[Tensor]:
        outputs = []
        for column, length in zip(given.unbind(1), self.lengths, strict=True):
            fits = column[:, 1] == length
            positions = self.rows_in(column[fits], len(x)).reshape(-1, length)
            if keys is not None:
                positions = positions.gather(1, keys[positions].argsort(stable=True))
            outputs.append(x.new_zeros(len(column), length).index_put_((fits,), x[positions]))
        return outputs
