"""The inner loops of depthwise convolution, for a block of neighbouring pixels of one line.

A row of the filter and the block's sums stay in registers, so a cell of the image is loaded once
for all the taps that meet it. Each size of filter, stride and block has a loop of its own.
"""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from numba import types
from numba.core import cgutils

from brew.ops.cpu.elementwise.tail import InRegisters
from brew.ops.cpu.machine.launch import inline
from brew.ops.cpu.machine.vector import FLOATS, INDEX, LANES, ZEROS, Emitter, F, instruction

TAPS, STRIDES, _WIDTHS = (3, 5, 7), (1, 2), (1, 4, 7, 8)


@inline
def block_width(remaining: int) -> int:
    """Images tend to measure a multiple of 7 or of 8."""
    if remaining % 7 == 0:
        return 7
    return 8 if remaining >= 8 else 4 if remaining >= 4 else 1


class _Block(NamedTuple):
    """What varies at run time. At most half a filter may reach past either end of a line."""

    channels: Any
    # The image, its width, and the column under the block's first tap.
    image: Any
    columns: Any
    start: Any
    # The line's row of its `Links`.
    links: Any
    # The first tap of the filters or of their gradient, and the bytes to the next in its row.
    filters: Any
    tap_step: Any
    # The block's first pixel in the output or in its gradient.
    pixels: Any
    # A vector of them, which stands for padding.
    zeros: Any
    # The address of the output's `Tail`.
    tail: Any


class _Loops:
    def __init__(self, emit: Emitter, block: _Block, taps: int, stride: int, width: int) -> None:
        self.emit, self.builder, self.block = emit, emit.builder, block
        self.taps, self.stride, self.width = taps, stride, width
        self.pixel = self.builder.mul(block.channels, INDEX(F))

    def at(self, address: Any, count: int, step: Any) -> Any:
        return self.emit.pointer(self.builder.add(address, self.builder.mul(INDEX(count), step)))

    @contextlib.contextmanager
    def vectors(self) -> Iterator[tuple[Any, Any]]:
        """The bytes into a pixel, and the lanes that were done before: the last one overlaps."""
        builder, channels = self.builder, self.block.channels
        count = builder.udiv(builder.add(channels, INDEX(LANES - 1)), INDEX(LANES))
        last = builder.sub(channels, INDEX(LANES))
        with self.emit.rolled_loop(INDEX(0), count) as index:
            due = builder.mul(index, INDEX(LANES))
            channel = builder.select(builder.icmp_signed("<", due, last), due, last)
            yield builder.mul(channel, INDEX(F)), builder.sub(due, channel)

    @contextlib.contextmanager
    def rows(self, channel: Any) -> Iterator[tuple[Any, list[Any]]]:
        """The address under the first tap of a row of the filter, and those of its taps."""
        builder, block = self.builder, self.block
        links = builder.inttoptr(block.links, INDEX.as_pointer())
        with self.emit.rolled_loop(INDEX(0), builder.load(links)) as index:
            link = builder.gep(links, [builder.mul(index, INDEX(2))])
            row, code = (builder.load(builder.gep(link, [INDEX(i)])) for i in (1, 2))
            cell = builder.add(builder.mul(row, block.columns), block.start)
            line = builder.add(builder.add(block.image, channel), builder.mul(cell, self.pixel))
            first = builder.add(builder.add(block.filters, channel), code)
            yield line, [self.at(first, tap, block.tap_step) for tap in range(self.taps)]

    def meetings(self, line: Any) -> Iterator[tuple[Any, int, int]]:
        """Each cell's values, with each pixel and tap that read them."""
        builder, block = self.builder, self.block
        span, half = (self.width - 1) * self.stride + self.taps, self.taps // 2
        for cell in range(span):
            pointer = self.at(line, cell, self.pixel)
            if not half <= cell < span - half:
                column = builder.add(block.start, INDEX(cell))
                inside = builder.icmp_unsigned("<", column, block.columns)
                pointer = builder.select(inside, pointer, self.emit.pointer(block.zeros))
            values = self.emit.load(pointer)
            for pixel in range(self.width):
                if 0 <= (tap := cell - pixel * self.stride) < self.taps:
                    yield values, pixel, tap

    def pixels(self, channel: Any) -> list[Any]:
        first = self.builder.add(self.block.pixels, channel)
        return [self.at(first, pixel, self.pixel) for pixel in range(self.width)]

    def multiply_add(self, a: Any, b: Any, total: Any) -> Any:
        return self.emit.in_turn(self.emit.call(f"llvm.fmuladd.v{LANES}f32", FLOATS, a, b, total))


def _for_each_size(emit_loops: Callable[[_Loops], None]) -> Callable[..., Any]:
    """An instruction of the taps in a row, the stride, the block's width and a `_Block`."""

    @instruction(types.void, *[types.int64] * (3 + len(_Block._fields)))
    def any_size(emit: Emitter, *arguments: Any) -> None:
        builder, key = emit.builder, INDEX(0)
        for size in arguments[:3]:
            key = builder.add(builder.mul(key, INDEX(10)), size)
        switch = builder.switch(key, done := builder.append_basic_block())
        for taps, stride, width in itertools.product(TAPS, STRIDES, _WIDTHS):
            builder.position_at_end(case := builder.append_basic_block())
            switch.add_case(100 * taps + 10 * stride + width, case)
            emit_loops(_Loops(emit, _Block(*arguments[3:]), taps, stride, width))
            builder.branch(done)
        builder.position_at_end(done)

    return any_size


def _convolve(loops: _Loops) -> None:
    emit, builder = loops.emit, loops.builder
    tail = InRegisters(emit, loops.block.tail)
    with loops.vectors() as (channel, _):
        sums = [cgutils.alloca_once_value(builder, ZEROS) for _ in range(loops.width)]
        with loops.rows(channel) as (line, taps):
            weights = [emit.load(tap) for tap in taps]
            for values, pixel, tap in loops.meetings(line):
                total = loops.multiply_add(values, weights[tap], builder.load(sums[pixel]))
                builder.store(total, sums[pixel])
        factors = tail.factors(channel)
        for total, pointer in zip(sums, loops.pixels(channel), strict=True):
            place = builder.ptrtoint(pointer, INDEX)
            emit.store(tail.finished(builder.load(total), factors, place), pointer)


def _add_to_filters(loops: _Loops) -> None:
    emit, builder = loops.emit, loops.builder
    with loops.vectors() as (channel, done):
        grads, kept = [emit.load(each) for each in loops.pixels(channel)], emit.lanes_below(done)
        with loops.rows(channel) as (line, taps):
            sums = [ZEROS] * loops.taps
            for values, pixel, tap in loops.meetings(line):
                sums[tap] = loops.multiply_add(values, grads[pixel], sums[tap])
            for total, pointer in zip(sums, taps, strict=True):
                old = emit.load(pointer)
                emit.store(builder.select(kept, old, builder.fadd(old, total)), pointer)


convolve_block, add_block_to_filters = _for_each_size(_convolve), _for_each_size(_add_to_filters)
