"""Regularizers, which add a penalty to the loss or constrain a parameter after its update.

```python
penalty = L2Norm(1e-4)(model.net, model.param_init_net, weight, by=RegularizationBy.ON_LOSS)
model.AddGradientOperators([loss, penalty])
```
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from brew.errors import BrewError
from brew.graph.blob import BlobReference, GradientSlice
from brew.graph.net import Net
from brew.model.optimizers.base import iteration_counter
from brew.model.options import check_option, not_negative, positive
from brew.model.regularizer_base import Gradient, RegularizationBy, Regularizer, unused_blob

__all__ = [
    "BoundedGradientProjection",
    "ConstantNorm",
    "ElasticNet",
    "ElasticNetL1NormTrimmed",
    "GroupL1Norm",
    "L0ApproxNorm",
    "L1Norm",
    "L1NormTrimmed",
    "L2Norm",
    "LogBarrier",
    "LpNorm",
    "MaxNorm",
    "RegularizationBy",
    "Regularizer",
    "SparseL1Norm",
    "SparseL2Norm",
    "SparseLpNorm",
]


class _Penalty(Regularizer):
    """`reg_lambda` times a norm, in a blob named `<param>_<_name>_regularization`."""

    _name: str

    def __init__(self, reg_lambda: float) -> None:
        super().__init__()
        self.reg_lambda = not_negative("reg_lambda", reg_lambda)

    def _norm(self, net: Net, param: BlobReference) -> BlobReference:
        raise NotImplementedError

    def _run_on_loss(
        self, net: Net, param_init_net: Net, param: BlobReference, grad: Gradient = None
    ) -> BlobReference:
        penalty = unused_blob(net, f"{param}_{self._name}_regularization")
        return net.Scale(self._norm(net, param), penalty, scale=float(self.reg_lambda))


class L1Norm(_Penalty):
    """`reg_lambda` times the sum of the absolute values."""

    _name = "l1"

    def _norm(self, net: Net, param: BlobReference) -> BlobReference:
        return net.LpNorm(param, p=1)


class L2Norm(_Penalty):
    """`reg_lambda` times the sum of the squares."""

    _name = "l2"

    def _norm(self, net: Net, param: BlobReference) -> BlobReference:
        return net.LpNorm(param, p=2)


class LpNorm(_Penalty):
    """`reg_lambda` times the `p_value`-norm of the columns' 2-norms."""

    _name = "dense_feature"

    def __init__(self, reg_lambda: float, p_value: float = 0.5) -> None:
        super().__init__(reg_lambda)
        self.p_value = positive("p_value", p_value)

    def _norm(self, net: Net, param: BlobReference) -> BlobReference:
        powers = net.Pow(self._feature_grouping(param, net), exponent=float(self.p_value))
        return net.Pow(net.ReduceFrontSum(powers), exponent=1 / self.p_value)


class L0ApproxNorm(_Penalty):
    """`reg_lambda` times the number of columns in use beyond `budget`.

    A column whose 2-norm is below `alpha` counts in proportion.
    """

    _name = "dense_feature"

    def __init__(self, reg_lambda: float, alpha: float = 0.01, budget: float = 0) -> None:
        super().__init__(reg_lambda)
        self.alpha, self.budget = positive("alpha", alpha), float(not_negative("budget", budget))

    def _norm(self, net: Net, param: BlobReference) -> BlobReference:
        capped = net.Clip(self._feature_grouping(param, net), max=float(self.alpha))
        count = net.Scale(net.ReduceFrontSum(capped), scale=1 / self.alpha)
        if not self.budget:
            return count
        return net.Relu(net.Sub([count, net.ConstantFill([], shape=[1], value=self.budget)]))


class L1NormTrimmed(_Penalty):
    """`L1Norm` without the `k` largest absolute values of each row."""

    _name = "l1_trimmed"

    def __init__(self, reg_lambda: float, k: int) -> None:
        super().__init__(reg_lambda)
        check_option("k", k, k == int(k) and k >= 1, "a positive integer")
        self.k = k

    def _norm(self, net: Net, param: BlobReference) -> BlobReference:
        return _trimmed_l1(net, param, self.k)


