"""Selecting elements by index, and finding the indices of the largest."""

import torch
from torch import Tensor

from brew.ops.backward import Backward, SparseGradient
from brew.ops.base import ConstantOperator, GradientOperator, Operator, register
from brew.ops.spec import Shape, Spec, optional_spec


class _Gathering(Operator):
    axis: int = 0

    def gathered_shape(self, x: Spec, indices: Spec) -> Shape:
        axis = x.axis(self.axis)
        return (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])

    def flat_indices(self, indices: Tensor, size: int) -> Tensor:
        """Negative indices count from the end."""
        self.check_indices("indices", indices, size, lowest=-size)
        return torch.where(indices < 0, indices + size, indices).flatten()


@register("X:tensor indices:int -> Y")
class Gather(_Gathering):
    """The slices of `X` at `indices` along `axis`. Along axis 0 its gradient is sparse."""

    dense_gradient: bool = False

    keeps_storage = True

    def infer(self, x: Spec, indices: Spec) -> Spec:
        return x.like(self.gathered_shape(x, indices))

    def run(self, x: Tensor, indices: Tensor) -> Tensor:
        y = x.index_select(self.axis, self.flat_indices(indices, x.shape[self.axis]))
        return y.reshape(self.gathered_shape(Spec.of(x), Spec.of(indices)))

    def gradient(self, backward: Backward) -> None:
        if self.axis == 0 and not self.dense_gradient:
            backward.input_grads[0] = SparseGradient(backward.inputs[1], backward.output_grad())
        else:
            inputs = [*backward.inputs, backward.output_grad()]
            backward.emit("BatchGatherGradient", inputs, [backward.input_grad()], axis=self.axis)


@register("X:tensor indices:int dY -> dX")
class BatchGatherGradient(_Gathering, GradientOperator):
    axis: int = 1

    def infer(self, x: Spec, indices: Spec, dy: Spec) -> Spec:
        dy.expect_shape(self.gathered_shape(x, indices))
        return dy.like(x.shape)

    def run(self, x: Tensor, indices: Tensor, dy: Tensor) -> Tensor:
        shape = list(x.shape)
        shape[self.axis] = indices.numel()
        flat = self.flat_indices(indices, x.shape[self.axis])
        return dy.new_zeros(x.shape).index_add_(self.axis, flat, dy.reshape(shape))


@register("indices:int values:number like:tensor? -> Y")
class SparseToDense(_Gathering):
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


@register("indices:int size:sizes -> Y")
class OneHot(ConstantOperator):
    """One float32 row of `size` columns for each index, with a 1 in that column."""

    def infer(self, indices: Spec, size: Spec) -> Spec:
        size.expect_size(1)
        if indices.ndim != 1:
            indices.fail("a vector")
        if size.integers()[0] < 0:
            size.fail("a size that is not negative")
        return Spec(indices.shape + size.integers())

    def run(self, indices: Tensor, size: Tensor) -> Tensor:
        self.check_indices("indices", indices, int(size))
        y = torch.zeros(len(indices), int(size), device=indices.device)
        return y.scatter_(1, indices.long()[:, None], 1.0)


@register("X:number -> index", "ArgMax", "ArgMin")
class ArgMax(ConstantOperator):
    """The index of the first largest, or smallest, value along `axis`."""

    axis: int = -1
    keepdims: bool = True

    def infer(self, x: Spec) -> Spec:
        axis = x.axis(self.axis)
        if not x.shape[axis]:
            x.fail(f"at least one value along axis {self.axis}")
        return Spec((*x.shape[:axis], *[1] * self.keepdims, *x.shape[axis + 1 :]), torch.int64)

    def run(self, x: Tensor) -> Tensor:
        find = torch.argmax if self.definition.type == "ArgMax" else torch.argmin
        return find(x, self.axis, keepdim=self.keepdims)


class _Top(Operator):
    k: int
    axis: int = -1


@register("X:number -> values indices?")
class TopK(_Top):
    """The `k` largest values along `axis`, in order. A tie goes to the lower index."""

    def infer(self, x: Spec) -> tuple[Spec, Spec]:
        axis = x.axis(self.axis)
        if not 0 <= self.k <= x.shape[axis]:
            x.fail(f"at least k={self.k} values along axis {self.axis}")
        values = x.like([*x.shape[:axis], self.k, *x.shape[axis + 1 :]])
        return values, values.like(dtype=torch.int64)

    def run(self, x: Tensor) -> list[Tensor]:
        ranked = x.sort(dim=self.axis, descending=True, stable=True)
        return [each.narrow(self.axis, 0, self.k).contiguous() for each in ranked]

    def gradient(self, backward: Backward) -> None:
        backward.side_output("indices")
        super().gradient(backward)


@register("dvalues indices:int X -> dX")
class TopKGradient(_Top, GradientOperator):
    def infer(self, dvalues: Spec, indices: Spec, x: Spec) -> Spec:
        dvalues.expect_like(indices)
        return x.like()

    def run(self, dvalues: Tensor, indices: Tensor, x: Tensor) -> Tensor:
        self.check_indices("indices", indices, x.shape[self.axis])
        return torch.zeros_like(x).scatter_(self.axis, indices.long(), dvalues)
