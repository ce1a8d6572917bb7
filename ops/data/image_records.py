"""The image and the labels in one record of an image database."""

from collections.abc import Sequence
from enum import IntEnum

import numpy as np

from brew.errors import FileFormatError
from brew.ops.data.image_transforms import decoded, with_channels
from brew.proto.caffe2_legacy_pb2 import CaffeDatum
from brew.proto.caffe2_pb2 import TensorProto
from brew.proto.tensors import Array, tensor_elements


class LabelType(IntEnum):
    SINGLE = 0
    SPARSE = 1
    DENSE = 2
    WEIGHTED_SPARSE = 3
    # The weight is one of the additional outputs.
    SINGLE_WEIGHTED = 4
    EMBEDDING = 5


def datum_image(datum: CaffeDatum, color: bool) -> Array:
    if datum.encoded:
        return decoded(datum.data, color)
    shape = (datum.channels, datum.height, datum.width)
    return _raw_image(np.frombuffer(datum.data, np.uint8), shape, 0, color)


def tensor_image(tensor: TensorProto, color: bool) -> Array:
    values = tensor_elements(tensor)
    if values.dtype == object and values.size == 1:
        return decoded(values[0], color)
    if values.dtype != np.uint8:
        raise FileFormatError(
            f"its first tensor holds {values.size} values of {values.dtype}, but expected one "
            "encoded image or raw bytes. Other tensors are read with brew.db_input."
        )
    return _raw_image(values, (*tensor.dims, 1)[: max(len(tensor.dims), 3)], 2, color)


def _raw_image(values: Array, shape: Sequence[int], channel_axis: int, color: bool) -> Array:
    if len(shape) != 3 or shape[channel_axis] not in (1, 3) or min(shape) < 1:
        axes = "channels, height, width" if channel_axis == 0 else "height, width, channels"
        raise FileFormatError(
            f"its image has shape {tuple(shape)}, but expected ({axes}) with 1 or 3 channels."
        )
    if values.size != np.prod(shape):
        raise FileFormatError(f"its image has shape {tuple(shape)} but {values.size} bytes.")
    return with_channels(np.moveaxis(values.reshape(shape), channel_axis, 2), color)


def cut_to_box(image: Array, box: Sequence[int]) -> Array:
    """The box is top, left, height and width. One that does not fit is passed over."""
    top, left, height, width = box
    fits = top + height <= image.shape[0] and left + width <= image.shape[1]
    valid = fits and min(top, left) >= 0 and min(height, width) > 0
    return image[top : top + height, left : left + width] if valid else image


def label_array(kind: LabelType, count: int, values: Array, weights: Array | None) -> Array:
    if values.dtype.kind not in "iuf":
        raise FileFormatError(f"its label is of type {values.dtype}, but expected a number.")
    single = kind in (LabelType.SINGLE, LabelType.SINGLE_WEIGHTED)
    if kind not in (LabelType.SPARSE, LabelType.WEIGHTED_SPARSE):
        if values.size != (expected := 1 if single else count):
            raise FileFormatError(
                f"it has {values.size} labels, but label_type={kind:d} expects {expected}."
            )
        return values.reshape(()) if single else values
    if not np.all((values >= 0) & (values < count)):
        raise FileFormatError(f"it has the labels {values.tolist()}, but num_labels is {count}.")
    if weights is not None and weights.size != values.size:
        raise FileFormatError(f"it has {values.size} labels but {weights.size} weights.")
    dense = np.zeros(count, values.dtype if weights is None else np.float32)
    dense[values.astype(np.int64)] = 1 if weights is None else weights
    return dense
