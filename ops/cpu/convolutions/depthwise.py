"""2-D convolution with one filter for each channel, on channels-last images."""

from typing import NamedTuple

import numpy as np

from brew.ops.cpu.convolutions.depthwise_blocks import (
    STRIDES,
    TAPS,
    add_block_to_filters,
    block_width,
    convolve_block,
)
from brew.ops.cpu.convolutions.direct import Geometry
from brew.ops.cpu.convolutions.window_tables import Links, both_axes, links_of
from brew.ops.cpu.elementwise.copy import clear
from brew.ops.cpu.elementwise.sums import sum_rows
from brew.ops.cpu.elementwise.tail import Tail, finish, follow
from brew.ops.cpu.machine.launch import WORD, inline, task
from brew.ops.cpu.machine.vector import LANES, F, Vector, address_of, load, spread, store
from brew.ops.cpu.site import Site, offsets
from brew.proto.tensors import Array

# The filters' gradient is summed over this many lines at a time.
_BLOCK_LINES = 8


class _Job(NamedTuple):
    # A tap's code is its bytes into the filters.
    rows: Links
    columns: Links
    channels: int
    lines: int
    source: int
    # The filters; or, for their gradient, the output's.
    other: int
    taps: int
    tail: Tail


@inline
def _weighted_sum(
    job: _Job, image: int, rows: Array, columns: Array, c: int, across: int
) -> Vector:
    total, n, pixel = spread(0), job.channels - c, job.channels * F
    for i in range(rows[0]):
        line = job.source + (image + rows[1 + 2 * i]) * job.columns.read * pixel + c * F
        filters, part = job.other + rows[2 + 2 * i] + c * F, spread(0)
        for j in range(across):
            part += load(line + columns[1 + 2 * j] * pixel, n) * load(
                filters + columns[2 + 2 * j], n
            )
        total += part
    return total


@task
def _convolve(job: _Job, first: int, last: int, thread: int) -> None:
    """Forward and backward alike."""
    channels, width = job.channels, job.columns.written
    for line in range(first, last):
        image, rows = (
            line // job.rows.written * job.rows.read,
            links_of(job.rows, line % job.rows.written),
        )
        at = line * width * channels * F
        for column in range(width):
            out, columns = job.tail.y + at + column * channels * F, links_of(job.columns, column)
            for c in range(0, channels, LANES):
                # A constant unrolls the usual case.
                if columns[0] == 3 and c + LANES <= channels:
                    store(out + c * F, LANES, _weighted_sum(job, image, rows, columns, c, 3))
                else:
                    store(
                        out + c * F,
                        channels - c,
                        _weighted_sum(job, image, rows, columns, c, columns[0]),
                    )
        finish(job.tail, width, channels, job.tail.y + at, channels, at, channels, 0)


@task
def _sum_products(job: _Job, first: int, last: int, thread: int) -> None:
    channels, pixel = job.channels, job.channels * F
    for line in range(first * _BLOCK_LINES, min(last * _BLOCK_LINES, job.lines)):
        image, rows = (
            line // job.rows.written * job.rows.read,
            links_of(job.rows, line % job.rows.written),
        )
        sums = job.tail.y + line // _BLOCK_LINES * job.taps * pixel
        for column in range(job.columns.written):
            grads, columns = (
                job.other + (line * job.columns.written + column) * pixel,
                links_of(job.columns, column),
            )
            for i in range(rows[0]):
                for j in range(columns[0]):
                    x = (
                        job.source
                        + ((image + rows[1 + 2 * i]) * job.columns.read + columns[1 + 2 * j])
                        * pixel
                    )
                    out = sums + rows[2 + 2 * i] + columns[2 + 2 * j]
                    for c in range(0, channels, LANES):
                        at, n = c * F, channels - c
                        store(
                            out + at, n, load(out + at, n) + load(x + at, n) * load(grads + at, n)
                        )


class _Blocked(NamedTuple):
    whole: _Job
    # Along a line: the filter's size, the stride, the padding before, and the bytes to the first
    # tap and from each to the next.
    taps: int
    stride: int
    before: int
    first_tap: int
    tap_step: int
    zeros: int


