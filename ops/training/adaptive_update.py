"""The less common optimizer steps, each for dense gradients and for sparse ones."""

from torch import Tensor

from brew.ops.base.operator import ConstantOperator, register
from brew.ops.base.spec import Spec
from brew.ops.training.sparse_update import RowUpdate, rows_of
from brew.ops.training.update import Momentum, Update


@register(
    "grad moment lr:scalar param -> step moment param",
    "FP32MomentumSGDUpdate",
    "FP16MomentumSGDUpdate",
)
class DecayedMomentumSGDUpdate(Momentum):
    """`MomentumSGDUpdate` that first adds `weight_decay * param` to the gradient."""

    weight_decay: float = 0.0

    # The arithmetic is in float32 either way.
    ignored_arguments = ("fp32_update",)

    def infer(self, grad: Spec, moment: Spec, lr: Spec, param: Spec) -> list[Spec]:
        return self.like_first(grad, moment, param)

    def run(self, grad: Tensor, moment: Tensor, lr: Tensor, param: Tensor) -> list[Tensor]:
        step, moment = self.step(grad + self.weight_decay * param, moment, lr)
        return [step, moment, param - step]


@register("param first second grad lr:scalar iteration:int -> param first second")
class DecayAdagrad(Update):
    """Adagrad with momentum: adds `lr * (first / (sqrt(second) + epsilon) + weight_decay * param)`.

    `first` is a running mean of the gradients, and `second` the sum of their squares.
    """

    beta1: float = 0.9
    epsilon: float = 1e-5
    weight_decay: float = 0.0
    bias_correction_first: bool = True

    ignored_arguments = ("beta2",)

    def infer(
        self, param: Spec, first: Spec, second: Spec, grad: Spec, lr: Spec, iteration: Spec
    ) -> list[Spec]:
        iteration.expect_size(1)
        return self.like_first(param, first, second, grad)

    def run(
        self,
        param: Tensor,
        first: Tensor,
        second: Tensor,
        grad: Tensor,
        lr: Tensor,
        iteration: Tensor,
    ) -> list[Tensor]:
        first, second = self.beta1 * first + (1 - self.beta1) * grad, second + grad * grad
        direction = first / (second.sqrt() + self.epsilon)
        if self.bias_correction_first:
            direction = direction / (1 - self.beta1 ** (iteration.reshape(()).double() + 1))
        return [param + lr.reshape(()) * (direction + self.weight_decay * param), first, second]


class _AdadeltaStep(Update):
    epsilon: float = 1e-5
    decay: float = 0.95

    def step(
        self, param: Tensor, squares: Tensor, steps: Tensor, grad: Tensor, lr: Tensor
    ) -> list[Tensor]:
        squares = self.decay * squares + (1 - self.decay) * grad * grad
        direction = ((steps + self.epsilon) / (squares + self.epsilon)).sqrt() * grad
        steps = self.decay * steps + (1 - self.decay) * direction * direction
        return [param + lr.reshape(()) * direction, squares, steps]


@register("param squares steps grad lr:scalar -> param squares steps")
class Adadelta(_AdadeltaStep):
    """Adds `lr * grad * sqrt((steps + epsilon) / (squares + epsilon))`.

    `squares` and `steps` are running means of the squares of the gradients and of the steps.
    """

    def infer(self, param: Spec, squares: Spec, steps: Spec, grad: Spec, lr: Spec) -> list[Spec]:
        return self.like_first(param, squares, steps, grad)

    def run(self, *inputs: Tensor) -> list[Tensor]:
        return self.step(*inputs)


@register("param squares steps indices:int grad lr:scalar -> param squares steps")
class SparseAdadelta(RowUpdate, _AdadeltaStep):
    """`Adadelta` on the listed rows."""

    updated = (0, 1, 2)

    def infer(
        self, param: Spec, squares: Spec, steps: Spec, indices: Spec, grad: Spec, lr: Spec
    ) -> list[Spec]:
        self.check_rows(param, indices, grad)
        return self.like_first(param, squares, steps)

    def update(self, param: Tensor, squares: Tensor, steps: Tensor, *rest: Tensor) -> None:
        self.step_rows(self.step, [param, squares, steps], *rest)


@register("param divisor:scalar grad lr:scalar -> param divisor rate? update?")
class Wngrad(Update):
    """Adds `lr * grad / (divisor + epsilon)`; `divisor` grows by `sum(grad**2)` over the same."""

    epsilon: float = 1e-5

    def infer(self, param: Spec, divisor: Spec, grad: Spec, lr: Spec) -> list[Spec]:
        grad.expect_like(param)
        return [param.like(), divisor.like(), divisor.like(), grad.like()]

    def run(self, param: Tensor, divisor: Tensor, grad: Tensor, lr: Tensor) -> list[Tensor]:
        padded = divisor + self.epsilon
        rate = lr.reshape(()) / padded
        update = rate.reshape(()) * grad
        return [param + update, divisor + grad.square().sum() / padded, rate, update]


