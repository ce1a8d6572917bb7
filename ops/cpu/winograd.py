"""3x3 and 5x5 convolutions of stride 1 with less arithmetic, forward and both gradients.

In the transformed domain each cell of a tile is a matrix product of its own, over the channels.
"""

from typing import NamedTuple

from brew.ops.cpu.conv import Geometry
from brew.ops.cpu.gemm import even
from brew.ops.cpu.launch import WORD, routine, task
from brew.ops.cpu.panels import Matrix, packed, panel_table
from brew.ops.cpu.tail import Tail, finish
from brew.ops.cpu.tile import COLUMNS, ITSELF, ROWS, panel_product
from brew.ops.cpu.tiling import (
    TILE_FLOATS,
    Images,
    Spectra,
    Tiles,
    corner_of,
    spaced,
    transform,
    transform_tiles,
)
from brew.ops.cpu.transforms import (
    VARIANTS,
    transform_filter,
    transform_filter_gradient,
    transform_output,
)
from brew.ops.cpu.vector import LANES, F, load, store
from brew.ops.site import Site, offsets
from brew.ops.spec import Shape

# With no more tiles than this, the filters outweigh the images. They are then transformed a piece
# at a time, within the cache, and the threads share out the filters instead of the tiles.
_FEW_TILES = 128
_BLOCK_TILES = 24
# The filter's gradient sums over this many tiles at a time.
_GRADIENT_TILES = 256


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
            products = (max(tiles.total, 4) * 0.55 + 2) * inputs * outputs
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
    tiles: Tiles
    x: Images
    y: Images
    tail: Tail
    filters: _Filters
    spectra: Spectra
    tile_offsets: int
    channel_offsets: int
    # For each thread: a stage for one tile, the products of one panel, and a piece of the filters.
    scratch: int
    scratch_size: int
    product_cell: int


@routine
def _convolve_panel(
    job: _Convolution, panel: int, first: int, count: int, spectra: int, stage: int
) -> None:
    """One panel of the outputs of `count` tiles, from their transforms."""
    filters, tiles, y = job.filters, job.tiles, job.y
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
            )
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
        for i in range(min(tiles.outputs, y.height - top)):
            at = (((n * y.height + top + i) * y.width + left) * y.pixel + panel * COLUMNS) * F
            row = stage + i * tiles.outputs * COLUMNS * F
            finish(
                job.tail,
                min(tiles.outputs, y.width - left),
                columns,
                row,
                COLUMNS,
                at,
                y.pixel,
                panel * COLUMNS,
            )


@task
def _convolve_panels(job: _Convolution, first: int, last: int, thread: int) -> None:
    for panel in range(first, last):
        _convolve_panel(
            job,
            panel,
            0,
            job.tiles.total,
            job.spectra.address,
            job.scratch + thread * job.scratch_size * F,
        )


