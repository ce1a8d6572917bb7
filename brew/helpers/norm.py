"""Normalisation."""

from collections.abc import Sequence
from typing import Any

from brew.graph.blob import Blob, BlobReference
from brew.graph.scope import CurrentDeviceScope
from brew.helpers.common import (
    bias_tags,
    constant_parameter,
    output_name,
    side_output,
    with_engine,
)
from brew.helpers.registry import helper
from brew.helpers.sizes import channels_of, normalised_shape
from brew.helpers.sparse_blob import takes_sparse
from brew.model.helper import ModelHelper
from brew.model.initializers import Initializer
from brew.model.parameters import ParameterTags
from brew.proto.caffe2_pb2 import PROTO_CUDA


@helper
def lrn(
    model: ModelHelper,
    blob_in: Blob,
    blob_out: Blob | None,
    order: str = "NCHW",
    use_cudnn: bool = False,
    **kwargs: Any,
) -> BlobReference:
    """Local response normalisation: `x * (bias + alpha / size * sum(x ** 2)) ** -beta`.

    The sum is over `size` neighbouring channels. Give `size`, `alpha` and `beta`; `bias` is 1
    by default.
    """
    blob_out = output_name(model, blob_out)
    device = kwargs.get("device_option") or CurrentDeviceScope()
    if use_cudnn and device is not None and device.device_type == PROTO_CUDA:
        return model.net.LRN(blob_in, blob_out, order=order, **with_engine(True, kwargs))
    return model.net.LRN(
        blob_in, [blob_out, side_output(blob_out, "scale")], order=order, **kwargs
    )[0]


@takes_sparse
@helper
def spatial_bn(
    model: ModelHelper,
    blob_in: Blob,
    blob_out: Blob | None,
    dim_in: int | None = None,
    init_scale: float = 1.0,
    init_bias: float = 0.0,
    ScaleInitializer: Initializer | None = None,
    BiasInitializer: Initializer | None = None,
    RunningMeanInitializer: Initializer | None = None,
    RunningVarianceInitializer: Initializer | None = None,
    order: str = "NCHW",
    **kwargs: Any,
) -> BlobReference:
    """Batch normalisation of `dim_in` channels.

    The scale `<blob_out>_s` and the bias `<blob_out>_b` are trained. The running mean `_rm` and
    variance `_riv` are computed parameters: `running = momentum * running + (1 - momentum) *
    batch`, with `momentum=0.9` by default. `is_test=True` normalises with them instead of with
    the batch's own.
    """
    name, channels = output_name(model, blob_out), channels_of(model, blob_in, dim_in, order)
    affine = _affine(
        model, name, channels, kwargs, init_scale, init_bias, ScaleInitializer, BiasInitializer
    )
    running = _running(model, name, channels, RunningMeanInitializer, RunningVarianceInitializer)
    inputs = [blob_in, *affine, *running]
    kwargs.setdefault("is_test", False)
    if kwargs["is_test"]:
        return model.net.SpatialBN(inputs, name, order=order, **kwargs)
    outputs = [name, *running, name + "_sm", name + "_siv"]
    return model.net.SpatialBN(inputs, outputs, order=order, **kwargs)[0]


@helper
def instance_norm(
    model: ModelHelper,
    blob_in: Blob,
    blob_out: Blob | None,
    dim_in: int | None = None,
    order: str = "NCHW",
    **kwargs: Any,
) -> BlobReference:
    """Standardises each of an example's `dim_in` channels on its own.

    The scale `<blob_out>_s` and the bias `<blob_out>_b` are trained.
    """
    name = output_name(model, blob_out)
    inputs = [blob_in, *_affine(model, name, channels_of(model, blob_in, dim_in, order), kwargs)]
    if kwargs.get("is_test"):
        return model.net.InstanceNorm(inputs, name, order=order, **kwargs)
    outputs = [name, name + "_sm", name + "_siv"]
    return model.net.InstanceNorm(inputs, outputs, order=order, **kwargs)[0]


