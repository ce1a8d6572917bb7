"""Fully connected layers and matrix products."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from brew.ops.base.backward import Backward
from brew.ops.base.operator import GradientOperator, Operator, register
from brew.ops.base.spec import Spec, as_matrix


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

    def setup(self) -> None:
        # With a third input it computes a gradient, which may be a weight's.
        self.narrows = len(self.definition.input) == 2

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


@register("A B -> Y")
class BatchMatMul(_Product):
    """Matrix products over the last two axes. With `broadcast` the others follow numpy's rules.

    A vector `A` is a row and a vector `B` a column, whatever `trans_a` and `trans_b` say. The
    result lacks that axis, but two vectors give shape `(1,)`.
    """

    broadcast: bool = False

    def infer(self, a: Spec, b: Spec) -> Spec:
        for operand in (a, b):
            if not operand.ndim:
                operand.fail("a vector, a matrix or a batch of matrices")
        try:
            batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        except ValueError:
            b.fail(f"leading axes {a.shape[:-2]}, as {a.label} has")
        left = a.shape[-2:] if a.ndim > 1 else (a.size, 1) if self.trans_a else (1, a.size)
        right = b.shape[-2:] if b.ndim > 1 else (1, b.size) if self.trans_b else (b.size, 1)
        rows, columns = self.product_shape(a, b, left, right)
        return a.like([*batch, *[rows] * (a.ndim > 1), *[columns] * (b.ndim > 1)] or [1])

    def run(self, a: Tensor, b: Tensor) -> Tensor:
        return torch.atleast_1d(self.product(a, b))
