"""Reductions over a tensor's first or last axes, and arithmetic with one number per row."""

import math

import torch
from torch import Tensor

from brew.ops.base.backward import Backward
from brew.ops.base.operator import GradientOperator, Operator, register
from brew.ops.base.spec import Shape, Spec, as_matrix
from brew.ops.math.reduce import divided, limits


def _at_both_ends(suffix: str) -> tuple[str, str]:
    return f"ReduceFront{suffix}", f"ReduceBack{suffix}"


class _AtAnEnd(Operator):
    """The tensor is taken as a matrix, one of whose axes is all those that are reduced."""

    num_reduce_dim: int = 1

    def setup(self) -> None:
        self.check_argument("num_reduce_dim", self.num_reduce_dim >= 0, "no negative number")
        self._axis = 0 if self.definition.type.startswith("ReduceFront") else 1
        self._average = "Mean" in self.definition.type

    def parts(self, shape: Shape) -> tuple[Shape, Shape]:
        cut = len(shape) - self.num_reduce_dim if self._axis else self.num_reduce_dim
        return shape[:cut], shape[cut:]

    def matrix_shape(self, shape: Shape) -> Shape:
        return tuple(map(math.prod, self.parts(shape)))

    def kept_shape(self, shape: Shape) -> Shape:
        return self.parts(shape)[1 - self._axis]

    def reduced(self, x: Spec, lengths: Spec | None) -> Spec:
        if x.ndim < self.num_reduce_dim:
            x.fail(f"at least {self.num_reduce_dim} axes, for num_reduce_dim")
        result = x.wide(self.kept_shape(x.shape))
        if lengths is not None:
            self.check_argument("num_reduce_dim", self.num_reduce_dim == 1, "1 beside lengths")
            lengths.expect_size(result.size, f"(one for each result) for {x.label}, which is {x}")
        return result

    def aligned(self, reduced: Tensor) -> Tensor:
        """One value per result, in the shape that broadcasts against the matrix."""
        return reduced.flatten().unsqueeze(self._axis)

    def masked(self, matrix: Tensor, lengths: Tensor | None, padding: float = 0) -> Tensor:
        if lengths is None:
            return matrix
        size = matrix.shape[self._axis]
        self.check_indices("lengths", lengths, size + 1)
        positions = torch.arange(size, device=matrix.device).unsqueeze(1 - self._axis)
        return matrix.masked_fill(positions >= self.aligned(lengths), padding)

    def share(self, total: Tensor, shape: Shape, lengths: Tensor | None) -> Tensor:
        if not self._average:
            return total
        size = self.matrix_shape(shape)[self._axis]
        return divided(total, size if lengths is None else self.aligned(lengths))


@register("X:number lengths:int? -> Y", *_at_both_ends("Sum"), *_at_both_ends("Mean"))
class ReduceEnd(_AtAnEnd):
    """The sum or mean over the first (`Front`) or last (`Back`) `num_reduce_dim` axes.

    With `lengths`, each result takes only that many elements, and none give 0.
    """

    def infer(self, x: Spec, lengths: Spec | None) -> Spec:
        return self.reduced(x, lengths)

    def run(self, x: Tensor, lengths: Tensor | None) -> Tensor:
        matrix = self.masked(x.reshape(self.matrix_shape(x.shape)), lengths)
        total = matrix.sum(self._axis, keepdim=True)
        return self.share(total, x.shape, lengths).reshape(self.kept_shape(x.shape))


@register(
    "dY X:shape lengths:int? -> dX", *_at_both_ends("SumGradient"), *_at_both_ends("MeanGradient")
)
class ReduceEndGradient(_AtAnEnd, GradientOperator):
    """In old nets `X` is the forward input's shape, as an int64 vector."""

    def input_shape(self, x: Spec) -> Shape:
        return x.integers() if x.dtype == torch.int64 and x.ndim == 1 else x.shape

    def infer(self, dy: Spec, x: Spec, lengths: Spec | None) -> Spec:
        shape = self.input_shape(x)
        dy.expect_shape(self.reduced(Spec(shape, label=x.label), lengths).shape)
        return (x if x.dtype.is_floating_point else dy).like(shape)

    def run(self, dy: Tensor, x: Tensor, lengths: Tensor | None) -> Tensor:
        shape = self.input_shape(Spec.of(x))
        each = self.share(self.aligned(dy), shape, lengths)
        return self.masked(each.expand(self.matrix_shape(shape)), lengths).reshape(shape)


@register("X:number lengths:int? -> Y", *_at_both_ends("Max"))
class ReduceEndMax(ReduceEnd):
    """The largest element over the first (`Front`) or last (`Back`) `num_reduce_dim` axes.

    With `lengths`, each result takes only that many elements, and none give 0.
    """

    def run(self, x: Tensor, lengths: Tensor | None) -> Tensor:
        lowest = -math.inf if x.is_floating_point() else limits(x).min
        matrix = self.masked(x.reshape(self.matrix_shape(x.shape)), lengths, lowest)
        largest = matrix.amax(self._axis) if x.numel() else matrix.sum(self._axis)
        if lengths is not None:
            largest = largest.masked_fill(lengths.flatten() == 0, 0)
        return largest.reshape(self.kept_shape(x.shape))


