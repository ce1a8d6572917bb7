"""Between dense rows and lists of indices with their values."""

import torch
from torch import Tensor

from brew.ops.base.arguments import MissingArgument
from brew.ops.base.backward import Backward
from brew.ops.base.operator import GradientOperator, register
from brew.ops.base.segments import Segmented
from brew.ops.base.spec import Shape, Spec, optional_spec
from brew.ops.tensor.moving import Moving, assign_rows, expect_vector, last_mentions
from brew.ops.tensor.search import expect_columns, last_positions


class _Masked(Segmented):
    mask: tuple[int, ...]

    ignored_arguments = ("return_presence_mask", "max_skipped_indices")

    def setup(self) -> None:
        distinct = len(set(self.mask)) == len(self.mask) and min(self.mask, default=0) >= 0
        self.check_argument("mask", distinct, "distinct ids that are not negative")

    def grid(self, lengths: Spec | None) -> Shape:
        """The dense tensor's leading axes."""
        return (len(self.mask),) if lengths is None else (expect_vector(lengths), len(self.mask))

    def cells(self, indices: Tensor, lengths: Tensor | None) -> tuple[Tensor, Tensor]:
        """Which indices are in the mask, and where those go in the flattened grid."""
        cells = last_positions(indices.new_tensor(self.mask, dtype=torch.int64), indices)
        (known,) = (cells >= 0).nonzero(as_tuple=True)
        if lengths is not None:
            cells = cells + self.row_segments(lengths, len(indices)) * len(self.mask)
        return known, cells[known]


@register("indices:int values:tensor default:tensor lengths:int? -> Y present?")
class SparseToDenseMask(_Masked, Moving):
    """For each id in `mask`, the last row of `values` with that index, or else `default`.

    With `lengths` it does so for each segment. `present` is false where `default` was used.
    """

    def infer(
        self, indices: Spec, values: Spec, default: Spec, lengths: Spec | None
    ) -> tuple[Spec, Spec]:
        reason = f"(one like {default.label} for each of {indices.label})"
        values.expect_shape([expect_vector(indices), *default.shape], reason)
        grid = self.grid(lengths)
        return values.like(grid + default.shape), Spec(grid, torch.bool)

    def move(
        self, indices: Tensor, values: Tensor, default: Tensor, lengths: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        grid, (known, cells) = self.grid(optional_spec(lengths)), self.cells(indices, lengths)
        present = values.new_zeros(grid, dtype=torch.bool)
        present.view(-1)[cells] = True
        y = values.new_empty(present.numel(), *default.shape).copy_(default)
        return assign_rows(y, cells, values[known]).reshape(grid + default.shape), present


@register("indices:int dY lengths:int? -> dvalues")
class SparseToDenseMaskGradient(_Masked, GradientOperator):
    def infer(self, indices: Spec, dy: Spec, lengths: Spec | None) -> Spec:
        grid = self.grid(lengths)
        dy.expect_shape(grid + dy.shape[len(grid) :])
        return dy.like([expect_vector(indices), *dy.shape[len(grid) :]])

    def run(self, indices: Tensor, dy: Tensor, lengths: Tensor | None) -> Tensor:
        known, cells = self.cells(indices, lengths)
        rows = dy if lengths is None else dy.flatten(0, 1)
        used = known[last_mentions(cells, len(rows))]
        return dy.new_zeros(len(indices), *rows.shape[1:]).index_copy_(0, used, rows[cells])


class _Batched(Segmented):
    keeps_storage = True

    def cells(self, lengths: Tensor, indices: Tensor, columns: int) -> Tensor:
        """The listed positions in the flattened matrix."""
        self.check_indices("indices", indices, columns)
        return self.row_segments(lengths, len(indices)) * columns + indices


@register("lengths:int indices:int values:number like:shape? -> Y")
class BatchSparseToDense(_Batched):
    """A matrix of `default_value` with a row for each segment, which holds `values` at `indices`.

    It has as many columns as `like`, or `dense_last_dim`.
    """

    dense_last_dim: int = -1
    default_value: float = 0.0

    def setup(self) -> None:
        if self.dense_last_dim < 0 and len(self.definition.input) == 3:
            raise MissingArgument("it needs the argument dense_last_dim, or a fourth input.")

    def columns(self, like: Spec | None) -> int:
        if like is None:
            return self.dense_last_dim
        if self.dense_last_dim not in (-1, expect_columns(like)):
            like.fail(f"dense_last_dim={self.dense_last_dim} columns")
        return like.shape[1]

    def infer(self, lengths: Spec, indices: Spec, values: Spec, like: Spec | None) -> Spec:
        expect_vector(indices)
        values.expect_like(indices)
        return values.like([expect_vector(lengths), self.columns(like)])

    def run(self, lengths: Tensor, indices: Tensor, values: Tensor, like: Tensor | None) -> Tensor:
        columns = self.columns(optional_spec(like))
        y = values.new_full((len(lengths), columns), self.default_value)
        assign_rows(y.view(-1), self.cells(lengths, indices, columns), values)
        return y

    def gradient(self, backward: Backward) -> None:
        inputs = [*backward.inputs[:2], backward.output_grad()]
        backward.emit("BatchDenseToSparse", inputs, [backward.input_grad(2)])


@register("lengths:int indices:int X:number -> values")
class BatchDenseToSparse(_Batched):
    """From each row of the matrix `X`, the values at its own segment of `indices`."""

    def infer(self, lengths: Spec, indices: Spec, x: Spec) -> Spec:
        x.expect_shape([expect_vector(lengths), expect_columns(x)], "(a row for each segment)")
        return x.like([expect_vector(indices)])

    def run(self, lengths: Tensor, indices: Tensor, x: Tensor) -> Tensor:
        return x.flatten()[self.cells(lengths, indices, x.shape[1])]
