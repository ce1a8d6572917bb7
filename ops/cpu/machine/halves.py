"""The half types, which exist only in memory: a vector is widened as it is loaded."""

import platform
from typing import Any

import torch
from llvmlite import ir
from numba import types

from brew.ops.cpu.machine.vector import HAS_AVX2, VECTOR, Emitter, instruction

# A kernel knows a type of float by its place here.
STORAGES = (torch.float32, torch.float16, torch.bfloat16)
FLOAT32, FLOAT16, BFLOAT16 = range(3)
# Without an instruction for it, LLVM would call a library that is not there. AVX2 comes with one.
HAS_HALVES = HAS_AVX2 or platform.machine() in ("aarch64", "arm64")

SHORT = ir.IntType(16)


def widened(emit: Emitter, bits: Any, storage: int) -> Any:
    builder, ints = emit.builder, emit.all_of
    if storage == FLOAT16:
        return builder.fpext(builder.bitcast(bits, emit.vector_of(ir.HalfType())), emit.floats)
    upper = builder.shl(builder.zext(bits, emit.integers), ints(16))
    return builder.bitcast(upper, emit.floats)


def narrowed(emit: Emitter, x: Any, storage: int) -> Any:
    """The bits of the nearest value, or of the even one at a tie."""
    builder, shorts, ints = emit.builder, emit.vector_of(SHORT), emit.all_of
    if storage == FLOAT16:
        return builder.bitcast(builder.fptrunc(x, emit.vector_of(ir.HalfType())), shorts)
    bits = builder.bitcast(x, emit.integers)
    odd = builder.and_(builder.lshr(bits, ints(16)), ints(1))
    upper = builder.lshr(builder.add(builder.add(bits, ints(0x7FFF)), odd), ints(16))
    # The carry could turn a NaN into an infinity or a zero.
    is_nan = builder.fcmp_unordered("!=", x, x)
    return builder.trunc(builder.select(is_nan, ints(0x7FC0), upper), shorts)


def load_as(emit: Emitter, storage: int, address: Any, mask: Any = None) -> Any:
    if storage == FLOAT32:
        return emit.load(emit.pointer(address), mask)
    return widened(emit, emit.load(emit.pointer(address), mask, SHORT), storage)


def spread_as(emit: Emitter, storage: int, address: Any) -> Any:
    """One element, in every lane."""
    if storage == FLOAT32:
        return emit.spread(emit.builder.load(emit.pointer(address)))
    bits = emit.builder.load(emit.builder.inttoptr(address, SHORT.as_pointer()))
    return widened(emit, emit.spread(bits), storage)


def store_as(emit: Emitter, storage: int, x: Any, address: Any, mask: Any = None) -> None:
    emit.store(x if storage == FLOAT32 else narrowed(emit, x, storage), emit.pointer(address), mask)


def _for_each(emit: Emitter, storage: Any, body: Any) -> None:
    """Emit `body` for each type that this processor can load."""
    builder = emit.builder
    switch = builder.switch(storage, done := builder.append_basic_block())
    for each in range(len(STORAGES) if HAS_HALVES else 1):
        builder.position_at_end(block := builder.append_basic_block())
        switch.add_case(each, block)
        body(each)
        builder.branch(done)
    builder.position_at_end(done)


@instruction(VECTOR, types.int64, types.int64, types.int64)
def load_stored(emit: Emitter, storage: Any, address: Any, index: Any) -> Any:
    """The whole vector that begins with element `index` of an array."""
    builder, result = emit.builder, emit.variable(emit.floats)

    def body(each: int) -> None:
        offset = builder.mul(index, index.type(STORAGES[each].itemsize))
        builder.store(load_as(emit, each, builder.add(address, offset)), result)

    _for_each(emit, storage, body)
    return builder.load(result)


@instruction(types.void, types.int64, types.int64, types.int64, VECTOR)
def store_stored(emit: Emitter, storage: Any, address: Any, index: Any, x: Any) -> None:
    def body(each: int) -> None:
        offset = emit.builder.mul(index, index.type(STORAGES[each].itemsize))
        store_as(emit, each, x, emit.builder.add(address, offset))

    _for_each(emit, storage, body)
