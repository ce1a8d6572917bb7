"""Immediate mode: each operator also runs as it is created, in a workspace kept for that."""

from typing import Any

from brew.graph.blob import Blob, blob_name
from brew.graph.operators import on_creation
from brew.plan.devices import feeding_device
from brew.proto.caffe2_pb2 import DeviceOption, OperatorDef
from brew.runtime.current import forget_workspace, named_workspace

_WORKSPACE = "_CAFFE2_IMMEDIATE"


def IsImmediate() -> bool:
    """Whether immediate mode is on."""
    return RunOperatorImmediate in on_creation


def StartImmediate(i_know: bool = False) -> None:
    """Turn immediate mode on, with an empty workspace. `i_know` is accepted for Caffe2's sake."""
    StopImmediate()
    on_creation.append(RunOperatorImmediate)


def StopImmediate() -> None:
    """Turn immediate mode off, and forget its blobs."""
    if IsImmediate():
        on_creation.remove(RunOperatorImmediate)
    forget_workspace(_WORKSPACE)


def RunOperatorImmediate(op: OperatorDef) -> None:
    """Run an operator in the immediate workspace."""
    named_workspace(_WORKSPACE).run_operator(op)


def ImmediateBlobs() -> list[str]:
    """The names of the immediate workspace's blobs."""
    return sorted(named_workspace(_WORKSPACE).blobs)


def FeedImmediate(name: Blob, arr: Any, device_option: DeviceOption | None = None) -> bool:
    """`FeedBlob`, into the immediate workspace."""
    named_workspace(_WORKSPACE).feed(blob_name(name), arr, feeding_device(device_option))
    return True


def FetchImmediate(name: Blob) -> Any:
    """`FetchBlob`, from the immediate workspace."""
    return named_workspace(_WORKSPACE).fetch(blob_name(name))
