"""The base of the built-in optimizers, and gradient descent in its forms.

Each takes `weight_decay`. Other keywords that it does not name must be those of its `policy`. With
state that decays, or `sparse_dedup_aggregator` ("sum" or "mean"), a row that a sparse gradient
lists twice takes one step. With `lars`, the offset of a `Lars` operator, each dense parameter has a
rate of its own.
"""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from brew.errors import BrewError
from brew.graph.blob import Blob, BlobReference, GradientSlice
from brew.graph.net import Net, ledger_of
from brew.model.freezing import Freezing
from brew.model.optimizers.base import (
    Optimizer,
    check_aggregator,
    constant,
    dense_grad,
    refuse_to_follow,
    update_position,
)
from brew.model.optimizers.weight_decay import Decay, decay_to_add
from brew.model.options import check_option, checked_policy, expect_unset, not_negative
from brew.model.parameters import ParameterInfo, ParameterType
from brew.proto.caffe2_pb2 import TensorProto

_LARGEST_FLOAT = float(np.finfo(np.float32).max)
# For the optimizers that also know their `alpha` by another name.
ALPHA = property(lambda self: self.alpha, lambda self, rate: setattr(self, "alpha", rate))


class Descent(Optimizer):
    """An optimizer with a rate `alpha`. As in Caffe2, one of 0 adds no operators."""

    # Its operator takes `weight_decay` as an argument, in a way of its own.
    _operator_decays: ClassVar[bool] = False
    # The options that mean something for only one kind of gradient, and leave the other alone.
    _only_for: ClassVar[dict[str, str]] = {
        "lars": ParameterType.DENSE,
        "output_effective_lr": ParameterType.DENSE,
        "output_effective_lr_and_update": ParameterType.DENSE,
        "use_smart_decay": ParameterType.SPARSE,
    }

    def __init__(
        self,
        alpha: float,
        sparse_dedup_aggregator: str | None = None,
        engine: str = "",
        weight_decay: float | None = None,
    ) -> None:
        super().__init__()
        if alpha < 0:
            raise BrewError(f"The learning rate is {alpha}, but optimizers take a positive one.")
        check_option(
            "engine", engine, "FP16" not in (engine or ""), "one that keeps its state in float32"
        )
        check_aggregator(sparse_dedup_aggregator)
        self.alpha, self.engine = alpha, engine
        self.weight_decay = not_negative("weight_decay", weight_decay or 0.0)
        self.sparse_dedup_aggregator = sparse_dedup_aggregator
        # The model that it was last applied to.
        self._model: object = None

    def scale_learning_rate(self, scale: float) -> None:
        if self._is_finished or (isinstance(self._model, Freezing) and self._model.has_run):
            raise BrewError(
                "scale_learning_rate is for updates that are yet to be added, and this optimizer's "
                "are all in their net. To change the rate in training, build it with "
                "allow_lr_injection=True and call optimizer.set_lr_injection(factor)."
            )
        self.alpha *= scale

    def _check(self, net: Net, rows: Sequence[ParameterInfo]) -> None:
        kinds = {info.grad_type() for info in rows}
        for name, kind in self._only_for.items():
            # A `lars` of 0 is an offset like any other.
            if kind not in kinds and (value := getattr(self, name, None)) is not None:
                expect_unset(name, value or name == "lars", f"{kind} gradients", rows[0].name)
        for info in rows:
            self._refuse_second_update(net, info)
            self._decay_of(net, info)

    def _refuse_second_update(self, net: Net, info: ParameterInfo) -> None:
        message = f"The net already updates {info.name!r}, and would do so twice."
        refuse_to_follow(net, update_position(net, info), message)

    def _sums_mentions(self) -> bool:
        """State that decays must do so once in a step, however often a row is listed."""
        return True

    @property
    def _averages_repeats(self) -> bool:
        return (self.sparse_dedup_aggregator or "").lower() == "mean"

    def _decay_of(self, net: Net, info: ParameterInfo) -> float:
        """The weight decay to add to a parameter's gradient."""
        return 0.0 if self._operator_decays else decay_to_add(net, info, self.weight_decay)

    def _run(self, net: Net, param_init_net: Net, param_info: ParameterInfo) -> None:
        self._refuse_second_update(net, param_info)
        self._model = ledger_of(net).owner
        if self.alpha:
            self._decay_dense(net, param_init_net, param_info)
            self._update(net, param_init_net, param_info)

    def _decay_dense(self, net: Net, init: Net, info: ParameterInfo) -> None:
        if info.grad_type() == ParameterType.DENSE and (rate := self._decay_of(net, info)):
            Decay.on_device(init, rate).add(net, info)

    def _update(self, net: Net, init: Net, info: ParameterInfo) -> None:
        raise NotImplementedError

    def _operands(self, net: Net, info: ParameterInfo) -> tuple[str, list[Any], dict[str, Any]]:
        """The prefix of the operator's name, and its inputs and arguments for the gradient."""
        if not isinstance(info.grad, GradientSlice):
            return "", [info.grad], {}
        decay = self._decay_of(net, info)
        if not (decay or self._sums_mentions() or self.sparse_dedup_aggregator):
            return "Sparse", list(info.grad), {}
        merged = net.MergeRepeats(
            [info.blob, *info.grad],
            info.blob + "_grad_merged",
            average=self._averages_repeats or None,
            weight_decay=decay or None,
        )
        return "Sparse", [info.grad.indices, merged], {"skip_repeats": True}


