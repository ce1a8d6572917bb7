"""Conversions between arrays, arguments and messages."""

import functools
import pdb
import sys
import traceback
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from google.protobuf import text_format
from google.protobuf.message import DecodeError, Message
from numpy.typing import ArrayLike

from brew import workspace
from brew.errors import FileFormatError
from brew.graph.blob import Blob, BlobReference, ScopedBlobReference
from brew.graph.net import Net
from brew.graph.scope import DeviceOption, DeviceScope
from brew.model.optimizers.base import iteration_counter
from brew.proto.arguments import argument_value, make_argument
from brew.proto.caffe2_pb2 import PROTO_CPU, Argument, OperatorDef, TensorProto
from brew.proto.files import StrPath, replacing
from brew.proto.tensors import Array, array_to_tensor_proto, tensor_proto_to_array

__all__ = [
    "ITERATION_MUTEX_NAME",
    "NCHW2NHWC",
    "NHWC2NCHW",
    "OPTIMIZER_ITERATION_NAME",
    "ArgsToDict",
    "BuildUniqueMutexIter",
    "Caffe2TensorToNumpyArray",
    "CaffeBlobToNumpyArray",
    "ConvertProtoToBinary",
    "DebugMode",
    "GetContentFromProto",
    "GetContentFromProtoString",
    "GetGPUMemoryUsageStats",
    "MakeArgument",
    "NumpyArrayToCaffe2Tensor",
    "OpAlmostEqual",
    "ResetBlobs",
    "TryReadProtoWithClass",
    "debug",
]

AnyMessage = TypeVar("AnyMessage", bound=Message)
Readers = Mapping[Any, Callable[[Any], Any]]

OPTIMIZER_ITERATION_NAME = "optimizer_iteration"
ITERATION_MUTEX_NAME = "iteration_mutex"


def NumpyArrayToCaffe2Tensor(arr: ArrayLike, name: str | None = None) -> TensorProto:
    """An array as a `TensorProto`."""
    return array_to_tensor_proto(arr, name)


def Caffe2TensorToNumpyArray(tensor: TensorProto) -> Array:
    """A `TensorProto` as an array."""
    return tensor_proto_to_array(tensor)


def CaffeBlobToNumpyArray(blob: Any) -> Array:
    """A `BlobProto` of the first Caffe as an array."""
    shape = (blob.num, blob.channels, blob.height, blob.width) if blob.num else blob.shape.dim
    return np.asarray(blob.data, np.float32).reshape(tuple(shape))


def MakeArgument(key: str, value: Any) -> Argument:
    """An argument holding a number, string, net or tensor, or a list of one of these."""
    return make_argument(key, value)


def ArgsToDict(args: Iterable[Argument]) -> dict[str, Any]:
    """Arguments' values by name. One that holds nothing gives None."""
    values = {argument.name: argument_value(argument) for argument in args}
    return {name: None if isinstance(value, tuple) else value for name, value in values.items()}


def OpAlmostEqual(
    op_a: OperatorDef, op_b: OperatorDef, ignore_fields: str | Iterable[str] | None = None
) -> bool:
    """Whether two operators are equal but for `debug_info` and the given fields."""
    fields = [ignore_fields] if isinstance(ignore_fields, str) else list(ignore_fields or ())
    copies: list[Any] = [OperatorDef.FromString(op.SerializeToString()) for op in (op_a, op_b)]
    for copy in copies:
        for field in [*fields, "debug_info"]:
            copy.ClearField(field)
    return copies[0] == copies[1]


def TryReadProtoWithClass(cls: type[AnyMessage], s: str | bytes) -> AnyMessage:
    """A message from its text or binary form. protobuf's `DecodeError` if it is neither."""
    with suppress(text_format.ParseError, UnicodeDecodeError):
        return text_format.Parse(s, cls())
    return cls.FromString(s.encode() if isinstance(s, str) else s)


def GetContentFromProto(obj: Message, function_map: Readers) -> Any:
    """Apply to a message the function that is listed for its class. None if there is none."""
    return function_map[type(obj)](obj) if type(obj) in function_map else None


def GetContentFromProtoString(s: str | bytes, function_map: Readers) -> Any:
    """`GetContentFromProto` of the first listed class that `s` can be read as."""
    for cls, function in function_map.items():
        with suppress(DecodeError):
            return function(TryReadProtoWithClass(cls, s))
    raise DecodeError(f"The data is none of {', '.join(cls.__name__ for cls in function_map)}.")


def ConvertProtoToBinary(
    proto_class: type[Message], filename: StrPath, out_filename: StrPath
) -> None:
    """Write a file's message again in binary form."""
    try:
        message = TryReadProtoWithClass(proto_class, Path(filename).read_bytes())
    except DecodeError:
        raise FileFormatError(f"{filename} is not a {proto_class.__name__}.") from None
    with replacing(out_filename) as file:
        file.write(message.SerializeToString())


def ResetBlobs(blobs: Iterable[Blob]) -> None:
    """Free the values of blobs, and keep their names."""
    for blob in blobs:
        workspace.ResetBlob(blob)


def BuildUniqueMutexIter(
    init_net: Net,
    net: Net,
    iter: Blob | None = None,
    iter_mutex: Blob | None = None,
    iter_val: int = 0,
) -> BlobReference:
    """A counter of the net's runs, added only once. By default it is the optimizers' own."""
    if iter is None and iter_mutex is None:
        return iteration_counter(net, init_net, iter_val)
    name = ScopedBlobReference(iter or OPTIMIZER_ITERATION_NAME, net)
    if not init_net.BlobIsDefined(name):
        with DeviceScope(DeviceOption(PROTO_CPU)):
            init_net.ConstantFill([], name, shape=[1], value=iter_val, dtype=TensorProto.INT64)
            net.AtomicIter(
                [init_net.CreateMutex([], iter_mutex or ITERATION_MUTEX_NAME), name], name
            )
    return name


def NHWC2NCHW(tensor: Array) -> Array:
    """A view with the last axis second."""
    return np.moveaxis(tensor, -1, 1)


def NCHW2NHWC(tensor: Array) -> Array:
    """A view with the second axis last."""
    return np.moveaxis(tensor, 1, -1)


class DebugMode:
    """Opens the debugger where a function fails, if there is a terminal to use it in."""

    @classmethod
    def run(cls, func: Callable[[], Any]) -> Any:
        """Call `func`. Its error is raised again when the debugger ends."""
        try:
            return func()
        except Exception as error:
            if sys.stdin.isatty():
                traceback.print_exception(error)
                pdb.post_mortem(error.__traceback__)
            raise


def debug(f: Callable[..., Any]) -> Callable[..., Any]:
    """`DebugMode` as a decorator."""

    @functools.wraps(f)
    def debugged(*args: Any, **kwargs: Any) -> Any:
        return DebugMode.run(functools.partial(f, *args, **kwargs))

    return debugged


def GetGPUMemoryUsageStats() -> dict[str, Any]:
    """The bytes that each GPU holds and the most that it has held, and the sums of both.

    A machine without CUDA has one entry, of 0.
    """
    devices = range(workspace.NumCudaDevices())
    now, most = (
        np.array([*map(count, devices)] or [0], np.int64)
        for count in (torch.cuda.memory_allocated, torch.cuda.max_memory_allocated)
    )
    return {"total_by_gpu": now, "max_by_gpu": most, "total": now.sum(), "max_total": most.sum()}