@register("param divisor:scalar indices:int grad lr:scalar -> param divisor")
class SparseWngrad(RowUpdate):
    """`Wngrad` on the listed rows, except that `divisor` grows by `sum(grad**2) / divisor`."""

    epsilon: float = 1e-5

    updated = (0, 1)

    def infer(self, param: Spec, divisor: Spec, indices: Spec, grad: Spec, lr: Spec) -> list[Spec]:
        self.check_rows(param, indices, grad)
        return [param.like(), divisor.like()]

    def update(
        self, param: Tensor, divisor: Tensor, indices: Tensor, grad: Tensor, lr: Tensor
    ) -> None:
        rate = lr.reshape(()) / (divisor.reshape(()) + self.epsilon)
        param.index_add_(0, self.row_numbers(indices, param), rate * rows_of(grad, indices))
        if grad.numel():
            divisor += grad.square().sum() / divisor


class _StormStep(Update):
    momentum: float = 10.0
    beta: float = 0.1

    def step(
        self, param: Tensor, moment: Tensor, grad: Tensor, lr: Tensor, total: Tensor
    ) -> list[Tensor]:
        rate = lr.reshape(()) * (self.beta + total.reshape(())) ** (-1 / 3)
        moment = grad + (1 - self.momentum * rate * rate) * (moment - grad)
        return [param + rate * moment, moment]


@register("param moment total:scalar grad lr:scalar -> param moment total")
class Storm(_StormStep):
    """Adds `rate * moment`, where `rate = lr / (beta + total) ** (1/3)`.

    `total` sums the squared gradients. `moment` moves `momentum * rate**2` of the way to `grad`.
    """

    def infer(self, param: Spec, moment: Spec, total: Spec, grad: Spec, lr: Spec) -> list[Spec]:
        return [*self.like_first(param, moment, grad)[:2], total.like()]

    def run(
        self, param: Tensor, moment: Tensor, total: Tensor, grad: Tensor, lr: Tensor
    ) -> list[Tensor]:
        total = total + grad.square().sum()
        return [*self.step(param, moment, grad, lr, total), total]


@register("param moment total:scalar grad indices:int lr:scalar -> param moment total")
class SparseStorm(RowUpdate, _StormStep):
    """`Storm` on the listed rows."""

    updated = (0, 1, 2)

    def infer(
        self, param: Spec, moment: Spec, total: Spec, grad: Spec, indices: Spec, lr: Spec
    ) -> list[Spec]:
        self.check_rows(param, indices, grad)
        return [*self.like_first(param, moment), total.like()]

    def update(
        self,
        param: Tensor,
        moment: Tensor,
        total: Tensor,
        grad: Tensor,
        indices: Tensor,
        lr: Tensor,
    ) -> None:
        new_total = total + grad.square().sum()
        self.step_rows(self.step, [param, moment], indices, grad, lr, new_total)
        total.copy_(new_total)


@register("iteration:int -> first second")
class AdamCorrections(ConstantOperator):
    """`1 / (1 - beta1**t)` and `1 / sqrt(1 - beta2**t)`, where `t` is `iteration` or at least 1."""

    beta1: float = 0.9
    beta2: float = 0.999

    def infer(self, iteration: Spec) -> list[Spec]:
        iteration.expect_size(1)
        return [Spec(())] * 2

    def run(self, iteration: Tensor) -> list[Tensor]:
        t = iteration.reshape(()).clamp(min=1).double()
        return [1 / (1 - self.beta1**t), (1 - self.beta2**t).rsqrt()]


class _AdamWStep(Update):
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8
    weight_decay: float = 0.0

    def step(
        self, param: Tensor, first: Tensor, second: Tensor, grad: Tensor, *factors: Tensor
    ) -> list[Tensor]:
        lr, of_first, of_second = (each.reshape(()) for each in factors)
        first = self.beta1 * first + (1 - self.beta1) * grad
        second = self.beta2 * second + (1 - self.beta2) * grad * grad
        direction = first * of_first / (second.sqrt() * of_second + self.epsilon)
        return [param + lr * (direction + self.weight_decay * param), first, second]


@register("param first second grad lr:scalar c1:scalar c2:scalar -> param first second")
class AdamW(_AdamWStep):
    """Adds `lr * (c1 * first / (c2 * sqrt(second) + epsilon) + weight_decay * param)`.

    With a negative `lr`, and `c1` and `c2` from `AdamCorrections`, that is torch's AdamW.
    """

    def infer(self, *inputs: Spec) -> list[Spec]:
        return self.like_first(*inputs[:4])[:3]

    def run(self, *inputs: Tensor) -> list[Tensor]:
        return self.step(*inputs)


@register("param first second indices:int grad lr:scalar c1:scalar c2:scalar -> param first second")
class SparseAdamW(RowUpdate, _AdamWStep):
    """`AdamW` on the listed rows."""

    updated = (0, 1, 2)

    def infer(self, *inputs: Spec) -> list[Spec]:
        self.check_rows(inputs[0], *inputs[3:5])
        return self.like_first(*inputs[:3])

    def update(self, param: Tensor, first: Tensor, second: Tensor, *rest: Tensor) -> None:
        self.step_rows(self.step, [param, first, second], *rest)
