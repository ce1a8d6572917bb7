"""A net's argument `storage`: the type in which its layers store their results."""

from typing import Any

import torch

from brew.errors import BrewError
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
