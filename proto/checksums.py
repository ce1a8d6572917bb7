"""Checksums of exported weights. They are operators' arguments, which Caffe2 passes over.

A fill has `checksum`. A `Load` has `checksums`, each a stored name, `=` and a number.
"""

import zlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch

from brew.errors import FileFormatError
from brew.proto.arguments import set_arguments
from brew.proto.caffe2_pb2 import NetDef
from brew.proto.nets import all_nets
from brew.proto.tensors import Array

# Values are converted this many at a time, so that a large tensor is never copied whole.
_BLOCK = 2**20


def checksum_of(*arrays: Array) -> int:
    """The CRC-32 of the values alone, which no way of writing them down changes."""
    crc = 0
    for flat in (array.reshape(-1) for array in arrays):
        for begin in range(0, flat.size, _BLOCK):
            crc = zlib.crc32(_as_bytes(flat[begin : begin + _BLOCK]), crc)
    return crc


def _as_bytes(values: Array) -> bytes:
    if values.dtype == object:
        return b"".join(len(text).to_bytes(8, "little") + text for text in values)
    if values.dtype.kind != "f":
        return values.astype("<i8").tobytes()
    # Text has only one NaN.
    with np.errstate(invalid="ignore"):
        wide = values.astype("<f8")
    wide[np.isnan(wide)] = np.nan
    return wide.tobytes()


def _of_blob(blob: torch.Tensor | Array) -> int:
    if isinstance(blob, torch.Tensor):
        blob = (blob.float() if blob.dtype == torch.bfloat16 else blob).numpy(force=True)
    return checksum_of(blob)


def listed_checksums(blobs: Mapping[str, Any]) -> list[str]:
    """The argument `checksums` of a `Load` that is to find these blobs."""
    return [
        f"{name}={_of_blob(blob)}"
        for name, blob in blobs.items()
        if isinstance(blob, torch.Tensor | np.ndarray)
    ]


def check_stored(blobs: Mapping[str, Any], checksums: Iterable[str], source: str) -> None:
    """Compare those of `blobs` that `checksums` lists. They go by their names in `source`."""
    for name, _, expected in (entry.rpartition("=") for entry in checksums):
        if name in blobs:
            is_tensor = isinstance(blobs[name], torch.Tensor | np.ndarray)
            if not is_tensor or str(_of_blob(blobs[name])) != expected:
                raise changed(f"{name!r} in {source}", "checksums")


def changed(weight: str, argument: str) -> FileFormatError:
    return FileFormatError(
        f"the weight {weight} does not match its checksum: it was damaged or changed after the "
        f"export. To accept a change that was made on purpose, remove the argument {argument!r} "
        "from the operator that makes it, or call brew.proto.remove_checksums(init_net)."
    )


def remove_checksums(init_net: NetDef) -> None:
    """Edit an init net so that it accepts weights that were changed after the export."""
    for net in all_nets(init_net):
        for definition in net.op:
            if definition.type == "Load" or definition.type.startswith("GivenTensor"):
                set_arguments(definition, checksum=None, checksums=None)
