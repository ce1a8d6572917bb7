"""3x3 and 5x5 convolutions of stride 1 with less arithmetic, forward and for the input.

In the transformed domain each cell of a tile is a matrix product of its own, over the channels.
"""

from typing import NamedTuple

from brew.ops.base.spec import Shape
from brew.ops.cpu.convolutions import winograd_drowning
from brew.ops.cpu.convolutions.direct import Geometry
from brew.ops.cpu.convolutions.winograd_drowning import drowned_cells, water_line
from brew.ops.cpu.convolutions.winograd_redoing import Windows, redo_outputs
from brew.ops.cpu.convolutions.winograd_tiles import (
    TILE_FLOATS,
    Images,
    Spectra,
    Tiles,
    corner_of,
    own_spectra,
    spaced,
    transform_tiles,
)
from brew.ops.cpu.convolutions.winograd_transforms import (
    VARIANTS,
    transform_filter,
    transform_output,
)
from brew.ops.cpu.elementwise.tail import Tail, finish
from brew.ops.cpu.machine.launch import WORD, routine, task
from brew.ops.cpu.machine.vector import LANES, F
from brew.ops.cpu.products.gemm import even
from brew.ops.cpu.products.panels import Matrix, packed, panel_table
from brew.ops.cpu.products.tile import COLUMNS, ITSELF, ROWS, panel_product
from brew.ops.cpu.site import Site

# With no more tiles than this, the filters outweigh the images. They are then transformed a piece
# at a time, within the cache, and the threads share out the filters instead of the tiles.
_FEW_TILES = 40
# The inputs in such a piece, which then has about 300 KB.
_CHUNK = 2048 // COLUMNS


def best_variant(geometry: Geometry, size: Shape) -> int | None:
    """The variant that should be fastest for outputs of this size, or None for the direct way."""
    window, inputs, outputs = geometry.window, geometry.inputs, geometry.outputs
    if len(size) != 2 or {*window.stride, *window.dilation} != {1}:
        return None
    # Cycles, counted for a vector's worth of channels.
    costs: dict[int | None, float] = {None: geometry.pixels * geometry.taps * inputs * outputs / 2}
    for variant, (_, kernel) in enumerate(VARIANTS):
        if window.kernel == (kernel, kernel) and min(inputs, outputs) >= 16:
            tiles = Tiles.over(variant, geometry.batch, *size)
            products = (max(tiles.total, 4) * 0.55 + 6) * inputs * outputs
            costs[variant] = tiles.side**2 * (products + 5 * tiles.total * (inputs + outputs))
    return min(costs, key=costs.__getitem__)


class _Filters(NamedTuple):
    variant: int
    kernel: int
    cells: int
    depth: int
    columns: int
    # As `[panel, input, tap, COLUMNS]`.
    taps: int
    # Transformed, a piece is `[cell, input, COLUMNS]` for `chunk` inputs of one panel.
    chunk: int
    cell: int
    # All the pieces, or 0 to transform each when it is needed.
    pieces: int


@routine
def _transform_piece(filters: _Filters, panel: int, near: int, target: int) -> None:
    kernel, count = filters.kernel, min(COLUMNS, filters.columns - panel * COLUMNS)
    for k in range(min(filters.chunk, filters.depth - near)):
        source = filters.taps + (panel * filters.depth + near + k) * kernel * kernel * COLUMNS * F
        transform_filter(
            filters.variant,
            count,
            source,
            kernel * COLUMNS,
            COLUMNS,
            target + k * COLUMNS * F,
            filters.cell,
        )


