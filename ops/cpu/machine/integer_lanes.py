"""Vectors whose lanes hold integers: the bit masks and the positions of max pooling."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from brew.ops.cpu.machine.vector import (
    FLOATS,
    INDEX,
    INT32,
    INTS,
    LANES,
    VECTOR,
    ZEROS,
    Emitter,
    instruction,
)


def _spread(emit: Emitter, integer: Any) -> Any:
    return emit.spread(emit.builder.trunc(integer, INT32))


@instruction(VECTOR, types.int64)
def spread_integer(emit: Emitter, integer: Any) -> Any:
    return emit.builder.bitcast(_spread(emit, integer), FLOATS)


@instruction(VECTOR, VECTOR, VECTOR)
def larger(emit: Emitter, value: Any, best: Any) -> Any:
    """A NaN counts as the largest, so that it spreads."""
    builder = emit.builder
    wins = builder.or_(
        builder.fcmp_ordered(">", value, best), builder.fcmp_unordered("uno", value, value)
    )
    return builder.select(wins, value, best)


@instruction(VECTOR, VECTOR, VECTOR, VECTOR, VECTOR)
def if_maximum(emit: Emitter, value: Any, best: Any, yes: Any, no: Any) -> Any:
    builder = emit.builder
    holds = builder.or_(
        builder.fcmp_ordered("==", value, best), builder.fcmp_unordered("uno", value, value)
    )
    return builder.select(holds, yes, no)


@instruction(VECTOR, VECTOR, types.int64)
def with_bit(emit: Emitter, bits: Any, bit: Any) -> Any:
    builder = emit.builder
    return builder.bitcast(builder.or_(builder.bitcast(bits, INTS), _spread(emit, bit)), FLOATS)


def _for_width(emit: Emitter, address: Any, width: Any, access: Callable[[Any], object]) -> None:
    builder = emit.builder
    for size in (1, 2, 4):
        with builder.if_then(builder.icmp_signed("==", width, INDEX(size))):
            access(
                builder.inttoptr(address, ir.VectorType(ir.IntType(8 * size), LANES).as_pointer())
            )


@instruction(types.void, types.int64, types.int64, VECTOR)
def store_bits(emit: Emitter, address: Any, width: Any, bits: Any) -> None:
    """A whole vector, in `width` bytes a lane."""
    builder = emit.builder
    words = builder.bitcast(bits, INTS)
    _for_width(
        emit,
        address,
        width,
        lambda at: builder.store(builder.trunc(words, at.type.pointee), at, align=1),
    )


@instruction(VECTOR, types.int64, types.int64, types.int64, VECTOR)
def where_bit(emit: Emitter, address: Any, width: Any, bit: Any, values: Any) -> Any:
    """`values` in the lanes whose stored mask has the bit, and zero in the others."""
    builder = emit.builder
    words = cgutils.alloca_once_value(builder, INTS(None))
    _for_width(
        emit,
        address,
        width,
        lambda at: builder.store(builder.zext(builder.load(at, align=1), INTS), words),
    )
    is_set = builder.icmp_unsigned(
        "!=", builder.and_(builder.load(words), _spread(emit, bit)), INTS(None)
    )
    return builder.select(is_set, values, ZEROS)
