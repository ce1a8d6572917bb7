"""Keeping some elements and dropping, or filling in, the rest."""

import math
from typing import Literal

import torch
from torch import Tensor

from brew.errors import OperatorError
from brew.ops.base.backward import Backward
from brew.ops.base.operator import ConstantOperator, GradientOperator, Operator, register
from brew.ops.base.segments import Segmented, segment_sums
from brew.ops.base.spec import Shape, ShapeUnknown, Spec
from brew.ops.math.arithmetic import common_type
from brew.ops.tensor.moving import Moving, expect_rows, expect_vector


def _expect_mask(mask: Spec) -> int:
    if mask.dtype != torch.bool:
        mask.fail("a vector of bool", "Feed it as .astype(bool), or add a Cast operator.")
    return expect_vector(mask)


@register("X:tensor mask:any -> Y indices?")
class BooleanMask(Moving):
    """The rows of `X` where `mask` is true, and their int64 indices."""

    def infer(self, x: Spec, mask: Spec) -> tuple[Spec, Spec]:
        _expect_mask(mask)
        mask.expect_size(expect_rows(x), f"(one for each row of {x.label})")
        raise ShapeUnknown

    def move(self, x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        indices = mask.nonzero().flatten()
        return x.index_select(0, indices), indices


@register("mask:any dY -> dX")
class BooleanMaskGradient(GradientOperator):
    def infer(self, mask: Spec, dy: Spec) -> Spec:
        return dy.like([_expect_mask(mask), *dy.shape[1:]])

    def run(self, mask: Tensor, dy: Tensor) -> Tensor:
        return dy.new_zeros(len(mask), *dy.shape[1:]).index_copy_(0, mask.nonzero().flatten(), dy)


@register("lengths:int mask:any -> kept")
class BooleanMaskLengths(Segmented, ConstantOperator):
    """How many rows of each segment `BooleanMask` keeps."""

    def infer(self, lengths: Spec, mask: Spec) -> Spec:
        _expect_mask(mask)
        return lengths.like([expect_vector(lengths)])

    def run(self, lengths: Tensor, mask: Tensor) -> Tensor:
        return segment_sums(mask.long(), self.row_segments(lengths, len(mask)), len(lengths))


@register("pairs:tensor* -> Y")
class BooleanUnmask(Operator):
    """The inverse of `BooleanMask`, from vectors `mask, values, mask, values, ...`.

    Each element is the next value of the first mask that is true there.
    """

    keeps_storage = True

    def setup(self) -> None:
        if len(self.definition.input) % 2:
            raise OperatorError("it needs values after each mask.")

    def infer(self, *pairs: Spec) -> Spec:
        for mask, values in zip(pairs[::2], pairs[1::2], strict=True):
            _expect_mask(mask)
            mask.expect_like(pairs[0])
            expect_vector(values)
        return Spec(pairs[0].shape, common_type(*pairs[1::2]))

    def run(self, *pairs: Tensor) -> Tensor:
        masks, values = torch.stack(pairs[::2]), pairs[1::2]
        if not (covered := masks.any(0)).all():
            raise OperatorError(f"no mask is true at position {int((~covered).nonzero()[0])}.")
        first = masks.byte().argmax(0)
        counts = first.bincount(minlength=len(values)).tolist()
        for name, each, count in zip(self.definition.input[1::2], values, counts, strict=True):
            if len(each) != count:
                raise OperatorError(
                    f"input {name!r} has {len(each)} values, but its mask calls for {count}."
                )
        return torch.cat(values)[first.argsort(stable=True).argsort()]

    def gradient(self, backward: Backward) -> None:
        backward.emit_automatic(range(1, len(backward.inputs), 2))


_TRIANGLES = {"upper": torch.gt, "lower": torch.lt, "upperdiag": torch.ge, "lowerdiag": torch.le}


@register("X lengths:int? -> Y")
class SequenceMask(Operator):
    """`X`, seen as a matrix whose columns are the axes from `axis` on, with a part filled in.

    `fill_val` goes past each row's length (`sequence`), further than `radius` from each row's
    centre (`window`), or over a triangle (`upper`, `lower`, and with the diagonal `upperdiag`,
    `lowerdiag`). The mask repeats over the axes up to `batch` and from `repeat_from_axis` on.
    """

    mode: Literal["sequence", "window", "upper", "lower", "upperdiag", "lowerdiag"]
    axis: int = 1
    radius: int = 10
    batch: int | None = None
    repeat_from_axis: int | None = None
    fill_val: float = -math.inf
    # Fills with 0, as the gradient does.
    grad: bool = False

    def setup(self) -> None:
        if self.mode not in _TRIANGLES and len(self.definition.input) < 2:
            what = "lengths" if self.mode == "sequence" else "centres"
            raise OperatorError(f"with mode {self.mode!r} it needs the {what} as a second input.")

    def blocks(self, x: Spec) -> Shape:
        """The sizes of the batch, the mask's rows and columns, and the repeats."""
        axis = x.axis(self.axis)
        first = 0 if self.batch is None else x.axis(self.batch) + 1
        last = x.ndim if self.repeat_from_axis is None else x.axis(self.repeat_from_axis)
        self.check_argument("batch", first <= axis, f"an axis before axis={self.axis}")
        self.check_argument("repeat_from_axis", last >= axis, f"one from axis={self.axis} on")
        parts = x.shape[:first], x.shape[first:axis], x.shape[axis:last], x.shape[last:]
        return tuple(map(math.prod, parts))

    def infer(self, x: Spec, lengths: Spec | None) -> Spec:
        rows = self.blocks(x)[1]
        if lengths is not None and self.mode not in _TRIANGLES and lengths.size < rows:
            lengths.expect_size(rows, f"(one for each row of {x.label})")
        return x.like()

    def run(self, x: Tensor, lengths: Tensor | None) -> Tensor:
        blocks = self.blocks(Spec.of(x))
        row, column = (torch.arange(n, device=x.device) for n in blocks[1:3])
        if lengths is None or self.mode in _TRIANGLES:
            filled = _TRIANGLES[self.mode](column, row[:, None])
        else:
            past = column - lengths.flatten()[: len(row), None]
            filled = past >= 0 if self.mode == "sequence" else past.abs() > self.radius
        y = x.reshape(blocks).masked_fill(filled[..., None], 0 if self.grad else self.fill_val)
        return y.reshape(x.shape)

    def gradient(self, backward: Backward) -> None:
        inputs = [backward.output_grad(), *backward.inputs[1:]]
        backward.emit_with_arguments("SequenceMask", inputs, [backward.input_grad()], grad=1)


@register("X:tensor indices:int -> Y")
class RemoveDataBlocks(Moving):
    """`X` without the rows `indices`."""

    def infer(self, x: Spec, indices: Spec) -> Spec:
        expect_rows(x)
        raise ShapeUnknown

    def move(self, x: Tensor, indices: Tensor) -> Tensor:
        self.check_indices("indices", indices, len(x))
        kept = x.new_ones(len(x), dtype=torch.bool).index_fill_(0, indices.flatten().long(), False)
        return x[kept]
