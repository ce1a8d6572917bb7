"""Max, average and Lp pooling in one to three dimensions."""

import math
from typing import Any, ClassVar

import torch
from torch import Tensor

from brew.errors import OperatorError
from brew.ops.base.backward import Backward
from brew.ops.base.operator import GradientOperator, register
from brew.ops.base.spec import Shape, Spec
from brew.ops.base.window import Window, WindowOperator, with_ranks


class _Pool(WindowOperator):
    global_pooling: bool = False

    def setup(self) -> None:
        if self.global_pooling:
            self.rank = 2  # what an input with too few axes is told to have
            return
        super().setup()
        spans = self.window((0,) * self.rank).span
        if any(pad >= span for pad, span in zip(self._pads, spans * 2, strict=True)):
            raise OperatorError(f"its pads {self._pads} must be smaller than the window {spans}.")

    def window(self, size: Shape) -> Window:
        if not self.global_pooling:
            return super().window(size)
        ones, zeros = (1,) * len(size), (0,) * len(size)
        return Window(size, size, ones, ones, zeros, zeros)

    def expect_images(self, x: Spec, spatial_axes: int) -> None:
        # Caffe2 lets a plain `kernel` pool sequences too.
        sequences = x.ndim == 3 and not self.kernels
        if not sequences and (not self.global_pooling or x.ndim < 3):
            super().expect_images(x, spatial_axes)

    def output_spec(self, x: Spec) -> Spec:
        size = self.checked_window(x).output
        return x.like(self.join_shape(x.shape[0], self.expect_channels(x), size))

    def infer(self, x: Spec, *others: Any, **_: Any) -> Any:
        return self.output_spec(x)

    def windows(self, x: Tensor, padding: float) -> tuple[Tensor, list[int]]:
        """Every window of `x`, channels first, and the axes that run within a window."""
        return self.window_over(x).unfold(self.channels_first(x), padding), list(
            range(2 - x.ndim, 0)
        )

    def per_window(self, y: Tensor) -> Tensor:
        """An output-shaped tensor, made to broadcast against `windows`."""
        return self.channels_first(y)[..., *[None] * (y.ndim - 2)]

    def positions(self, x: Tensor) -> Tensor:
        """Each window cell's flat position in its channel's plane, or -1 in the padding."""
        window = self.window_over(x)
        plane = torch.arange(math.prod(window.input), dtype=torch.int32, device=x.device)
        return window.unfold(plane.reshape(1, 1, *window.input), -1)

    def maxima(self, x: Tensor, y: Tensor) -> Tensor:
        """Which window cells hold their window's maximum. A NaN does, so that it spreads."""
        windows, _ = self.windows(x, -math.inf)
        return (windows == self.per_window(y)) | windows.isnan()

    def gather(self, x: Tensor, chosen: Tensor, dy: Tensor) -> Tensor:
        return self.in_order(self.window_over(x).fold(torch.where(chosen, self.per_window(dy), 0)))


class _PoolGradient(_Pool, GradientOperator):
    def infer(self, x: Spec, *others: Spec, **_: Any) -> Spec:
        y = self.output_spec(x)
        for other in others:
            other.expect_like(y)
        return x.like()


@register("X -> Y", *with_ranks("MaxPool"))
class MaxPool(_Pool):
    """The maximum of each window. Every tied maximum gets the whole gradient."""

    first_only: ClassVar[bool] = False

    def run(self, x: Tensor) -> Any:
        windows, axes = self.windows(x, -math.inf)
        return self.in_order(windows.amax(axes))


@register("X Y dY -> dX", *with_ranks("MaxPoolGradient"))
class MaxPoolGradient(_PoolGradient):
    def run(self, x: Tensor, y: Tensor, dy: Tensor) -> Tensor:
        return self.gather(x, self.maxima(x, y), dy)


@register("X -> Y index?")
class MaxPoolWithIndex(MaxPool):
    """Max pooling that says where each maximum was. The first of a tie alone gets the gradient.

    `index` is a flat int32 vector in the order of `Y`'s elements, holding `h * width + w`.
    """

    first_only = True

    def infer(self, x: Spec, *others: Any, **_: Any) -> tuple[Spec, Spec]:
        y = self.output_spec(x)
        return y, Spec((y.size,), torch.int32)

    def run(self, x: Tensor) -> tuple[Tensor, Tensor]:
        y, positions = super().run(x), self.positions(x)
        nowhere = torch.iinfo(torch.int32).max
        candidates = torch.where(self.maxima(x, y) & (positions >= 0), positions, nowhere)
        first = candidates.amin(list(range(2 - x.ndim, 0)))
        return y, self.in_order(first.masked_fill(first == nowhere, -1)).flatten()

    def gradient(self, backward: Backward) -> None:
        backward.side_output("index")
        super().gradient(backward)


@register("X dY index:int -> dX")
class MaxPoolWithIndexGradient(_PoolGradient):
    def infer(self, x: Spec, *others: Spec, **_: Any) -> Spec:
        dy, index = others
        index.expect_size(dy.size, f"(one for each of {dy.label})")
        return super().infer(x, dy)

    def run(self, x: Tensor, dy: Tensor, index: Tensor) -> Tensor:
        return self.gather(x, self.positions(x) == self.per_window(index.reshape(dy.shape)), dy)


class _Average(_Pool):
    count_include_pad: bool = False

    def divisors(self, window: Window) -> Tensor:
        """How many cells each window averages over."""
        cells = torch.ones(1, 1, *window.input, device=self.device)
        windows = window.unfold(cells, float(self.count_include_pad))
        return windows.sum(list(range(-len(window.kernel), 0)))[0, 0].clamp(min=1)


@register("X -> Y", *with_ranks("AveragePool"))
class AveragePool(_Average):
    """The mean of each window. Padding is not counted unless `count_include_pad` is set."""

    def run(self, x: Tensor) -> Tensor:
        windows, axes = self.windows(x, 0.0)
        return self.in_order(windows.sum(axes) / self.divisors(self.window_over(x)))


@register("X Y dY -> dX", *with_ranks("AveragePoolGradient"))
class AveragePoolGradient(_Average, _PoolGradient):
    def run(self, x: Tensor, y: Tensor, dy: Tensor) -> Tensor:
        window = self.window_over(x)
        shares = self.per_window(self.in_order(self.channels_first(dy) / self.divisors(window)))
        return self.in_order(window.fold(shares.expand(*shares.shape[: x.ndim], *window.kernel)))


class _Lp(_Pool):
    p: float = 2.0

    def setup(self) -> None:
        super().setup()
        self.check_argument("p", self.p > 0, "a positive number")


@register("X -> Y")
class LpPool(_Lp):
    """The `p`-norm of each window: `sum(abs(X) ** p) ** (1 / p)`."""

    def run(self, x: Tensor) -> Tensor:
        windows, axes = self.windows(x.abs().pow(self.p), 0.0)
        return self.in_order(windows.sum(axes).pow(1 / self.p))


@register("X Y dY -> dX")
class LpPoolGradient(_Lp, _PoolGradient):
    def run(self, x: Tensor, y: Tensor, dy: Tensor) -> Tensor:
        windows, _ = self.windows(x, 0.0)
        slopes = windows.sign() * (windows.abs() / self.per_window(y)).pow(self.p - 1)
        shares = torch.where(windows == 0, 0, slopes * self.per_window(dy))
        return self.in_order(self.window_over(x).fold(shares))
