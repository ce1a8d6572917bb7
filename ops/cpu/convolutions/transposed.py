"""Transposed convolution. Its `Geometry` is that of the convolution from its output to its input.

With a stride of `s`, every `s`-th output pixel meets the same taps. So each of those phases is an
ordinary convolution with a part of the filters, which writes every pixel once.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from brew.ops.base.layout import strides_of
from brew.ops.base.window import Window
from brew.ops.cpu.convolutions import direct
from brew.ops.cpu.convolutions.direct import Geometry
from brew.ops.cpu.elementwise.copy import copy
from brew.ops.cpu.elementwise.tail import Tail, apply_tail
from brew.ops.cpu.machine.vector import F
from brew.ops.cpu.products.gemm import Gathered, multiply
from brew.ops.cpu.products.panels import Matrix
from brew.ops.cpu.site import Site, offsets


class _Phase(NamedTuple):
    """Along one axis: the output's `cells` meet the filters' `taps`."""

    cells: range
    taps: range
    # The input's cell under the first of both. Each further tap lies one cell before.
    start: int


def _phases(window: Window, axis: int) -> list[_Phase]:
    size, stride = window.input[axis], window.stride[axis]
    phases = []
    for cell in range(min(stride, size)):
        start, tap = divmod(cell + window.before[axis], stride)
        taps = range(tap, window.kernel[axis], stride)
        phases.append(_Phase(range(cell, size, stride), taps, start))
    return phases


def _padding(geometry: Geometry, phases: list[list[_Phase]]) -> Geometry:
    """The input, with the zeros around it that the phases read."""
    size = geometry.window.output
    before = tuple(max(0, *(len(p.taps) - 1 - p.start for p in axis)) for axis in phases)
    after = tuple(
        max(0, *(p.start + len(p.cells) - n for p in axis))
        for axis, n in zip(phases, size, strict=True)
    )
    ones = (1,) * len(size)
    window = Window(size, ones, ones, ones, before, after)
    return geometry._replace(window=window, inputs=geometry.outputs, outputs=geometry.inputs)


def _by_phases(site: Site, geometry: Geometry, x: int, w: int, tail: Tail) -> None:
    window, groups = geometry.window, geometry.groups
    all_phases = [_phases(window, axis) for axis in range(len(window.input))]
    source = _padding(geometry, all_phases)
    x = direct.padded(site, source, x, strides_of(source.shape(window.output))) + source.corner
    depth, columns = source.inputs, source.outputs
    w_strides = strides_of((*window.kernel, columns, groups * depth))
    y_strides, x_strides = strides_of(geometry.shape(window.input)), source.strides[1:-1]
    y_steps = [y_strides[0], *_times(window.stride, y_strides[1:-1])]
    for phases in itertools.product(*all_phases):
        cells, taps, starts = zip(*phases, strict=True)
        pixels, kernel = (geometry.batch, *map(len, cells)), tuple(map(len, taps))
        rows = offsets(pixels, source.strides[:-1])
        steps = offsets((*kernel, depth), [*(-stride for stride in x_strides), 1])
        placed = offsets(pixels, y_steps)
        first_x = x + F * sum(_times(starts, x_strides))
        first_w = w + F * sum(_times([each[0] for each in taps], w_strides[:-2]))
        first_y = tail.y + F * sum(_times([each[0] for each in cells], y_strides[1:-1]))
        shape = (*kernel, depth, columns)
        old = (*_times(window.stride, w_strides[:-2]), 1, groups * depth)
        for group in range(groups):
            with site.preparing(1):
                filters = site.scratch(math.prod(shape))
                copy(site, shape, first_w + group * depth * F, old, filters, strides_of(shape))
            windows = Gathered(first_x + group * depth * F, rows, steps)
            own = Tail(first_y, shift=tail.shift).moved(group * columns)
            multiply(site, windows, Matrix(filters, columns), columns, own, placed, source=1)


def _times(counts: Sequence[int], strides: Sequence[int]) -> list[int]:
    return [count * stride for count, stride in zip(counts, strides, strict=True)]


def forward(site: Site, geometry: Geometry, x: int, w: int, tail: Tail, keeps_ties: bool) -> None:
    window, channels = geometry.window, geometry.groups * geometry.inputs
    leaves_gaps = any(k < s for k, s in zip(window.kernel, window.stride, strict=True))
    # Adding up whole windows fills the vectors with a row of taps, where channels are too few.
    # But the order of its sums differs from place to place.
    if leaves_gaps or (geometry.inputs < 8 and not keeps_ties):
        direct.input_gradient(site, geometry, x, w, tail.y)
    else:
        _by_phases(site, geometry, x, w, tail)
        tail = tail._replace(shift=0)
    if tail != Tail(tail.y):
        apply_tail(site, tail.y, math.prod(geometry.shape(window.input)), tail, channels)
