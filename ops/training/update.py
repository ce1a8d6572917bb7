"""Optimizer steps for dense gradients."""

from typing import Any

from torch import Tensor

from brew.ops.base.operator import Operator, register
from brew.ops.base.spec import Spec
from brew.ops.base.stepping import Stepping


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
