"""Fully connected layers."""

from typing import Any

from brew.graph.blob import Blob, BlobReference
from brew.helpers.common import InitializerClass, bias, output_name, size, weight
from brew.helpers.registry import helper
from brew.model.helper import ModelHelper
from brew.model.initializers import Fill


@helper
def fc(
    model: ModelHelper,
    blob_in: Blob,
    blob_out: Blob | None,
    dim_in: int,
    dim_out: int,
    weight_init: Fill | None = None,
    bias_init: Fill | None = None,
    WeightInitializer: InitializerClass = None,
    BiasInitializer: InitializerClass = None,
    **kwargs: Any,
) -> BlobReference:
    """`x @ w.T + b`, where `x` is flattened from `axis` (by default 1) on into `dim_in` features.

    Its parameters are `<blob_out>_w`, of shape `(dim_out, dim_in)`, and `<blob_out>_b`, which
    `freeze_bias=True` keeps from being trained. They are initialized as in `conv`.
    """
    dim_in, dim_out = size("dim_in", dim_in), size("dim_out", dim_out)
    blob_out = output_name(model, blob_out)
    w = weight(model, blob_out, [dim_out, dim_in], weight_init, WeightInitializer)
    b = bias(model, blob_out, dim_out, bias_init, BiasInitializer, kwargs.get("freeze_bias", False))
    return model.net.FC([blob_in, w, b], blob_out, **kwargs)
