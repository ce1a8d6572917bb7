"""Feeding blobs, running nets and fetching results."""

import time
from collections.abc import Iterable, Iterator, MutableMapping, Sequence
from typing import Any

import torch

from brew import _c as C
from brew.errors import BlobError, BrewError, warn
from brew.graph.blob import Blob, blob_name
from brew.graph.net import Net
from brew.graph.scope import CurrentNameScope as GetNameScope
from brew.ops.base.operator import registered_operators
from brew.ops.base.reading import Unavailable
from brew.ops.base.spec import Spec
from brew.plan.devices import (
    GetCUDAVersion,
    GetCuDNNVersion,
    GetGpuPeerAccessPattern,
    NumCudaDevices,
    feeding_device,
)
from brew.proto import caffe2_pb2
from brew.proto.caffe2_pb2 import PROTO_CUDA, DeviceOption, NetDef, OperatorDef
from brew.runtime import python_operator  # noqa: F401  (registers it)
from brew.runtime.costs import GetOperatorCost, blob_bytes
from brew.runtime.current import (
    CurrentWorkspace,
    ResetWorkspace,
    RootFolder,
    SwitchWorkspace,
    WorkspaceGuard,
    Workspaces,
    current_workspace,
)
from brew.runtime.immediate import (
    FeedImmediate,
    FetchImmediate,
    ImmediateBlobs,
    IsImmediate,
    RunOperatorImmediate,
    StartImmediate,
    StopImmediate,
)
from brew.runtime.profiling import BenchmarkNet
from brew.runtime.serving.predictor import Predictor
from brew.runtime.shapes import InferShapesAndTypes
from brew.runtime.steps import AnyPlan, BackgroundPlan, run_plan
from brew.runtime.store import AnyNet, net_name

__all__ = [
    "BenchmarkNet",
    "BenchmarkNetOnce",
    "Blobs",
    "C",
    "CreateBlob",
    "CreateNet",
    "CurrentWorkspace",
    "DeserializeBlob",
    "FeedBlob",
    "FeedImmediate",
    "FetchBlob",
    "FetchBlobs",
    "FetchImmediate",
    "FetchTensor",
    "FetchTorch",
    "GetBlobSizeBytes",
    "GetCUDAVersion",
    "GetCuDNNVersion",
    "GetGpuPeerAccessPattern",
    "GetNameScope",
    "GetNetName",
    "GetOperatorCost",
    "GlobalInit",
    "GpuDeviceType",
    "HasBlob",
    "ImmediateBlobs",
    "InferShapesAndTypes",
    "IsImmediate",
    "Nets",
    "NumCudaDevices",
    "NumGpuDevices",
    "Predictor",
    "RegisteredOperators",
    "ResetBlob",
    "ResetWorkspace",
    "RootFolder",
    "RunNet",
    "RunNetOnce",
    "RunOperatorImmediate",
    "RunOperatorMultiple",
    "RunOperatorOnce",
    "RunOperatorsOnce",
    "RunPlan",
    "RunPlanInBackground",
    "SerializeBlob",
    "StartImmediate",
    "StopImmediate",
    "StringifyBlobName",
    "StringifyNetName",
    "StringifyProto",
    "SwitchWorkspace",
    "WorkspaceGuard",
    "Workspaces",
    "blobs",
    "caffe2_pb2",
    "has_cuda_support",
    "has_gpu_support",
    "has_hip_support",
]

GpuDeviceType = PROTO_CUDA
NumGpuDevices = NumCudaDevices
has_gpu_support = has_cuda_support = NumCudaDevices() > 0
# torch presents a ROCm device as a CUDA one.
has_hip_support = False


class _Valueless(str):
    """A name from `Blobs`. Scripts fetch all of those, and that is no mistake."""

    def __str__(self) -> str:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (self[:],)


def GlobalInit(args: Sequence[str]) -> None:
    """Accepted for Caffe2's sake. Its flags set the logging and allocators of its C++ library."""


def FeedBlob(name: Blob, arr: Any, device_option: DeviceOption | None = None) -> bool:
    """Copy an array, a torch tensor, a `TensorProto` or a string into the workspace.

    It goes to `device_option`, or else to the device scope. Name scopes do not apply.
    """
    current_workspace().feed(blob_name(name), arr, feeding_device(device_option))
    return True


def FetchBlob(name: Blob) -> Any:
    """A copy of a blob as a numpy array, which later runs do not change."""
    workspace = current_workspace()
    if type(name) is _Valueless and isinstance(blob := workspace.blobs.get(name), Unavailable):
        return f"{name}, which {blob.reason}".encode()
    return workspace.fetch(blob_name(name))


def FetchTensor(name: Blob, *, copy: bool = True) -> torch.Tensor:
    """A blob as a torch tensor, in its own type and on its own device.

    With `copy=False` it is the blob's own memory: read it before the next run, which may
    overwrite it, and change it only through `FeedBlob`.
    """
    blob = current_workspace().read(blob_name(name))
    if not isinstance(blob, torch.Tensor):
        raise BlobError(f"Blob {str(name)!r} is {Spec.of(blob)}, which torch cannot hold.")
    return blob.clone(memory_format=torch.contiguous_format) if copy else blob.detach()


def FetchTorch(name: Blob) -> torch.Tensor:
    """A blob's own memory as a torch tensor, as in Caffe2: writing to it changes the blob.

    After a run that writes the blob, fetch it again.
    """
    return FetchTensor(name, copy=False)


def FetchBlobs(names: Iterable[Blob]) -> list[Any]:
    """Copies of several blobs."""
    return [FetchBlob(name) for name in names]


