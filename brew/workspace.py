"""Feeding blobs, running nets and fetching results."""

from collections.abc import Iterable
from typing import Any

from brew.errors import BrewError, warn
from brew.graph.blob import Blob, blob_name
from brew.graph.net import Net
from brew.graph.operators import origin_of_loose
from brew.graph.scope import CurrentDeviceScope
from brew.ops.base import CPU, registered_operators
from brew.ops.provenance import Origins
from brew.proto.caffe2_pb2 import DeviceOption, NetDef, OperatorDef
from brew.runtime.blobs import Unavailable
from brew.runtime.current import current_workspace, reset_workspace
from brew.runtime.devices import torch_device
from brew.runtime.executor import Executor
from brew.runtime.predictor import Predictor
from brew.runtime.store import AnyNet

__all__ = [
    "Blobs",
    "CreateBlob",
    "CreateNet",
    "FeedBlob",
    "FetchBlob",
    "FetchBlobs",
    "HasBlob",
    "Nets",
    "Predictor",
    "RegisteredOperators",
    "ResetWorkspace",
    "RunNet",
    "RunNetOnce",
    "RunOperatorOnce",
    "RunOperatorsOnce",
]


def FeedBlob(name: Blob, arr: Any, device_option: DeviceOption | None = None) -> bool:
    """Copy an array, a torch tensor, a `TensorProto` or a string into the workspace.

    It goes to `device_option`, or else to the device scope. Name scopes do not apply.
    """
    option = CurrentDeviceScope() if device_option is None else device_option
    current_workspace().feed(blob_name(name), arr, CPU if option is None else torch_device(option))
    return True


def FetchBlob(name: Blob) -> Any:
    """A copy of a blob as a numpy array, which later runs do not change."""
    return current_workspace().fetch(blob_name(name))


def FetchBlobs(names: Iterable[Blob]) -> list[Any]:
    """Copies of several blobs."""
    return [FetchBlob(name) for name in names]


def CreateBlob(name: Blob) -> bool:
    """Reserve a blob's name, without giving it a value."""
    empty = Unavailable("was created but never given a value. Feed it with workspace.FeedBlob.")
    current_workspace().blobs.setdefault(blob_name(name), empty)
    return True


def HasBlob(name: Blob) -> bool:
    """Whether the workspace has a blob of this name."""
    return blob_name(name) in current_workspace().blobs


def Blobs() -> list[str]:
    """The names of all blobs."""
    return sorted(current_workspace().blobs)


def Nets() -> list[str]:
    """The names of all created nets."""
    return sorted(current_workspace().nets)


def RegisteredOperators() -> list[str]:
    """The names of all operators."""
    return registered_operators()


def ResetWorkspace(root_folder: str | None = None) -> bool:
    """Forget all blobs and nets. `root_folder` is accepted for Caffe2's sake."""
    reset_workspace()
    return True


def CreateNet(
    net: AnyNet,
    overwrite: bool = False,
    input_blobs: Iterable[Blob] | None = None,
    *,
    keep: Blob | Iterable[Blob] | None = None,
    interpret: bool = False,
) -> bool:
    """Prepare a net to be run many times. Later edits to the net need another `CreateNet`.

    Args:
        net: A `Net`, a `NetDef` or its bytes.
        overwrite: Replace a created net of the same name.
        input_blobs: Blobs to create first, without values.
        keep: The only blobs that will be fetched, so that the others need not be computed or
            stored. Parameters, other state and external outputs are always kept.
        interpret: Use the plain interpreter and not the plan, to check one against the other.
    """
    for name in input_blobs or ():
        CreateBlob(name)
    current_workspace().create_net(net, overwrite, keep, planned=not interpret)
    return True


def RunNet(name: Net | NetDef | str, num_iter: int = 1, allow_fail: bool = False) -> bool:
    """Run a created net `num_iter` times. With `allow_fail`, an error warns and gives False."""
    workspace = current_workspace()
    executor = workspace.created_net(name)
    try:
        for _ in range(num_iter):
            executor.run(workspace.blobs)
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
        origins = Origins()
        origins.record(definition, origin_of_loose(definition))
        Executor(NetDef(op=[definition]), origins, {}, planned=False).run(current_workspace().blobs)
    return True
