"""TensorProto to numpy array and back, for every element type."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from brew.errors import BrewError, FileFormatError
from brew.proto.caffe2_pb2 import TensorProto
from brew.proto.wire import extend_floats

Array = NDArray[Any]

_MOST_AXES = 32


class _Encoding(NamedTuple):
    dtype: np.dtype[Any]
    field: str
    stored_as: type[np.generic]


_ENCODINGS = {
    TensorProto.FLOAT: _Encoding(np.dtype("float32"), "float_data", np.float32),
    TensorProto.DOUBLE: _Encoding(np.dtype("float64"), "double_data", np.float64),
    # The format has no half field, so float16 travels as bit patterns.
    TensorProto.FLOAT16: _Encoding(np.dtype("float16"), "int32_data", np.uint16),
    TensorProto.BOOL: _Encoding(np.dtype("bool"), "int32_data", np.uint8),
    TensorProto.UINT8: _Encoding(np.dtype("uint8"), "int32_data", np.uint8),
    TensorProto.INT8: _Encoding(np.dtype("int8"), "int32_data", np.int8),
    TensorProto.UINT16: _Encoding(np.dtype("uint16"), "int32_data", np.uint16),
    TensorProto.INT16: _Encoding(np.dtype("int16"), "int32_data", np.int16),
    TensorProto.INT32: _Encoding(np.dtype("int32"), "int32_data", np.int32),
    TensorProto.INT64: _Encoding(np.dtype("int64"), "int64_data", np.int64),
}
_DATA_TYPES = {encoding.dtype: data_type for data_type, encoding in _ENCODINGS.items()}

NUMPY_DTYPES = {data_type: encoding.dtype for data_type, encoding in _ENCODINGS.items()}


def data_type_of(array: Array) -> "TensorProto.DataType.ValueType":
    if array.dtype.kind in "SUO":
        return TensorProto.STRING
    data_type = _DATA_TYPES.get(array.dtype.newbyteorder("="))
    if data_type is None:
        supported = ", ".join(map(str, _DATA_TYPES))
        raise BrewError(f"A tensor cannot hold {array.dtype}. Use {supported} or strings.")
    return data_type


def string_array(strings: ArrayLike) -> Array:
    """A new object array of `bytes`, which is how a tensor of strings is held."""
    source = np.asarray(strings, dtype=object)
    items = [item.encode() if isinstance(item, str) else item for item in source.flat]
    for item in items:
        if not isinstance(item, bytes):
            raise BrewError(f"An array of objects must hold strings, not {type(item).__name__}.")
    return np.array(items, dtype=object).reshape(source.shape)


def array_to_tensor_proto(array: ArrayLike, name: str | None = None) -> TensorProto:
    """Encode an array as Caffe2 would."""
    array = np.asarray(array)
    proto = TensorProto(dims=array.shape, data_type=data_type_of(array), name=name)
    if proto.data_type == TensorProto.STRING:
        proto.string_data.extend(string_array(array).flat)
    else:
        dtype, field, stored_as = _ENCODINGS[proto.data_type]
        flat = array.astype(dtype, copy=False).ravel().view(stored_as)
        if flat.dtype.kind == "f":
            extend_floats(proto, field, flat)
        else:
            getattr(proto, field).extend(flat.data)
    return proto


def as_bfloat16_proto(array: Array, name: str | None = None) -> TensorProto:
    """Encode float32 by its upper halves. As in Caffe2, a tie is rounded away from zero."""
    bits = np.where(np.isnan(array), np.float32("nan"), array).view(np.uint32)
    return TensorProto(
        dims=array.shape,
        data_type=TensorProto.FLOAT,
        name=name,
        data_format=TensorProto.FMT_BFLOAT16,
        raw_data=((bits + 0x8000) >> 16).astype("<u2").tobytes(),
    )


def tensor_proto_to_array(proto: TensorProto) -> Array:
    """Decode a tensor. Strings come back as an object array of `bytes`."""
    flat = tensor_elements(proto)
    if not is_shape_of(proto.dims, flat.size):
        raise FileFormatError(
            f"Tensor {proto.name!r} has shape {tuple(proto.dims)} but holds {flat.size} values."
        )
    return flat.reshape(tuple(proto.dims))


def is_shape_of(dims: Sequence[int], size: int) -> bool:
    """Whether numpy can give `size` values that shape. It has bounds even for no values."""
    return (
        len(dims) <= _MOST_AXES
        and min(dims, default=0) >= 0
        and math.prod(dims) == size
        and math.prod(filter(None, dims)) < 2**60
    )


def tensor_elements(proto: TensorProto) -> Array:
    """The values in the message as a vector: only a part of the tensor, if it has a segment."""
    if proto.data_type == TensorProto.STRING:
        return np.array(list(proto.string_data), dtype=object)
    if proto.data_type == TensorProto.BYTE:
        return np.frombuffer(proto.byte_data, np.uint8).copy()
    if proto.data_type not in _ENCODINGS:
        type_name = TensorProto.DataType.Name(proto.data_type)
        raise FileFormatError(f"Tensor {proto.name!r} has type {type_name}, which is no array.")
    dtype, field, stored_as = _ENCODINGS[proto.data_type]
    if proto.data_format == TensorProto.FMT_BFLOAT16:
        upper_halves = _raw_elements(proto, np.dtype("uint16"))
        return (upper_halves.astype(np.uint32) << 16).view(np.float32)
    if proto.HasField("raw_data"):
        return _raw_elements(proto, dtype)
    return np.array(getattr(proto, field)).astype(stored_as, copy=False).view(dtype)


def _raw_elements(proto: TensorProto, dtype: np.dtype[Any]) -> Array:
    raw = proto.raw_data
    if len(raw) % dtype.itemsize:
        raise FileFormatError(f"Tensor {proto.name!r} ends in the middle of a {dtype} value.")
    return np.frombuffer(raw, dtype.newbyteorder("<")).astype(dtype)
