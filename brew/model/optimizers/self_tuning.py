"""The optimizers that tune one rate for a whole parameter."""

from typing import Any

from brew.errors import BrewError
from brew.graph.net import Net
from brew.model.optimizers.adaptive import reported
from brew.model.optimizers.base import dense_grad, iteration_counter
from brew.model.optimizers.descent import ALPHA, Scheduled, Unscheduled
from brew.model.options import checked_policy, floats_of
from brew.model.parameters import ParameterInfo


class WngradOptimizer(Scheduled):
    """WNGrad: the rate `alpha` over a divisor that starts at `moment_init` and grows."""

    def __init__(
        self,
        alpha: float = 1.0,
        epsilon: float = 1e-9,
        policy: str | None = None,
        sparse_dedup_aggregator: str | None = None,
        engine: str = "",
        moment_init: float = 100.0,
        lars: float | None = None,
        output_effective_lr: bool = False,
        output_effective_lr_and_update: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(alpha, policy, kwargs, sparse_dedup_aggregator, engine, lars)
        self.epsilon, self.moment_init = epsilon, moment_init
        self.output_effective_lr = output_effective_lr
        self.output_effective_lr_and_update = output_effective_lr_and_update

    def _sums_mentions(self) -> bool:
        return False

    def _update(self, net: Net, init: Net, info: ParameterInfo) -> None:
        param, (lr, _) = info.blob, self._rate(net, init, info, -1)
        prefix, grad, _ = self._operands(net, info)
        state = [
            param,
            self._state(init, param, "_moment", shape=[1], value=float(self.moment_init)),
        ]
        further = reported(info, self.output_effective_lr, self.output_effective_lr_and_update)
        getattr(net, prefix + "Wngrad")(
            [*state, *grad, lr], [*state, *further], epsilon=float(self.epsilon)
        )


class StormOptimizer(Scheduled):
    """STORM: momentum whose weight, like the rate `lr`, falls as the gradients add up."""

    def __init__(
        self,
        lr: float = 0.1,
        momentum: float = 10.0,
        beta: float = 0.1,
        grad_sq_init: float = 0.01,
        policy: str | None = None,
        sparse_dedup_aggregator: str | None = None,
        lars: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(lr, policy, kwargs, sparse_dedup_aggregator, lars=lars)
        self.momentum, self.beta, self.grad_sq_init = momentum, beta, grad_sq_init

    lr = ALPHA

    def _update(self, net: Net, init: Net, info: ParameterInfo) -> None:
        param, (lr, _) = info.blob, self._rate(net, init, info, -1)
        prefix, grad, once = self._operands(net, info)
        state = [
            param,
            self._state(init, param, "_moment"),
            self._state(init, param, "_grad_sq_sum", shape=[1], value=float(self.grad_sq_init)),
        ]
        getattr(net, prefix + "Storm")(
            [*state, *reversed(grad), lr], state, **floats_of(self, "momentum", "beta"), **once
        )


class YellowFinOptimizer(Unscheduled):
    """Momentum SGD that tunes its own rate and momentum, starting from `alpha` and `mu`."""

    def __init__(
        self,
        alpha: float = 0.1,
        mu: float = 0.0,
        beta: float = 0.999,
        curv_win_width: int = 20,
        zero_debias: bool = True,
        epsilon: float = 1e-6,
        policy: str | None = None,
        sparse_dedup_aggregator: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(alpha, sparse_dedup_aggregator, "", kwargs.pop("weight_decay", None))
        if checked_policy(self, policy, kwargs) != "fixed":
            raise BrewError(f"YellowFin sets its own rate, so it cannot follow policy={policy!r}.")
        self.mu, self.beta, self.epsilon = mu, beta, epsilon
        self.curv_win_width, self.zero_debias = curv_win_width, zero_debias

    def _update(self, net: Net, init: Net, info: ParameterInfo) -> None:
        param, grad = info.blob, dense_grad(info, "YellowFin")
        state = [
            param,
            self._state(init, param, "_moment"),
            self._state(init, param, "_lr_avg", shape=[1], value=float(self.alpha)),
            self._state(init, param, "_mu_avg", shape=[1], value=float(self.mu)),
            self._state(init, param, "_curv_win", shape=[self.curv_win_width]),
            self._state(init, param, "_g_avg"),
            self._state(init, param, "_g2_avg"),
            self._state(init, param, "_scalars_memory", shape=[5]),
        ]
        net.YellowFin(
            [*state, grad, self._share(iteration_counter(net, init))],
            state,
            **floats_of(self, "beta", "epsilon"),
            curv_win_width=self.curv_win_width,
            zero_debias=self.zero_debias,
        )
