"""Fully connected layers and matrix products."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from brew.ops.base.backward import Backward
from brew.ops.base.operator import GradientOperator, Operator, register
from brew.ops.base.spec import Shape, Spec, as_matrix


class Sizes(NamedTuple):
    batch: int
    features: int
    outputs: int

    @property
    def flops(self) -> int:
        return 2 * self.batch * self.features * self.outputs


class _FullyConnected(Operator):
    axis: int = 1
    axis_w: int = 1

    def weight_sizes(self, w: Spec) -> tuple[int, int]:
        """The numbers of outputs and of features."""
        return w.as_matrix(self.axis_w)

    def sizes(self, x: Spec, w: Spec) -> Sizes:
        return Sizes(*x.as_matrix(self.axis), self.weight_sizes(w)[0])

    def output_spec(self, x: Spec, w: Spec) -> Spec:
        if x.ndim == 1 and self.axis == 1:
            x.fail("a batch axis and a feature axis", "If it is one example, feed example[None].")
        _, features = x.as_matrix(self.axis)
        outputs, expected = self.weight_sizes(w)
        if features != expected:
            x.fail(
                f"{expected} features from axis {self.axis} on, for {w.label} of shape {w.shape}",
                f"It has {features}: should dim_in be {features}?",
            )
        return x.like([*x.shape[: self.axis], outputs])


class _Forward(_FullyConnected):
    narrows = True

    def infer(self, x: Spec, w: Spec, b: Spec) -> Spec:
        y = self.output_spec(x, w)
        b.expect_size(y.shape[-1], f"for {w.label} of shape {w.shape}")
        return y


class _Gradient(_FullyConnected, GradientOperator):
    def infer(self, x: Spec, w: Spec, dy: Spec) -> list[Spec]:
        y = self.output_spec(x, w)
        dy.expect_like(y)
        return [w.like(), w.like(y.shape[-1:]), x.like()]


@register("X W b -> Y")
class FC(_Forward):
    """`Y = X @ W.T + b`, with `X` flattened from `axis` on and `W` from `axis_w` on."""

    def run(self, x: Tensor, w: Tensor, b: Tensor) -> Tensor:
        y = torch.addmm(b.flatten(), as_matrix(x, self.axis), as_matrix(w, self.axis_w).T)
        return y.reshape(*x.shape[: self.axis], b.numel())


@register("X W dY -> dW db dX?")
class FCGradient(_Gradient):
    def run(self, x: Tensor, w: Tensor, dy: Tensor) -> list[Tensor | None]:
        rows = as_matrix(dy, dy.ndim - 1)
        dw = (rows.T @ as_matrix(x, self.axis)).reshape(w.shape)
        dx = (rows @ as_matrix(w, self.axis_w)).reshape(x.shape) if self.wants(2) else None
        return [dw, rows.sum(0), dx]


class _Transposed(_FullyConnected):
    def weight_sizes(self, w: Spec) -> tuple[int, int]:
        return super().weight_sizes(w)[::-1]


@register("X W b -> Y")
class FCTransposed(_Transposed, _Forward):
    """`FC` with the weights stored the other way round: `Y = X @ W + b`."""

    def run(self, x: Tensor, w: Tensor, b: Tensor) -> Tensor:
        y = torch.addmm(b.flatten(), as_matrix(x, self.axis), as_matrix(w, self.axis_w))
        return y.reshape(*x.shape[: self.axis], b.numel())


@register("X W dY -> dW db dX?")
class FCTransposedGradient(_Transposed, _Gradient):
    def run(self, x: Tensor, w: Tensor, dy: Tensor) -> list[Tensor | None]:
        rows = as_matrix(dy, dy.ndim - 1)
        dw = (as_matrix(x, self.axis).T @ rows).reshape(w.shape)
        dx = (rows @ as_matrix(w, self.axis_w).T).reshape(x.shape) if self.wants(2) else None
        return [dw, rows.sum(0), dx]


class _Product(Operator):
    trans_a: bool = False
    trans_b: bool = False

    def product_shape(
        self, a: Spec, b: Spec, left: tuple[int, ...], right: tuple[int, ...]
    ) -> tuple[int, int]:
        rows, inner = left[::-1] if self.trans_a else left
        expected, columns = right[::-1] if self.trans_b else right
        if inner != expected:
            b.fail(f"an inner size of {inner}, not {expected}, to multiply {a.label} of {a.shape}")
        return rows, columns

    def product(self, a: Tensor, b: Tensor) -> Tensor:
        left = a.mT if self.trans_a and a.ndim > 1 else a
        return left @ (b.mT if self.trans_b and b.ndim > 1 else b)


@register("A B like:tensor? -> Y")
class MatMul(_Product):
    """The product of `A` and `B`, flattened to matrices at `axis_a` and `axis_b`.

    With a third input the result takes that input's shape.
    """

    axis_a: int = 1
    axis_b: int = 1

    def setup(self) -> None:
        # With a third input it computes a gradient, which may be a weight's.
        self.narrows = len(self.definition.input) == 2

    def infer(self, a: Spec, b: Spec, like: Spec | None) -> Spec:
        y = a.like(self.product_shape(a, b, a.as_matrix(self.axis_a), b.as_matrix(self.axis_b)))
        if like is None:
            return y
        like.expect_size(y.size, "(those of the product)")
        return y.like(like.shape)

    def run(self, a: Tensor, b: Tensor, like: Tensor | None) -> Tensor:
        y = self.product(as_matrix(a, self.axis_a), as_matrix(b, self.axis_b))
        return y if like is None else y.reshape(like.shape)

    def gradient(self, backward: Backward) -> None:
        a, b = (backward.inputs[0], self.axis_a), (backward.inputs[1], self.axis_b)
        dy = (backward.output_grad(), 1)
        # For each input: the two factors of its gradient, and whether each is transposed.
        factors = (
            (b, dy, self.trans_b, True) if self.trans_a else (dy, b, False, not self.trans_b),
            (dy, a, True, self.trans_a) if self.trans_b else (a, dy, not self.trans_a, False),
        )
        for i, ((left, axis_a), (right, axis_b), trans_a, trans_b) in enumerate(factors):
            backward.emit(
                "MatMul",
                [left, right, backward.inputs[i]],
                [backward.input_grad(i)],
                trans_a=trans_a,
                trans_b=trans_b,
                axis_a=axis_a,
                axis_b=axis_b,
            )


class _Batched(_Product):
    broadcast: bool = False

    def _as_stacks(self, a: Shape, b: Shape) -> tuple[Shape, Shape]:
        left = a if len(a) > 1 else (*a, 1) if self.trans_a else (1, *a)
        return left, b if len(b) > 1 else (1, *b) if self.trans_b else (*b, 1)

    def stacked_shapes(self, a: Shape, b: Shape) -> tuple[Shape, Shape, Shape]:
        """Those of `A`, `B` and `Y`, with the axes of size 1 that make vectors into matrices."""
        a, b = self._as_stacks(a, b)
        rows, columns = a[-1 if self.trans_a else -2], b[-2 if self.trans_b else -1]
        return a, b, (*np.broadcast_shapes(a[:-2], b[:-2]), rows, columns)

    def output_spec(self, a: Spec, b: Spec) -> Spec:
        for operand in (a, b):
            if not operand.ndim:
                operand.fail("a vector, a matrix or a batch of matrices")
        try:
            left, right, (*batch, _, _) = self.stacked_shapes(a.shape, b.shape)
        except ValueError:
            b.fail(f"leading axes {a.shape[:-2]}, as {a.label} has")
        rows, columns = self.product_shape(a, b, left[-2:], right[-2:])
        return a.like([*batch, *[rows] * (a.ndim > 1), *[columns] * (b.ndim > 1)] or [1])


@register("A B -> Y")
class BatchMatMul(_Batched):
    """Matrix products over the last two axes. With `broadcast` the others follow numpy's rules.

    A vector `A` is a row and a vector `B` a column, whatever `trans_a` and `trans_b` say. The
    result lacks that axis, but two vectors give shape `(1,)`.
    """

    narrows = True

    def infer(self, a: Spec, b: Spec) -> Spec:
        return self.output_spec(a, b)

    def run(self, a: Tensor, b: Tensor) -> Tensor:
        return torch.atleast_1d(self.product(a, b))


@register("A B dY -> dA dB")
class BatchMatMulGradient(_Batched, GradientOperator):
    def infer(self, a: Spec, b: Spec, dy: Spec) -> list[Spec]:
        dy.expect_like(self.output_spec(a, b))
        return [a.like(), b.like()]

    def run(self, a: Tensor, b: Tensor, dy: Tensor) -> list[Tensor | None]:
        left, right, dy = map(torch.reshape, (a, b, dy), self.stacked_shapes(a.shape, b.shape))
        # A loss is seeded in float32, whatever its own type.
        dy, da, db = dy.to(a.dtype), None, None
        if self.wants(0):
            other = right if self.trans_b else right.mT
            factors = (other.mT, dy.mT) if self.trans_a else (dy, other)
            da = _summed_product(*factors, left.shape).reshape(a.shape)
        if self.wants(1):
            other = left if self.trans_a else left.mT
            factors = (dy.mT, other.mT) if self.trans_b else (other, dy)
            db = _summed_product(*factors, right.shape).reshape(b.shape)
        return [da, db]


def _summed_product(left: Tensor, right: Tensor, shape: Shape) -> Tensor:
    """`left @ right`, summed over the leading axes that `shape` lacks or has as 1.

    Those join the inner axis, so that the products are never all in memory.
    """
    rank = max(left.ndim, right.ndim)
    left, right = (each[(None,) * (rank - each.ndim)] for each in (left, right))
    sizes = (1,) * (rank - len(shape)) + tuple(shape)
    summed = [axis for axis in range(rank - 2) if sizes[axis] == 1 != left.shape[axis]]
    inner = list(range(rank - 1 - len(summed), rank - 1))
    left, right = (
        each.movedim(summed, inner).flatten(rank - 1 - len(summed)) for each in (left, right.mT)
    )
    return left @ right.mT