@helper
def spatial_gn(
    model: ModelHelper,
    blob_in: Blob,
    blob_out: Blob | None,
    dim_in: int | None = None,
    init_scale: float = 1.0,
    init_bias: float = 0.0,
    ScaleInitializer: Initializer | None = None,
    BiasInitializer: Initializer | None = None,
    RunningMeanInitializer: Initializer | None = None,
    RunningVarianceInitializer: Initializer | None = None,
    order: str = "NCHW",
    **kwargs: Any,
) -> BlobReference:
    """Group normalisation: `instance_norm` over each of `group` (32) runs of channels.

    There are no running statistics, so their initializers are accepted and not used.
    """
    name, channels = output_name(model, blob_out), channels_of(model, blob_in, dim_in, order)
    affine = _affine(
        model, name, channels, kwargs, init_scale, init_bias, ScaleInitializer, BiasInitializer
    )
    outputs = [name, name + "_mean", name + "_std"]
    return model.net.GroupNorm(
        [blob_in, *affine], outputs, order=None if order == "NCHW" else order, **kwargs
    )[0]


@helper
def layer_norm(
    model: ModelHelper,
    blob_in: Blob,
    blob_out: Blob | None,
    dim_in: int | Sequence[int] | None = None,
    axis: int = 1,
    epsilon: float = 1e-4,
    initial_scale: float = 1.0,
    initial_bias: float = 0.0,
) -> tuple[BlobReference, BlobReference, BlobReference]:
    """Standardises each example over the axes from `axis` on, whose sizes are `dim_in`.

    It returns the result, the means and the deviations. The parameters are `<blob_out>_scale`
    and `<blob_out>_bias`.
    """
    name = output_name(model, blob_out)
    shape = normalised_shape(model, blob_in, dim_in, axis)
    scale = constant_parameter(model, name + "_scale", shape, initial_scale, ParameterTags.WEIGHT)
    bias = constant_parameter(model, name + "_bias", shape, initial_bias, ParameterTags.BIAS)
    return model.net.LayerNorm(
        [blob_in, scale, bias],
        [name, name + "_mean", name + "_std"],
        axis=axis,
        epsilon=epsilon,
        elementwise_affine=True,
    )


@helper
def rms_norm(
    model: ModelHelper,
    blob_in: Blob,
    blob_out: Blob | None,
    dim_in: int | Sequence[int] | None = None,
    axis: int = -1,
    epsilon: float = 1e-6,
) -> BlobReference:
    """`x / sqrt(mean(x ** 2) + epsilon) * <blob_out>_scale`, over the axes from `axis` on."""
    name, shape = output_name(model, blob_out), normalised_shape(model, blob_in, dim_in, axis)
    scale = constant_parameter(model, name + "_scale", shape, 1, ParameterTags.WEIGHT)
    inputs = [blob_in, scale, model.net.ConstantFill([], shape=shape, value=0.0)]
    return model.net.RMSNorm(inputs, [name, name + "_inv_rms"], axis=axis, eps=float(epsilon))[0]


@helper
def moments_with_running_stats(
    model: ModelHelper,
    blob_in: Blob,
    blob_out: Blob | None,
    dim_in: int | None = None,
    RunningMeanInitializer: Initializer | None = None,
    RunningVarianceInitializer: Initializer | None = None,
    order: str = "NCHW",
    **kwargs: Any,
) -> tuple[BlobReference, BlobReference]:
    """Each channel's mean `<blob_out>_sm` and variance `<blob_out>_sv` over a batch of images.

    The computed parameters `_rm` and `_riv` are made as by `spatial_bn`, for you to update.
    """
    name, channels = output_name(model, blob_out), channels_of(model, blob_in, dim_in, order)
    _running(model, name, channels, RunningMeanInitializer, RunningVarianceInitializer)
    kwargs = {"axes": [0, 2, 3] if order == "NCHW" else [0, 1, 2], "keepdims": False} | kwargs
    return model.net.Moments(blob_in, [name + "_sm", name + "_sv"], order=order, **kwargs)


def _affine(
    model: ModelHelper,
    name: Blob,
    channels: int,
    keywords: dict[str, Any],
    scale: float = 1.0,
    bias: float = 0.0,
    of_scale: Initializer | None = None,
    of_bias: Initializer | None = None,
) -> tuple[BlobReference, BlobReference]:
    tags = bias_tags(keywords.get("freeze_bias", False))
    return (
        constant_parameter(model, name + "_s", channels, scale, ParameterTags.WEIGHT, of_scale),
        constant_parameter(model, name + "_b", channels, bias, tags, of_bias),
    )


def _running(
    model: ModelHelper,
    name: Blob,
    channels: int,
    of_mean: Initializer | None,
    of_variance: Initializer | None,
) -> tuple[BlobReference, BlobReference]:
    computed = ParameterTags.COMPUTED_PARAM
    return (
        constant_parameter(model, name + "_rm", channels, 0, computed, of_mean),
        constant_parameter(model, name + "_riv", channels, 1, computed, of_variance),
    )
