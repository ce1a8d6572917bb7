"""Caffe2's savers of memory, which rename blobs so that they share it.

Here the plan decides which memory is reused, so each function returns an equal copy of the net.
To let it drop blobs, pass `keep=[...]` to `workspace.CreateNet`.
"""

from collections.abc import Iterable
from enum import Enum
from typing import Any, NamedTuple

from brew.graph.blob import Blob
from brew.graph.net import definition_of
from brew.proto.caffe2_pb2 import NetDef
from brew.runtime.current import current_workspace
from brew.runtime.store import AnyNet, as_net

__all__ = [
    "AssignmentAlgorithm",
    "Optimization",
    "blob_nbytes",
    "collect_blob_sizes",
    "optimize_inference_fast",
    "optimize_inference_for_dag",
    "optimize_interference",
    "release_blobs_when_used",
    "share_grad_blobs",
]


class AssignmentAlgorithm(Enum):
    """Accepted by `optimize_interference`."""

    GREEDY = 0
    DYNAMIC_PROGRAMMING = 1


class Optimization(NamedTuple):
    """A net, and the blobs that were renamed in it: none."""

    net: NetDef
    assignments: list[Any]
    blob_assignments: dict[str, str]


def _copy(net: AnyNet) -> NetDef:
    copy = NetDef()
    copy.CopyFrom(definition_of(as_net(net)))
    return copy


def share_grad_blobs(
    net: AnyNet,
    losses: Iterable[Blob],
    param_grads: Iterable[Blob],
    namescope: str,
    dont_share_blobs: Iterable[Blob] | None = None,
    share_activations: bool = False,
    blob_shapes: Any = None,
) -> NetDef:
    """An equal copy of a net that trains."""
    return _copy(net)


def optimize_inference_for_dag(
    net: AnyNet, input_blobs: Iterable[Blob], namescope: str = ""
) -> NetDef:
    """An equal copy of a net that predicts."""
    return _copy(net)


def optimize_inference_fast(net: AnyNet, static_blobs: Iterable[Blob]) -> NetDef:
    """An equal copy of a net that predicts."""
    return _copy(net)


def optimize_interference(
    net: AnyNet,
    static_blobs: Iterable[Blob],
    ordering_function: Any = None,
    blob_sizes: Any = None,
    algo: AssignmentAlgorithm = AssignmentAlgorithm.GREEDY,
) -> Optimization:
    """An equal copy of a net, in an `Optimization`."""
    return Optimization(_copy(net), [], {})


def release_blobs_when_used(
    netproto: AnyNet, dont_free_blobs: Iterable[Blob], selector_fun: Any = None
) -> NetDef:
    """An equal copy of a net."""
    return _copy(netproto)


def blob_nbytes(blob: Blob) -> int:
    """The size of a tensor in the workspace, or 0 for any other name."""
    workspace = current_workspace()
    return getattr(workspace.read(str(blob)), "nbytes", 0) if workspace.has_value(str(blob)) else 0


def collect_blob_sizes(net: AnyNet) -> dict[str, int]:
    """`blob_nbytes` of each blob of a net."""
    operators = definition_of(as_net(net)).op
    names = dict.fromkeys(name for op in operators for name in (*op.input, *op.output))
    return {name: blob_nbytes(name) for name in names}
