"""The direct way to the results that Winograd's method drowned, in the stage that holds a tile."""

import math
from typing import NamedTuple

import numpy as np

from brew.ops.cpu.convolutions.winograd_drowning import zeros_add_nothing
from brew.ops.cpu.convolutions.winograd_tiles import Images, Tiles, corner_of
from brew.ops.cpu.machine.launch import WORD, inline, routine
from brew.ops.cpu.machine.vector import (
    LANES,
    F,
    floats,
    integers,
    lane_sum,
    load,
    magnitude,
    spread,
    store,
)
from brew.ops.cpu.products.tile import COLUMNS, ITSELF, panel_product
from brew.ops.cpu.site import Site, offsets

# A tile has at most this many outputs. The stage has room for two tables of them after theirs.
_MOST_OUTPUTS = 16


class Windows(NamedTuple):
    tiles: Tiles
    x: Images
    channel_offsets: int
    # A pixel of zeros; or 0 if what lies beyond the images is not even multiplied by the filters.
    padding: int

    @staticmethod
    def over(site: Site, tiles: Tiles, x: Images, is_padded: bool) -> "Windows":
        padding = site.table(np.zeros(x.channels, np.float32)) if is_padded else 0
        return Windows(tiles, x, site.table(offsets([x.channels], [1])), padding)


@inline
def _pixel(images: Images, n: int, row: int, column: int) -> int:
    """Its address, or 0 if it is padding. Rows and columns count from the padding's corner."""
    row, column = row - images.top, column - images.left
    if 0 <= row < images.height and 0 <= column < images.width:
        place = (n * images.height + row) * images.width + column
        return images.address + place * images.pixel * F
    return 0


@inline
def _window_size(x: Images, n: int, top: int, left: int, kernel: int) -> float:
    """The sum of the magnitudes in a window."""
    total = spread(0)
    for i in range(kernel):
        for j in range(kernel):
            pixel = _pixel(x, n, top + i, left + j)
            for c in range(0, x.channels if pixel else 0, LANES):
                total += magnitude(load(pixel + c * F, x.channels - c))
    return lane_sum(total)


@routine
def redo_outputs(
    windows: Windows, tile: int, drowned: int, line: float, taps: int, columns: int, stage: int
) -> None:
    """`taps` is a panel of the filters, as `[input, tap, COLUMNS]`."""
    x, side = windows.x, windows.tiles.outputs
    kernel = windows.tiles.side - side + 1
    n, top, left = corner_of(windows.tiles, tile)
    for cell in range(side * side):
        if drowned >> cell & 1:
            size = _window_size(x, n, top + cell // side, left + cell % side, kernel)
            for j in range(0, columns, LANES):
                store(stage + (cell * COLUMNS + j) * F, LANES, size if math.isnan(size) else 0)
            # Backgrounds of zeros or of NaN are common, and need no products.
            if math.isnan(size) or (size == 0 and zeros_add_nothing(line)):
                drowned ^= 1 << cell
    sources = stage + _MOST_OUTPUTS * COLUMNS * F
    targets = sources + _MOST_OUTPUTS * WORD
    for tap in range(kernel * kernel if drowned else 0):
        rows, w = 0, taps + tap * COLUMNS * F
        for cell in range(side * side):
            if drowned >> cell & 1:
                row, column = top + cell // side + tap // kernel, left + cell % side + tap % kernel
                pixel = _pixel(x, n, row, column) or windows.padding
                if pixel:
                    integers(sources)[rows], integers(targets)[rows] = pixel, cell * COLUMNS * F
                    rows += 1
        if rows:
            steps, w_step = windows.channel_offsets, kernel * kernel * COLUMNS
            panel_product(
                rows,
                columns,
                x.channels,
                0,
                sources,
                steps,
                w,
                w_step,
                stage,
                targets,
                ITSELF,
                w,
                0,
                0,
            )


@routine
def redo_taps(
    tiles: Tiles,
    x: Images,
    dy: Images,
    first: int,
    last: int,
    input: int,
    output: int,
    columns: int,
    drowned: int,
    line: float,
    stage: int,
) -> None:
    """The filters' gradient over a range of tiles, for one input and a panel from `output` on."""
    kernel = tiles.side - tiles.outputs + 1
    for tap in range(kernel * kernel):
        if not drowned >> tap & 1:
            continue
        sums, down, across = stage + tap * COLUMNS * F, tap // kernel, tap % kernel
        for j in range(0, columns, LANES):
            store(sums + j * F, LANES, 0)
        for tile in range(first, last):
            n, top, left = corner_of(tiles, tile)
            for row in range(top, min(top + tiles.outputs, dy.height)):
                for column in range(left, min(left + tiles.outputs, dy.width)):
                    pixel = _pixel(x, n, row + down, column + across)
                    factor = floats(pixel)[input] if pixel else np.float32(0)
                    if factor == 0 and zeros_add_nothing(line):
                        continue
                    grads = _pixel(dy, n, row, column) + output * F
                    for j in range(0, columns, LANES):
                        term = spread(factor) * load(grads + j * F, columns - j)
                        store(sums + j * F, LANES, load(sums + j * F, LANES) + term)
