"""Pooling, and enlarging again."""

from typing import Any, Literal

from brew.errors import BrewError
from brew.graph.blob import Blob, BlobReference
from brew.helpers.common import output_name, with_engine
from brew.helpers.registry import helper
from brew.model.helper import ModelHelper


@helper
def max_pool(
    model: ModelHelper,
    blob_in: Blob,
    blob_out: Blob | None,
    use_cudnn: bool = False,
    order: str = "NCHW",
    **kwargs: Any,
) -> BlobReference:
    """The maximum of each window. Every tied maximum gets the gradient.

    Give `kernel`, with `stride` (by default 1, not the kernel's size), `pad` and `dilation` as
    needed; or `global_pooling=True`.
    """
    return model.net.MaxPool(blob_in, blob_out, order=order, **with_engine(use_cudnn, kwargs))


@helper
def max_pool_with_index(
    model: ModelHelper, blob_in: Blob, blob_out: Blob | None, order: str = "NCHW", **kwargs: Any
) -> BlobReference:
    """`max_pool` that stores where each maximum was, in `<blob_out>_index`.

    Of tied maxima, the first alone gets the gradient.
    """
    blob_out = output_name(model, blob_out)
    return model.net.MaxPoolWithIndex(
        blob_in, [blob_out, blob_out + "_index"], order=order, **kwargs
    )[0]


@helper
def average_pool(
    model: ModelHelper,
    blob_in: Blob,
    blob_out: Blob | None,
    use_cudnn: bool = False,
    order: str = "NCHW",
    **kwargs: Any,
) -> BlobReference:
    """The mean of each window, given as for `max_pool`. Padding counts if `count_include_pad`."""
    return model.net.AveragePool(blob_in, blob_out, order=order, **with_engine(use_cudnn, kwargs))


@helper
def upsample(
    model: ModelHelper,
    blob_in: Blob,
    blob_out: Blob | None = None,
    scale: float = 2,
    mode: Literal["nearest", "bilinear"] = "nearest",
    order: str = "NCHW",
) -> BlobReference:
    """Images with `scale` times their height and width, as from torch's `interpolate`."""
    if mode not in ("nearest", "bilinear"):
        raise BrewError(f"mode is {mode!r}, but expected 'nearest' or 'bilinear'.")
    net, scale = model.net, float(scale)
    if mode == "nearest":
        return net.ResizeNearest(
            blob_in, blob_out, height_scale=scale, width_scale=scale, order=order
        )
    scales = [1.0, 1.0, scale, scale] if order == "NCHW" else [1.0, scale, scale, 1.0]
    return net.ONNXResize([blob_in, "", net.Const(scales)], blob_out, mode="linear")
