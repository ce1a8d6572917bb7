"""The base of the built-in optimizers, gradient descent in its forms, and weight decay.

Keywords that an optimizer does not name go to its `LearningRate` operator. With
`sparse_dedup_aggregator` ("sum" or "mean"), a row that a sparse gradient lists twice takes one
step. With `lars`, the offset of a `Lars` operator, each dense parameter has a rate of its own.
"""

from typing import Any

import numpy as np

from brew.errors import BrewError
from brew.graph.blob import BlobReference, GradientSlice
from brew.graph.net import Net
from brew.model.optimizer_base import Optimizer, constant
from brew.model.options import check_option, not_negative, warn_if_set
from brew.model.parameters import ParameterInfo
from brew.proto.caffe2_pb2 import TensorProto

_LARGEST_FLOAT = float(np.finfo(np.float32).max)


class Descent(Optimizer):
    """An optimizer with a rate `alpha`. As in Caffe2, one of 0 adds no operators."""

    def __init__(
        self, alpha: float, sparse_dedup_aggregator: str | None = None, engine: str = ""
    ) -> None:
        super().__init__()
        if alpha < 0:
            raise BrewError(f"The learning rate is {alpha}, but optimizers take a positive one.")
        check_option(
            "engine", engine, "FP16" not in (engine or ""), "one that keeps its state in float32"
        )
        self.alpha, self.engine = alpha, engine
        self.sparse_dedup_aggregator = sparse_dedup_aggregator

    def scale_learning_rate(self, scale: float) -> None:
        self.alpha *= scale

    def _run(self, net: Net, param_init_net: Net, param_info: ParameterInfo) -> None:
        if self.alpha:
            self._update(net, param_init_net, param_info)

    def _update(self, net: Net, init: Net, info: ParameterInfo) -> None:
        raise NotImplementedError

    def _operands(self, net: Net, info: ParameterInfo) -> tuple[str, list[Any]]:
        """The prefix of the operator's name, and the inputs that give it the gradient."""
        if isinstance(info.grad, GradientSlice):
            return "Sparse", list(self.dedup(net, self.sparse_dedup_aggregator, info.grad))
        return "", [info.grad]


class Scheduled(Descent):
    """An optimizer whose rate follows a `policy`."""

    def __init__(
        self,
        alpha: float,
        policy: str,
        schedule: dict[str, Any],
        sparse_dedup_aggregator: str | None = None,
        engine: str = "",
        lars: float | None = None,
    ) -> None:
        super().__init__(alpha, sparse_dedup_aggregator, engine)
        self.policy, self.init_kwargs = policy, schedule
        self.lars = lars if lars is None else not_negative("lars", lars)

    def _rate(
        self, net: Net, init: Net, info: ParameterInfo, sign: int
    ) -> tuple[BlobReference, BlobReference]:
        """The rate and the iteration. Operators that add their step need a negative rate."""
        if self.lars is not None:
            self._add_local_lr_multiplier(self._lars_factor(net, init, info, self.lars))
        return self.build_lr(net, init, sign * self.alpha, policy=self.policy, **self.init_kwargs)

    def _lars_factor(
        self, net: Net, init: Net, info: ParameterInfo, offset: float
    ) -> BlobReference | None:
        if isinstance(info.grad, GradientSlice):
            warn_if_set("lars", True, "dense gradients")
            return None
        return net.Lars(
            [info.blob, info.grad, *self.create_lars_inputs(init, 0, 1, _LARGEST_FLOAT)],
            self.make_unique_blob_name(f"{info.name}_lars"),
            offset=float(offset),
            lr_min=0.0,
        )


def dense_grad(info: ParameterInfo, user: str) -> BlobReference:
    if not isinstance(info.grad, BlobReference):
        raise BrewError(
            f"{user} needs dense gradients, and that of {info.name!r} is sparse. "
            "Pass dense_gradient=True to the Gather that reads it."
        )
    return info.grad


