"""Sums: down the columns of a matrix, and of a whole tensor."""

from typing import NamedTuple

from brew.ops.cpu.machine.launch import task
from brew.ops.cpu.machine.vector import LANES, F, floats, lane_sum, load, spread, store
from brew.ops.cpu.site import Site

# Long sums are taken in blocks, which keeps rounding small and the same on any number of threads.
BLOCK_ROWS, _BLOCK_COLUMNS = 128, 512


class _Sums(NamedTuple):
    x: int
    rows: int
    columns: int
    # One row for each block of rows.
    sums: int


@task
def _sum_blocks(job: _Sums, first: int, last: int, thread: int) -> None:
    width = job.columns
    across = (width + _BLOCK_COLUMNS - 1) // _BLOCK_COLUMNS
    for item in range(first, last):
        block, left = item // across, item % across * _BLOCK_COLUMNS
        right, bottom = min(left + _BLOCK_COLUMNS, width), min((block + 1) * BLOCK_ROWS, job.rows)
        # Eight rows at a time are few enough streams for the processor to fetch ahead.
        for top in range(block * BLOCK_ROWS, bottom, 8):
            for j in range(left, right, LANES):
                out = job.sums + (block * width + j) * F
                total = load(out, right - j) if top % BLOCK_ROWS else spread(0)
                for i in range(top, min(top + 8, bottom)):
                    total += load(job.x + (i * width + j) * F, right - j)
                store(out, right - j, total)


def sum_rows(site: Site, x: int, rows: int, columns: int, out: int) -> None:
    blocks = -(-rows // BLOCK_ROWS)
    sums = out if blocks == 1 else site.scratch(blocks * columns)
    cycles = min(rows, BLOCK_ROWS) * min(columns, _BLOCK_COLUMNS) / 4
    site.run(
        _sum_blocks,
        _Sums(x, rows, columns, sums),
        blocks * -(-columns // _BLOCK_COLUMNS),
        cycles=cycles,
    )
    if blocks > 1:
        sum_rows(site, sums, blocks, columns, out)


class Total(NamedTuple):
    source: int
    target: int
    size: int
    scale: float


@task
def total(job: Total, first: int, last: int, thread: int) -> None:
    """One number: `scale` times the sum of the source."""
    result = 0.0
    for start in range(0, job.size, BLOCK_ROWS * LANES):
        sums = spread(0)
        for i in range(start, min(start + BLOCK_ROWS * LANES, job.size), LANES):
            sums += load(job.source + i * F, job.size - i)
        result += lane_sum(sums)
    floats(job.target)[0] = result * job.scale


@task
def total_gradient(job: Total, first: int, last: int, thread: int) -> None:
    """Fill the target with `scale` times the one number in the source."""
    share = spread(floats(job.source)[0] * job.scale)
    for i in range(0, job.size, LANES):
        store(job.target + i * F, job.size - i, share)
