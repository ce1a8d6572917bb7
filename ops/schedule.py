"""The iteration counter, and learning rates as functions of it."""

import math
from typing import Any, Literal

import torch
from torch import Tensor

from brew.errors import OperatorError
from brew.ops.base import ConstantOperator, register
from brew.ops.spec import Spec


class Mutex:
    """What `CreateMutex` makes. It guards nothing: operators of a net never run at once."""


@register(" -> mutex")
class CreateMutex(ConstantOperator):
    """The first input of `AtomicIter`."""

    def infer(self) -> Spec:
        return Spec.of(Mutex())

    def run(self) -> Mutex:
        return Mutex()


@register("mutex:any? iteration:int -> next", "Iter", "AtomicIter")
class Iter(ConstantOperator):
    """Adds 1 to a counter."""

    def infer(self, mutex: Spec | None, iteration: Spec) -> Spec:
        iteration.expect_size(1)
        return iteration.like()

    def run(self, mutex: Any, iteration: Tensor) -> Tensor:
        return iteration + 1


Policy = Literal[
    "fixed",
    "step",
    "exp",
    "inv",
    "poly",
    "linearWarmup",
    "constantWarmup",
    "pieceWarmup",
    "constantThenLinearWarmup",
    "alter",
    "gate",
    "hill",
    "slope",
    "cyclical",
    "cosine",
]

_NEEDED = {
    "step": ("stepsize", "gamma"),
    "exp": ("gamma",),
    "inv": ("gamma", "power"),
    "poly": ("max_iter", "power"),
    "alter": ("active_period", "inactive_period"),
    "hill": ("num_iter", "gamma", "power"),
    "cyclical": ("stepsize",),
    "cosine": ("period",),
}


@register("iteration:int -> lr")
class LearningRate(ConstantOperator):
    """`base_lr` times a multiplier that `policy` works out from the iteration `t`.

    `step` is `gamma ** (t // stepsize)`, `exp` is `gamma ** t`, `inv` is
    `(1 + gamma * t) ** -power` and `poly` is `(1 - t / max_iter) ** power`.
    """

    base_lr: float
    policy: Policy
    gamma: float = 0.0
    stepsize: int = 0
    power: float = 0.0
    max_iter: int = 0
    num_iter: int = 0
    start_multiplier: float = 0.0
    end_multiplier: float = 0.0
    multiplier: float = 0.5
    multiplier_1: float = 1.0
    multiplier_2: float = 1.0
    num_iter_1: int = 0
    num_iter_2: int = 0
    m1: float = 0.5
    m2: float = 0.5
    m3: float = 0.5
    n1: int = 0
    n2: int = 0
    start_warmup_multiplier: float = 0.1
    constant_warmup_num_iter: int = 10_000_000
    linear_warmup_num_iter: int = 10_000_000
    active_period: int = 0
    inactive_period: int = 0
    active_first: bool = True
    max_lr: float | None = None
    min_lr: float = 0.1
    decay: float = 1.0
    period: int = 50
    t_mult: float = 1.0
    lr_shrink: float = 0.99

    def setup(self) -> None:
        for name in _NEEDED.get(self.policy, ()):
            if getattr(self, name) <= 0:
                raise OperatorError(f"the policy {self.policy!r} needs a positive argument {name}.")

    def infer(self, iteration: Spec) -> Spec:
        iteration.expect_size(1)
        return Spec(())

    def run(self, iteration: Tensor) -> Tensor:
        # Tensor arithmetic throughout, so that a device never has to hand the counter back.
        return self.base_lr * self.factor(iteration.reshape(()).double())

    def factor(self, t: Tensor) -> Tensor:
        match self.policy:
            case "fixed":
                return torch.ones_like(t)
            case "step":
                return self.gamma ** (t // self.stepsize)
            case "exp":
                return self.gamma**t
            case "inv":
                return (1 + self.gamma * t) ** -self.power
            case "poly":
                return (1 - t / self.max_iter) ** self.power
            case "linearWarmup":
                return _ramp(t, 0, self.num_iter, self.start_multiplier, 1.0)
            case "constantWarmup":
                return torch.where(t < self.num_iter, self.multiplier, 1.0)
            case "pieceWarmup":
                return torch.where(t < self.n1, self.m1, torch.where(t < self.n2, self.m2, self.m3))
            case "constantThenLinearWarmup":
                first = self.constant_warmup_num_iter
                last = first + self.linear_warmup_num_iter
                return _ramp(t, first, last, self.start_warmup_multiplier, 1.0)
            case "alter":
                phase = t % (self.active_period + self.inactive_period)
                on = (
                    phase < self.active_period
                    if self.active_first
                    else phase >= self.inactive_period
                )
                return on.double()
            case "gate":
                return torch.where(t < self.num_iter, self.multiplier_1, self.multiplier_2)
            case "hill":
                up = _ramp(t, 0, self.num_iter, self.start_multiplier, 1.0)
                down = (1 + self.gamma * (t - self.num_iter)) ** -self.power
                return torch.where(t < self.num_iter, up, down.clamp(min=self.end_multiplier))
            case "slope":
                return _ramp(
                    t, self.num_iter_1, self.num_iter_2, self.multiplier_1, self.multiplier_2
                )
            case "cyclical":
                return self.triangle(t)
            case "cosine":
                return self.cosine(t)

    def triangle(self, t: Tensor) -> Tensor:
        peak = abs((0.005 if self.max_lr is None else self.max_lr) / self.base_lr)
        height = 1 - (t % (2 * self.stepsize) / self.stepsize - 1).abs()
        return 1 + (peak - 1) * height * self.decay ** (t // (2 * self.stepsize))

    def cosine(self, t: Tensor) -> Tensor:
        """Cosine decay with restarts; each period is `t_mult` times as long as the last."""
        if self.t_mult == 1:
            cycle, progress = t // self.period, t % self.period / self.period
        else:
            growth = 1 + t / self.period * (self.t_mult - 1)
            cycle = (growth.log() / math.log(self.t_mult)).floor()
            progress = (growth / self.t_mult**cycle - 1) / (self.t_mult - 1)
        height = (0.5 if self.max_lr is None else self.max_lr) - self.min_lr
        return (self.min_lr + height * (1 + (math.pi * progress).cos()) / 2) * self.lr_shrink**cycle


def _ramp(t: Tensor, first: int, last: int, start: float, end: float) -> Tensor:
    """`start` until iteration `first`, `end` from `last` on, and a straight line between."""
    rising = start + (end - start) * ((t - first) / max(last - first, 1)).clamp(min=0)
    return torch.where(t < last, rising, end)
