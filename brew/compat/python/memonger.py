"""Caffe2's savers of memory, which rename blobs so that they share it.

Here the plan decides which memory is reused, and no blob is renamed. Each function returns a copy
of the net that lists the blobs which Caffe2 would overwrite, and the plan does not keep those.
"""

import functools
from collections.abc import Callable, Iterable
from enum import Enum
from typing import Any, NamedTuple

from brew.graph.blob import Blob, BlobOrBlobs, blob_names, one_or_more
from brew.graph.net import definition_of
from brew.graph.rewrite import unread_outputs
from brew.graph.scope import as_prefix
from brew.graph.unfetched import give_up
from brew.proto.caffe2_pb2 import NetDef
from brew.runtime.costs import blob_bytes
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


def _giving_up(
    net: AnyNet, is_shared: Callable[[str], bool], static: Iterable[Blob] | None = None
) -> NetDef:
    """What nothing in the net reads stays, since it can only be there to be fetched."""
    copy = NetDef()
    copy.CopyFrom(definition_of(as_net(net)))
    kept = {*unread_outputs(copy), *blob_names(static or ())}
    written = (name for op in copy.op for name in op.output)
    give_up(copy, (name for name in written if name not in kept and is_shared(name)))
    return copy


def _is_in(namescope: str, name: str) -> bool:
    return name.startswith((as_prefix(namescope), f"_{as_prefix(namescope)}"))


def share_grad_blobs(
    net: AnyNet,
    losses: Iterable[Blob],
    param_grads: Iterable[BlobOrBlobs],
    namescope: str,
    dont_share_blobs: Iterable[Blob] | None = None,
    share_activations: bool = False,
    blob_shapes: Any = None,
) -> NetDef:
    """Give up the gradients in a name scope, but for those of the parameters.

    `share_activations` has no effect. Caffe2 then only puts gradients over the activations that
    they are the last to read, and scripts still fetch those for their shapes.
    """
    grads = (blob for grad in param_grads for blob in one_or_more(grad))
    return _giving_up(
        net,
        lambda name: "_grad" in name and _is_in(namescope, name),
        [*losses, *grads, *(dont_share_blobs or ())],
    )


def optimize_inference_for_dag(
    net: AnyNet, input_blobs: Iterable[Blob], namescope: str = ""
) -> NetDef:
    """Give up all blobs in a name scope but the net's results."""
    return _giving_up(net, functools.partial(_is_in, namescope))


def optimize_inference_fast(net: AnyNet, static_blobs: Iterable[Blob]) -> NetDef:
    """Give up all blobs but `static_blobs` and the net's results."""
    return _giving_up(net, lambda _: True, static_blobs)


def optimize_interference(
    net: AnyNet,
    static_blobs: Iterable[Blob],
    ordering_function: Any = None,
    blob_sizes: Any = None,
    algo: AssignmentAlgorithm = AssignmentAlgorithm.GREEDY,
) -> Optimization:
    """`optimize_inference_fast`, in an `Optimization`."""
    return Optimization(optimize_inference_fast(net, static_blobs), [], {})


def release_blobs_when_used(
    netproto: AnyNet, dont_free_blobs: Iterable[Blob], selector_fun: Any = None
) -> NetDef:
    """`optimize_inference_fast` for the blobs whose names `selector_fun` accepts."""
    return _giving_up(netproto, selector_fun or (lambda _: True), dont_free_blobs)


def blob_nbytes(blob: Blob) -> int:
    """The size of a tensor in the workspace, or 0 for any other name."""
    workspace = current_workspace()
    return blob_bytes(workspace, str(blob)) if str(blob) in workspace.blobs else 0


def collect_blob_sizes(net: AnyNet) -> dict[str, int]:
    """`blob_nbytes` of each blob of a net."""
    operators = definition_of(as_net(net)).op
    names = dict.fromkeys(name for op in operators for name in (*op.input, *op.output))
    return {name: blob_nbytes(name) for name in names}
