"""Convolution to so few channels that they would leave most lanes of a vector idle.

The taps along a line become columns of the product too. Each cell of a line then has a part for
each tap, and an output pixel is the sum of the parts that its window covers.
"""

import math
from dataclasses import replace
from typing import NamedTuple

from brew.ops.base.layout import strides_of
from brew.ops.base.spec import Shape
from brew.ops.cpu.convolutions import direct
from brew.ops.cpu.convolutions.direct import Geometry
from brew.ops.cpu.elementwise.copy import copy
from brew.ops.cpu.elementwise.tail import Tail, finish
from brew.ops.cpu.machine.launch import task
from brew.ops.cpu.machine.vector import LANES, F, load, store
from brew.ops.cpu.products.gemm import Gathered, multiply
from brew.ops.cpu.products.panels import Matrix
from brew.ops.cpu.site import Site


class _Parts(NamedTuple):
    # As `[line, cell, tap, channel]`.
    parts: int
    cells: int
    taps: int
    channels: int
    dilation: int
    width: int
    tail: Tail


@task
def _add_parts(job: _Parts, first: int, last: int, thread: int) -> None:
    channels, cell = job.channels, job.taps * job.channels * F
    step = job.dilation * cell + channels * F
    for line in range(first, last):
        at = line * job.width * channels * F
        for column in range(job.width):
            parts = job.parts + (line * job.cells + column) * cell
            total = load(parts, channels)
            for tap in range(1, job.taps):
                total += load(parts + tap * step, channels)
            store(job.tail.y + at + column * channels * F, channels, total)
        finish(job.tail, job.width, channels, job.tail.y + at, channels, at, channels, 0)


def pays(geometry: Geometry) -> bool:
    window, taps = geometry.window, geometry.window.kernel[-1]
    if geometry.groups > 1 or window.stride[-1] > 1 or geometry.outputs > LANES // 2:
        return False
    # Cycles of a tile's step: three for each vector, but no fewer than a multiply-add takes.
    depth, vectors = geometry.taps // taps * geometry.inputs, -(-taps * geometry.outputs // LANES)
    by_parts = window.padded[-1] * (depth * max(3 * vectors, 4) + 12 * taps + 30)
    return 3 * by_parts < 2 * window.output[-1] * depth * taps * 4


def forward(site: Site, geometry: Geometry, x: int, x_strides: Shape, w: int, tail: Tail) -> None:
    window, inputs, outputs = geometry.window, geometry.inputs, geometry.outputs
    taps, cells, width = window.kernel[-1], window.padded[-1], window.output[-1]
    shape, columns = (geometry.taps // taps, taps, inputs, outputs), taps * outputs
    with site.preparing(1):
        filters = site.scratch(math.prod(shape))
        copy(site, shape, w, strides_of(shape), filters, strides_of(shape, (0, 2, 1, 3)))
    upright = geometry._replace(window=replace(window, kernel=(*window.kernel[:-1], 1)))
    windows = Gathered(
        direct.padded(site, geometry, x, x_strides),
        upright.window_offsets(),
        upright.tap_offsets(inputs),
    )
    parts = site.scratch(upright.pixels * columns)
    multiply(site, windows, Matrix(filters, columns), columns, Tail(parts), columns, source=1)
    job = _Parts(parts, cells, taps, outputs, window.dilation[-1], width, tail)
    site.run(_add_parts, job, geometry.pixels // width, cycles=width * (2 * taps + 10))