@task
def _convolve_blocks(job: _Convolution, first: int, last: int, thread: int) -> None:
    spectra, stage = job.spectra, job.scratch + thread * job.scratch_size * F
    own = spectra.address + thread * job.filters.cells * spectra.cell * F
    for block in range(first, last):
        start = block * spectra.capacity
        count = min(spectra.capacity, job.tiles.total - start)
        transform_tiles(job.tiles, job.x, 0, start, start + count, spectra, own, stage)
        for panel in range(-(-job.y.channels // COLUMNS)):
            _convolve_panel(job, panel, start, count, own, stage)


def _convolve(
    site: Site, tiles: Tiles, x: Images, y: Images, tail: Tail, w: Matrix, tap: int
) -> None:
    """`w` is the first tap's `[input, output]` matrix, and the next is `tap` floats on."""
    kernel, cells, panels = tiles.side - tiles.outputs + 1, tiles.side**2, panel_table(y.channels)
    few = tiles.total <= _FEW_TILES and len(panels) >= site.threads
    chunk = even(x.channels, 64 if few else 256)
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
    block = (
        tiles.total
        if few
        else even(tiles.total, min(_BLOCK_TILES, -(-tiles.total // site.threads)), ROWS)
    )
    spectra = Spectra.allocate(site, tiles, block, x.channels, 1 if few else site.threads)
    product_cell = spaced(block * COLUMNS)
    size = TILE_FLOATS + cells * (product_cell + few * filters.cell)
    job = _Convolution(
        tiles,
        x,
        y,
        tail,
        filters,
        spectra,
        *spectra.tables(site, x.channels),
        site.scratch(site.threads * size),
        size,
        product_cell,
    )
    cycles = cells * block * x.channels
    if few:
        transform(site, tiles, x, spectra)
        site.run(_convolve_panels, job, len(panels), cycles=cycles)
    else:
        site.run(_convolve_blocks, job, -(-tiles.total // block), cycles=cycles * len(panels))


def _images(geometry: Geometry, group: int, x: int, y: int) -> tuple[Images, Images]:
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
        source, y = _images(geometry, group, x, tail.y)
        tiles, first = Tiles.over(variant, geometry.batch, y.height, y.width), group * y.channels
        _convolve(
            site,
            tiles,
            source,
            y,
            tail.moved(first),
            Matrix(w + first * F, y.pixel),
            geometry.inputs * y.pixel,
        )


def input_gradient(site: Site, geometry: Geometry, variant: int, dy: int, w: int, dx: int) -> None:
    """A convolution of the output's gradient with the filters, turned round."""
    for group in range(geometry.groups):
        target, source = _images(geometry, group, dx, dy)
        reach, tap = VARIANTS[variant][1] - 1, geometry.inputs * source.pixel
        source = source._replace(top=reach - target.top, left=reach - target.left)
        last = Matrix(w + (group * source.channels + (geometry.taps - 1) * tap) * F, source.pixel)
        tiles = Tiles.over(variant, geometry.batch, target.height, target.width)
        _convolve(site, tiles, source, target, Tail(target.address), last.T, -tap)


class _FilterGradient(NamedTuple):
    tiles: Tiles
    tile_count: int
    x: Spectra
    dy: Spectra
    tile_offsets: int
    channel_offsets: int
    dw: Matrix
    inputs: int
    outputs: int
    adding: int
    # An item is this many inputs of one panel.
    height: int
    product_rows: int
    product_cell: int
    scratch: int
    scratch_size: int


@task
def _sum_over_tiles(job: _FilterGradient, first: int, last: int, thread: int) -> None:
    tiles, stage = job.tiles, job.scratch + thread * job.scratch_size * F
    products, panels = stage + TILE_FLOATS * F, -(-job.outputs // COLUMNS)
    for item in range(first, last):
        top, left = item // panels * job.height, item % panels * COLUMNS
        rows, columns = min(job.height, job.inputs - top), min(COLUMNS, job.outputs - left)
        for cell in range(tiles.side**2):
            grads = job.dy.address + (cell * job.dy.cell + left * job.dy.capacity) * F
            panel_product(
                rows,
                -(-columns // LANES) * LANES,
                job.tile_count,
                job.x.address + cell * job.x.cell * F,
                job.channel_offsets + top * WORD,
                job.tile_offsets,
                grads,
                COLUMNS,
                products + cell * job.product_cell * F,
                job.product_rows,
                0,
                grads + job.dy.cell * F,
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
            for tap in range((tiles.side - tiles.outputs + 1) ** 2):
                out = job.dw.address + ((tap * job.inputs + top + i) * job.dw.row + left) * F
                for j in range(0, columns, LANES):
                    total = load(stage + (tap * COLUMNS + j) * F, LANES)
                    if job.adding:
                        total += load(out + j * F, columns - j)
                    store(out + j * F, columns - j, total)


def filter_gradient(site: Site, geometry: Geometry, variant: int, x: int, dy: int, dw: int) -> None:
    inputs, outputs = geometry.inputs, geometry.outputs
    tiles = Tiles.over(variant, geometry.batch, *geometry.window.output)
    capacity, cells, panels = (
        even(tiles.total, _GRADIENT_TILES),
        tiles.side**2,
        -(-outputs // COLUMNS),
    )
    spectra = [Spectra.allocate(site, tiles, capacity, channels) for channels in (inputs, outputs)]
    height = even(inputs, min(48, max(inputs * panels // (2 * site.threads), ROWS)), ROWS)
    product_cell = spaced(height * COLUMNS)
    size = TILE_FLOATS + cells * product_cell
    tables, scratch = spectra[0].tables(site, inputs), site.scratch(site.threads * size)
    product_rows = site.table(offsets([height], [COLUMNS]))
    for group in range(geometry.groups):
        images, grads = _images(geometry, group, x, dy)
        target = Matrix(dw + group * outputs * F, grads.pixel)
        for start in range(0, tiles.total, capacity):
            transform(site, tiles, images, spectra[0], start)
            transform(site, tiles, grads, spectra[1], start, is_gradient=True)
            count = min(capacity, tiles.total - start)
            job = _FilterGradient(
                tiles,
                count,
                spectra[0],
                spectra[1],
                *tables,
                target,
                inputs,
                outputs,
                start,
                height,
                product_rows,
                product_cell,
                scratch,
                size,
            )
            site.run(
                _sum_over_tiles, job, -(-inputs // height) * panels, cycles=cells * height * count
            )