def _trimmed_l1(net: Net, param: BlobReference, k: int) -> BlobReference:
    sizes = net.Abs(param)
    return net.Sub([net.SumElements(sizes), net.SumElements(net.TopK(sizes, 2, k=k)[0])])


class ElasticNet(Regularizer):
    """`L1Norm(l1)` plus `L2Norm(l2)`."""

    _name = "elastic_net"

    def __init__(self, l1: float, l2: float) -> None:
        super().__init__()
        self.l1, self.l2 = l1, l2

    def _l1_norm(self, net: Net, param: BlobReference) -> BlobReference:
        return net.LpNorm(param, p=1)

    def _run_on_loss(
        self, net: Net, param_init_net: Net, param: BlobReference, grad: Gradient = None
    ) -> BlobReference:
        terms = [
            net.Scale(self._l1_norm(net, param), scale=float(self.l1)),
            net.Scale(net.LpNorm(param, p=2), scale=float(self.l2)),
        ]
        return net.Add(terms, unused_blob(net, f"{param}_{self._name}_regularization"))


class ElasticNetL1NormTrimmed(ElasticNet):
    """`L1NormTrimmed(l1, k)` plus `L2Norm(l2)`."""

    _name = "elastic_net_l1_trimmed"

    def __init__(self, l1: float, l2: float, k: int) -> None:
        super().__init__(l1, l2)
        self.k = k

    def _l1_norm(self, net: Net, param: BlobReference) -> BlobReference:
        return _trimmed_l1(net, param, self.k)


class GroupL1Norm(Regularizer):
    """`reg_lambda` times the sum, over groups of columns, of `sqrt(columns * sum of squares)`.

    `groups` lists how many columns each has. `stabilizing_val` is added to each sum of squares.
    """

    def __init__(
        self, reg_lambda: float, groups: Sequence[int], stabilizing_val: float = 0
    ) -> None:
        super().__init__()
        self.reg_lambda = not_negative("reg_lambda", reg_lambda)
        self.groups, self.stabilizing_val = list(groups), stabilizing_val

    def _run_on_loss(
        self, net: Net, param_init_net: Net, param: BlobReference, grad: Gradient = None
    ) -> BlobReference:
        shape = [len(self.groups)]
        columns = net.ReduceSum(net.Sqr(param), axes=[0], keepdims=0)
        squares = net.LengthsSum(
            [columns, net.GivenTensorIntFill([], shape=shape, values=self.groups)]
        )
        if self.stabilizing_val:
            floor = net.ConstantFill([], shape=shape, value=float(self.stabilizing_val))
            squares = net.Add([squares, floor])
        weights = [self.reg_lambda * math.sqrt(size) for size in self.groups]
        norms = net.Mul([net.Sqrt(squares), net.GivenTensorFill([], shape=shape, values=weights)])
        return net.LpNorm(norms, unused_blob(net, f"{param}_group_l1_regularization"), p=1)


class _OnRows(Regularizer):
    """Changes the rows that a sparse gradient lists."""

    def _rows(self, param: BlobReference, grad: Gradient) -> list[BlobReference]:
        if not isinstance(grad, GradientSlice):
            raise BrewError(
                f"{type(self).__name__} needs the sparse gradient of {str(param)!r}, as a Gather "
                f"gives it, but grad is {grad!r}."
            )
        return [param, grad.indices]


class MaxNorm(_OnRows):
    """Scales down each updated row whose 2-norm is above `norm`."""

    def __init__(self, norm: float = 1.0, dtype: str | None = None) -> None:
        super().__init__()
        self.norm, self.dtype = positive("norm", norm), dtype

    def _run_after_optimizer(
        self, net: Net, param_init_net: Net, param: BlobReference, grad: Gradient
    ) -> None:
        normalize = net.Float16SparseNormalize if self.dtype == "fp16" else net.SparseNormalize
        normalize(self._rows(param, grad), param, use_max_norm=True, norm=float(self.norm))


