"""Fixed transformations of a model's features and predictions."""

import torch
import torch.nn.functional as F
from torch import Tensor

from brew.errors import OperatorError
from brew.ops.base.arguments import MissingArgument
from brew.ops.base.operator import ConstantOperator, GradientOperator, Operator, register
from brew.ops.base.spec import ShapeUnknown, Spec, matrix_shape
from brew.ops.tensor.search import expect_columns


@register("X bounds? slopes? intercepts? -> Y")
class PiecewiseLinearTransform(Operator):
    """A piecewise linear function for each column of `X`, which is constant beyond its bounds.

    `bounds`, `slopes` and `intercepts` are arguments or inputs, and list one column's after
    another. With `binary` there is one function, for the last column; the first of two columns
    becomes 1 minus the second.
    """

    bounds: tuple[float, ...] = ()
    slopes: tuple[float, ...] = ()
    intercepts: tuple[float, ...] = ()
    binary: bool = False

    def setup(self) -> None:
        if len(self.definition.input) != (1 if self.bounds else 4):
            raise MissingArgument(
                "it needs bounds, slopes and intercepts: all as arguments, or all as inputs."
            )

    def infer(self, x: Spec, *given: Spec | None) -> Spec:
        arguments = self.bounds, self.slopes, self.intercepts
        bounds, slopes, intercepts = [s.size for s in given if s] or map(len, arguments)
        if self.binary and (x.ndim == 0 or x.shape[1:] not in ((), (1,), (2,))):
            x.fail("a vector, or a matrix of one or two columns")
        if not self.binary and (x.ndim != 2 or not x.shape[1]):
            x.fail("a matrix")
        functions = 1 if self.binary else x.shape[1]
        if not slopes or slopes % functions or (bounds, intercepts) != (slopes + functions, slopes):
            raise OperatorError(
                f"it has {bounds} bounds, {slopes} slopes and {intercepts} intercepts, but each of "
                f"its {functions} functions needs n + 1, n and n."
            )
        return x.like()

    def run(self, x: Tensor, *given: Tensor | None) -> Tensor:
        columns = x[None] if x.ndim == 1 else x.T[-1:] if self.binary else x.T
        arguments = self.bounds, self.slopes, self.intercepts
        tables = [t for t in given if t is not None] or map(x.new_tensor, arguments)
        bounds, slopes, intercepts = (table.reshape(len(columns), -1) for table in tables)
        if (bounds.diff() < 0).any():
            raise OperatorError("each function's bounds must be in rising order.")
        columns = columns.clamp(bounds[:, :1], bounds[:, -1:])
        piece = (columns[:, :, None] > bounds[:, None, 1:-1]).sum(2)
        y = (columns * slopes.gather(1, piece) + intercepts.gather(1, piece)).T
        return torch.cat([1 - y, y], 1) if self.binary and x.shape[1:] == (2,) else y.reshape_as(x)


@register("X lambda1 lambda2 -> Y")
class BatchBoxCox(Operator):
    """`(z ** lambda1 - 1) / lambda1`, or `log(z)` where `lambda1` is 0, for each column.

    `z` is `X + lambda2`, but at least 1e-6.
    """

    ignored_arguments = ("min_block_size",)

    def infer(self, x: Spec, *lambdas: Spec) -> Spec:
        x.axis(0)
        for each in lambdas:
            each.expect_size(matrix_shape(x.shape, 1)[1], f"(one for each column of {x.label})")
        return x.like()

    def run(self, x: Tensor, power: Tensor, shift: Tensor) -> Tensor:
        power, shift = power.reshape(x.shape[1:]), shift.reshape(x.shape[1:])
        logs = (x + shift).clamp(min=1e-6).log()
        return torch.where(power == 0, logs, (power * logs).expm1() / power.where(power != 0, 1))


@register("X -> Y")
class StumpFunc(ConstantOperator):
    """`low_value` where `X` is at most `threshold`, and `high_value` elsewhere."""

    threshold: float = 0.0
    low_value: float = 0.0
    high_value: float = 0.0

    def run(self, x: Tensor) -> Tensor:
        return torch.full_like(x, self.high_value).masked_fill(x <= self.threshold, self.low_value)


@register("X -> low high")
class StumpFuncIndex(ConstantOperator):
    """The flat indices at which `X` is at most `threshold`, and the others."""

    threshold: float = 0.0

    def infer(self, x: Spec) -> Spec:
        raise ShapeUnknown

    def run(self, x: Tensor) -> list[Tensor]:
        low = x.flatten() <= self.threshold
        return [mask.nonzero().flatten() for mask in (low, ~low)]


@register("positions:int -> Y")
class SinusoidPositionEncoding(ConstantOperator):
    """Adds an axis `i` of `amplitude * sin(position / alpha ** (i / embedding_size))`.

    Odd `i` have the cosine. `positions` is a matrix, and as in Caffe2 each row's first counts for
    the whole row.
    """

    embedding_size: int = 100
    alpha: float = 10000.0
    amplitude: float = 1.0

    def setup(self) -> None:
        self.check_argument("embedding_size", self.embedding_size > 0, "1 or more")

    def infer(self, positions: Spec) -> Spec:
        expect_columns(positions)
        return Spec((*positions.shape, self.embedding_size))

    def run(self, positions: Tensor) -> Tensor:
        i = torch.arange(self.embedding_size, device=positions.device)
        angles = positions[:, :1, None] / self.alpha ** (i / self.embedding_size)
        waves = self.amplitude * torch.where(i % 2 == 0, angles.sin(), angles.cos())
        return waves.expand(*positions.shape, -1)


@register("X -> Y")
class IntegralImage(Operator):
    """For NCHW images, the sum of all that lies above and to the left of each pixel corner."""

    def infer(self, x: Spec) -> Spec:
        if x.ndim != 4:
            x.fail("images of shape (N, C, H, W)")
        return x.like([*x.shape[:2], x.shape[2] + 1, x.shape[3] + 1])

    def run(self, x: Tensor) -> Tensor:
        return F.pad(x.cumsum(2).cumsum(3), (1, 0, 1, 0))


@register("X:shape dY -> dX")
class IntegralImageGradient(GradientOperator):
    def infer(self, x: Spec, dy: Spec) -> Spec:
        dy.expect_shape([*x.shape[:2], *(size + 1 for size in x.shape[2:])])
        return dy.like(x.shape)

    def run(self, x: Tensor, dy: Tensor) -> Tensor:
        return dy[:, :, 1:, 1:].flip(2, 3).cumsum(2).cumsum(3).flip(2, 3)
