"""2-D pooling of channels-last images.

Max pooling can write a mask with one bit per window cell, set where the maximum was. The
backward kernels gather through it: each input cell sums the windows that chose it, so every
cell has one writer and no atomics are needed.
"""

import math
from typing import NamedTuple

import numpy as np

from brew.ops.base.window import Window
from brew.ops.cpu.convolutions.window_tables import Links, both_axes, links_of
from brew.ops.cpu.machine.integer_lanes import (
    if_maximum,
    larger,
    spread_integer,
    store_bits,
    where_bit,
    with_bit,
)
from brew.ops.cpu.machine.launch import inline, task
from brew.ops.cpu.machine.vector import LANES, F, floats, load, spread, store
from brew.ops.cpu.site import Site
from brew.proto.tensors import Array


class _Pool(NamedTuple):
    rows: Links
    columns: Links
    channels: int
    backward: int
    source: int
    target: int
    # Each pixel's channels are filled up to whole vectors, of `mask_width` bytes a lane.
    mask: int
    mask_width: int
    first_only: int
    positions: int
    # One for each window of an image.
    divisors: int


@task
def _max_pool(job: _Pool, first: int, last: int, thread: int) -> None:
    channels, width, x = job.channels, job.columns.read, job.source
    vectors = (channels + LANES - 1) // LANES
    for line in range(first, last):
        image, rows = (
            line // job.rows.written * job.rows.read,
            links_of(job.rows, line % job.rows.written),
        )
        for column in range(job.columns.written):
            pixel, columns = line * job.columns.written + column, links_of(job.columns, column)
            for c in range(0, channels, LANES):
                n, best = channels - c, spread(-math.inf)
                for i in range(rows[0]):
                    for j in range(columns[0]):
                        cell = (image + rows[1 + 2 * i]) * width + columns[1 + 2 * j]
                        best = larger(load(x + (cell * channels + c) * F, n), best)
                store(job.target + (pixel * channels + c) * F, n, best)
                if not (job.mask or job.positions):
                    continue
                bits, found = spread(0), spread_integer(-1)
                # Backwards, so that the first maximum is the last one noted.
                for i in range(rows[0] - 1, -1, -1):
                    for j in range(columns[0] - 1, -1, -1):
                        position = rows[1 + 2 * i] * width + columns[1 + 2 * j]
                        value = load(x + ((image * width + position) * channels + c) * F, n)
                        bit = rows[2 + 2 * i] * columns[2 + 2 * j]
                        if job.first_only:
                            bits = if_maximum(value, best, spread_integer(bit), bits)
                            found = if_maximum(value, best, spread_integer(position), found)
                        else:
                            bits = if_maximum(value, best, with_bit(bits, bit), bits)
                if job.mask:
                    store_bits(
                        job.mask + (pixel * vectors * LANES + c) * job.mask_width,
                        job.mask_width,
                        bits,
                    )
                if job.positions:
                    store(job.positions + (pixel * channels + c) * F, n, found)


@inline
def _gather(job: _Pool, first: int, last: int, most: int) -> None:
    """A constant `most`, the windows over a cell along an axis, unrolls the sum. 0 is any."""
    channels, width, dy, mask, mask_width = (
        job.channels,
        job.columns.read,
        job.source,
        job.mask,
        job.mask_width,
    )
    padded = (channels + LANES - 1) // LANES * LANES
    for line in range(first, last):
        image, rows = (
            line // job.rows.written * job.rows.read,
            links_of(job.rows, line % job.rows.written),
        )
        for column in range(job.columns.written):
            out, columns = (
                job.target + (line * job.columns.written + column) * channels * F,
                links_of(job.columns, column),
            )
            for c in range(0, channels, LANES):
                total = spread(0)
                for i in range(1 if most == 1 else rows[0]):
                    for j in range(most or columns[0]):
                        window = (image + rows[1 + 2 * i]) * width + columns[1 + 2 * j]
                        grads, bit = (
                            load(dy + (window * channels + c) * F, channels - c),
                            rows[2 + 2 * i] * columns[2 + 2 * j],
                        )
                        total += where_bit(
                            mask + (window * padded + c) * mask_width, mask_width, bit, grads
                        )
                store(out + c * F, channels - c, total)


@task
def _gather_single(job: _Pool, first: int, last: int, thread: int) -> None:
    """No cell is under more than one window."""
    _gather(job, first, last, 1)


@task
def _gather_stride_2(job: _Pool, first: int, last: int, thread: int) -> None:
    """Two windows along an axis, as for stride 2 and kernel 3 or 4."""
    _gather(job, first, last, 2)


@task
def _gather_stride_1(job: _Pool, first: int, last: int, thread: int) -> None:
    """Three, as for stride 1 and kernel 3."""
    _gather(job, first, last, 3)


@task
def _gather_any(job: _Pool, first: int, last: int, thread: int) -> None:
    _gather(job, first, last, 0)


@task
def _average(job: _Pool, first: int, last: int, thread: int) -> None:
    """Forward and backward alike."""
    channels, width, divisors, backward = (
        job.channels,
        job.columns.read,
        floats(job.divisors),
        job.backward,
    )
    for line in range(first, last):
        image, row = line // job.rows.written * job.rows.read, line % job.rows.written
        rows = links_of(job.rows, row)
        for column in range(job.columns.written):
            out, columns = (
                job.target + (line * job.columns.written + column) * channels * F,
                links_of(job.columns, column),
            )
            for c in range(0, channels, LANES):
                total = spread(0)
                for i in range(rows[0]):
                    for j in range(columns[0]):
                        cell = rows[1 + 2 * i] * width + columns[1 + 2 * j]
                        value = load(
                            job.source + ((image * width + cell) * channels + c) * F, channels - c
                        )
                        total += value / divisors[cell] if backward else value
                if not backward:
                    total /= divisors[row * job.columns.written + column]
                store(out + c * F, channels - c, total)


class Pooling:
    """One operator's geometry, forward or backward."""

    def __init__(
        self, site: Site, window: Window, batch: int, channels: int, backward: bool
    ) -> None:
        self._site, self._batch, self._channels, self._backward = site, batch, channels, backward
        # A window cell's bit in the mask is its row's bit times its column's.
        down, across = map(np.arange, window.kernel)
        bits = [1 << np.minimum(taps, 62) for taps in (down * len(across), across)]
        self._links = both_axes(site, window, backward, bits)
        self._most = [links.most for links in self._links]

    def _run(
        self,
        kernel: task[_Pool],
        source: int,
        target: int,
        mask: int = 0,
        mask_width: int = 0,
        first_only: bool = False,
        index: int = 0,
        divisors: int = 0,
    ) -> None:
        rows, columns = self._links
        job = _Pool(
            rows,
            columns,
            self._channels,
            self._backward,
            source,
            target,
            mask,
            mask_width,
            first_only,
            index,
            divisors,
        )
        cycles = columns.written * self._channels * (1 + math.prod(self._most)) / 4
        self._site.run(kernel, job, self._batch * rows.written, cycles=cycles)

    def maximum(
        self, x: int, y: int, mask: int, mask_width: int, first_only: bool, index: int
    ) -> None:
        self._run(_max_pool, x, y, mask, mask_width, first_only, index)

    def gather(self, dy: int, dx: int, mask: int, mask_width: int) -> None:
        special = {1: _gather_single, 2: _gather_stride_2, 3: _gather_stride_1}
        self._run(special.get(max(self._most), _gather_any), dy, dx, mask, mask_width)

    def average(self, source: int, target: int, divisors: Array) -> None:
        self._run(_average, source, target, divisors=self._site.table(divisors))
