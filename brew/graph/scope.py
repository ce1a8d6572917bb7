"""Name and device scopes. Each thread and each asyncio task has its own."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import TypeVar

from brew.proto import caffe2_pb2

T = TypeVar("T")

SEPARATOR = "/"

_name_scope = ContextVar("name_scope", default="")
_device_scope: ContextVar[caffe2_pb2.DeviceOption | None] = ContextVar("device_scope", default=None)


@contextmanager
def scoped(variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def as_prefix(scope: str) -> str:
    """A scope's name with its closing `/`, unless it is the outermost."""
    return scope and scope.removesuffix(SEPARATOR) + SEPARATOR


def CurrentNameScope() -> str:
    """The prefix that blob names given as strings now get, such as `"gpu_0/"`."""
    return _name_scope.get()


@contextmanager
def NameScope(prefix: str, reset: bool = False) -> Iterator[None]:
    """Put `prefix/` before blob names given as strings. `reset` drops the enclosing scopes."""
    if not isinstance(prefix, str):
        raise TypeError(f"A name scope is a string, not {prefix!r}.")
    with scoped(
        _name_scope, ("" if reset else CurrentNameScope()) + (prefix and prefix + SEPARATOR)
    ):
        yield


def EmptyNameScope() -> AbstractContextManager[None]:
    """Leave all name scopes for a while."""
    return NameScope("", reset=True)


def ScopedName(name: str | bytes) -> str:
    """`name` inside the current name scope."""
    return CurrentNameScope() + (name.decode() if isinstance(name, bytes) else name)


def DeviceOption(
    device_type: int,
    device_id: int = 0,
    random_seed: int | None = None,
    node_name: str | None = None,
    numa_node_id: int | None = None,
    extra_info: Sequence[str] | None = None,
    *,
    cuda_gpu_id: int | None = None,
) -> caffe2_pb2.DeviceOption:
    """A device, of type `caffe2_pb2.CPU` or `CUDA`. `cuda_gpu_id` is `device_id`'s old name."""
    if cuda_gpu_id is not None and device_id not in (0, cuda_gpu_id):
        raise ValueError("cuda_gpu_id is the old name of device_id, so give only one of them.")
    return caffe2_pb2.DeviceOption(
        device_type=device_type,
        device_id=cuda_gpu_id or device_id,
        random_seed=random_seed,
        node_name=node_name,
        numa_node_id=numa_node_id,
        extra_info=extra_info,
    )


def CurrentDeviceScope() -> caffe2_pb2.DeviceOption | None:
    """The device that new operators and fed blobs now go to, if one was chosen."""
    return _device_scope.get()


@contextmanager
def DeviceScope(
    scope: caffe2_pb2.DeviceOption | None, node_name: str | None = None
) -> Iterator[None]:
    """Put new operators and fed blobs on a device.

    It inherits the `node_name` of the scope around it, and adds to its `extra_info`.
    """
    if not isinstance(scope, caffe2_pb2.DeviceOption | None):
        raise TypeError(f"A device scope takes a core.DeviceOption(...), not {scope!r}.")
    option, outer = caffe2_pb2.DeviceOption(node_name=node_name), CurrentDeviceScope()
    if scope is not None:
        option.MergeFrom(scope)
    if outer is not None:
        if outer.HasField("node_name") and not option.HasField("node_name"):
            option.node_name = outer.node_name
        option.extra_info[:] = sorted([*option.extra_info, *outer.extra_info])
    with scoped(_device_scope, option):
        yield


def EmptyDeviceScope() -> AbstractContextManager[None]:
    """Leave all device scopes for a while."""
    return scoped(_device_scope, None)
