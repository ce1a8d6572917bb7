"""Tables of which cells of an image each 2-D window covers, and of which windows cover each cell.

With them a kernel needs no padding and no bounds checks, and forward and backward are one loop.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from brew.ops.base.window import Window
from brew.ops.cpu.machine.launch import WORD, inline
from brew.ops.cpu.machine.vector import integers
from brew.ops.cpu.site import Site
from brew.proto.tensors import Array


class Links(NamedTuple):
    """Along one axis: for each cell that is written, the cells that it reads.

    A row of the table is their number, then a cell and its tap's code for each, then zeros.
    """

    table: int
    # Words in a row.
    width: int
    written: int
    read: int
    # The largest number in the table.
    most: int


def link_table(window: Window, axis: int, backward: bool, codes: Array) -> Array:
    starts = np.arange(window.output[axis]) * window.stride[axis] - window.before[axis]
    cells = np.add.outer(starts, np.arange(window.kernel[axis]) * window.dilation[axis])
    windows, taps = np.nonzero((cells >= 0) & (cells < window.input[axis]))
    written, read = (cells[windows, taps], windows) if backward else (windows, cells[windows, taps])
    order = np.argsort(written, kind="stable")
    counts = np.bincount(written, minlength=(window.input if backward else window.output)[axis])
    written = written[order]
    slots = np.arange(len(order)) - np.searchsorted(written, written)
    table = np.zeros((len(counts), 1 + 2 * max(counts.max(), 3)), np.int64)
    table[:, 0] = counts
    table[written, 1 + 2 * slots], table[written, 2 + 2 * slots] = read[order], codes[taps[order]]
    return table


def both_axes(site: Site, window: Window, backward: bool, codes: Sequence[Array]) -> list[Links]:
    tables = [link_table(window, axis, backward, codes[axis]) for axis in (0, 1)]
    return [
        Links(site.table(table), table.shape[1], len(table), size, int(table[:, 0].max()))
        for table, size in zip(tables, window.output if backward else window.input, strict=True)
    ]


@inline
def links_of(links: Links, cell: int) -> Array:
    return integers(links.table + cell * links.width * WORD)
