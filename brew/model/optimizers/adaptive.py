"""Adam, Adagrad and their kin, which give each weight a rate of its own."""

from collections.abc import Sequence
from typing import Any

from brew.errors import BrewError
from brew.graph.blob import BlobReference, blob_list
from brew.graph.net import Net, writer
from brew.model.optimizers.base import constant, dense_grad, densified
from brew.model.optimizers.descent import Scheduled
from brew.model.options import check_option, expect_unset, floats_of, refuse_if_set
from brew.model.parameters import ParameterInfo, ParameterTags, ParameterType
from brew.proto.caffe2_pb2 import TensorProto


def _check_row_wise(info: ParameterInfo) -> None:
    if info.grad_type() != ParameterType.SPARSE:
        raise BrewError(
            f"rowWise needs sparse gradients, and that of {info.name!r} is dense. Give the tables "
            "an optimizer of their own, with model.get_param_info(table).optimizer = ..."
        )


def _is_vector(init: Net, info: ParameterInfo) -> bool:
    """By the parameter's shape, or else by its fill's, or else by its being a bias."""
    if info.shape is not None:
        return len(info.shape) == 1
    fill = writer(init, info.blob)
    shapes = [each.ints for each in (fill.arg if fill else ()) if each.name == "shape"]
    return len(shapes[0]) == 1 if shapes else ParameterTags.BIAS in info.tags


def reported(info: ParameterInfo, rate: bool, rate_and_update: bool) -> list[BlobReference]:
    """The further outputs that `output_effective_lr` and `..._and_update` ask for."""
    if info.grad_type() == ParameterType.SPARSE:
        return []
    return [info.blob + "_effective_lr", info.blob + "_update"][: 2 if rate_and_update else rate]


