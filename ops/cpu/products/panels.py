"""The right operand of a product, cut into panels of `COLUMNS` columns that are read in order."""

from typing import NamedTuple

import numpy as np

from brew.ops.cpu.elementwise.copy import copy_block
from brew.ops.cpu.machine.halves import FLOAT16, FLOAT32, HAS_HALVES, STORAGES, store_stored
from brew.ops.cpu.machine.launch import WORD, inline, routine, task
from brew.ops.cpu.machine.vector import (
    LANES,
    F,
    if_less,
    int32s,
    integers,
    load,
    magnitude,
    spread,
    store,
)
from brew.ops.cpu.products.tile import COLUMNS
from brew.ops.cpu.site import Site
from brew.proto.tensors import Array

# A panel's row in a table: its first column, its number of columns, and its bytes into the result.
PANEL_BYTES = 3 * WORD
_BAND = 128
# Fewer would come from the cache, where widening them costs more than reading them.
_MANY_WEIGHTS = 1 << 16


class Matrix(NamedTuple):
    """An address, and strides in floats."""

    address: int
    row: int
    column: int = 1

    @property
    def T(self) -> "Matrix":
        return Matrix(self.address, self.column, self.row)


def panel_table(columns: int, runs: Array | None = None) -> Array:
    """Panels over some columns; or over several runs of that many, which go to these offsets."""
    starts = np.arange(0, columns, COLUMNS)
    runs = np.zeros(1, np.int64) if runs is None else runs
    table = np.empty((len(runs), len(starts), 3), np.int64)
    table[..., 0] = np.add.outer(np.arange(len(runs)) * columns, starts)
    table[..., 1] = np.minimum(columns - starts, COLUMNS)
    table[..., 2] = np.add.outer(runs, starts * F)
    return table.reshape(-1, 3)


@routine
def pack(b: Matrix, offset: int, depth: int, columns: int, target: int, target_row: int) -> None:
    """Copy a block of `b` from `offset` floats in, with its rows filled up to whole vectors."""
    source = b.address + offset * F
    if b.column == 1:
        for k in range(depth):
            for j in range(0, columns, LANES):
                store(
                    target + (k * target_row + j) * F,
                    LANES,
                    load(source + (k * b.row + j) * F, columns - j),
                )
        return
    for k in range(depth if columns % LANES else 0):
        store(target + (k * target_row + columns // LANES * LANES) * F, LANES, 0)
    copy_block(depth, columns, source, b.row, b.column, target, target_row)


class _Packing(NamedTuple):
    b: Matrix
    depth: int
    panels: int
    # Several matrices, this many floats apart, are interleaved row by row.
    layers: int
    layer: int
    target: int
    # An item is this many rows of this many panels.
    band: int
    span: int
    panel_count: int


@task
def _pack_panels(job: _Packing, first: int, last: int, thread: int) -> None:
    b, width = job.b, job.layers * COLUMNS
    across = job.panel_count // job.span
    for item in range(first, last):
        k, left = item // across * job.band, item % across * job.span
        for layer in range(job.layers):
            for p in range(left, left + job.span):
                panel = integers(job.panels + p * PANEL_BYTES)
                offset = layer * job.layer + k * b.row + panel[0] * b.column
                target = job.target + ((p * job.depth + k) * width + layer * COLUMNS) * F
                pack(b, offset, min(job.band, job.depth - k), panel[1], target, width)


def packed(
    site: Site, b: Matrix, depth: int, panels: Array, layers: int = 1, layer: int = 0
) -> int:
    """The address of `b` as `[panel, row, layer, COLUMNS]`."""
    count = len(panels)
    target = site.scratch(count * depth * layers * COLUMNS)
    # Either way an item reads long runs of memory.
    band, span = (16, count) if b.column == 1 else (min(depth, 512), 1)
    job = _Packing(b, depth, site.table(panels), layers, layer, target, band, span, count)
    site.run(
        _pack_panels,
        job,
        -(-depth // band) * (count // span),
        cycles=band * span * layers * COLUMNS / 2,
    )
    return target


class _Storing(NamedTuple):
    b: Matrix
    depth: int
    columns: int
    width: int
    storage: int
    target: int
    # For each column, what its products must be multiplied by; or 0.
    scales: int
    scratch: int


@inline
def _find_scales(job: _Storing, left: int, columns: int, own: int) -> None:
    """Powers of two that put each column's largest weight just within the range of float16."""
    scales = job.scales + left * F
    for top in range(0, job.depth, _BAND):
        rows = min(_BAND, job.depth - top)
        pack(job.b, top * job.b.row + left * job.b.column, rows, columns, own, COLUMNS)
        for j in range(0, columns, LANES):
            largest = load(scales + j * F, LANES) if top else spread(0)
            for k in range(rows):
                size = magnitude(load(own + (k * COLUMNS + j) * F, LANES))
                largest = if_less(largest, size, size, largest)
            store(scales + j * F, LANES, largest)
    for j in range(-(-columns // LANES) * LANES):
        # An infinity has the exponent 255, and leaves its column as it is.
        exponent = int32s(scales)[j] >> 23
        int32s(scales)[j] = (127 if exponent == 255 else max(exponent - 14, 1)) << 23


@task
def _store_panels(job: _Storing, first: int, last: int, thread: int) -> None:
    """An item is `COLUMNS` columns."""
    own, width = job.scratch + thread * _BAND * COLUMNS * F, job.width
    for left in range(first * COLUMNS, last * COLUMNS, COLUMNS):
        columns = min(COLUMNS, job.columns - left)
        if job.scales:
            _find_scales(job, left, columns, own)
        for top in range(0, job.depth, _BAND):
            rows = min(_BAND, job.depth - top)
            pack(job.b, top * job.b.row + left * job.b.column, rows, columns, own, COLUMNS)
            for j in range(0, columns, LANES):
                factor = 1 / load(job.scales + (left + j) * F, LANES) if job.scales else spread(1)
                for k in range(rows):
                    at = (left // width * job.depth + top + k) * width + left % width + j
                    values = load(own + (k * COLUMNS + j) * F, LANES)
                    store_stored(job.storage, job.target, at, values * factor)


def stored_panels(
    site: Site, b: Matrix, depth: int, columns: int, width: int, storage: int
) -> tuple[int, int]:
    """The address of `b` as `[panel, row, width]` in any storage, and that of a `Tail.scale` or 0.

    `COLUMNS` must divide `width`. The scale keeps weights of any size from turning infinite or 0.
    """
    panels = -(-columns // width)
    target = site.scratch(panels * depth * width * STORAGES[storage].itemsize // F)
    scales = site.scratch(panels * width) if storage == FLOAT16 else 0
    scratch = site.scratch(site.threads * _BAND * COLUMNS)
    job = _Storing(b, depth, columns, width, storage, target, scales, scratch)
    site.run(_store_panels, job, -(-columns // COLUMNS), cycles=depth * COLUMNS)
    return target, scales


def storage_for(site: Site, source: int | None, weights: int) -> int:
    """The type in which to keep an input that is read for only a few rows."""
    narrow = source is not None and site.is_steady(source) and weights >= _MANY_WEIGHTS
    return STORAGES.index(site.weight_type) if narrow and HAS_HALVES else FLOAT32
