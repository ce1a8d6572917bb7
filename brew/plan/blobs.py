"""What a workspace holds, and the way into and out of it.

No two blobs share memory, and no array that a user has shares memory with a blob. So a kernel
can update a blob in place without changing anything else.
"""

from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
import torch

from brew.errors import BlobError, BrewError, did_you_mean
from brew.ops.base.reading import Unavailable
from brew.ops.devices.faults import raise_pending
from brew.plan.devices import moved
from brew.proto.caffe2_pb2 import TensorProto
from brew.proto.tensors import NUMPY_DTYPES, data_type_of, string_array, tensor_proto_to_array


def not_kept(net_name: str) -> Unavailable:
    return Unavailable(
        f"was not kept by net {net_name!r}. Add it to keep=[...] in workspace.CreateNet, "
        "which also overrides memonger and optimize_gradient_memory.",
        is_listed=False,
    )


def unfinished(net_name: str) -> Unavailable:
    return Unavailable(f"has no value, because the last run of net {net_name!r} did not finish.")


def expect_listed_blobs(
    argument: str, names: Iterable[str], owner: str, known: Collection[str]
) -> None:
    if unknown := sorted(set(names).difference(known)):
        raise BlobError(
            f"{argument} lists {unknown[0]!r}, but {owner} has no such blob."
            + did_you_mean(unknown[0], known)
        )


def to_blob(name: str, value: Any, device: torch.device) -> Any:
    """A private copy of what a user feeds."""
    if isinstance(value, str | bytes):
        return value.encode() if isinstance(value, str) else value
    if isinstance(value, torch.Tensor):
        return value.detach().to(device, copy=True, memory_format=torch.contiguous_format)
    if any(map(np.ma.is_masked, value if isinstance(value, list | tuple) else [value])):
        raise BlobError(
            f"Cannot feed {name!r}. It has masked elements, and a blob has no mask. "
            "Say what stands for them, with array.filled(value)."
        )
    try:
        array = (
            tensor_proto_to_array(value) if isinstance(value, TensorProto) else np.asarray(value)
        )
        data_type = data_type_of(array)
        if data_type == TensorProto.STRING:
            return string_array(array)
    except (BrewError, ValueError) as error:
        raise BlobError(f"Cannot feed {name!r}. {error}") from None
    return moved(torch.from_numpy(np.array(array, NUMPY_DTYPES[data_type], order="C")), device)


def from_blob(name: str, blob: Any) -> Any:
    """A copy for the user to keep."""
    if isinstance(blob, torch.Tensor):
        raise_pending(blob.device)
        # numpy has no bfloat16, and float32 holds every such value exactly.
        dtype = torch.float32 if blob.dtype == torch.bfloat16 else blob.dtype
        return blob.to("cpu", dtype, copy=True, memory_format=torch.contiguous_format).numpy()
    if isinstance(blob, np.ndarray):
        return blob.copy()
    if isinstance(blob, bytes):
        return blob
    # As in Caffe2, a description: scripts fetch every blob to print it.
    return f"{name}, an internal {type(blob).__name__.lstrip('_')}".encode()
