"""Follow the regularized leader, which makes a parameter sparse."""

from brew.graph.net import Net
from brew.model.optimizers.base import dense_grad
from brew.model.optimizers.descent import Unscheduled
from brew.model.options import floats_of
from brew.model.parameters import ParameterInfo


class FtrlOptimizer(Unscheduled):
    """FTRL-Proximal, with the L1 penalty `lambda1` and the L2 penalty `lambda2`."""

    _operator = "Ftrl"

    def __init__(
        self,
        alpha: float = 0.01,
        beta: float = 1e-4,
        lambda1: float = 0,
        lambda2: float = 0,
        sparse_dedup_aggregator: str | None = None,
        engine: str = "",
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(alpha, sparse_dedup_aggregator, engine, weight_decay)
        self.beta, self.lambda1, self.lambda2 = beta, lambda1, lambda2

    def _sums_mentions(self) -> bool:
        return False

    def _update(self, net: Net, init: Net, info: ParameterInfo) -> None:
        prefix, grad, once = self._operands(net, info)
        pairs = self._state(init, info.blob, f"_{self._operator.lower()}_nz", extra_shape=[2])
        getattr(net, prefix + self._operator)(
            [info.blob, pairs, *grad],
            [info.blob, pairs],
            **floats_of(self, "alpha", "beta", "lambda1", "lambda2"),
            **once,
        )


class GFtrlOptimizer(FtrlOptimizer):
    """FTRL with a group lasso, in which each column of a weight goes to 0 as a whole."""

    _operator = "GFtrl"

    def _update(self, net: Net, init: Net, info: ParameterInfo) -> None:
        dense_grad(info, "GFtrl")
        super()._update(net, init, info)