@task
def _convolve_blocks(job: _Blocked, first: int, last: int, thread: int) -> None:
    whole = job.whole
    channels, width, pixel = whole.channels, whole.columns.written, whole.channels * F
    for line in range(first, last):
        image, links = _line(whole, line)
        at, column = line * width * pixel, 0
        while column < width:
            count = block_width(width - column)
            convolve_block(
                job.taps,
                job.stride,
                count,
                channels,
                image,
                whole.columns.read,
                column * job.stride - job.before,
                links,
                whole.other + job.first_tap,
                job.tap_step,
                whole.tail.y + at + column * pixel,
                job.zeros,
                address_of(whole.tail),
            )
            column += count
        follow(whole.tail.epilogue, width, channels, at, channels, 0)


@task
def _sum_blocks(job: _Blocked, first: int, last: int, thread: int) -> None:
    whole = job.whole
    width, pixel = whole.columns.written, whole.channels * F
    for line in range(first * _BLOCK_LINES, min(last * _BLOCK_LINES, whole.lines)):
        image, links = _line(whole, line)
        column = 0
        while column < width:
            count = block_width(width - column)
            add_block_to_filters(
                job.taps,
                job.stride,
                count,
                whole.channels,
                image,
                whole.columns.read,
                column * job.stride - job.before,
                links,
                whole.tail.y + line // _BLOCK_LINES * whole.taps * pixel,
                job.tap_step,
                whole.other + (line * width + column) * pixel,
                job.zeros,
                0,
            )
            column += count


@inline
def _line(job: _Job, line: int) -> tuple[int, int]:
    """The addresses of the image that a line reads, and of the line's links to its rows."""
    rows = job.rows
    image = job.source + line // rows.written * rows.read * job.columns.read * job.channels * F
    return image, rows.table + line % rows.written * rows.width * WORD


def _blocked(site: Site, geometry: Geometry, job: _Job, backward: bool) -> _Blocked | None:
    """The job for the loops that keep the filter in registers, if there is one of its kind."""
    window, pixel = geometry.window, job.channels * F
    taps, stride = window.kernel[1], window.stride[1]
    pads, first_tap, tap_step = (window.before[1], window.after[1]), 0, pixel
    if backward:
        # The same convolution, with the filter turned round.
        pads = taps - 1 - pads[0], taps - 1 - pads[1]
        first_tap, tap_step = (taps - 1) * pixel, -pixel
    usual = taps in TAPS and stride in ((1,) if backward else STRIDES) and window.dilation[1] == 1
    if not usual or max(pads) > taps // 2 or job.channels < LANES:
        return None
    zeros = site.table(np.zeros(LANES, np.float32))
    return _Blocked(job, taps, stride, pads[0], first_tap, tap_step, zeros)


def fits(geometry: Geometry) -> bool:
    return (
        geometry.inputs == geometry.outputs == 1 < geometry.groups
        and len(geometry.window.input) == 2
    )


def _job(
    site: Site, geometry: Geometry, backward: bool, source: int, other: int, tail: Tail
) -> tuple[_Job, float]:
    """Also the cycles of a line."""
    (down, across), channels = geometry.window.kernel, geometry.groups
    codes = offsets([down], [across * channels]), offsets([across], [channels])
    rows, columns = both_axes(site, geometry.window, backward, codes)
    job = _Job(
        rows, columns, channels, geometry.batch * rows.written, source, other, geometry.taps, tail
    )
    return job, 2 * columns.written * rows.most * columns.most * channels / LANES


def convolve(
    site: Site, geometry: Geometry, source: int, w: int, tail: Tail, backward: bool = False
) -> None:
    job, cycles = _job(site, geometry, backward, source, w, tail)
    if blocked := _blocked(site, geometry, job, backward):
        site.run(_convolve_blocks, blocked, job.lines, cycles=cycles / 2)
    else:
        site.run(_convolve, job, job.lines, cycles=cycles)


def filter_gradient(site: Site, geometry: Geometry, x: int, dy: int, dw: int) -> None:
    blocks, size = (
        -(-geometry.batch * geometry.window.output[0] // _BLOCK_LINES),
        geometry.taps * geometry.groups,
    )
    sums = site.scratch(blocks * size)
    clear(site, sums, blocks * size)
    job, cycles = _job(site, geometry, False, x, dy, Tail(sums))
    if blocked := _blocked(site, geometry, job, False):
        site.run(_sum_blocks, blocked, blocks, cycles=_BLOCK_LINES * cycles / 2)
    else:
        site.run(_sum_products, job, blocks, cycles=_BLOCK_LINES * cycles)
    sum_rows(site, sums, blocks, size, dw)
