"""Nets, blobs, operators and scopes."""

from enum import IntEnum

from brew.graph.blob import BlobReference, GradientSlice, ScopedBlobReference
from brew.graph.net import Net
from brew.graph.operators import CreateOperator, IsOperator
from brew.graph.scope import DeviceOption, DeviceScope, NameScope, ScopedName
from brew.proto.caffe2_pb2 import TensorProto

__all__ = [
    "BlobReference",
    "CreateOperator",
    "DataType",
    "DeviceOption",
    "DeviceScope",
    "GradientSlice",
    "IsOperator",
    "NameScope",
    "Net",
    "ScopedBlobReference",
    "ScopedName",
]


class DataType(IntEnum):
    """Element types, as `Cast` and the fills take them."""

    UNDEFINED = TensorProto.UNDEFINED
    FLOAT = TensorProto.FLOAT
    INT32 = TensorProto.INT32
    BYTE = TensorProto.BYTE
    STRING = TensorProto.STRING
    BOOL = TensorProto.BOOL
    UINT8 = TensorProto.UINT8
    INT8 = TensorProto.INT8
    UINT16 = TensorProto.UINT16
    INT16 = TensorProto.INT16
    INT64 = TensorProto.INT64
    FLOAT16 = TensorProto.FLOAT16
    DOUBLE = TensorProto.DOUBLE
