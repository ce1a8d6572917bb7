"""Helpers that combine or rearrange tensors and have no parameters."""

from typing import Any

from brew.graph.blob import Blob, BlobOrBlobs, BlobReference
from brew.helpers.common import output_name, side_output, with_engine
from brew.helpers.registry import helper
from brew.model.helper import ModelHelper


@helper
def concat(
    model: ModelHelper, blobs_in: BlobOrBlobs, blob_out: Blob | None, **kwargs: Any
) -> BlobReference:
    """The inputs joined along `axis`, or by default along the channels."""
    if kwargs.get("axis") is not None:
        kwargs.pop("order", None)
    blob_out = output_name(model, blob_out)
    return model.net.Concat(blobs_in, [blob_out, side_output(blob_out, "concat_dims")], **kwargs)[0]


@helper
def sum(
    model: ModelHelper, blob_in: BlobOrBlobs, blob_out: Blob | None, **kwargs: Any
) -> BlobReference:
    """The sum of a list of blobs of one shape."""
    return model.net.Sum(blob_in, blob_out, **kwargs)


@helper
def transpose(
    model: ModelHelper, blob_in: Blob, blob_out: Blob | None, use_cudnn: bool = False, **kwargs: Any
) -> BlobReference:
    """The input with its axes in the order `axes`, or reversed."""
    return model.net.Transpose(blob_in, blob_out, **with_engine(use_cudnn, kwargs))
