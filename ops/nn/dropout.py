"""Dropout."""

import torch
from torch import Tensor

from brew.errors import OperatorError
from brew.ops.base import splitmix
from brew.ops.base.backward import Backward
from brew.ops.base.operator import GradientOperator, Operator, register
from brew.ops.base.spec import Spec
from brew.ops.cpu.elementwise import dropout as cpu
from brew.ops.cpu.site import Site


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

    def tune_cpu(self, site: Site) -> None:
        spec = site.inputs[0]
        if self.is_test:
            site.view(0, 0, site.layout(0), site.layout(0))
            if self.wants(1):
                site.constant(1, torch.ones(spec.shape, dtype=torch.bool))
            return
        x, mask = site.read(0), site.write(1) if self.wants(1) else site.scratch(spec.size // 4 + 1)
        job = cpu.Dropout(
            x,
            site.write(0, over=[0]),
            mask,
            self._scale,
            site.each_run(self.random_key),
            self._threshold,
        )
        site.run(cpu.dropout, job, spec.size, cycles=2)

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

    def tune_cpu(self, site: Site) -> None:
        if not self.is_test:
            dy, mask = site.read(0), site.read(1)
            job = cpu.Dropout(dy, site.write(0, over=[0]), mask, self._scale)
            site.run(cpu.dropout, job, site.inputs[0].size, cycles=0.5)
