"""Helpers that read batches from a database."""

from typing import Any

from brew.errors import BrewError
from brew.graph.blob import BlobOrBlobs, one_or_more
from brew.helpers.registry import helper
from brew.model.helper import ModelHelper
from brew.proto.files import StrPath


@helper
def db_input(
    model: ModelHelper, blobs_out: BlobOrBlobs, batch_size: int, db: StrPath, db_type: str
) -> Any:
    """Batches from a `"minidb"` or `"lmdb"` of `TensorProtos`: one output for each tensor."""
    return model.TensorProtosDBInput(None, blobs_out, batch_size, db, db_type)


@helper
def image_input(
    model: ModelHelper,
    blob_in: BlobOrBlobs,
    blob_out: BlobOrBlobs,
    order: str = "NCHW",
    use_gpu_transform: bool = False,
    **kwargs: Any,
) -> Any:
    """`[images, labels]` from a reader: decoded, scaled, cropped, mirrored and normalised.

    The keywords are those of the operator `ImageInput`, and `is_test` is required.
    """
    if "is_test" not in kwargs:
        raise BrewError("image_input needs is_test: True crops the centre, and False at random.")
    if order != "NCHW":
        return model.net.ImageInput(blob_in, blob_out, **kwargs)
    if use_gpu_transform:
        return model.net.ImageInput(blob_in, blob_out, use_gpu_transform=1, **kwargs)
    images, *others = one_or_more(blob_out)
    channels_last, *others = model.net.ImageInput(blob_in, [images + "_nhwc", *others], **kwargs)
    return model.net.NHWC2NCHW(channels_last, images), *others
