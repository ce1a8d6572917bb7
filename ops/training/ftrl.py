"""Follow-the-regularized-leader steps, which drive small weights to exactly 0.

`state` has a pair for each weight: the sum `n` of its squared gradients, and the sum `z` from
which the weight is worked out. A last input, if there is one, takes the place of `alpha`.
"""

import math

import torch
from torch import Tensor

from brew.ops.base.operator import register
from brew.ops.base.spec import Spec
from brew.ops.training.sparse_update import RowUpdate
from brew.ops.training.update import Update


class _FtrlStep(Update):
    alpha: float = 0.005
    beta: float = 1.0
    lambda1: float = 0.001
    lambda2: float = 0.001

    def check_state(self, param: Spec, state: Spec) -> list[Spec]:
        state.expect_size(2 * param.size, f"(two for each of {param.label})")
        return [param.like(), state.like()]

    def shrunk(self, z: Tensor) -> Tensor:
        return z.sign() * (z.abs() - self.lambda1).clamp(min=0)

    def step(self, param: Tensor, state: Tensor, grad: Tensor, rate: Tensor | None) -> list[Tensor]:
        alpha = self.alpha if rate is None else rate.reshape(())
        old, z = state.reshape(*param.shape, 2).unbind(-1)
        n = old + grad * grad
        z = z + grad - (n.sqrt() - old.sqrt()) / alpha * param
        shrunk = self.shrunk(z)
        # With beta=0 the divisor is 0 for a weight that has never had a gradient.
        param = torch.where(
            shrunk == 0, 0, -shrunk / ((self.beta + n.sqrt()) / alpha + self.lambda2)
        )
        return [param, torch.stack([n, z], -1).reshape(state.shape)]


@register("param state grad alpha:scalar? -> param state")
class Ftrl(_FtrlStep):
    """FTRL-Proximal, with the L1 penalty `lambda1` and the L2 penalty `lambda2`."""

    def infer(self, param: Spec, state: Spec, grad: Spec, alpha: Spec | None) -> list[Spec]:
        grad.expect_like(param)
        return self.check_state(param, state)

    def run(self, param: Tensor, state: Tensor, grad: Tensor, alpha: Tensor | None) -> list[Tensor]:
        return self.step(param, state, grad, alpha)


@register("param state grad alpha:scalar? -> param state")
class GFtrl(Ftrl):
    """`Ftrl` with a group lasso, in which each column goes to 0 as a whole."""

    def infer(self, param: Spec, state: Spec, grad: Spec, alpha: Spec | None) -> list[Spec]:
        param.axis(0)
        return super().infer(param, state, grad, alpha)

    def shrunk(self, z: Tensor) -> Tensor:
        norms, threshold = z.square().sum(0).sqrt(), self.lambda1 * math.sqrt(len(z))
        return torch.where(norms > threshold, z * (1 - threshold / norms), 0)


@register("param state indices:int grad alpha:scalar? -> param state")
class SparseFtrl(RowUpdate, _FtrlStep):
    """`Ftrl` on the listed rows."""

    updated = (0, 1)

    def infer(
        self, param: Spec, state: Spec, indices: Spec, grad: Spec, alpha: Spec | None
    ) -> list[Spec]:
        self.check_rows(param, indices, grad)
        if state.shape[:1] != param.shape[:1]:
            state.fail(f"as many rows as {param.label}, which is {param}")
        return self.check_state(param, state)

    def update(self, param: Tensor, state: Tensor, *rest: Tensor) -> None:
        self.step_rows(self.step, [param, state], *rest)
