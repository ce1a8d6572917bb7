"""YellowFin, which tunes the rate and the momentum of gradient descent as it goes."""

import torch
from torch import Tensor

from brew.ops.base.operator import register
from brew.ops.base.spec import Spec
from brew.ops.training.update import Update

_STATE = "param moment lr:scalar mu:scalar window grad_mean square_mean statistics"


@register(f"{_STATE} grad iteration:int -> {_STATE}")
class YellowFin(Update):
    """A step of momentum SGD, and then a new `lr` and momentum `mu` from the gradients so far.

    `window` has the logarithms of the latest squared gradient norms. `statistics` has running
    means of the norm, its square, the window's least and greatest, and the distance to go.
    """

    beta: float = 0.999
    curv_win_width: int = 20
    epsilon: float = 1e-6
    nesterov: bool = False
    zero_debias: bool = True

    def setup(self) -> None:
        self.check_argument("curv_win_width", self.curv_win_width > 0, "a positive number")

    def infer(self, *inputs: Spec) -> list[Spec]:
        param, moment, _, _, window, grad_mean, square_mean, statistics, grad, iteration = inputs
        self.like_first(param, moment, grad_mean, square_mean, grad)
        window.expect_shape([self.curv_win_width], "for curv_win_width")
        statistics.expect_shape([5])
        iteration.expect_size(1)
        return [spec.like() for spec in inputs[:8]]

    def run(self, *inputs: Tensor) -> list[Tensor]:
        param, old, lr, mu, window, grad_mean, square_mean, statistics, grad, iteration = inputs
        momentum = mu.reshape(())
        moment = momentum * old + lr.reshape(()) * grad
        param = param - ((1 + momentum) * moment - momentum * old if self.nesterov else moment)

        t = iteration.reshape(()).clamp(min=1)
        debias = (1 / (1 - self.beta ** t.double())).to(grad.dtype) if self.zero_debias else 1
        grad_mean, square_mean = self.mean(grad_mean, grad), self.mean(square_mean, grad * grad)
        squared_norm = grad.square().sum().clamp(min=self.epsilon)
        cells = torch.arange(len(window), device=window.device)
        window = torch.where(cells == (t - 1) % len(window), squared_norm.log(), window)
        filled = torch.where(cells < t, window, window[0])
        means = self.mean(
            statistics[:4], torch.stack([squared_norm.sqrt(), squared_norm, *filled.aminmax()])
        )
        distance = self.mean(statistics[4:], means[0] / means[1])

        least, greatest = (debias * means[2:]).exp().clamp(min=self.epsilon)
        variance = (debias * means[1] - (debias * grad_mean).square().sum()).clamp(min=self.epsilon)
        best_mu = _best_momentum(debias * distance[0], least, greatest, variance)
        lr = torch.where(t > 1, self.mean(lr, (1 - best_mu.sqrt()) ** 2 / least), lr)
        mu = torch.where(t > 1, self.mean(mu, best_mu), mu)
        return [param, moment, lr, mu, window, grad_mean, square_mean, torch.cat([means, distance])]

    def mean(self, old: Tensor, new: Tensor) -> Tensor:
        return self.beta * old + (1 - self.beta) * new


def _best_momentum(distance: Tensor, least: Tensor, greatest: Tensor, variance: Tensor) -> Tensor:
    """The square of the root of `p * x = (1 - x) ** 3`, or what the range of curvatures needs."""
    # In float32 the root is lost to cancellation once p is large.
    p = (distance * least).double() ** 2 / (2 * variance)
    w = (((p * p + 4 / 27 * p**3).sqrt() + p) / 2) ** (1 / 3)
    root, spread = 1 - w + p / (3 * w), (greatest / least).sqrt()
    return (root**2).to(least.dtype).maximum(((spread - 1) / (spread + 1)) ** 2)
