"""Reading and writing slices of a tensor by index."""

import math

import torch
from torch import Tensor

from brew.errors import OperatorError
from brew.ops.base.backward import Backward, SparseGradient
from brew.ops.base.operator import ConstantOperator, GradientOperator, Operator, register
from brew.ops.base.spec import Shape, Spec, optional_spec, type_name
from brew.ops.math.arithmetic import common_type
from brew.ops.tensor.moving import Moving, assign_rows, expect_rows, expect_vector


class _Indexing(Operator):
    # Set where -1 stands for a point that has no site, and so must not stand for the last.
    indexes_sites = False
    from_end = True

    def flat_indices(self, indices: Tensor, size: int) -> Tensor:
        """Negative indices count from the end."""
        if self.indexes_sites and (indices < 0).any():
            raise OperatorError(
                "its indices hold -1 for a point that voxelize dropped, which has no row. "
                "brew.devoxelize gives such points zeros."
            )
        indices = self.safe_indices("indices", indices, size, lowest=-size * self.from_end)
        return torch.where(indices < 0, indices + size, indices).flatten()


class _Gathering(_Indexing):
    axis: int = 0
    match_outer: bool = False

    def gathered_shape(self, x: Spec, indices: Spec) -> Shape:
        axis = x.axis(self.axis)
        outer, inner = x.shape[:axis], x.shape[axis + 1 :]
        if not self.match_outer:
            return (*outer, *indices.shape, *inner)
        if indices.shape[:axis] != outer:
            indices.fail(f"a shape that begins with {outer}, as that of {x.label} does")
        return (*indices.shape, *inner)

    def selection(self, shape: Shape, indices: Tensor) -> tuple[Shape, int, Tensor]:
        """The same gathering with a vector of indices: the shape to see `X` in, axis and vector."""
        axis = self.axis % len(shape)
        flat = self.flat_indices(indices, shape[axis])
        if not self.match_outer:
            return tuple(shape), axis, flat
        outer = math.prod(shape[:axis])
        firsts = torch.arange(outer, device=flat.device) * shape[axis]
        flat = flat + firsts.repeat_interleave(math.prod(indices.shape[axis:]))
        return (outer * shape[axis], *shape[axis + 1 :]), 0, flat


@register("X:tensor indices:int -> Y")
class Gather(_Gathering, Moving):
    """The slices of `X` at `indices` along `axis`. Along axis 0 its gradient is sparse.

    With `match_outer`, `indices` begins with the axes of `X` before `axis`, and each position
    on those has indices of its own. Without `from_end`, a negative index is an error.
    """

    dense_gradient: bool = False
    from_end: bool = True

    def infer(self, x: Spec, indices: Spec) -> Spec:
        return x.like(self.gathered_shape(x, indices))

    def move(self, x: Tensor, indices: Tensor) -> Tensor:
        shape, axis, flat = self.selection(x.shape, indices)
        y = x.reshape(shape).index_select(axis, flat)
        return y.reshape(self.gathered_shape(Spec.of(x), Spec.of(indices)))

    def gradient(self, backward: Backward) -> None:
        if self.axis == 0 and not self.dense_gradient:
            backward.input_grads[0] = SparseGradient(backward.inputs[1], backward.output_grad())
        else:
            backward.emit(
                "BatchGatherGradient",
                [*backward.inputs, backward.output_grad()],
                [backward.input_grad()],
                axis=self.axis,
                match_outer=self.match_outer or None,
            )


@register("X:tensor indices:int -> Y")
class BatchGather(Gather):
    """`Gather` along axis 1."""

    axis: int = 1

    def setup(self) -> None:
        self.check_argument("axis", self.axis == 1, "1: Gather takes any other")


@register("X:shape indices:int dY -> dX")
class BatchGatherGradient(_Gathering, GradientOperator):
    axis: int = 1

    def infer(self, x: Spec, indices: Spec, dy: Spec) -> Spec:
        dy.expect_shape(self.gathered_shape(x, indices))
        return dy.like(x.shape)

    def run(self, x: Tensor, indices: Tensor, dy: Tensor) -> Tensor:
        shape, axis, flat = self.selection(x.shape, indices)
        slices = dy.reshape(*shape[:axis], len(flat), *shape[axis + 1 :])
        return dy.new_zeros(shape).index_add_(axis, flat, slices).reshape(x.shape)


