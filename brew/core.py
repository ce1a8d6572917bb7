"""Nets, blobs, operators and scopes."""

from enum import IntEnum

from brew import _c as C
from brew.graph.blob import Blob, BlobReference, GradientSlice, blob_name
from brew.graph.gradient_registry import GradientRegistry
from brew.graph.net import Net
from brew.graph.operators import (
    CreateOperator,
    CreatePythonOperator,
    IsOperator,
    IsOperatorWithEngine,
)
from brew.graph.placement import (
    InferBlobDevices,
    InferOpBlobDevices,
    InferOpBlobDevicesAsDict,
    InjectCrossDeviceCopies,
    InjectDeviceCopiesAmongNets,
    InjectDeviceCopiesAmongNetsWithoutB2D,
    IsGPUDeviceType,
    device_option_equal,
)
from brew.graph.scope import DeviceOption, DeviceScope, NameScope, ScopedName
from brew.graph.steps import (
    ExecutionStep,
    Plan,
    execution_step,
    scoped_execution_step,
    to_execution_step,
)
from brew.proto.caffe2_pb2 import TensorProto
from brew.workspace import GlobalInit

__all__ = [
    "BlobReference",
    "C",
    "CreateOperator",
    "CreatePythonOperator",
    "DataType",
    "DeviceOption",
    "DeviceScope",
    "ExecutionStep",
    "GlobalInit",
    "GradientRegistry",
    "GradientSlice",
    "InferBlobDevices",
    "InferOpBlobDevices",
    "InferOpBlobDevicesAsDict",
    "InjectCrossDeviceCopies",
    "InjectDeviceCopiesAmongNets",
    "InjectDeviceCopiesAmongNetsWithoutB2D",
    "IsGPUDeviceType",
    "IsOperator",
    "IsOperatorWithEngine",
    "NameScope",
    "Net",
    "Plan",
    "ScopedBlobReference",
    "ScopedName",
    "SetEnginePref",
    "SetGlobalEnginePref",
    "SetOpEnginePref",
    "SetPerOpEnginePref",
    "device_option_equal",
    "execution_step",
    "scoped_execution_step",
    "to_execution_step",
]


def ScopedBlobReference(name: Blob | bytes, net: Net | None = None) -> BlobReference:
    """A reference to `name` inside the current name scope, even if it is a reference already."""
    return BlobReference(ScopedName(blob_name(name)), net)


def SetEnginePref(*preferences: object) -> None:
    """Accepted for Caffe2's sake. An operator's engine has no effect."""


SetGlobalEnginePref = SetOpEnginePref = SetPerOpEnginePref = SetEnginePref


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