class Unscheduled(Descent):
    """An optimizer whose rate is no blob."""

    def add_lr_multiplier(self, lr_multiplier: Blob | None) -> None:
        if lr_multiplier is not None:
            raise BrewError(f"{type(self).__name__} has no learning rate to multiply.")


class Scheduled(Descent):
    """An optimizer whose rate follows a `policy`."""

    def __init__(
        self,
        alpha: float,
        policy: str | None,
        schedule: dict[str, Any],
        sparse_dedup_aggregator: str | None = None,
        engine: str = "",
        lars: float | None = None,
    ) -> None:
        super().__init__(alpha, sparse_dedup_aggregator, engine, schedule.pop("weight_decay", None))
        self.policy, self.init_kwargs = checked_policy(self, policy, schedule), schedule
        self.lars = lars if lars is None else not_negative("lars", lars)

    def _rate(
        self, net: Net, init: Net, info: ParameterInfo, sign: int
    ) -> tuple[BlobReference, BlobReference]:
        """The rate and the iteration. Operators that add their step need a negative rate."""
        if self.lars is not None:
            self._add_local_lr_multiplier(self._lars_factor(net, init, info, self.lars))
        return self.build_lr(net, init, -sign * self.alpha, policy=self.policy, **self.init_kwargs)

    def _lars_factor(
        self, net: Net, init: Net, info: ParameterInfo, offset: float
    ) -> BlobReference | None:
        if isinstance(info.grad, GradientSlice):
            return None
        return net.Lars(
            [info.blob, info.grad, *self.create_lars_inputs(init, 0, 1, _LARGEST_FLOAT)],
            self.make_unique_blob_name(f"{info.name}_lars"),
            offset=float(offset),
            lr_min=0.0,
        )


class SgdOptimizer(Scheduled):
    """Gradient descent. With `momentum` it is Nesterov's unless `nesterov` is false."""

    def __init__(
        self,
        base_learning_rate: float = 0.01,
        policy: str | None = None,
        momentum: float = 0.0,
        nesterov: bool = True,
        sparse_dedup_aggregator: str | None = None,
        lars: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(base_learning_rate, policy, kwargs, sparse_dedup_aggregator, lars=lars)
        self.momentum, self.nesterov = momentum, nesterov

    base_learning_rate = ALPHA

    def _sums_mentions(self) -> bool:
        return bool(self.momentum)

    @property
    def _clips_by_rate(self) -> bool:
        # The rate multiplies a gradient before the moment takes it in. It would scale a decay too.
        return not self.weight_decay

    def _update(self, net: Net, init: Net, info: ParameterInfo) -> None:
        param = info.blob
        lr, _ = self._rate(net, init, info, 1 if self.momentum else -1)
        one = self._share(constant(init, "ONE", 1))
        sparse, operands, once = self._operands(net, info)
        if not self.momentum:
            update = net.ScatterWeightedSum if sparse else net.WeightedSum
            update([param, one, *operands, lr], param)
            return
        *indices, grad = operands
        moment = self._state(init, param, "_momentum")
        getattr(net, sparse + "MomentumSGDUpdate")(
            [grad, moment, lr, param, *indices], [grad, moment, param], **self._momentum(), **once
        )

    def _momentum(self) -> dict[str, Any]:
        return {"momentum": float(self.momentum), "nesterov": self.nesterov}


class MultiPrecisionSgdOptimizer(SgdOptimizer):
    """Gradient descent on the float32 copy that `PseudoFP16Initializer` gives a parameter."""

    def __init__(
        self,
        base_learning_rate: float = 0.1,
        momentum: float = 0.0,
        policy: str | None = None,
        nesterov: bool = True,
        sparse_dedup_aggregator: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            base_learning_rate, policy, momentum, nesterov, sparse_dedup_aggregator, **kwargs
        )

    def _decay_dense(self, net: Net, init: Net, info: ParameterInfo) -> None:
        # A float16 gradient would round the decay away, so `_update` adds it to the float32 one.
        if TensorProto.FLOAT not in (info.blob_copy or {}):
            super()._decay_dense(net, init, info)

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
        if rate := self._decay_of(net, info):
            Decay.on_device(init, rate).add(net, ParameterInfo(None, master, grad=grad))
        net.MomentumSGDUpdate(
            [grad, moment, lr, master], [grad, moment, master], **self._momentum()
        )
        net.FloatToHalf(master, info.blob)


class FP16SgdOptimizer(SgdOptimizer):
    """Gradient descent with `weight_decay`, in which a float16 parameter has a float16 moment."""

    _operator_decays = True

    def __init__(
        self,
        base_learning_rate: float = 0.1,
        momentum: float = 0.0,
        policy: str | None = None,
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