class AdamOptimizer(Scheduled):
    """Adam, with the learning rate `alpha`.

    For sparse gradients, `rowWise` keeps one second moment for each row, `enableRAdam` rectifies
    the first steps, and `use_smart_decay` makes up for the steps that a row has missed.
    `use_lr_adaption` puts a `LearningRateAdaption` after each update.
    """

    def __init__(
        self,
        alpha: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        policy: str | None = None,
        use_lr_adaption: bool = False,
        lr_alpha: float = 0.01,
        normalized_lr_adaption: bool = True,
        sparse_dedup_aggregator: str | None = None,
        rowWise: bool = False,
        engine: str = "",
        enableRAdam: bool = False,
        use_smart_decay: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(alpha, policy, kwargs, sparse_dedup_aggregator, engine)
        if use_smart_decay and (rowWise or enableRAdam or use_lr_adaption):
            raise BrewError(
                "use_smart_decay goes with none of rowWise, enableRAdam and use_lr_adaption."
            )
        self.beta1, self.beta2, self.epsilon = beta1, beta2, epsilon
        self.use_lr_adaption, self.lr_alpha = use_lr_adaption, lr_alpha
        self.normalized_lr_adaption = normalized_lr_adaption
        self.rowWise, self.enableRAdam, self.use_smart_decay = rowWise, enableRAdam, use_smart_decay

    def _update(self, net: Net, init: Net, info: ParameterInfo) -> None:
        if self.rowWise:
            _check_row_wise(info)
        param, (lr, iteration) = info.blob, self._rate(net, init, info, -1)
        prefix, grad, once = self._operands(net, info)
        arguments = floats_of(self, "beta1", "beta2", "epsilon") | once
        state = [param, self._state(init, param, "_first_moment")]
        if self.rowWise:
            prefix = "RowWiseSparse"
            state.append(self._row_state(init, info, "_avg_second_moment"))
        else:
            state.append(self._state(init, param, "_second_moment"))
        if prefix != "Sparse":
            expect_unset(
                "enableRAdam", self.enableRAdam, "sparse gradients without rowWise", info.name
            )
        elif self.use_smart_decay:
            prefix = "SmartDecaySparse"
            state.append(self._row_state(init, info, "_last_seen", value=0))
        elif self.enableRAdam:
            arguments["enableRAdam"] = True
        direction = [param + "_effective_grad"] * self.use_lr_adaption
        getattr(net, prefix + "Adam")(
            [*state, *grad, lr, self._share(iteration)], [*state, *direction], **arguments
        )
        if self.use_lr_adaption:
            net.LearningRateAdaption(
                [lr, grad[-1], *direction],
                lr,
                lr_alpha=float(self.lr_alpha),
                normalized_lr_adaption=self.normalized_lr_adaption,
            )


class AdamWOptimizer(Scheduled):
    """Adam with decoupled weight decay, as `torch.optim.AdamW`. Only `model.weights` decay.

    That moves every row of a table in every step. With `lazy`, only the rows that a sparse
    gradient lists move, so the cost does not grow with the table.
    """

    _operator_decays = True

    def __init__(
        self,
        alpha: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        weight_decay: float | None = None,
        policy: str | None = None,
        lazy: bool = False,
        **kwargs: Any,
    ) -> None:
        decay = {"weight_decay": 0.01 if weight_decay is None else weight_decay}
        super().__init__(alpha, policy, kwargs | decay)
        for name, beta in {"beta1": beta1, "beta2": beta2}.items():
            check_option(name, beta, 0 <= beta < 1, "at least 0 and less than 1")
        self.beta1, self.beta2, self.epsilon, self.lazy = beta1, beta2, epsilon, lazy
        self._must_decay = bool(weight_decay)

    @property
    def _needs_dense(self) -> bool:
        return not self.lazy

    def _check(self, net: Net, rows: Sequence[ParameterInfo]) -> None:
        super()._check(net, rows)
        others = [info.name for info in rows if ParameterTags.BIAS not in info.tags]
        if self._must_decay and others and not any(ParameterTags.WEIGHT in x.tags for x in rows):
            raise BrewError(
                "AdamW's weight_decay is for model.weights, and none of its parameters is among "
                f"them. Add those to decay, such as {others[0]!r}, with model.weights.append."
            )

    def _update(self, net: Net, init: Net, info: ParameterInfo) -> None:
        info = densified(net, info) if self._needs_dense else info
        param, (lr, iteration) = info.blob, self._rate(net, init, info, -1)
        prefix, grad, once = self._operands(net, info)
        names = [self.make_unique_blob_name(f"correction_{at}") for at in (1, 2)]
        corrections, betas = blob_list(names), floats_of(self, "beta1", "beta2")
        if not net.BlobIsDefined(corrections[0]):
            net.AdamCorrections(self._share(iteration), corrections, **betas)
        state = [param, *(self._state(init, param, f"_{n}_moment") for n in ("first", "second"))]
        getattr(net, prefix + "AdamW")(
            [*state, *grad, lr, *corrections],
            state,
            epsilon=float(self.epsilon),
            weight_decay=float(self.weight_decay * (ParameterTags.WEIGHT in info.tags)),
            **betas,
            **once,
        )


class AdagradOptimizer(Scheduled):
    """Adagrad, with the rate `alpha`. Its `weight_decay` leaves out vectors, such as biases.

    `rowWise` keeps one sum for each row of a table, and `counter_halflife` then decays rare rows
    more. `weight_scale` is an object with the arguments of `WeightScale`, and `to_aux` to scale
    the sums too.
    """

    _operator_decays = True

    def __init__(
        self,
        alpha: float = 0.01,
        epsilon: float = 1e-4,
        decay: float = 1.0,
        weight_decay: float = 0.0,
        policy: str | None = None,
        sparse_dedup_aggregator: str | None = None,
        rowWise: bool = False,
        engine: str = "",
        lars: float | None = None,
        output_effective_lr: bool = False,
        output_effective_lr_and_update: bool = False,
        pruning_options: Any = None,
        swa_options: Any = None,
        ema_options: Any = None,
        weight_scale: Any = None,
        counter_halflife: int = -1,
        **kwargs: Any,
    ) -> None:
        super().__init__(alpha, policy, kwargs, sparse_dedup_aggregator, engine, lars)
        refuse_if_set(
            pruning_options=pruning_options, swa_options=swa_options, ema_options=ema_options
        )
        check_option(
            "counter_halflife",
            counter_halflife,
            rowWise or counter_halflife <= 0,
            "-1 without rowWise",
        )
        self.epsilon, self.decay, self.weight_decay = epsilon, decay, weight_decay
        self.rowWise, self.counter_halflife, self.weight_scale = (
            rowWise,
            counter_halflife,
            weight_scale,
        )
        self.output_effective_lr = output_effective_lr
        self.output_effective_lr_and_update = output_effective_lr_and_update

    def _sums_mentions(self) -> bool:
        return self.decay != 1

    def _update(self, net: Net, init: Net, info: ParameterInfo) -> None:
        if self.rowWise:
            _check_row_wise(info)
        param, (lr, iteration) = info.blob, self._rate(net, init, info, -1)
        prefix, grad, once = self._operands(net, info)
        weight_decay = 0.0 if _is_vector(init, info) else float(self.weight_decay)
        if self.lars is not None and not prefix:
            check_option("weight_decay", weight_decay, not weight_decay, "0 together with lars")
        if self.rowWise:
            prefix, squares = "RowWiseSparse", self._row_state(init, info, "_avg_squared_sum")
        else:
            squares = self._state(init, param, "_squared_sum")
        halflife = self.counter_halflife if self.rowWise and self.counter_halflife > 0 else None
        counts = []
        if halflife:
            counts = [self._row_state(init, info, "_update_counter", dtype=TensorProto.DOUBLE)]
        further = reported(info, self.output_effective_lr, self.output_effective_lr_and_update)
        getattr(net, prefix + "Adagrad")(
            [param, squares, *grad, lr, *counts],
            [param, squares, *further],
            **floats_of(self, "epsilon", "decay"),
            weight_decay=weight_decay or None,
            counter_halflife=halflife,
            **once,
        )
        if halflife:
            counts.insert(0, self._row_state(init, info, "_prev_update_iter", value=0))
            net.RowWiseCounter(
                [*counts, grad[0], self._share(iteration)],
                counts,
                counter_halflife=halflife,
                **once,
            )
        if scaling := self.weight_scale:
            for blob in [param, squares] if scaling.to_aux else [param]:
                net.WeightScale(
                    [blob, iteration],
                    blob,
                    stepsize=scaling.stepsize,
                    upper_bound_iter=scaling.upper_bound_iter,
                    scale=float(scaling.scale),
                )


class DecayAdagradOptimizer(Scheduled):
    """Adagrad with momentum and decoupled weight decay. Sparse gradients get plain Adagrad."""

    _operator_decays = True

    def __init__(
        self,
        alpha: float = 0.01,
        beta1: float = 0.0,
        beta2: float = 0.999,
        epsilon: float = 0.1,
        weight_decay: float = 0.0,
        ema_options: Any = None,
        bias_correction_first: bool = True,
        policy: str | None = None,
        engine: str = "",
        **kwargs: Any,
    ) -> None:
        super().__init__(alpha, policy, kwargs, engine=engine)
        refuse_if_set(ema_options=ema_options)
        check_option(
            "beta2", beta2, beta2 == 0.999, "its default: the squares are summed, not averaged"
        )
        self.beta1, self.beta2, self.epsilon = beta1, beta2, epsilon
        self.weight_decay, self.bias_correction_first = weight_decay, bias_correction_first

    def _update(self, net: Net, init: Net, info: ParameterInfo) -> None:
        param, (lr, iteration) = info.blob, self._rate(net, init, info, -1)
        sparse, grad, once = self._operands(net, info)
        if sparse:
            expect_unset("beta1", self.beta1, "dense gradients", info.name)
            expect_unset("weight_decay", self.weight_decay, "dense gradients", info.name)
            state = [param, self._state(init, param, "_squared_sum")]
            net.SparseAdagrad([*state, *grad, lr], state, epsilon=float(self.epsilon), **once)
            return
        # The first is spelt as in Caffe2's checkpoints.
        state = [
            param,
            *(self._state(init, param, n) for n in ("_first_mo1ment", "_second_moment")),
        ]
        net.DecayAdagrad(
            [*state, *grad, lr, self._share(iteration)],
            state,
            **floats_of(self, "beta1", "beta2", "epsilon", "weight_decay"),
            bias_correction_first=self.bias_correction_first,
        )


class AdadeltaOptimizer(Scheduled):
    """Adadelta, with the learning rate `alpha`."""

    def __init__(
        self,
        alpha: float = 0.01,
        epsilon: float = 1e-4,
        decay: float = 0.95,
        policy: str | None = None,
        sparse_dedup_aggregator: str | None = None,
        engine: str = "",
        **kwargs: Any,
    ) -> None:
        super().__init__(alpha, policy, kwargs, sparse_dedup_aggregator, engine)
        self.epsilon, self.decay = epsilon, decay

    def _update(self, net: Net, init: Net, info: ParameterInfo) -> None:
        param, (lr, _) = info.blob, self._rate(net, init, info, -1)
        prefix, grad, once = self._operands(net, info)
        state = [param, *(self._state(init, param, f"_squared_moment{s}") for s in ("", "_update"))]
        getattr(net, prefix + "Adadelta")(
            [*state, *grad, lr], state, **floats_of(self, "epsilon", "decay"), **once
        )


class RmsPropOptimizer(Scheduled):
    """RMSProp, with the learning rate `alpha`."""

    def __init__(
        self,
        alpha: float = 0.01,
        decay: float = 0.9,
        momentum: float = 0.0,
        epsilon: float = 1e-5,
        policy: str | None = None,
        engine: str = "",
        **kwargs: Any,
    ) -> None:
        super().__init__(alpha, policy, kwargs, engine=engine)
        self.decay, self.momentum, self.epsilon = decay, momentum, epsilon

    def _update(self, net: Net, init: Net, info: ParameterInfo) -> None:
        param, grad = info.blob, dense_grad(info, "RMSProp")
        lr, _ = self._rate(net, init, info, 1)
        squares = self._state(init, param, "_mean_squares")
        moment, step = self._state(init, param, "_momentum"), param + "_grad_o"
        net.RmsProp(
            [grad, squares, moment, constant(init, "ONE", 1)],
            [step, squares, moment],
            **floats_of(self, "decay", "momentum", "epsilon"),
        )
        # As in Caffe2, this also leaves the moment multiplied by the rate.
        net.MomentumSGDUpdate([step, moment, lr, param], [step, moment, param])