@task
def _transform_pieces(job: _Filters, first: int, last: int, thread: int) -> None:
    chunks = -(-job.depth // job.chunk)
    for piece in range(first, last):
        _transform_piece(
            job,
            piece // chunks,
            piece % chunks * job.chunk,
            job.pieces + piece * job.cells * job.cell * F,
        )


class _Convolution(NamedTuple):
    windows: Windows
    y: Images
    tail: Tail
    filters: _Filters
    # An item is as many tiles as the spectra hold, and this many panels.
    span: int
    spectra: Spectra
    tile_offsets: int
    channel_offsets: int
    # For each thread: a stage for one tile, the products of one panel, and a piece of the filters.
    scratch: int
    scratch_size: int
    product_cell: int
    drowning_ratio: float


@routine
def _convolve_panel(
    job: _Convolution, panel: int, first: int, count: int, spectra: int, stage: int
) -> None:
    """One panel of the outputs of `count` tiles, from their transforms."""
    filters, tiles, y = job.filters, job.windows.tiles, job.y
    products, columns = stage + TILE_FLOATS * F, min(COLUMNS, y.channels - panel * COLUMNS)
    chunks, cell_bytes = -(-filters.depth // filters.chunk), filters.cell * F
    for chunk in range(chunks):
        near, piece = chunk * filters.chunk, products + filters.cells * job.product_cell * F
        depth = min(filters.chunk, filters.depth - near)
        if filters.pieces:
            piece = filters.pieces + (panel * chunks + chunk) * filters.cells * cell_bytes
            ahead, lead = piece + cell_bytes, cell_bytes
        else:
            _transform_piece(filters, panel, near, piece)
            size = filters.kernel**2 * COLUMNS * F
            ahead, lead = (
                filters.taps + (panel * filters.depth + near + depth) * size,
                depth * size // filters.cells,
            )
        for cell in range(filters.cells):
            panel_product(
                count,
                -(-columns // LANES) * LANES,
                depth,
                spectra + cell * job.spectra.cell * F,
                job.tile_offsets,
                job.channel_offsets + near * WORD,
                piece + cell * cell_bytes,
                COLUMNS,
                products + cell * job.product_cell * F,
                job.tile_offsets,
                ITSELF if chunk else 0,
                ahead + cell * lead,
                0,
                0,
            )
    usual, side = 0.0, tiles.outputs
    for tile in range(count):
        transform_output(
            tiles.variant,
            columns,
            products + tile * COLUMNS * F,
            tiles.side * job.product_cell,
            job.product_cell,
            stage,
            COLUMNS,
        )
        n, top, left = corner_of(tiles, first + tile)
        rows, width = min(side, y.height - top), min(side, y.width - left)
        line = water_line(stage, side * side, columns, job.drowning_ratio)
        drowned, usual = drowned_cells(stage, rows, width, side, columns, line, usual)
        if drowned:
            taps = filters.taps + panel * filters.depth * filters.kernel**2 * COLUMNS * F
            redo_outputs(job.windows, first + tile, drowned, line, taps, columns, stage)
        for i in range(rows):
            at = (((n * y.height + top + i) * y.width + left) * y.pixel + panel * COLUMNS) * F
            row = stage + i * side * COLUMNS * F
            finish(job.tail, width, columns, row, COLUMNS, at, y.pixel, panel * COLUMNS)


@task
def _convolve_blocks(job: _Convolution, first: int, last: int, thread: int) -> None:
    spectra, stage = job.spectra, job.scratch + thread * job.scratch_size * F
    tiles, x = job.windows.tiles, job.windows.x
    own, panels = own_spectra(spectra, tiles, thread), -(-job.y.channels // COLUMNS)
    across = -(-panels // job.span)
    for item in range(first, last):
        start, left = item // across * spectra.capacity, item % across * job.span
        stop = min(start + spectra.capacity, tiles.total)
        transform_tiles(tiles, x, 0, x.channels, 0, start, stop, spectra, own, stage)
        for panel in range(left, min(left + job.span, panels)):
            _convolve_panel(job, panel, start, stop - start, own, stage)


def _block(tiles: int, weights: int, threads: int) -> int:
    """Tiles to an item: few enough for the cache, but each item reads all the filters."""
    most = 8 * ROWS if weights > 1 << 15 else 5 * ROWS
    block = -(-tiles // (-(-tiles // (most * threads)) * threads))
    return -(-block // ROWS) * ROWS if tiles > 4 * most * threads else block


def _convolve(site: Site, windows: Windows, y: Images, tail: Tail, w: Matrix, tap: int) -> None:
    """`w` is the first tap's `[input, output]` matrix, and the next is `tap` floats on."""
    tiles, x = windows.tiles, windows.x
    kernel, cells, panels = tiles.side - tiles.outputs + 1, tiles.side**2, panel_table(y.channels)
    few = tiles.total <= _FEW_TILES and len(panels) >= site.threads
    chunk = even(x.channels, _CHUNK if few else 256)
    with site.preparing(1):
        taps = packed(site, w, x.channels, panels, kernel * kernel, tap)
        filters = _Filters(
            tiles.variant,
            kernel,
            cells,
            x.channels,
            y.channels,
            taps,
            chunk,
            spaced(chunk * COLUMNS),
            0,
        )
        if not few:
            pieces = len(panels) * -(-x.channels // chunk)
            filters = filters._replace(pieces=site.scratch(pieces * cells * filters.cell))
            site.run(_transform_pieces, filters, pieces, cycles=4 * cells * chunk)
    block = tiles.total if few else _block(tiles.total, x.channels * y.channels, site.threads)
    spectra = Spectra.allocate(site, tiles, block, x.channels)
    span = -(-len(panels) // site.threads) if few else len(panels)
    product_cell = spaced(block * COLUMNS)
    size = TILE_FLOATS + cells * (product_cell + few * filters.cell)
    job = _Convolution(
        windows,
        y,
        tail,
        filters,
        span,
        spectra,
        *spectra.tables(site, x.channels),
        site.scratch(site.threads * size),
        size,
        product_cell,
        winograd_drowning.RATIO,
    )
    items = -(-tiles.total // block) * -(-len(panels) // span)
    site.run(_convolve_blocks, job, items, cycles=cells * block * x.channels * span)


def group_images(geometry: Geometry, group: int, x: int, y: int) -> tuple[Images, Images]:
    """One group's part of the input and of the output, or of their gradients."""
    window, groups, inputs, outputs = (
        geometry.window,
        geometry.groups,
        geometry.inputs,
        geometry.outputs,
    )
    (height, width), (top, left), (rows, columns) = window.input, window.before, window.output
    return (
        Images(x + group * inputs * F, height, width, groups * inputs, inputs, top, left),
        Images(y + group * outputs * F, rows, columns, groups * outputs, outputs),
    )


def forward(site: Site, geometry: Geometry, variant: int, x: int, w: int, tail: Tail) -> None:
    for group in range(geometry.groups):
        source, y = group_images(geometry, group, x, tail.y)
        tiles, first = Tiles.over(variant, geometry.batch, y.height, y.width), group * y.channels
        _convolve(
            site,
            Windows.over(site, tiles, source, is_padded=True),
            y,
            tail.moved(first),
            Matrix(w + first * F, y.pixel),
            geometry.inputs * y.pixel,
        )


def input_gradient(site: Site, geometry: Geometry, variant: int, dy: int, w: int, dx: int) -> None:
    """A convolution of the output's gradient with the filters, turned round."""
    for group in range(geometry.groups):
        target, source = group_images(geometry, group, dx, dy)
        reach, tap = VARIANTS[variant][1] - 1, geometry.inputs * source.pixel
        source = source._replace(top=reach - target.top, left=reach - target.left)
        last = Matrix(w + (group * source.channels + (geometry.taps - 1) * tap) * F, source.pixel)
        tiles = Tiles.over(variant, geometry.batch, target.height, target.width)
        windows = Windows.over(site, tiles, source, is_padded=False)
        _convolve(site, windows, target, Tail(target.address), last.T, -tap)