@register("X:tensor indices:int -> Y")
class BatchPermutation(Moving):
    """The rows of `X` in the order `indices`."""

    def infer(self, x: Spec, indices: Spec) -> Spec:
        indices.expect_shape([expect_rows(x)], f"(one for each row of {x.label})")
        return x.like()

    def move(self, x: Tensor, indices: Tensor) -> Tensor:
        indices = self.safe_indices("indices", indices, len(x))
        return x.index_select(0, indices)


@register("indices:int dY -> dX")
class BatchPermutationGradient(GradientOperator):
    def infer(self, indices: Spec, dy: Spec) -> Spec:
        indices.expect_shape([expect_rows(dy)])
        return dy.like()

    def run(self, indices: Tensor, dy: Tensor) -> Tensor:
        indices = self.safe_indices("indices", indices, len(dy))
        return torch.zeros_like(dy).index_add_(0, indices, dy)


class _Assigning(Moving):
    differentiable = False

    def expect_type(self, values: Spec, x: Spec) -> None:
        if values.dtype != x.dtype and not (
            values.dtype.is_floating_point and x.dtype.is_floating_point
        ):
            values.fail(f"{type_name(x.dtype)}, as {x.label} is", "Add a Cast operator.")


@register("X:tensor indices:int rows:tensor -> X")
class ScatterAssign(_Assigning):
    """`X` with the rows `indices` replaced by `rows`. Of equal indices the last wins."""

    def infer(self, x: Spec, indices: Spec, rows: Spec) -> Spec:
        expect_rows(x)
        self.expect_type(rows, x)
        reason = f"(a row of {x.label} for each of {indices.label})"
        rows.expect_size(indices.size * math.prod(x.shape[1:]), reason)
        return x.like()

    def move(self, x: Tensor, indices: Tensor, rows: Tensor) -> Tensor:
        return self.assign(x.clone(), indices, rows)

    def assign(self, x: Tensor, indices: Tensor, rows: Tensor) -> Tensor:
        self.check_indices("indices", indices, len(x))
        rows = rows.reshape(indices.numel(), *x.shape[1:])
        return assign_rows(x, indices.flatten(), rows.to(x.dtype))


@register("X:tensor indices:int row:tensor -> X")
class CopyRowsToTensor(_Assigning):
    """The matrix `X` with each of the rows `indices` replaced by the vector `row`."""

    differentiable = True

    def infer(self, x: Spec, indices: Spec, row: Spec) -> Spec:
        self.expect_type(row, x)
        x.expect_shape([expect_rows(x), expect_vector(row)], f"to hold rows like {row.label}")
        return x.like()

    def move(self, x: Tensor, indices: Tensor, row: Tensor) -> Tensor:
        self.check_indices("indices", indices, len(x))
        return x.index_put((indices.flatten(),), row.to(x.dtype))

    def gradient(self, backward: Backward) -> None:
        backward.emit_automatic([0])


@register("dX -> dX")
class CopyRowsToTensorGradient(GradientOperator):
    """As in Caffe2 it passes the gradient on whole, though the rows that were replaced had none."""

    def run(self, dx: Tensor) -> Tensor:
        return dx


@register("X:tensor rows:tensor -> X")
class Append(Moving):
    """`X` with `rows` after its own. An empty `X` takes any rows."""

    def infer(self, x: Spec, rows: Spec) -> Spec:
        if not x.size:
            return rows.like()
        rows.expect_shape([expect_rows(rows), *x.shape[1:]], f"(rows like those of {x.label})")
        return Spec((expect_rows(x) + rows.shape[0], *x.shape[1:]), common_type(x, rows))

    def move(self, x: Tensor, rows: Tensor) -> Tensor:
        return torch.cat([x, rows]) if x.numel() else rows


