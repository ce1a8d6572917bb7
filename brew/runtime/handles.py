"""Workspaces, blobs and nets as objects: `workspace.C.Workspace`, and what it hands out."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from brew.errors import BlobError
from brew.graph import steps
from brew.graph.blob import Blob as BlobName
from brew.graph.blob import blob_name
from brew.ops.base.operator import CPU
from brew.plan.devices import feeding_device
from brew.proto.caffe2_pb2 import DeviceOption, OperatorDef, PlanDef
from brew.proto.tensors import NUMPY_DTYPES, Array
from brew.runtime import store
from brew.runtime.current import current_workspace
from brew.runtime.executor import Executor
from brew.runtime.steps import run_plan


class TensorCPU:
    """A blob's tensor as a numpy array. It is what a `Python` operator's function is given."""

    def __init__(self, workspace: store.Workspace, name: str, device: torch.device = CPU) -> None:
        self._workspace, self._name, self._device = workspace, name, device
        self._array: Any = None

    @property
    def data(self) -> Array:
        """The elements. What a `Python` operator writes into an output's is stored when it ends."""
        if self._array is None:
            known = self._workspace.has_value(self._name)
            self._array = self._workspace.fetch(self._name) if known else np.zeros(0, np.float32)
        return self._array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.data.shape

    def fetch(self) -> Array:
        """A copy of the elements."""
        return self.data.copy()

    def feed(self, array: Any) -> None:
        """Replace the tensor with a copy of an array."""
        self._workspace.feed(self._name, array, self._device)
        self._array = None

    def reshape(self, dims: Iterable[int]) -> None:
        """Give it a shape. The elements stay if there are as many, and are zeros otherwise."""
        shape, old = tuple(map(int, dims)), self.data
        self.feed(old.reshape(shape) if old.size == np.prod(shape) else np.zeros(shape, old.dtype))

    def init(self, dims: Iterable[int], caffe_type: int) -> None:
        """Make it zeros of a shape and a `core.DataType`."""
        dtype = next((each for key, each in NUMPY_DTYPES.items() if key == caffe_type), None)
        if dtype is None:
            raise BlobError(f"Cannot make {self._name!r}: {caffe_type} is no numeric DataType.")
        self.feed(np.zeros(tuple(map(int, dims)), dtype))

    def _store(self) -> None:
        if self._array is not None or not self._workspace.has_value(self._name):
            self.feed(self.data)


class Blob:
    """One blob of a `Workspace`."""

    def __init__(self, workspace: store.Workspace, name: str) -> None:
        self._workspace, self._name = workspace, name

    def feed(self, arg: Any, device_option: DeviceOption | None = None) -> bool:
        """Like `workspace.FeedBlob`."""
        self._workspace.feed(self._name, arg, feeding_device(device_option))
        return True

    def fetch(self) -> Any:
        """Like `workspace.FetchBlob`."""
        return self._workspace.fetch(self._name)

    def serialize(self, name: str) -> bytes:
        """Like `workspace.SerializeBlob`, under the name that is given."""
        return self._workspace.serialized(self._name, name)

    def deserialize(self, serialized: bytes) -> None:
        """Like `workspace.DeserializeBlob`."""
        self._workspace.deserialize(self._name, serialized, feeding_device(None))

    def is_tensor(self) -> bool:
        """Whether it holds a tensor."""
        return self._workspace.has_value(self._name) and isinstance(
            self._workspace.read(self._name), torch.Tensor | np.ndarray
        )

    def tensor(self) -> TensorCPU:
        """Its tensor."""
        return TensorCPU(self._workspace, self._name)


class Net:
    """A net that was created in a `Workspace`."""

    def __init__(self, workspace: store.Workspace, executor: Executor) -> None:
        self._workspace, self._executor = workspace, executor

    def run(self) -> None:
        """Run it once."""
        self._workspace.run_created(self._executor)


class _Current:
    def __get__(self, instance: object, owner: type) -> "Workspace":
        return handle_of(current_workspace())


class Workspace:
    """A workspace that has no name. One with a parent reads and updates that one's blobs too.

    Attributes:
        current: The workspace that the functions of `workspace` now act on.
    """

    current = _Current()

    def __init__(self, parent: "Workspace | None" = None) -> None:
        self._store: store.Workspace = (
            store.Workspace() if parent is None else parent._store.child()
        )

    @property
    def blobs(self) -> dict[str, Blob]:
        return {name: Blob(self._store, name) for name in list(self._store.blobs)}

    @property
    def nets(self) -> dict[str, Net]:
        return {name: Net(self._store, net) for name, net in self._store.nets.items()}

    def create_blob(self, name: BlobName) -> Blob:
        """The blob of that name, which has no value if it is new."""
        self._store.create_blob(blob_name(name))
        return Blob(self._store, blob_name(name))

    def has_blob(self, name: BlobName) -> bool:
        """Whether there is a blob of that name."""
        return blob_name(name) in self._store.blobs

    def remove_blob(self, name: BlobName) -> bool:
        """Forget a blob. False if there was none."""
        return self._store.blobs.pop(blob_name(name), None) is not None

    def feed_blob(
        self, name: BlobName, arr: Any, device_option: DeviceOption | None = None
    ) -> bool:
        """Like `workspace.FeedBlob`."""
        return Blob(self._store, blob_name(name)).feed(arr, device_option)

    def fetch_blob(self, name: BlobName) -> Any:
        """Like `workspace.FetchBlob`."""
        return self._store.fetch(blob_name(name))

    def create_net(self, net: store.AnyNet, overwrite: bool = False) -> Net:
        """Like `workspace.CreateNet`."""
        return Net(self._store, self._store.create_net(net, overwrite))

    def run(self, obj: Any) -> None:
        """Run an operator, a net, a step or a plan once."""
        if isinstance(obj, OperatorDef):
            self._store.run_operator(obj)
        elif isinstance(obj, steps.Plan | steps.ExecutionStep | PlanDef):
            run_plan(self._store, obj)
        else:
            self._store.run_once(obj)


def handle_of(workspace: store.Workspace) -> Workspace:
    handle = Workspace()
    handle._store = workspace
    return handle
