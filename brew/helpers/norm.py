"""Normalisation."""

from typing import Any

from brew.graph.blob import Blob, BlobReference
from brew.graph.scope import CurrentDeviceScope
from brew.helpers.common import constant_parameter, output_name, side_output, size, with_engine
from brew.helpers.registry import helper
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


@helper
def spatial_bn(
    model: ModelHelper,
    blob_in: Blob,
    blob_out: Blob | None,
    dim_in: int,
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
    name, channels = output_name(model, blob_out), size("dim_in", dim_in)
    computed = ParameterTags.COMPUTED_PARAM
    scale, bias, mean, variance = (
        constant_parameter(model, name + suffix, channels, value, tag, initializer)
        for suffix, value, tag, initializer in (
            ("_s", init_scale, ParameterTags.WEIGHT, ScaleInitializer),
            ("_b", init_bias, ParameterTags.BIAS, BiasInitializer),
            ("_rm", 0, computed, RunningMeanInitializer),
            ("_riv", 1, computed, RunningVarianceInitializer),
        )
    )
    inputs = [blob_in, scale, bias, mean, variance]
    kwargs.setdefault("is_test", False)
    if kwargs["is_test"]:
        return model.net.SpatialBN(inputs, name, order=order, **kwargs)
    outputs = [name, mean, variance, name + "_sm", name + "_siv"]
    return model.net.SpatialBN(inputs, outputs, order=order, **kwargs)[0]
