"""Activations and dropout."""

from typing import Any

from brew.errors import BrewError
from brew.graph.blob import Blob, BlobReference
from brew.helpers.common import output_name, parameter, side_output, size, with_engine
from brew.helpers.registry import helper
from brew.helpers.sizes import declared_shape
from brew.helpers.sparse_blob import takes_sparse
from brew.model.helper import ModelHelper
from brew.model.initializers import Fill, update_initializer
from brew.ops.base.arguments import IGNORED


@takes_sparse
@helper
def relu(
    model: ModelHelper,
    blob_in: Blob,
    blob_out: Blob | None,
    use_cudnn: bool = False,
    order: str = "NCHW",
    **kwargs: Any,
) -> BlobReference:
    """`max(x, 0)`. `blob_out` may be `blob_in`."""
    return model.net.Relu(blob_in, blob_out, order=order, **with_engine(use_cudnn, kwargs))


@takes_sparse
@helper
def tanh(
    model: ModelHelper,
    blob_in: Blob,
    blob_out: Blob | None,
    use_cudnn: bool = False,
    order: str = "NCHW",
    **kwargs: Any,
) -> BlobReference:
    """The hyperbolic tangent."""
    return model.net.Tanh(blob_in, blob_out, order=order, **with_engine(use_cudnn, kwargs))


@takes_sparse
@helper
def gelu(
    model: ModelHelper, blob_in: Blob, blob_out: Blob | None = None, fast_gelu: bool = False
) -> BlobReference:
    """`x` times its normal distribution function, which `fast_gelu` approximates by tanh."""
    return model.net.Gelu(blob_in, blob_out, fast_gelu=fast_gelu)


@takes_sparse
@helper
def silu(model: ModelHelper, blob_in: Blob, blob_out: Blob | None = None) -> BlobReference:
    """`x * sigmoid(x)`."""
    return model.net.Swish(blob_in, blob_out)


@helper
def log_softmax(
    model: ModelHelper, blob_in: Blob, blob_out: Blob | None = None, axis: int = -1
) -> BlobReference:
    """The logarithm of the softmax along one axis. Unlike `softmax`, it does not flatten."""
    return model.net.ONNXLogSoftmax(blob_in, blob_out, axis=axis)


@takes_sparse
@helper
def prelu(
    model: ModelHelper,
    blob_in: Blob,
    blob_out: Blob | None,
    num_channels: int = 1,
    slope_init: Fill | None = None,
    **kwargs: Any,
) -> BlobReference:
    """`x` where it is positive, else `slope * x`.

    The parameter `<blob_out>_slope` has one value or one per channel, and starts at 0.25.
    """
    blob_out = output_name(model, blob_out)
    initializer = update_initializer(None, slope_init, ("ConstantFill", {"value": 0.25}))
    slope = parameter(
        model, blob_out + "_slope", [size("num_channels", num_channels)], initializer, None
    )
    options = {key: value for key, value in kwargs.items() if key not in IGNORED}
    if kwargs.get("order", "NCHW") != "NCHW":
        options["order"] = kwargs["order"]
    return model.net.PRelu([blob_in, slope], blob_out, **options)


@helper
def softmax(
    model: ModelHelper,
    blob_in: Blob,
    blob_out: Blob | None = None,
    use_cudnn: bool = False,
    **kwargs: Any,
) -> BlobReference:
    """The softmax over all axes from `axis` (by default 1) on, taken together."""
    if "axis" not in kwargs and sum(n != 1 for n in declared_shape(model, blob_in)[1:]) > 1:
        raise BrewError(
            f"{str(blob_in)!r} has the shape {declared_shape(model, blob_in)}, so softmax needs "
            "axis: -1 for the last axis alone, or 1 for all but the first, taken together."
        )
    return model.net.Softmax(blob_in, blob_out, **with_engine(use_cudnn, kwargs))


@takes_sparse
@helper
def dropout(
    model: ModelHelper,
    blob_in: Blob,
    blob_out: Blob | None,
    use_cudnn: bool = False,
    *,
    is_test: bool | None = None,
    ratio: float | None = None,
    **kwargs: Any,
) -> BlobReference:
    """Zeroes a share `ratio` (by default a half) of the values, and scales up the rest.

    `is_test` must be given: with it set, the layer passes its input on. `brew.export` sets it.
    """
    if is_test is None:
        raise BrewError("brew.dropout needs is_test: False to train, or True to pass values on.")
    blob_out = output_name(model, blob_out)
    outputs = [blob_out, side_output(blob_out, "mask")]
    kwargs = {"engine": "CUDNN" if use_cudnn else "DEFAULT", **kwargs}
    ratio = None if ratio is None else float(ratio)
    return model.net.Dropout(blob_in, outputs, ratio=ratio, is_test=is_test, **kwargs)[0]