@register("X:tensor indices:int updates:tensor -> Y")
class Scatter(_Assigning):
    """`X` with `updates` written into it, each at the position along `axis` that `indices` gives.

    Of equal positions the last wins.
    """

    axis: int = 1

    def infer(self, x: Spec, indices: Spec, updates: Spec) -> Spec:
        axis = x.axis(self.axis)
        self.expect_type(updates, x)
        for whole, free in (x, axis), (updates, None):
            sizes = enumerate(zip(indices.shape, whole.shape, strict=False))
            if indices.ndim != whole.ndim or any(n > most for i, (n, most) in sizes if i != free):
                indices.fail(f"a shape that fits within {whole.label}, which is {whole}")
        return x.like()

    def move(self, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
        self.check_indices("indices", indices, x.shape[self.axis])
        numbers = torch.arange(x.numel(), device=x.device).reshape(x.shape)
        positions = numbers.gather(self.axis, indices.long()).flatten()
        values = updates[tuple(map(slice, indices.shape))].flatten().to(x.dtype)
        return assign_rows(x.flatten().clone(), positions, values).reshape(x.shape)


@register("indices:int values:number like:tensor? -> Y")
class SparseToDense(_Indexing):
    """Adds each row of `values` into the row `indices` of a tensor of zeros.

    That has as many rows as `like`, or `output_first_dim`, or else just enough.
    """

    output_first_dim: int = 0

    def dense_shape(self, indices: Spec, values: Spec, like: Spec | None) -> Shape:
        if values.shape[: indices.ndim] != indices.shape:
            values.fail(f"one row for each of {indices.label}, of shape {indices.shape}")
        if like is not None:
            rows = like.shape[like.axis(0)]
        else:
            rows = self.output_first_dim or max(indices.integers(), default=-1) + 1
        return (rows, *values.shape[indices.ndim :])

    def infer(self, indices: Spec, values: Spec, like: Spec | None) -> Spec:
        return values.like(self.dense_shape(indices, values, like))

    def run(self, indices: Tensor, values: Tensor, like: Tensor | None) -> Tensor:
        shape = self.dense_shape(Spec.of(indices), Spec.of(values), optional_spec(like))
        rows = values.reshape(indices.numel(), *shape[1:])
        return values.new_zeros(shape).index_add_(0, self.flat_indices(indices, shape[0]), rows)

    def gradient(self, backward: Backward) -> None:
        inputs = [backward.output_grad(), backward.inputs[0]]
        backward.emit("Gather", inputs, [backward.input_grad(1)])


@register("X:any* -> indices values")
class JoinSparse(GradientOperator):
    """Makes one sparse gradient of several, from their indices and values in turn."""

    keeps_storage = True

    def infer(self, *inputs: Spec) -> tuple[Spec, Spec]:
        count = sum(indices.size for indices in inputs[::2])
        row = inputs[1].shape[inputs[0].ndim :]
        return Spec((count,), torch.int64), inputs[1].like([count, *row])

    def run(self, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        row = inputs[1].shape[inputs[0].ndim :]
        pairs = list(zip(inputs[::2], inputs[1::2], strict=True))
        return (
            torch.cat([indices.flatten().long() for indices, _ in pairs]),
            torch.cat([values.reshape(indices.numel(), *row) for indices, values in pairs]),
        )


@register("past:tensor X:tensor start:int -> past")
class Remember(ConstantOperator):
    """`past` with `X` written along `axis` from `start` on. If it is empty, `capacity` zeros."""

    axis: int
    capacity: int

    def infer(self, past: Spec, x: Spec, start: Spec) -> Spec:
        start.expect_size(1)
        axis = x.axis(self.axis)
        shape = (*x.shape[:axis], self.capacity, *x.shape[axis + 1 :])
        if past.size:
            past.expect_shape(shape, f"to go with {x.label}, which is {x}")
        return x.like(shape)

    def run(self, past: Tensor, x: Tensor, start: Tensor) -> Tensor:
        if not past.numel():
            past = x.new_zeros(self.infer(*map(Spec.of, (past, x, start))).shape)
        places = start.reshape(()) + torch.arange(x.shape[self.axis], device=x.device)
        return past.index_copy(self.axis, self.safe_indices("start", places, self.capacity), x)
