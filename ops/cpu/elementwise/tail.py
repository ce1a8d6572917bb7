"""What follows a product, while its result is still in the registers or in the cache."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types

from brew.ops.cpu.elementwise.copy import RUN
from brew.ops.cpu.machine.launch import WORD, inline, routine, task
from brew.ops.cpu.machine.vector import (
    FLOAT,
    FLOATS,
    INDEX,
    LANES,
    Emitter,
    F,
    address_of,
    call_epilogue,
    instruction,
    integers,
)
from brew.ops.cpu.site import Site


class Epilogue(NamedTuple):
    """A generated kernel that goes over each block of a result: see `regions.epilogues`."""

    # The address of the code, and then its numbers. 0 is no epilogue.
    table: int = 0
    # The channels before the first one of `Tail.y`.
    skipped: int = 0
    # The addresses of its operands.
    a: int = 0
    b: int = 0
    c: int = 0
    d: int = 0
    e: int = 0
    f: int = 0


class Tail(NamedTuple):
    """`y = clip(x * scale + shift + residual)`, and then the epilogue. An address may be 0."""

    y: int
    # One value for each channel.
    scale: int = 0
    shift: int = 0
    # Laid out like `y`.
    residual: int = 0
    floor: float = -math.inf
    ceiling: float = math.inf
    epilogue: Epilogue = Epilogue()

    def moved(self, channels: int) -> "Tail":
        """The same from a later channel on."""
        y, scale, shift, residual = (address and address + channels * F for address in self[:4])
        then = self.epilogue
        then = then._replace(skipped=then.skipped + channels) if then.table else then
        return Tail(y, scale, shift, residual, self.floor, self.ceiling, then)

    @property
    def only_shifts(self) -> bool:
        return self == Tail(self.y, shift=self.shift)


class InRegisters:
    """Emits all of the tail at an address but its epilogue. The address 0 is an empty tail.

    It has no branches: what is left out is read from constants that change nothing.
    """

    def __init__(self, emit: Emitter, tail: Any) -> None:
        self._emit, builder = emit, emit.builder
        words = [0] * 4 + [0xFF800000, 0x7F800000]
        empty = emit.constant("empty_tail", ir.ArrayType(INDEX, len(words))(words))
        tail = builder.select(builder.icmp_unsigned("==", tail, INDEX(0)), empty, tail)
        fields = [builder.add(tail, INDEX(at * WORD)) for at in range(len(words))]
        y, scale, shift, residual = (
            builder.load(builder.inttoptr(each, INDEX.as_pointer())) for each in fields[:4]
        )
        self._floor, self._ceiling = (
            emit.spread(builder.load(emit.pointer(each))) for each in fields[4:]
        )
        self._scale, self._shift = self._reader(scale, scale, 1.0), self._reader(shift, shift, 0.0)
        self._residual = self._reader(residual, builder.sub(residual, y), 0.0)

    def _reader(self, given: Any, start: Any, neutral: float) -> Callable[[Any, Any], Any]:
        emit, builder = self._emit, self._emit.builder
        is_given = builder.icmp_unsigned("!=", given, INDEX(0))
        other = emit.constant(f"all_{neutral:.0f}", ir.ArrayType(FLOAT, LANES)([neutral] * LANES))
        start, kept = builder.select(is_given, start, other), builder.sext(is_given, INDEX)
        return lambda offset, mask: emit.load(
            emit.pointer(builder.add(start, builder.and_(offset, kept))), mask
        )

    def factors(self, channel: Any, mask: Any = None) -> tuple[Any, Any]:
        """The scales and the shifts from so many bytes into a pixel on."""
        return self._scale(channel, mask), self._shift(channel, mask)

    def finished(self, x: Any, factors: tuple[Any, Any], place: Any, mask: Any = None) -> Any:
        """What is to be stored at the address `place`. A NaN stays."""
        builder = self._emit.builder
        x = self._emit.call(f"llvm.fmuladd.v{LANES}f32", FLOATS, x, *factors)
        x = builder.fadd(x, self._residual(place, mask))
        x = builder.select(builder.fcmp_ordered("<", x, self._floor), self._floor, x)
        return builder.select(builder.fcmp_ordered("<", self._ceiling, x), self._ceiling, x)


@instruction(types.void, *[types.int64] * 8)
def _finish_block(emit: Emitter, tail: Any, rows: Any, count: Any, *others: Any) -> None:
    x, x_row, y, y_row, channel = others
    builder, own = emit.builder, InRegisters(emit, tail)
    whole = builder.udiv(count, INDEX(LANES))
    rest = builder.urem(count, INDEX(LANES))
    with emit.rolled_loop(INDEX(0), rows) as i:
        old, new = (builder.add(a, builder.mul(i, row)) for a, row in ((x, x_row), (y, y_row)))

        def one(vector: Any, mask: Any) -> None:
            offset = builder.mul(vector, INDEX(LANES * F))
            source, place, first = (builder.add(each, offset) for each in (old, new, channel))
            value = emit.load(emit.pointer(source), mask)
            value = own.finished(value, own.factors(first, mask), place, mask)
            emit.store(value, emit.pointer(place), mask)

        with emit.rolled_loop(INDEX(0), whole) as vector:
            one(vector, None)
        with builder.if_then(builder.icmp_unsigned("!=", rest, INDEX(0))):
            one(whole, emit.lanes_below(rest))


@inline
def follow(epilogue: Epilogue, rows: int, count: int, at: int, y_row: int, channel: int) -> None:
    """Run the epilogue on rows of `count` channels from `channel` on, at byte `at` of `y`."""
    if epilogue.table:
        code, skipped = integers(epilogue.table)[0], epilogue.skipped
        first, channel = at // F + skipped, channel + skipped
        call_epilogue(code, address_of(epilogue), rows, count, first, y_row, channel)


@routine
def finish(
    tail: Tail, rows: int, count: int, x: int, x_row: int, at: int, y_row: int, channel: int
) -> None:
    """Apply the tail to rows of `count` channels from `channel` on. They go to byte `at` of `y`."""
    _finish_block(address_of(tail), rows, count, x, x_row * F, tail.y + at, y_row * F, channel * F)
    follow(tail.epilogue, rows, count, at, y_row, channel)


class _Rows(NamedTuple):
    x: int
    size: int
    width: int
    tail: Tail


@task
def _finish_rows(job: _Rows, first: int, last: int, thread: int) -> None:
    width, whole = job.width, min(last, job.size // job.width)
    # A few rows at a time, which the epilogue then finds in the nearest cache.
    for row in range(first, whole, 4 * RUN // width + 1):
        rows, at = min(4 * RUN // width + 1, whole - row), row * width * F
        finish(job.tail, rows, width, job.x + at, width, at, width, 0)
    if whole < last:
        at = whole * width * F
        finish(job.tail, 1, job.size - whole * width, job.x + at, 0, at, 0, 0)


def apply_tail(site: Site, x: int, size: int, tail: Tail, channels: int = RUN) -> None:
    """A tail by itself, over a whole tensor whose channels come last."""
    cycles = channels * (2 if tail.epilogue.table else 0.4)
    site.run(_finish_rows, _Rows(x, size, channels, tail), -(-size // channels), cycles=cycles)
