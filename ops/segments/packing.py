"""Sequences of different lengths: packed side by side, or one after another with padding."""

import math

import torch
from torch import Tensor

from brew.ops.base.backward import Backward
from brew.ops.base.operator import register
from brew.ops.base.segments import Segmented, longest, places, ranges, starts_of
from brew.ops.base.spec import ShapeUnknown, Spec
from brew.ops.tensor.moving import Moving, expect_rows, expect_vector, per_row


def _expect_sequences(x: Spec, lengths: Spec, axis: int) -> None:
    """`x` has a time axis and a batch axis, of which `axis` is the batch's."""
    x.axis(1)
    lengths.expect_shape([x.shape[axis]], f"(one for each sequence of {x.label})")


def _within(lengths: Tensor, steps: int) -> Tensor:
    """For each sequence and step, whether the sequence is still going."""
    return torch.arange(steps, device=lengths.device) < lengths[:, None]


def _packed(x: Tensor, lengths: Tensor, padding: float = 0, least_steps: int = 0) -> Tensor:
    y = x.new_full((len(lengths), max(longest(lengths), least_steps), *x.shape[1:]), padding)
    return y.index_put_(places(lengths), x)


@register("lengths:int X:tensor -> Y present?")
class PackSegments(Segmented, Moving):
    """The segments of `X` along a new first axis, filled up with 0, or -inf with `pad_minf`.

    They are filled up or cut to `max_length`, if given. `present` is false for the filling.
    """

    max_length: int = -1
    pad_minf: bool = False

    ignored_arguments = ("return_presence_mask",)

    def infer(self, lengths: Spec, x: Spec) -> tuple[Spec, Spec]:
        expect_rows(x)
        grid = expect_vector(lengths), self.max_length
        if self.max_length < 0:
            raise ShapeUnknown
        return x.like(grid + x.shape[1:]), Spec(grid, torch.bool)

    def move(self, lengths: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        lengths = self.checked_lengths(lengths, len(x))
        padding = -math.inf if self.pad_minf and x.is_floating_point() else 0
        y = _packed(x, lengths, padding, self.max_length)
        if self.max_length >= 0:
            y = y[:, : self.max_length].contiguous()
        return y, _within(lengths, y.shape[1])


@register("lengths:int X:tensor -> Y")
class UnpackSegments(Segmented, Moving):
    """The inverse of `PackSegments`. With `max_length`, no segment is longer than that."""

    max_length: int = -1

    def infer(self, lengths: Spec, x: Spec) -> Spec:
        _expect_sequences(x, lengths, 0)
        if self.max_length not in (-1, x.shape[1]):
            x.fail(f"max_length={self.max_length} steps along axis 1")
        raise ShapeUnknown

    def move(self, lengths: Tensor, x: Tensor) -> Tensor:
        lengths = lengths if self.max_length < 0 else lengths.clamp(max=self.max_length)
        return x[places(self.checked_lengths(lengths, most=x.shape[1]))]


@register("X:tensor lengths:int -> Y")
class PackRNNSequence(Segmented, Moving):
    """The segments of `X` side by side, with time as the first axis, filled up with 0."""

    def infer(self, x: Spec, lengths: Spec) -> Spec:
        expect_rows(x)
        expect_vector(lengths)
        raise ShapeUnknown

    def move(self, x: Tensor, lengths: Tensor) -> Tensor:
        return _packed(x, self.checked_lengths(lengths, len(x))).transpose(0, 1).contiguous()


@register("X:tensor lengths:int -> Y")
class UnpackRNNSequence(Segmented, Moving):
    """The inverse of `PackRNNSequence`."""

    def infer(self, x: Spec, lengths: Spec) -> Spec:
        _expect_sequences(x, lengths, 1)
        raise ShapeUnknown

    def move(self, x: Tensor, lengths: Tensor) -> Tensor:
        return x.transpose(0, 1)[places(self.checked_lengths(lengths, most=len(x)))]


class _TimeFirst(Segmented, Moving):
    """A change to each sequence that is also its own gradient."""

    def infer(self, x: Spec, lengths: Spec) -> Spec:
        _expect_sequences(x, lengths, 1)
        return x.like()

    def gradient(self, backward: Backward) -> None:
        inputs = [backward.output_grad(), backward.inputs[1]]
        backward.emit(self.definition.type, inputs, [backward.input_grad()])


@register("X:tensor lengths:int -> Y")
class ReversePackedSegs(_TimeFirst):
    """Reverses each sequence of `X`, whose axes are time and batch, up to its length."""

    def move(self, x: Tensor, lengths: Tensor) -> Tensor:
        lengths = self.checked_lengths(lengths, most=len(x))
        steps, batch = (torch.arange(n, device=x.device) for n in x.shape[:2])
        steps = steps[:, None]
        return x[torch.where(steps < lengths, lengths - 1 - steps, steps), batch]


@register("X:tensor lengths:int -> Y")
class VariableLengthSequencePadding(_TimeFirst):
    """Zeroes each sequence of `X`, whose axes are time and batch, past its length."""

    def move(self, x: Tensor, lengths: Tensor) -> Tensor:
        going = _within(self.checked_lengths(lengths), len(x)).T
        return x.masked_fill(~per_row(going, x), 0)


class _Padding(Segmented):
    padding_width: int = 1
    # The same as `padding_width`, if it is negative.
    end_padding_width: int = -1

    def setup(self) -> None:
        self.check_argument("padding_width", self.padding_width >= 0, "0 or more")
        self._before = self.padding_width
        self._after = self._before if self.end_padding_width < 0 else self.end_padding_width
        self._both = self._before + self._after

    def resized(self, x: Spec, lengths: Spec | None, change: int) -> tuple[Spec, Spec]:
        """The rows and the lengths, once each segment has `change` rows more."""
        count = 1 if lengths is None else expect_vector(lengths)
        rows = expect_rows(x) + count * change
        if rows < 0:
            x.fail(f"at least the {-count * change} rows of padding")
        return x.like([rows, *x.shape[1:]]), Spec((count,), torch.int32)

    def lengths_of(self, x: Tensor, lengths: Tensor | None, least: int = 0) -> Tensor:
        """Without `lengths`, all of `x` is one segment."""
        if lengths is None:
            return torch.full((1,), len(x), device=x.device)
        return self.checked_lengths(lengths, len(x), least=least)

    def parts(self, padded: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Masks of the rows before, within and after segments of these lengths with padding."""
        ids, positions = places(padded)
        before, after = positions < self._before, positions >= padded[ids] - self._after
        return before, ~(before | after), after


@register("X:tensor lengths:int? start:tensor? end:tensor? -> Y new_lengths?")
class AddPadding(_Padding, Moving):
    """Puts `padding_width` rows before each segment and `end_padding_width` rows after it.

    The rows are copies of `start` and `end`. `end` defaults to `start`, and that to zeros.
    """

    def infer(self, x: Spec, lengths: Spec | None, *fillers: Spec | None) -> tuple[Spec, Spec]:
        for filler in filter(None, fillers):
            filler.expect_size(math.prod(x.shape[1:]), f"(one row of {x.label})")
        return self.resized(x, lengths, self._both)

    def move(
        self, x: Tensor, lengths: Tensor | None, start: Tensor | None, end: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        padded = self.lengths_of(x, lengths) + self._both
        before, within, after = self.parts(padded)
        y = x.new_zeros(len(within), *x.shape[1:]).index_put_((within,), x)
        if start is not None:
            y[before] = start.reshape(x.shape[1:]).to(x.dtype)
            y[after] = (start if end is None else end).reshape(x.shape[1:]).to(x.dtype)
        return y, padded


@register("X:tensor lengths:int? -> Y new_lengths?")
class RemovePadding(_Padding, Moving):
    """The inverse of `AddPadding`."""

    def infer(self, x: Spec, lengths: Spec | None) -> tuple[Spec, Spec]:
        return self.resized(x, lengths, -self._both)

    def move(self, x: Tensor, lengths: Tensor | None) -> tuple[Tensor, Tensor]:
        padded = self.lengths_of(x, lengths, self._both)
        return x[self.parts(padded)[1]], padded - self._both


@register("X:number lengths:int? -> start end?")
class GatherPadding(_Padding):
    """The sums of the rows of padding before and after the segments; with one output, of both."""

    def infer(self, x: Spec, lengths: Spec | None) -> tuple[Spec, Spec]:
        self.resized(x, lengths, -self._both)
        return x.like(x.shape[1:]), x.like(x.shape[1:])

    def run(self, x: Tensor, lengths: Tensor | None) -> list[Tensor]:
        before, within, after = self.parts(self.lengths_of(x, lengths, self._both))
        return [
            x[rows].sum(0) for rows in ([before, after] if self.output_count > 1 else [~within])
        ]


@register("lengths:int X:tensor* -> new_lengths Y*")
class PadEmptySamples(Segmented):
    """Gives each empty segment one row of zeros, in each of the tensors `X`."""

    keeps_storage = True

    def infer(self, lengths: Spec, *inputs: Spec) -> list[Spec]:
        expect_vector(lengths)
        for x in inputs:
            expect_rows(x)
        raise ShapeUnknown

    def run(self, lengths: Tensor, *inputs: Tensor) -> list[Tensor]:
        padded = lengths.clamp(min=1)
        outputs = [padded]
        for x in inputs:
            rows = ranges(starts_of(padded), self.checked_lengths(lengths, len(x)))
            outputs.append(x.new_zeros(int(padded.sum()), *x.shape[1:]).index_copy_(0, rows, x))
        return outputs
