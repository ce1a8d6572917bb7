"""Cutting images into Winograd's tiles, and transforming them."""

from typing import NamedTuple

from brew.ops.cpu.convolutions.winograd_transforms import (
    VARIANTS,
    transform_image,
    transform_output_gradient,
)
from brew.ops.cpu.machine.launch import inline, routine
from brew.ops.cpu.machine.vector import LANES, F, load, spread, store
from brew.ops.cpu.products.tile import COLUMNS
from brew.ops.cpu.site import Site, offsets

# Floats for one tile of one panel, as the largest variant needs.
TILE_FLOATS = 36 * COLUMNS


class Tiles(NamedTuple):
    """Tiles are numbered through the batch, row by row."""

    variant: int
    # The outputs along a tile's side, and the cells along its transform's.
    outputs: int
    side: int
    down: int
    across: int
    total: int

    @staticmethod
    def over(variant: int, batch: int, height: int, width: int) -> "Tiles":
        outputs, kernel = VARIANTS[variant]
        down, across = -(-height // outputs), -(-width // outputs)
        return Tiles(variant, outputs, outputs + kernel - 1, down, across, batch * down * across)


class Images(NamedTuple):
    """Some of the channels of channels-last images, with the padding that comes before them."""

    address: int
    height: int
    width: int
    # Floats from one pixel to the next.
    pixel: int
    channels: int
    top: int = 0
    left: int = 0


class Spectra(NamedTuple):
    """Transformed tiles, as `[cell, panel, tile, COLUMNS]`."""

    address: int
    capacity: int
    # Floats from one cell to the next.
    cell: int

    @staticmethod
    def allocate(site: Site, tiles: Tiles, capacity: int, channels: int) -> "Spectra":
        """One for each thread. A line that another core wrote costs more than making it again."""
        cell = spaced(-(-channels // COLUMNS) * capacity * COLUMNS)
        return Spectra(site.scratch(site.threads * tiles.side**2 * cell), capacity, cell)

    def tables(self, site: Site, channels: int) -> tuple[int, int]:
        """The offsets of its tiles and of its channels, to make a product's left operand of it."""
        panels = [-(-channels // COLUMNS), COLUMNS], [self.capacity * COLUMNS, 1]
        return site.table(offsets([self.capacity], [COLUMNS])), site.table(offsets(*panels))


def spaced(floats: int) -> int:
    """An odd number of cache lines, so that the cells of a tile fall into different sets."""
    return (-(-floats // 16) | 1) * 16


@inline
def own_spectra(spectra: Spectra, tiles: Tiles, thread: int) -> int:
    return spectra.address + thread * tiles.side**2 * spectra.cell * F


@inline
def corner_of(tiles: Tiles, tile: int) -> tuple[int, int, int]:
    """A tile's image, and the row and column of its first output."""
    row, column = tile // tiles.across, tile % tiles.across
    return row // tiles.down, row % tiles.down * tiles.outputs, column * tiles.outputs


@routine
def transform_tiles(
    tiles: Tiles,
    images: Images,
    left_channel: int,
    channels: int,
    is_gradient: int,
    first: int,
    last: int,
    spectra: Spectra,
    target: int,
    stage: int,
) -> None:
    """Transform tiles of the input, or of the output's gradient. The first goes to `target`."""
    side, pixel = tiles.outputs if is_gradient else tiles.side, images.pixel
    for tile in range(first, last):
        n, top, left = corner_of(tiles, tile)
        top, left = top - images.top, left - images.left
        corner = images.address + ((n * images.height + top) * images.width + left) * pixel * F
        inside = 0 <= top <= images.height - side and 0 <= left <= images.width - side
        for c in range(0, channels, COLUMNS):
            count = min(COLUMNS, channels - c)
            source, row, column = corner + (left_channel + c) * F, images.width * pixel, pixel
            if not inside or count % LANES:
                for i in range(side):
                    for j in range(side):
                        present = 0 <= top + i < images.height and 0 <= left + j < images.width
                        for k in range(0, count, LANES):
                            at = source + (i * row + j * column + k) * F
                            values = load(at, count - k) if present else spread(0)
                            store(stage + ((i * side + j) * COLUMNS + k) * F, LANES, values)
                source, row, column = stage, side * COLUMNS, COLUMNS
            out = target + (c * spectra.capacity + (tile - first) * COLUMNS) * F
            if is_gradient:
                transform_output_gradient(
                    tiles.variant, count, source, row, column, out, spectra.cell
                )
            else:
                transform_image(tiles.variant, count, source, row, column, out, spectra.cell)