def CreateBlob(name: Blob) -> bool:
    """Reserve a blob's name, without giving it a value."""
    current_workspace().create_blob(blob_name(name))
    return True


def ResetBlob(name: Blob) -> None:
    """Free a blob's value, and keep its name."""
    current_workspace().blobs.pop(blob_name(name), None)
    CreateBlob(name)


def SerializeBlob(name: Blob) -> bytes:
    """A tensor or a string as the bytes of a `BlobProto`."""
    return current_workspace().serialized(blob_name(name), blob_name(name))


def DeserializeBlob(name: Blob, serialized: bytes) -> None:
    """Feed what `SerializeBlob` gave."""
    current_workspace().deserialize(blob_name(name), serialized, feeding_device(None))


def GetBlobSizeBytes(name: Blob) -> int:
    """The bytes of a tensor's elements, or 0 for a blob that holds no tensor."""
    return blob_bytes(current_workspace(), blob_name(name))


def GetNetName(net: Net | NetDef | str) -> str:
    """A net's name. A name stays as it is."""
    return net_name(net)


def StringifyProto(obj: Any) -> str | bytes:
    """The bytes of a message, or of a net's or a plan's. Text and bytes stay as they are."""
    if isinstance(obj, str | bytes):
        return obj
    return (obj.Proto() if hasattr(obj, "Proto") else obj).SerializeToString()


StringifyBlobName, StringifyNetName = blob_name, GetNetName


def BenchmarkNetOnce(name: Net | NetDef | str) -> float:
    """The milliseconds of one run of a created net."""
    start = time.perf_counter()
    RunNet(name)
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return 1000 * (time.perf_counter() - start)


def HasBlob(name: Blob) -> bool:
    """Whether the workspace has a blob of this name."""
    return blob_name(name) in current_workspace().blobs


def Blobs() -> list[str]:
    """The names of all blobs that nets keep. One that has no value yet fetches as a description."""
    return [
        _Valueless(name) if isinstance(blob, Unavailable) else name
        for name, blob in sorted(current_workspace().blobs.items())
        if not isinstance(blob, Unavailable) or blob.is_listed
    ]


def Nets() -> list[str]:
    """The names of all created nets."""
    return sorted(current_workspace().nets)


def RegisteredOperators() -> list[str]:
    """The names of all operators."""
    return registered_operators()


def CreateNet(
    net: AnyNet,
    overwrite: bool = False,
    input_blobs: Iterable[Blob] | None = None,
    *,
    keep: Blob | Iterable[Blob] | None = None,
    interpret: bool = False,
    finite: Blob | Iterable[Blob] = (),
) -> bool:
    """Prepare a net to be run many times. Later edits to the net need another `CreateNet`.

    Args:
        net: A `Net`, a `NetDef` or its bytes.
        overwrite: Replace a created net of the same name.
        input_blobs: Blobs to create first, without values.
        keep: The only blobs that will be fetched, so that the others need not be computed or
            stored. Parameters, other state and external outputs are always kept.
        interpret: Use the plain interpreter and not the plan, to check one against the other.
        finite: Blobs such as the loss. If one holds a NaN or an infinity, the run stops there,
            before any update, and the error says which operator or input it came from.
    """
    for name in input_blobs or ():
        CreateBlob(name)
    current_workspace().create_net(net, overwrite, keep, planned=not interpret, finite=finite)
    return True


def RunNet(name: Net | NetDef | str, num_iter: int = 1, allow_fail: bool = False) -> bool:
    """Run a created net `num_iter` times. With `allow_fail`, an error warns and gives False."""
    workspace = current_workspace()
    executor = workspace.created_net(name)
    try:
        for _ in range(num_iter):
            workspace.run_created(executor)
    except BrewError as error:
        if not allow_fail:
            raise
        warn(str(error))
        return False
    return True


def RunNetOnce(net: AnyNet) -> bool:
    """Run a net once with the plain interpreter, as suits `model.param_init_net`."""
    current_workspace().run_once(net)
    return True


def RunOperatorOnce(operator: OperatorDef) -> bool:
    """Run one operator from `core.CreateOperator`."""
    return RunOperatorsOnce([operator])


def RunOperatorsOnce(operators: Iterable[OperatorDef]) -> bool:
    """Run operators from `core.CreateOperator`, in order."""
    for definition in operators:
        current_workspace().run_operator(definition)
    return True


def RunOperatorMultiple(operator: OperatorDef, num_runs: int) -> bool:
    """Run one operator several times."""
    return RunOperatorsOnce([operator] * num_runs)


def RunPlan(plan_or_step: AnyPlan) -> bool:
    """Run a `core.Plan`, or one execution step."""
    run_plan(current_workspace(), plan_or_step)
    return True


def RunPlanInBackground(plan_or_step: AnyPlan) -> BackgroundPlan:
    """Start `RunPlan` on another thread. The result has `is_done()` and `is_succeeded()`."""
    return BackgroundPlan(current_workspace(), plan_or_step)


class _Blobs(MutableMapping[Blob, Any]):
    """The current workspace as a dictionary: reading fetches, and assigning feeds."""

    def __getitem__(self, name: Blob) -> Any:
        return FetchBlob(name)

    def __setitem__(self, name: Blob, value: Any) -> None:
        FeedBlob(name, value)

    def __delitem__(self, name: Blob) -> None:
        del current_workspace().blobs[blob_name(name)]

    def __contains__(self, name: Any) -> bool:
        return HasBlob(name)

    def __iter__(self) -> Iterator[str]:
        return iter(Blobs())

    def __len__(self) -> int:
        return len(Blobs())

    def get(self, name: Blob, default: Any = None) -> Any:
        return FetchBlob(name) if HasBlob(name) else default


blobs = _Blobs()
