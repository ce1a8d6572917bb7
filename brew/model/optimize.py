"""Applying an optimizer to a whole model."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TypeVar

from brew.errors import BrewError, warn
from brew.graph.blob import Blob, BlobReference, GradientSlice
from brew.graph.net import writer
from brew.graph.scope import NameScope
from brew.model.helper import ModelHelper
from brew.model.loss_scaling import on_device_of_writer
from brew.model.optimizer_base import Optimizer
from brew.model.optimizers import WeightDecayBuilder
from brew.model.parameters import ParameterInfo, ParameterTags
from brew.proto.caffe2_pb2 import DeviceOption

SomeOptimizer = TypeVar("SomeOptimizer", bound=Optimizer)


def add_weight_decay(model: ModelHelper, weight_decay: float) -> None:
    """Add `weight_decay` times each weight to its gradient. Call it before the optimizer."""
    builder = WeightDecayBuilder(weight_decay)
    for info in decayed_weights(model):
        with on_device_of(model, info):
            builder(model.net, model.param_init_net, info)


def decayed_weights(model: ModelHelper, scope: str = "") -> list[ParameterInfo]:
    rows = model.GetOptimizationParamInfo(model.GetParams(scope))
    weights = [info for info in rows if ParameterTags.WEIGHT in info.tags]
    if any(writer(model.net, info.blob) is not None for info in weights):
        warn("Weight decay has no effect here: add it before the optimizer, not after.")
    return weights


def optimize(
    model: ModelHelper,
    optimizer: SomeOptimizer,
    parameters: Iterable[Blob] | None = None,
    max_gradient_norm: float | None = None,
    allow_lr_injection: bool = False,
) -> SomeOptimizer:
    rows = model.GetOptimizationParamInfo(parameters)
    if not rows:
        warn("The optimizer has nothing to update: no trained parameter has a gradient.")
        return optimizer
    multiplier = (
        None if max_gradient_norm is None else _clipping_ratio(model, rows, max_gradient_norm)
    )
    if allow_lr_injection:
        injection = model.param_init_net.ConstantFill([], "lr_injection", shape=[1], value=1.0)
        multiplier = (
            injection
            if multiplier is None
            else model.net.Mul([multiplier, injection], "lr_multiplier", broadcast=1)
        )
    for info in rows:
        if info.regularizer is not None:
            warn(
                f"An optimizer does not apply the regularizer of {info.name!r}. Call it yourself: "
                "regularizer(model.net, model.param_init_net, param, grad, by=...)."
            )
        chosen = info.optimizer or optimizer
        if multiplier is not None:
            chosen.add_lr_multiplier(multiplier)
        with on_device_of(model, info):
            chosen(model.net, model.param_init_net, info)
    return optimizer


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


def _values(info: ParameterInfo) -> BlobReference:
    assert info.grad is not None
    return info.grad.values if isinstance(info.grad, GradientSlice) else info.grad


def on_device_of(model: ModelHelper, info: ParameterInfo) -> AbstractContextManager[None]:
    """The scope of the device that computes a parameter's gradient, if it names one."""
    return on_device_of_writer(model.net, _values(info))


def _clipping_ratio(
    model: ModelHelper, rows: Sequence[ParameterInfo], limit: float
) -> BlobReference:
    if not limit > 0:
        raise BrewError(f"max_gradient_norm is {limit}, but expected a positive number or None.")
    net, squares = model.net, []
    with NameScope("norm_clipped_grad_update"), on_device_of(model, rows[0]):
        for index, info in enumerate(rows):
            with on_device_of(model, info):
                squares.append(net.SumSqrElements(_values(info), f"grad_{index}_squared_sum"))
        norm = net.Pow(net.Sum(squares, "grad_squared_full_sum"), "global_norm", exponent=0.5)
        clip = model.param_init_net.ConstantFill([], "clip_norm", shape=[], value=float(limit))
        return net.Div([clip, net.Max([norm, clip], "max_norm")], "norm_ratio")
