"""Names that Caffe2's scripts use and its schema does not have. They are added on import."""

from collections.abc import Callable
from typing import Any

from brew.proto import caffe2_pb2

_OLD, _NEW = "cuda_gpu_id", "device_id"


def _taking_a_field_name(method: Callable[..., Any]) -> Callable[..., Any]:
    def call(option: caffe2_pb2.DeviceOption, field: str, *rest: Any) -> Any:
        return method(option, _NEW if field == _OLD else field, *rest)

    return call


def _taking_field_keywords(method: Callable[..., None]) -> Callable[..., None]:
    def call(option: caffe2_pb2.DeviceOption, **fields: Any) -> None:
        if (index := fields.pop(_OLD, None)) is not None:
            if fields.get(_NEW) not in (None, index):
                raise ValueError(f"{_OLD} is the old name of {_NEW}, so give only one of them.")
            fields[_NEW] = index
        method(option, **fields)

    return call


def add_old_names() -> None:
    """`caffe2_pb2.CPU`, `CUDA` and the rest, and `cuda_gpu_id` for `device_id`."""
    for name, value in caffe2_pb2.DeviceTypeProto.items():
        setattr(caffe2_pb2, name.removeprefix("PROTO_"), value)
    cls: Any = caffe2_pb2.DeviceOption
    setattr(cls, _OLD, property(lambda option: option.device_id))
    cls.__init__ = _taking_field_keywords(cls.__init__)
    # protobuf's own __setattr__ knows only fields, and never looks at a property.
    for name in ("__setattr__", "HasField", "ClearField"):
        setattr(cls, name, _taking_a_field_name(getattr(cls, name)))
