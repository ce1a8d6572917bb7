"""Dropout."""

import torch
from torch import Tensor

from brew.errors import OperatorError
from brew.ops.base import splitmix
from brew.ops.base.backward import Backward
from brew.ops.base.operator import GradientOperator, Operator, register
from brew.ops.base.spec import Spec


class _Dropout(Operator):
    ratio: float = 0.5
    is_test: bool = False

    def setup(self) -> None:
        self.check_argument("ratio", 0 <= self.ratio < 1, "at least 0 and less than 1")
        self._scale = 1 / (1 - self.ratio)
        self._threshold = round(self.ratio * 2**splitmix.DRAW_BITS)


@register("X -> Y mask?")
class Dropout(_Dropout):
    """Zeroes a share `ratio` of `X` and divides the rest by `1 - ratio`; a copy with `is_test`.

    `mask` is true where a value was kept.
    """

    @property
    def draws_random(self) -> bool:
        return not self.is_test

    def infer(self, x: Spec) -> tuple[Spec, Spec]:
        return x.like(), x.like(dtype=torch.bool)

    def run(self, x: Tensor) -> tuple[Tensor, Tensor | None]:
        if self.is_test:
            return x, torch.ones_like(x, dtype=torch.bool) if self.wants(1) else None
        draws = splitmix.draws(self.random_key(), x.numel(), x.device)
        mask = (draws >= self._threshold).reshape(x.shape)
        return x * mask * self._scale, mask

    def gradient(self, backward: Backward) -> None:
        mask = [] if self.is_test else [backward.side_output("mask")]
        inputs = [backward.output_grad(), *mask]
        backward.emit_with_arguments("DropoutGrad", inputs, [backward.input_grad()])


@register("dY mask:tensor? -> dX")
class DropoutGrad(_Dropout, GradientOperator):
    def infer(self, dy: Spec, mask: Spec | None) -> Spec:
        if not self.is_test:
            if mask is None:
                raise OperatorError("it needs the mask as its second input, unless is_test is set.")
            if mask.dtype != torch.bool:
                mask.fail("bool")
            dy.expect_like(mask)
        return dy.like()

    def run(self, dy: Tensor, mask: Tensor) -> Tensor:
        return dy if self.is_test else dy * mask * self._scale
