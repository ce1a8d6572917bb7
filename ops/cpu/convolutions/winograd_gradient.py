"""The gradient of a filter by Winograd's method: for each cell of a tile, a sum over the tiles."""

from typing import NamedTuple

from brew.ops.cpu.convolutions import winograd_drowning
from brew.ops.cpu.convolutions.direct import Geometry
from brew.ops.cpu.convolutions.winograd import group_images
from brew.ops.cpu.convolutions.winograd_drowning import (
    drowned_cells,
    many_channels_drowned,
    water_line,
)
from brew.ops.cpu.convolutions.winograd_redoing import redo_taps
from brew.ops.cpu.convolutions.winograd_tiles import (
    TILE_FLOATS,
    Images,
    Spectra,
    Tiles,
    own_spectra,
    spaced,
    transform_tiles,
)
from brew.ops.cpu.convolutions.winograd_transforms import transform_filter_gradient
from brew.ops.cpu.elementwise.sums import sum_rows
from brew.ops.cpu.machine.launch import WORD, routine, task
from brew.ops.cpu.machine.vector import LANES, F, load, store
from brew.ops.cpu.products.gemm import even
from brew.ops.cpu.products.tile import COLUMNS, ROWS, panel_product
from brew.ops.cpu.site import Site, offsets

# The products are transformed back after a sum over this many tiles, for this many inputs.
_TILES, _INPUTS = 192, 8 * ROWS


class _Job(NamedTuple):
    tiles: Tiles
    x: Images
    dy: Images
    x_spectra: Spectra
    dy_spectra: Spectra
    tile_offsets: int
    channel_offsets: int
    # An item is this many tiles and outputs. Each range of tiles has a result of its own.
    reach: int
    width: int
    dw: int
    dw_size: int
    # For each thread: a stage for one tile, and the products of `height` inputs and one panel.
    height: int
    product_rows: int
    product_cell: int
    scratch: int
    scratch_size: int
    drowning_ratio: float


@routine
def _sum_panel(
    job: _Job,
    first: int,
    last: int,
    left: int,
    columns: int,
    x: int,
    dy: int,
    dw: int,
    adding: int,
    stage: int,
) -> None:
    """The gradient's panel from output `left` on, from the transforms of a range of tiles."""
    tiles, inputs, products = job.tiles, job.x.channels, stage + TILE_FLOATS * F
    usual, kernel = 0.0, tiles.side - tiles.outputs + 1
    for top in range(0, inputs, job.height):
        rows = min(job.height, inputs - top)
        for cell in range(tiles.side**2):
            grads = dy + cell * job.dy_spectra.cell * F
            panel_product(
                rows,
                -(-columns // LANES) * LANES,
                last - first,
                x + cell * job.x_spectra.cell * F,
                job.channel_offsets + top * WORD,
                job.tile_offsets,
                grads,
                COLUMNS,
                products + cell * job.product_cell * F,
                job.product_rows,
                0,
                grads + job.dy_spectra.cell * F,
                0,
                0,
            )
        for i in range(rows):
            transform_filter_gradient(
                tiles.variant,
                columns,
                products + i * COLUMNS * F,
                tiles.side * job.product_cell,
                job.product_cell,
                stage,
                COLUMNS,
            )
            line = water_line(stage, kernel * kernel, columns, job.drowning_ratio)
            drowned, usual = drowned_cells(stage, kernel, kernel, kernel, columns, line, usual)
            if many_channels_drowned(stage, kernel * kernel, columns, line, job.drowning_ratio):
                drowned = -1
            if drowned:
                redo_taps(
                    tiles, job.x, job.dy, first, last, top + i, left, columns, drowned, line, stage
                )
            for tap in range(kernel * kernel):
                out = dw + ((tap * inputs + top + i) * job.dy.pixel + left) * F
                for j in range(0, columns, LANES):
                    total = load(stage + (tap * COLUMNS + j) * F, LANES)
                    if adding:
                        total += load(out + j * F, columns - j)
                    store(out + j * F, columns - j, total)


@task
def _sum_over_tiles(job: _Job, first: int, last: int, thread: int) -> None:
    tiles, capacity = job.tiles, job.x_spectra.capacity
    x, dy = own_spectra(job.x_spectra, tiles, thread), own_spectra(job.dy_spectra, tiles, thread)
    stage, across = job.scratch + thread * job.scratch_size * F, -(-job.dy.channels // job.width)
    for item in range(first, last):
        split, left = item // across, item % across * job.width
        near, far = split * job.reach, min((split + 1) * job.reach, tiles.total)
        width, dw = min(job.width, job.dy.channels - left), job.dw + split * job.dw_size * F
        for start in range(near, far, capacity):
            stop = min(start + capacity, far)
            transform_tiles(
                tiles, job.x, 0, job.x.channels, 0, start, stop, job.x_spectra, x, stage
            )
            for j in range(0, width, COLUMNS):
                columns = min(COLUMNS, width - j)
                transform_tiles(
                    tiles, job.dy, left + j, columns, 1, start, stop, job.dy_spectra, dy, stage
                )
                _sum_panel(job, start, stop, left + j, columns, x, dy, dw, start - near, stage)


def _shares(tiles: int, inputs: int, outputs: int, threads: int) -> tuple[int, int]:
    """Each thread's tiles and outputs.

    Threads with the same tiles each transform the input, and those with the same outputs each
    transform the result.
    """

    def cycles(share: tuple[int, int]) -> float:
        reach, width = share
        results = -(-reach // _TILES) + (reach < tiles)
        return 5 * reach * (inputs + width) + inputs * width * (0.55 * reach + 6 * results)

    shares = [
        (-(-tiles // (threads // across)), -(-outputs // (across * LANES)) * LANES)
        for across in range(1, threads + 1)
    ]
    return min(shares, key=cycles)


def filter_gradient(site: Site, geometry: Geometry, variant: int, x: int, dy: int, dw: int) -> None:
    inputs, outputs = geometry.inputs, geometry.outputs
    tiles = Tiles.over(variant, geometry.batch, *geometry.window.output)
    reach, width = _shares(tiles.total, inputs, outputs, site.threads)
    splits, capacity, height = (
        -(-tiles.total // reach),
        even(reach, _TILES),
        even(inputs, _INPUTS, ROWS),
    )
    x_spectra, dy_spectra = (Spectra.allocate(site, tiles, capacity, n) for n in (inputs, COLUMNS))
    cells, product_cell = tiles.side**2, spaced(height * COLUMNS)
    size = TILE_FLOATS + cells * product_cell
    dw_size = geometry.taps * inputs * geometry.groups * outputs
    parts = dw if splits == 1 else site.scratch(splits * dw_size)
    scratch = site.scratch(site.threads * size)
    for group in range(geometry.groups):
        job = _Job(
            tiles,
            *group_images(geometry, group, x, dy),
            x_spectra,
            dy_spectra,
            *x_spectra.tables(site, inputs),
            reach,
            width,
            parts + group * outputs * F,
            dw_size,
            height,
            site.table(offsets([height], [COLUMNS])),
            product_cell,
            scratch,
            size,
            winograd_drowning.RATIO,
        )
        cycles = cells * reach * inputs * width / LANES
        site.run(_sum_over_tiles, job, splits * -(-outputs // width), cycles=cycles)
    if splits > 1:
        sum_rows(site, parts, splits, dw_size, dw)
