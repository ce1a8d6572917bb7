"""Finding the results that Winograd's method has lost in its rounding.

It mixes a whole tile, so each result is rounded as coarsely as the tile's largest value, and one
NaN or infinity reaches them all. The products say how coarse that is. A result that does not stand
well clear of it is drowned, and must be worked out directly. All sizes here are squares.
"""

import math

from brew.ops.cpu.convolutions.winograd_transforms import LEAST_SQUARE
from brew.ops.cpu.machine.launch import inline
from brew.ops.cpu.machine.vector import (
    LANES,
    F,
    any_above,
    if_less,
    lane_sum,
    load,
    multiply_add,
    spread,
)
from brew.ops.cpu.products.tile import COLUMNS

# A cell is drowned if each of its channels is this many times smaller than a channel's products
# together. The error of any other cell is at most about 1e-4 of its largest channel.
RATIO = 64.0**2
# The edge of a flat background also has cells far smaller than their neighbours. So a tile passes
# if it is about as coarse as an earlier one with no drowned cell. But that one may lie in a region
# with no data, so this excuses no error of more than about 1e-4.
_LEEWAY, _MOST_EXCUSED = 4.0**2, 1.0
# Single channels count if they lie this much deeper still. Far fewer than this share do by chance.
_DEEPER, _BY_CHANCE = 16.0**2, 1 / 12
# Sparse gradients leave single channels at 0 too, so these count only under a line this high.
_HUGE = 32.0**2


@inline
def water_line(stage: int, cells: int, columns: int, ratio: float) -> float:
    """What a cell must exceed, in a tile that has just been transformed back. It may be NaN."""
    squares = spread(0)
    for j in range(0, columns, LANES):
        squares += load(stage + (cells * COLUMNS + j) * F, LANES)
    return lane_sum(squares) / (columns * ratio)


@inline
def drowned_cells(
    stage: int, rows: int, width: int, side: int, columns: int, line: float, usual: float
) -> tuple[int, float]:
    """A bit for each, among the first `rows` by `width` of a tile; and the `usual` line from now.

    That starts at 0 within each item of work, so that no result depends on who took the last.
    """
    drowned = 0
    if line <= usual:
        return drowned, usual
    for i in range(rows):
        for cell in range(i * side, i * side + width):
            for j in range(0, columns, LANES):
                values = load(stage + (cell * COLUMNS + j) * F, LANES)
                if any_above(multiply_add(values, values, LEAST_SQUARE), line):
                    break
            else:
                drowned |= 1 << cell
    return drowned, usual if drowned else min(_LEEWAY * line, _MOST_EXCUSED)


@inline
def many_channels_drowned(stage: int, cells: int, columns: int, line: float, ratio: float) -> bool:
    """Whether more single channels lie far below their own products than chance would put there.

    A huge input leaves a filter's gradient so, if a ReLU has zeroed some channels of the output's.
    """
    if line <= _HUGE:
        return False
    counts = spread(0)
    for j in range(0, columns, LANES):
        own = load(stage + (cells * COLUMNS + j) * F, LANES) * (1 / (ratio * _DEEPER))
        for cell in range(cells):
            values = load(stage + (cell * COLUMNS + j) * F, LANES)
            counts += if_less(multiply_add(values, values, LEAST_SQUARE), own, 1, 0)
    return lane_sum(counts) > 1 + cells * columns * _BY_CHANCE


@inline
def zeros_add_nothing(line: float) -> bool:
    """Whether both factors of all the products were finite."""
    return line < math.inf