class ConstantNorm(_OnRows):
    """Scales each updated row to the 2-norm `norm`."""

    def __init__(self, norm: float = 1.0) -> None:
        super().__init__()
        self.norm = positive("norm", norm)

    def _run_after_optimizer(
        self, net: Net, param_init_net: Net, param: BlobReference, grad: Gradient
    ) -> None:
        net.SparseNormalize(
            self._rows(param, grad), param, use_max_norm=False, norm=float(self.norm)
        )


class SparseLpNorm(_OnRows):
    """Moves each updated row towards 0: by `reg_lambda` if `p` is 1, by that share if it is 2."""

    def __init__(self, p: float, reg_lambda: float) -> None:
        super().__init__()
        check_option("p", p, p in (1, 2), "1 or 2")
        self.p, self.reg_lambda = p, positive("reg_lambda", reg_lambda)

    def _run_after_optimizer(
        self, net: Net, param_init_net: Net, param: BlobReference, grad: Gradient
    ) -> None:
        net.SparseLpRegularizer(
            self._rows(param, grad), param, p=float(self.p), reg_lambda=float(self.reg_lambda)
        )


class SparseL1Norm(SparseLpNorm):
    """`SparseLpNorm` with `p=1`."""

    def __init__(self, reg_lambda: float) -> None:
        super().__init__(1.0, reg_lambda)


class SparseL2Norm(SparseLpNorm):
    """`SparseLpNorm` with `p=2`."""

    def __init__(self, reg_lambda: float) -> None:
        super().__init__(2.0, reg_lambda)


class LogBarrier(Regularizer):
    """Keeps a parameter positive: a penalty `-reg_lambda * sum(log(param))`, and then a clip.

    The penalty fades as a learning rate would under `discount_policy` and `discount_options`.
    """

    def __init__(
        self,
        reg_lambda: float,
        discount_policy: str = "inv",
        discount_options: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__()
        self.reg_lambda, self.discount_policy = positive("reg_lambda", reg_lambda), discount_policy
        self.discount_options = discount_options or {"gamma": 1.0, "power": 1.0}

    def _run_on_loss(
        self, net: Net, param_init_net: Net, param: BlobReference, grad: Gradient = None
    ) -> BlobReference:
        discount = net.LearningRate(
            iteration_counter(net, param_init_net),
            base_lr=-float(self.reg_lambda),
            policy=self.discount_policy,
            **self.discount_options,
        )
        logs = net.SumElements(net.Log(net.Clip(param, min=self.kEpsilon)))
        return net.Mul([logs, discount], unused_blob(net, f"{param}_log_barrier"))

    def _run_after_optimizer(
        self, net: Net, param_init_net: Net, param: BlobReference, grad: Gradient
    ) -> None:
        self._ensure_clipped(net, param, grad, min=0, open_range=True)


class BoundedGradientProjection(Regularizer):
    """Clips a parameter to `[lb, ub]` after its update, or to `epsilon` inside an open bound."""

    def __init__(
        self,
        lb: float | None = None,
        ub: float | None = None,
        left_open: bool = False,
        right_open: bool = False,
        epsilon: float | None = None,
    ) -> None:
        super().__init__()
        if epsilon is not None:
            self.kEpsilon = positive("epsilon", epsilon)
        if lb is not None and ub is not None:
            least = lb + self.kEpsilon * (left_open + right_open)
            check_option("ub", ub, ub >= least, f"at least {least}, for lb={lb}")
        self.lb, self.ub, self.left_open, self.right_open = lb, ub, left_open, right_open

    def _run_after_optimizer(
        self, net: Net, param_init_net: Net, param: BlobReference, grad: Gradient
    ) -> None:
        self._ensure_clipped(
            net, param, grad, self.lb, self.ub, left_open=self.left_open, right_open=self.right_open
        )
