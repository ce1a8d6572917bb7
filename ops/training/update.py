"""Optimizer steps for dense gradients."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from brew.ops.base.operator import Operator, register
from brew.ops.base.spec import Spec
from brew.ops.base.stepping import Stepping
from brew.ops.cpu.elementwise import update as cpu
from brew.ops.cpu.site import Layout, Site


class Update(Operator):
    """Base of optimizer steps."""

    differentiable = False

    def like_first(self, *specs: Spec) -> list[Spec]:
        for spec in specs[1:]:
            spec.expect_like(specs[0])
        return [spec.like() for spec in specs]


class Momentum(Update):
    momentum: float = 0.0
    nesterov: bool = False

    def step(self, grad: Tensor, moment: Tensor, lr: Tensor) -> tuple[Tensor, Tensor]:
        """What to subtract from the parameter, and the new moment."""
        new = self.momentum * moment + lr.reshape(()) * grad
        return (1 + self.momentum) * new - self.momentum * moment if self.nesterov else new, new


@register("grad moment lr:scalar -> step moment")
class MomentumSGD(Momentum):
    """`moment = momentum * moment + lr * grad`, and the step that follows from it."""

    def infer(self, grad: Spec, moment: Spec, lr: Spec) -> list[Spec]:
        return self.like_first(grad, moment)

    def run(self, grad: Tensor, moment: Tensor, lr: Tensor) -> tuple[Tensor, Tensor]:
        return self.step(grad, moment, lr)


@register("grad moment lr:scalar param -> step moment param")
class MomentumSGDUpdate(Momentum, Stepping):
    """`MomentumSGD` that also subtracts its step from `param`."""

    grad_input, param_input = 0, 3

    def infer(self, grad: Spec, moment: Spec, lr: Spec, param: Spec) -> list[Spec]:
        return self.like_first(grad, moment, param)

    def run(self, grad: Tensor, moment: Tensor, lr: Tensor, param: Tensor) -> list[Tensor]:
        step, moment = self.step(grad, moment, lr)
        return [step, moment, param - step]

    def native_step(self, site: Site, layout: Layout, spare: Sequence[int]) -> cpu.Step:
        rate, moment, param = site.read(2), site.update(1, 1, layout), site.update(3, 2, layout)
        taken = site.write(0, layout, over=spare) if self.wants(0) else 0
        kind = cpu.NESTEROV if self.nesterov else cpu.MOMENTUM
        return cpu.Step(kind, param, rate, first=moment, taken=taken, first_decay=self.momentum)


class AdamStep(Update):
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-5

    def correction(self, iteration: Any) -> Any:
        """The bias correction, of a number or a tensor."""
        return (1 - self.beta2 ** (iteration + 1)) ** 0.5 / (1 - self.beta1 ** (iteration + 1))

    def step(
        self,
        param: Tensor,
        first: Tensor,
        second: Tensor,
        grad: Tensor,
        lr: Tensor,
        iteration: Tensor,
    ) -> list[Tensor]:
        first = self.beta1 * first + (1 - self.beta1) * grad
        second = self.beta2 * second + (1 - self.beta2) * grad * grad
        correction = self.correction(iteration.reshape(()).double()).to(grad.dtype)
        direction = correction * first / (second.sqrt() + self.epsilon)
        return [param + lr.reshape(()) * direction, first, second, direction]


@register("param first second grad lr:scalar iteration:int -> param first second direction?")
class Adam(AdamStep, Stepping):
    """Adds `lr * sqrt(1 - beta2**t) / (1 - beta1**t) * first / (sqrt(second) + epsilon)`.

    `t` is `iteration + 1`. The step is added, so descent needs a negative `lr`.
    """

    grad_input, param_input = 3, 0

    def infer(
        self, param: Spec, first: Spec, second: Spec, grad: Spec, lr: Spec, iteration: Spec
    ) -> list[Spec]:
        iteration.expect_size(1)
        return self.like_first(param, first, second, grad)

    def run(self, *inputs: Tensor) -> list[Tensor]:
        return self.step(*inputs)

    def steps_natively(self, inputs: Sequence[Spec]) -> bool:
        return not self.wants(3) and inputs[5].dtype == torch.int64

    def native_step(self, site: Site, layout: Layout, spare: Sequence[int]) -> cpu.Step:
        param, first, second = (site.update(i, i, layout) for i in range(3))
        return cpu.Step(
            cpu.ADAM,
            param,
            site.read(4),
            0,
            site.read(5),
            first,
            second,
            0,
            self.beta1,
            self.beta2,
            self.epsilon,
        )


class AdagradStep(Update):
    epsilon: float = 1e-5
    decay: float = 1.0
    weight_decay: float = 0.0

    def step(self, param: Tensor, squares: Tensor, grad: Tensor, lr: Tensor) -> list[Tensor]:
        grad = grad + self.weight_decay * param
        squares = self.decay * squares + grad * grad
        rate = lr.reshape(()) / (squares.sqrt() + self.epsilon)
        update = rate * grad
        return [param + update, squares, rate, update]


@register("param squares grad lr:scalar -> param squares rate? update?")
class Adagrad(AdagradStep, Stepping):
    """`squares = decay * squares + grad**2`, then adds `lr * grad / (sqrt(squares) + epsilon)`."""

    grad_input, param_input = 2, 0

    def infer(self, param: Spec, squares: Spec, grad: Spec, lr: Spec) -> list[Spec]:
        return self.like_first(param, squares, grad, grad)

    def run(self, *inputs: Tensor) -> list[Tensor]:
        return self.step(*inputs)

    def steps_natively(self, inputs: Sequence[Spec]) -> bool:
        return self.output_count == 2

    @property
    def takes_decay(self) -> bool:
        return not self.weight_decay

    def native_step(self, site: Site, layout: Layout, spare: Sequence[int]) -> cpu.Step:
        param, squares = (site.update(i, i, layout) for i in range(2))
        decay = site.table(np.array(self.weight_decay, np.float32)) if self.weight_decay else 0
        return cpu.Step(
            cpu.ADAGRAD,
            param,
            site.read(3),
            second=squares,
            second_decay=self.decay,
            epsilon=self.epsilon,
            param_weight=decay,
        )


@register("grad squares moment lr:scalar -> step squares moment")
class RmsProp(Update, Stepping):
    """The step `momentum * moment + lr * grad / sqrt(epsilon + squares)`, not yet applied."""

    decay: float = 0.9
    momentum: float = 0.0
    epsilon: float = 1e-5

    grad_input, param_input = 0, 0

    def infer(self, grad: Spec, squares: Spec, moment: Spec, lr: Spec) -> list[Spec]:
        return self.like_first(grad, squares, moment)

    def run(self, grad: Tensor, squares: Tensor, moment: Tensor, lr: Tensor) -> list[Tensor]:
        squares = squares + (1 - self.decay) * (grad * grad - squares)
        moment = self.momentum * moment + lr.reshape(()) * grad / (self.epsilon + squares).sqrt()
        return [moment, squares, moment]

    @property
    def takes_decay(self) -> bool:
        return False

    def native_step(self, site: Site, layout: Layout, spare: Sequence[int]) -> cpu.Step:
        rate, squares, moment = site.read(3), site.update(1, 1, layout), site.update(2, 2, layout)
        taken = site.write(0, layout, over=spare)
        return cpu.Step(
            cpu.RMS_PROP,
            0,
            rate,
            0,
            0,
            moment,
            squares,
            taken,
            self.momentum,
            self.decay,
            self.epsilon,
        )