class SgdOptimizer(Scheduled):
    """Gradient descent. With `momentum` it is Nesterov's unless `nesterov` is false."""

    def __init__(
        self,
        base_learning_rate: float = 0.01,
        policy: str = "fixed",
        momentum: float = 0.0,
        nesterov: bool = True,
        sparse_dedup_aggregator: str | None = None,
        lars: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(base_learning_rate, policy, kwargs, sparse_dedup_aggregator, lars=lars)
        self.momentum, self.nesterov = momentum, nesterov

    @property
    def base_learning_rate(self) -> float:
        return self.alpha

    @base_learning_rate.setter
    def base_learning_rate(self, rate: float) -> None:
        self.alpha = rate

    def _update(self, net: Net, init: Net, info: ParameterInfo) -> None:
        param = info.blob
        lr, _ = self._rate(net, init, info, 1 if self.momentum else -1)
        one, (sparse, operands) = self._share(constant(init, "ONE", 1)), self._operands(net, info)
        if not self.momentum:
            update = net.ScatterWeightedSum if sparse else net.WeightedSum
            update([param, one, *operands, lr], param)
            return
        *indices, grad = operands
        moment = self._state(init, param, "_momentum")
        getattr(net, sparse + "MomentumSGDUpdate")(
            [grad, moment, lr, param, *indices], [grad, moment, param], **self._momentum()
        )

    def _momentum(self) -> dict[str, Any]:
        return {"momentum": float(self.momentum), "nesterov": self.nesterov}


class MultiPrecisionSgdOptimizer(SgdOptimizer):
    """Gradient descent on the float32 copy that `PseudoFP16Initializer` gives a parameter."""

    def __init__(
        self,
        base_learning_rate: float = 0.1,
        momentum: float = 0.0,
        policy: str = "fixed",
        nesterov: bool = True,
        sparse_dedup_aggregator: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            base_learning_rate, policy, momentum, nesterov, sparse_dedup_aggregator, **kwargs
        )

    def _update(self, net: Net, init: Net, info: ParameterInfo) -> None:
        master = (info.blob_copy or {}).get(TensorProto.FLOAT)
        if master is None:
            super()._update(net, init, info)
            _refresh_half_copy(net, info)
            return
        half_grad = dense_grad(info, "A float16 parameter's update")
        lr, _ = self._rate(net, init, info, 1)
        moment = self._state(init, info.blob, "_momentum", master)
        grad = net.HalfToFloat(half_grad, half_grad + "_fp32")
        net.MomentumSGDUpdate(
            [grad, moment, lr, master], [grad, moment, master], **self._momentum()
        )
        net.FloatToHalf(master, info.blob)


class FP16SgdOptimizer(SgdOptimizer):
    """Gradient descent with `weight_decay`, in which a float16 parameter has a float16 moment."""

    def __init__(
        self,
        base_learning_rate: float = 0.1,
        momentum: float = 0.0,
        policy: str = "fixed",
        nesterov: bool = True,
        weight_decay: float = 0.0001,
        sparse_dedup_aggregator: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            base_learning_rate, policy, momentum, nesterov, sparse_dedup_aggregator, **kwargs
        )
        self.weight_decay = weight_decay

    def _update(self, net: Net, init: Net, info: ParameterInfo) -> None:
        param, grad = info.blob, dense_grad(info, "FP16SgdOptimizer")
        lr, _ = self._rate(net, init, info, 1)
        if TensorProto.FLOAT in (info.blob_copy or {}):
            update = net.FP16MomentumSGDUpdate
            moment = self._state(init, param, "_momentum", dtype=TensorProto.FLOAT16)
        else:
            update, moment = net.FP32MomentumSGDUpdate, self._state(init, param, "_momentum_fp32")
        update(
            [grad, moment, lr, param],
            [grad, moment, param],
            weight_decay=float(self.weight_decay),
            **self._momentum(),
        )
        _refresh_half_copy(net, info)


def _refresh_half_copy(net: Net, info: ParameterInfo) -> None:
    if half := (info.blob_copy or {}).get(TensorProto.FLOAT16):
        net.FloatToHalf(info.blob, half)


class WeightDecayBuilder(Optimizer):
    """Adds `weight_decay` times a parameter to its gradient, for an optimizer that follows."""

    def __init__(self, weight_decay: float) -> None:
        super().__init__()
        self.weight_decay = weight_decay

    def _run(self, net: Net, param_init_net: Net, param_info: ParameterInfo) -> None:
        one = constant(param_init_net, "ONE", 1)
        add_decay(net, param_info, one, constant(param_init_net, "wd", self.weight_decay))


def add_decay(net: Net, info: ParameterInfo, one: BlobReference, rate: BlobReference) -> None:
    grad = dense_grad(info, "Weight decay")
    net.WeightedSum([grad, one, info.blob, rate], grad)
