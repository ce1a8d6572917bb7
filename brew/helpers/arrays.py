"""Helpers that combine or rearrange tensors and have no parameters."""

from typing import Any

from brew.graph.blob import Blob, BlobOrBlobs, BlobReference
from brew.helpers.common import output_name, side_output, with_engine
from brew.helpers.registry import helper, undecorated
from brew.helpers.sparse_blob import takes_sparse
from brew.model.helper import ModelHelper


@takes_sparse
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
def depth_concat(
    model: ModelHelper, blobs_in: BlobOrBlobs, blob_out: Blob | None, **kwargs: Any
) -> BlobReference:
    """The old name of `concat`."""
    return undecorated(concat)(model, blobs_in, blob_out, **kwargs)


@takes_sparse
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


@helper
def sub(
    model: ModelHelper, blob_in: BlobOrBlobs, blob_out: Blob | None, **kwargs: Any
) -> BlobReference:
    """From `[a, b]`, the difference `a - b`."""
    return model.net.Sub(blob_in, blob_out, **kwargs)


@helper
def reduce_sum(
    model: ModelHelper, blob_in: Blob, blob_out: Blob | None, **kwargs: Any
) -> BlobReference:
    """The sum over `axes` (by default all), which stay with size 1 unless `keepdims=False`."""
    return model.net.ReduceSum(blob_in, blob_out, **kwargs)


@helper
def arg_min(
    model: ModelHelper, blob_in: Blob, blob_out: Blob | None, **kwargs: Any
) -> BlobReference:
    """The position of the smallest value along `axis`, which is by default the last."""
    return model.net.ArgMin(blob_in, blob_out, **kwargs)


@helper
def fused_8bit_rowwise_quantized_to_float(
    model: ModelHelper, blob_in: Blob, blob_out: Blob | None
) -> BlobReference:
    """A float32 table, from rows of bytes that each end with their scale and offset."""
    return model.net.Fused8BitRowwiseQuantizedToFloat(blob_in, blob_out)


@helper
def sparse_lengths_sum_4bit_rowwise_sparse(
    model: ModelHelper, blob_in: BlobOrBlobs, blob_out: Blob | None, **kwargs: Any
) -> BlobReference:
    """From `[table, indices, lengths, row_map]`, sums of the rows of a pruned 4-bit table."""
    return model.net.SparseLengthsSum4BitRowwiseSparse(blob_in, blob_out, **kwargs)
