"""The right operand of a product, cut into panels of `COLUMNS` columns that are read in order."""

from typing import NamedTuple

import numpy as np

from brew.ops.cpu.elementwise.copy import copy_block
from brew.ops.cpu.machine.launch import WORD, routine, task
from brew.ops.cpu.machine.vector import LANES, F, integers, load, store
from brew.ops.cpu.products.tile import COLUMNS
from brew.ops.cpu.site import Site
from brew.proto.tensors import Array

# A panel's row in a table: its first column, its number of columns, and its bytes into the result.
PANEL_BYTES = 3 * WORD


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
    first = np.add.outer(np.arange(len(runs)) * columns, starts)
    fields = np.broadcast_arrays(
        first, np.minimum(columns - starts, COLUMNS), np.add.outer(runs, starts * F)
    )
    return np.stack(fields, -1).reshape(-1, 3)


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
