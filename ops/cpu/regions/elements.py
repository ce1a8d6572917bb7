"""The types that a sweep loads and stores: those of floats, and truth values as bytes."""

from typing import Any

import torch
from llvmlite import ir

from brew.ops.cpu.machine import halves
from brew.ops.cpu.machine.vector import Emitter

STORAGES = (*halves.STORAGES, torch.bool)

_TRUTH, _BYTE = STORAGES.index(torch.bool), ir.IntType(8)


def _as_floats(emit: Emitter, octets: Any) -> Any:
    is_true = emit.builder.icmp_unsigned("!=", octets, octets.type(None))
    return emit.builder.uitofp(is_true, emit.floats)


def load_as(emit: Emitter, storage: int, address: Any, mask: Any) -> Any:
    if storage != _TRUTH:
        return halves.load_as(emit, storage, address, mask)
    return _as_floats(emit, emit.load(emit.pointer(address), mask, _BYTE))


def spread_as(emit: Emitter, storage: int, address: Any) -> Any:
    """One element, in every lane."""
    if storage != _TRUTH:
        return halves.spread_as(emit, storage, address)
    octet = emit.builder.load(emit.builder.inttoptr(address, _BYTE.as_pointer()))
    return _as_floats(emit, emit.spread(octet))


def store_as(emit: Emitter, storage: int, x: Any, address: Any, mask: Any) -> None:
    if storage != _TRUTH:
        halves.store_as(emit, storage, x, address, mask)
        return
    is_true = emit.builder.fcmp_unordered("!=", x, x.type(None))
    emit.store(emit.builder.zext(is_true, emit.vector_of(_BYTE)), emit.pointer(address), mask)
