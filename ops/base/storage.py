"""Half storage: the type in which a net's layers store their results, and how they compute."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from brew.errors import BrewError
from brew.ops.base.operator import Operator
from brew.ops.base.spec import HALF_TYPES, type_name
from brew.proto.arguments import set_arguments
from brew.proto.caffe2_pb2 import NetDef

_TYPES = {type_name(dtype): dtype for dtype in (torch.float32, *HALF_TYPES)}


def _half_type(storage: Any) -> torch.dtype | None:
    # torch's and numpy's own types are as good as their names.
    name = str(getattr(storage, "__name__", storage)).removeprefix("torch.")
    if name not in _TYPES:
        raise BrewError(f"storage is {storage!r}, but expected 'float32', 'float16' or 'bfloat16'.")
    return _TYPES[name] if _TYPES[name] in HALF_TYPES else None


def set_storage(net: NetDef, storage: Any) -> None:
    half = _half_type(storage)
    set_arguments(net, storage=half and type_name(half))


def storage_of(net: NetDef) -> torch.dtype | None:
    """The net's half type, if it has one."""
    names = (each.s.decode(errors="replace") for each in net.arg if each.name == "storage")
    return _half_type(next(names, "float32"))


def working_types(operator: Operator, stored: Sequence[Any]) -> list[Any]:
    """The type in which `run` takes each input, given the one it is stored in, or None."""
    precision = torch.float64 if torch.float64 in stored else torch.float32
    types = list(stored)
    for slot, at in () if operator.keeps_storage else operator.input_slots:
        if at is not None and slot.kind != "shape" and types[at] and types[at].is_floating_point:
            types[at] = precision
    return types


def kernel_arguments(operator: Operator, inputs: Sequence[Any], widen: bool = True) -> list[Any]:
    """One for each parameter of `run`: on the operator's device, and in its working type."""
    types = [blob.dtype if isinstance(blob, Tensor) else None for blob in inputs]
    types = working_types(operator, types) if widen else types
    arguments = []
    for slot, at in operator.input_slots:
        blob, dtype = (None, None) if at is None else (inputs[at], types[at])
        is_used = isinstance(blob, Tensor) and not slot.is_setting and slot.kind != "shape"
        if blob is not None and is_used and (blob.dtype, blob.device) != (dtype, operator.device):
            blob = blob.to(operator.device, dtype)
        arguments.append(blob)
    return arguments
