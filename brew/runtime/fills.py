"""Blobs as the operators that fill them, which is how an init net holds parameters."""

from typing import Any

import numpy as np
import torch

from brew.errors import BlobError
from brew.ops.tensor.fill import GIVEN_FILLS
from brew.plan.blobs import from_blob
from brew.proto.arguments import set_arguments
from brew.proto.caffe2_pb2 import NetDef, OperatorDef
from brew.proto.checksums import checksum_of
from brew.proto.tensors import array_to_tensor_proto, data_type_of

_FILL_TYPES = {dtype: op_type for op_type, dtype in GIVEN_FILLS.items()}


def add_fill(net: NetDef, name: str, blob: Any, *, is_weight: bool = True) -> None:
    """Append the operators that give `name` this value and type. A weight gets a checksum."""
    if not isinstance(blob, torch.Tensor | np.ndarray):
        raise BlobError(f"Blob {name!r} is no tensor, so an init net cannot hold it.")
    array = from_blob(name, blob)
    if isinstance(blob, np.ndarray):
        op_type = "GivenTensorStringFill"
    else:
        wider = "GivenTensorFill" if blob.is_floating_point() else "GivenTensorIntFill"
        op_type = _FILL_TYPES.get(blob.dtype, wider)
    # Caffe2 reads `values`, which hold float32, and passes over `exact`.
    exact = [array] if array.dtype == np.float64 else []
    with np.errstate(over="ignore"):
        values = array.astype(np.float32) if exact else array
    set_arguments(
        net.op.add(type=op_type, output=[name]),
        shape=array.shape,
        values=values,
        exact=array_to_tensor_proto(array) if exact else None,
        checksum=checksum_of(values, *exact) if is_weight else None,
    )
    # No fill makes the narrow types.
    if array.dtype == np.float16:
        net.op.add(type="FloatToHalf", input=[name], output=[name])
    elif array.dtype.kind in "iu" and blob.dtype not in _FILL_TYPES:
        cast: OperatorDef = net.op.add(type="Cast", input=[name], output=[name])
        set_arguments(cast, to=data_type_of(array))
