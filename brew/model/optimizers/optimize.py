"""Applying an optimizer to a whole model."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TypeVar

from brew.errors import BrewError
from brew.graph.blob import Blob, GradientSlice, one_or_more
from brew.model.helper import ModelHelper, all_parameters, freezing_of, table_of
from brew.model.loss_scaling import on_device_of_writer
from brew.model.optimizers.accumulation import accumulated, check_period
from brew.model.optimizers.base import Optimizer, constant, densified, values_of
from brew.model.optimizers.clipping import clipped, clipping_ratio
from brew.model.optimizers.weight_decay import WeightDecayBuilder, decayed_weights
from brew.model.options import check_option, not_negative, positive
from brew.model.parameters import ParameterInfo, ParameterTags, matching
from brew.proto.caffe2_pb2 import DeviceOption

SomeOptimizer = TypeVar("SomeOptimizer", bound=Optimizer)


def add_weight_decay(model: ModelHelper, weight_decay: float) -> None:
    """Add `weight_decay` times each weight to its gradient. Call it before the optimizer."""
    builder = WeightDecayBuilder(weight_decay)
    for info in decayed_weights(model) if weight_decay else ():
        with on_device_of(model, info):
            builder(model.net, model.param_init_net, info)


def optimize(
    model: ModelHelper,
    optimizer: SomeOptimizer,
    parameters: Iterable[Blob] | None = None,
    max_gradient_norm: float | None = None,
    allow_lr_injection: bool = False,
    accumulate: int = 1,
    rates: Mapping[Blob, float] | None = None,
) -> SomeOptimizer:
    if parameters is not None:
        table = list(table_of(model))
        parameters = [
            blob
            for each in one_or_more(parameters)
            for blob in ([each] if table_of(model).get(each) else _blobs(table, each))
        ]
    rows = model.GetOptimizationParamInfo(parameters)
    if not rows:
        # With either of these, the script has chosen to leave parameters to others.
        if parameters is None and not model.skip_sparse_optim:
            raise BrewError(
                "The optimizer has nothing to update: no parameter in model.params has a gradient."
            )
        return optimizer
    _check(model, [(info, info.optimizer or optimizer) for info in rows])
    factors = _rate_factors(rows, optimizer, rates or {})
    limit = None if max_gradient_norm is None else positive("max_gradient_norm", max_gradient_norm)
    check_period(model, accumulate)
    with accumulated(model, rows, accumulate) as means:
        updates = []
        for info in means:
            chosen = info.optimizer or optimizer
            with on_device_of(model, info):
                updates.append(
                    (densified(model.net, info) if chosen._needs_dense else info, chosen)
                )
            chosen._is_finished = parameters is None and not model.skip_sparse_optim
        _add_updates(model, updates, limit, allow_lr_injection, factors)
    freezing = freezing_of(model)
    frozen = (info.name for info in all_parameters(model) if ParameterTags.FROZEN in info.tags)
    freezing.left_out.update(frozen, freezing.withheld)
    freezing.optimized.update(info.name for info in rows)
    return optimizer


def _blobs(rows: Sequence[ParameterInfo], pattern: Blob) -> list[Blob]:
    return [info.blob for info in matching(rows, [pattern])]


def _add_updates(
    model: ModelHelper,
    updates: Sequence[tuple[ParameterInfo, Optimizer]],
    limit: float | None,
    allow_lr_injection: bool,
    factors: Mapping[str, float],
) -> None:
    net, init, injection = model.net, model.param_init_net, None
    ratio = None if limit is None else clipping_ratio(model, updates, limit)
    if allow_lr_injection:
        injection = init.ConstantFill([], "lr_injection", shape=[1], value=1.0)
    both = ratio or injection
    if ratio and injection and any(chosen._clips_by_rate for _, chosen in updates):
        both = net.Mul([ratio, injection], "lr_multiplier", broadcast=1)
    for info, chosen in updates:
        multiplier = both if chosen._clips_by_rate else injection
        with on_device_of(model, info):
            if info.name in factors:
                factor = constant(init, "lr_factor", factors[info.name])
                multiplier = net.Mul([factor, multiplier], broadcast=1) if multiplier else factor
            if multiplier or factors:
                chosen.add_lr_multiplier(multiplier)
            chosen(
                net,
                init,
                clipped(net, info, ratio) if ratio and not chosen._clips_by_rate else info,
            )


def _rate_factors(
    rows: Sequence[ParameterInfo], optimizer: Optimizer, rates: Mapping[Blob, float]
) -> dict[str, float]:
    """What the optimizer's rate is multiplied by. Of several patterns the last counts."""
    factors = {}
    for pattern, rate in rates.items():
        for info in matching(rows, [pattern]):
            base = getattr(info.optimizer or optimizer, "alpha", 0)
            check_option("rates", rates, base > 0, "none: the optimizer has no rate to scale")
            factors[info.name] = not_negative(f"The rate of {str(pattern)!r}", rate) / base
    return factors


def _check(model: ModelHelper, updates: Sequence[tuple[ParameterInfo, Optimizer]]) -> None:
    shares = defaultdict(list)
    for info, chosen in updates:
        shares[chosen].append(info)
        if info.regularizer is not None:
            raise BrewError(
                f"An optimizer does not apply the regularizer of {info.name!r}. Leave it unset, "
                "and call regularizer(model.net, model.param_init_net, param, grad, by=...)."
            )
    for chosen, rows in shares.items():
        chosen._check(model.net, rows)


def get_param_device(
    param_name: Blob,
    grad: Blob | GradientSlice,
    param_to_device: Mapping[str, DeviceOption] | None = None,
    default_device: DeviceOption | None = None,
) -> DeviceOption:
    """The device that `param_to_device` gives a parameter, or else its gradient."""
    for blob in param_name, *(reversed(grad) if isinstance(grad, GradientSlice) else [grad]):
        if param_to_device and str(blob) in param_to_device:
            return param_to_device[str(blob)]
    if default_device is None:
        raise BrewError(
            f"No device is known for {str(param_name)!r}, and there is no default_device."
        )
    return default_device


def on_device_of(model: ModelHelper, info: ParameterInfo) -> AbstractContextManager[None]:
    """The scope of the device that computes a parameter's gradient, if it names one."""
    return on_device_of_writer(model.net, values_of(info))
