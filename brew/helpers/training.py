"""Helpers for the bookkeeping of training."""

from typing import Any

from brew.graph.blob import Blob, BlobOrBlobs, BlobReference
from brew.graph.scope import CurrentNameScope, DeviceOption
from brew.helpers.registry import helper
from brew.model.helper import ModelHelper
from brew.model.optimizers.base import named_constant
from brew.model.optimizers.optimize import on_device_of
from brew.model.optimizers.weight_decay import Decay, decayed_weights
from brew.ops.base.arguments import IGNORED
from brew.proto.caffe2_pb2 import PROTO_CPU, TensorProto


@helper
def iter(model: ModelHelper, blob_out: Blob, **kwargs: Any) -> BlobReference:
    """An int64 counter that starts at 0 and goes up by one on every run of the net.

    Without `init_params` nothing resets it: a loaded counter goes on from where it was.
    """
    kwargs.pop("device_option", None)
    if not model.init_params:
        return model.net.Iter([], blob_out, **kwargs)
    on_cpu = DeviceOption(PROTO_CPU)
    model.param_init_net.ConstantFill(
        [], blob_out, shape=[1], value=0, dtype=TensorProto.INT64, device_option=on_cpu, **kwargs
    )
    return model.net.Iter(blob_out, blob_out, **kwargs)


@helper
def accuracy(model: ModelHelper, blob_in: BlobOrBlobs, blob_out: Blob, **kwargs: Any) -> None:
    """From `[scores, labels]`, the share of rows whose label is among the `top_k` (1) scores."""
    model.net.Accuracy(blob_in, blob_out, **{k: v for k, v in kwargs.items() if k not in IGNORED})


@helper
def add_weight_decay(model: ModelHelper, weight_decay: float) -> None:
    """Add `weight_decay` times each weight in the current name scope to its gradient.

    Call it after `model.AddGradientOperators` and before the optimizer.
    """
    if weight_decay <= 0:
        return
    constants = model.param_init_net if model.init_params else model.net
    rate, one = named_constant(constants, "wd", weight_decay), named_constant(constants, "ONE", 1)
    for info in decayed_weights(model, CurrentNameScope()):
        with on_device_of(model, info):
            Decay(weight_decay, one, rate).add(model.net, info)