@register("dY X Y lengths:int? -> dX", *_at_both_ends("MaxGradient"))
class ReduceEndMaxGradient(_AtAnEnd, GradientOperator):
    def infer(self, dy: Spec, x: Spec, y: Spec, lengths: Spec | None) -> Spec:
        for spec in (dy, y):
            spec.expect_shape(self.reduced(x, lengths).shape)
        return x.like()

    def run(self, dy: Tensor, x: Tensor, y: Tensor, lengths: Tensor | None) -> Tensor:
        largest = x.reshape(self.matrix_shape(x.shape)) == self.aligned(y)
        return self.masked(self.aligned(dy) * largest, lengths).reshape(x.shape)


class _WeightedFront(_AtAnEnd):
    grad_on_weights: bool = False


@register("X weights -> Y")
class ReduceFrontWeightedSum(_WeightedFront):
    """The weighted sum over the first `num_reduce_dim` axes, whose shape `weights` has.

    The weights get no gradient unless `grad_on_weights` is set.
    """

    def infer(self, x: Spec, weights: Spec) -> Spec:
        result = self.reduced(x, None)
        weights.expect_shape(self.parts(x.shape)[0], f"for {x.label}, which is {x}")
        return result

    def run(self, x: Tensor, weights: Tensor) -> Tensor:
        return torch.tensordot(weights, x, self.num_reduce_dim)

    def gradient(self, backward: Backward) -> None:
        backward.emit_automatic([0, 1] if self.grad_on_weights else [0])


@register("weights dY shape:sizes -> dX")
class ReduceFrontWeightedSumGradient(_WeightedFront, GradientOperator):
    def infer(self, weights: Spec, dy: Spec, shape: Spec) -> Spec:
        return dy.like(weights.shape + dy.shape)

    def run(self, weights: Tensor, dy: Tensor, shape: Tensor) -> Tensor:
        return torch.tensordot(weights, dy, 0)


class _MatrixMax(Operator):
    def setup(self) -> None:
        self._axis = 2 if self.definition.type.startswith("Rowwise") else 1

    def reduced(self, x: Spec) -> Spec:
        if x.ndim != 3 or not x.shape[self._axis]:
            x.fail(f"three axes (batch, rows, columns), with elements along axis {self._axis}")
        return x.like((x.shape[0], x.shape[3 - self._axis]))


@register("X -> Y", "RowwiseMax", "ColwiseMax")
class MatrixMax(_MatrixMax):
    """The largest element of each row, or of each column, in a batch of matrices."""

    def infer(self, x: Spec) -> Spec:
        return self.reduced(x)

    def run(self, x: Tensor) -> Tensor:
        return x.amax(self._axis)


@register("X Y dY -> dX", "RowwiseMaxGradient", "ColwiseMaxGradient")
class MatrixMaxGradient(_MatrixMax, GradientOperator):
    def infer(self, x: Spec, y: Spec, dy: Spec) -> Spec:
        for spec in (y, dy):
            spec.expect_shape(self.reduced(x).shape)
        return x.like()

    def run(self, x: Tensor, y: Tensor, dy: Tensor) -> Tensor:
        return dy.unsqueeze(self._axis) * (x == y.unsqueeze(self._axis))


@register("X -> Y")
class ReduceTailSum(Operator):
    """The sum over all axes but the first."""

    def infer(self, x: Spec) -> Spec:
        return x.wide([x.shape[x.axis(0)]])

    def run(self, x: Tensor) -> Tensor:
        return as_matrix(x, 1).sum(1)


class _PerRow(Operator):
    def infer(self, x: Spec, factors: Spec) -> Spec:
        factors.expect_size(x.shape[x.axis(0)], f"(one per row) for {x.label}, which is {x}")
        return x.like()

    def scaled(self, x: Tensor, factors: Tensor) -> Tensor:
        return (as_matrix(x, 1) * factors.reshape(-1, 1)).reshape(x.shape)


@register("X weights -> Y")
class RowMul(_PerRow):
    """Each row of `X` times its weight."""

    def run(self, x: Tensor, weights: Tensor) -> Tensor:
        return self.scaled(x, weights)


@register("X scale:number -> Y")
class SquareRootDivide(_PerRow):
    """Each row of `X` divided by the square root of its `scale`, unless that is 0."""

    def run(self, x: Tensor, scale: Tensor) -> Tensor:
        return self.scaled(x, scale.to(x.dtype).masked_fill(scale == 0, 1).rsqrt())

    def gradient(self, backward: Backward) -> None:
        inputs = [backward.output_grad(), backward.inputs[1]]
        backward.emit("SquareRootDivide", inputs, [backward.input_grad()])
