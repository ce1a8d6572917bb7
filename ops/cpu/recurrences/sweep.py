"""Running a recurrent layer through time, on contiguous tensors `[time, batch, ...]`.

A time step has a few phases, each of which needs all units of the one before. Sequences do not
need each other, so threads take whole sequences where there are enough, and never wait.
"""

from typing import Any, NamedTuple

from brew.ops.cpu.machine.launch import WORD, Job, inline, task
from brew.ops.cpu.machine.vector import LANES, int32s, integers
from brew.ops.cpu.products.gemm import Gathered, Operands, block_product, even, operands
from brew.ops.cpu.products.panels import Matrix, panel_table
from brew.ops.cpu.products.tile import COLUMNS, ROWS
from brew.ops.cpu.site import Site, offsets


class Sweep(NamedTuple):
    steps: int
    batch: int
    units: int
    lengths: int
    lengths_are_int64: int
    drop_states: int
    # The phases to go through.
    start: int = 0
    stop: int = 0
    # An item is this many sequences and this many panels of units.
    height: int = 0
    span: int = 0


@inline
def part_of(sweep: Sweep, item: int) -> tuple[int, int, int, int]:
    """An item's first sequence, their number, and its range of units."""
    width = sweep.span * COLUMNS
    across = -(-sweep.units // width)
    top, left = item // across * sweep.height, item % across * width
    return top, min(sweep.height, sweep.batch - top), left, min(left + width, sweep.units)


@inline
def is_running(sweep: Sweep, t: int, sequence: int) -> bool:
    if not sweep.lengths:
        return True
    if sweep.lengths_are_int64:
        return t < integers(sweep.lengths)[sequence]
    return t < int32s(sweep.lengths)[sequence]


class Product(NamedTuple):
    """Rows of one tensor over time, times packed weights, into the same rows of another."""

    operands: Operands
    gates: int
    c: int
    c_rows: int
    onto: int


def product(
    site: Site,
    sweep: Sweep,
    a: Matrix,
    depth: int,
    weights: Matrix,
    source: int,
    c: Matrix,
    onto: int,
    gates: int = 1,
) -> Product:
    """The result has `gates` runs of the units. `source` is the input that the weights are."""
    rows = sweep.steps * sweep.batch
    panels = panel_table(sweep.units, offsets([gates], [sweep.units]))
    by_units = panels.reshape(gates, -1, 3).swapaxes(0, 1).reshape(-1, 3)
    both = operands(
        site,
        Gathered.of(a, rows, depth),
        weights,
        by_units,
        sweep.batch,
        source,
        reused=sweep.steps > 1,
    )
    return Product(both, gates, c.address, site.table(offsets([rows], [c.row])), onto)


@inline
def multiply(job: Product, top: int, rows: int, left: int, right: int, thread: int) -> None:
    """For rows that are counted through all time steps, and a range of units."""
    first, last = left // COLUMNS * job.gates, -(-right // COLUMNS) * job.gates
    block_product(
        job.operands,
        top,
        rows,
        first,
        last,
        0,
        job.operands.depth,
        job.c,
        job.c_rows + top * WORD,
        job.onto,
        0,
        thread,
    )


def run(site: Site, kernel: task[Job], job: Any, phases: int, gates: int) -> None:
    """`job` begins with its `Sweep`."""
    sweep, threads = job.sweep, site.threads
    panels, total = -(-sweep.units // COLUMNS), phases * sweep.steps
    cycles = gates * sweep.units**2 / (2 * LANES) * max(sweep.batch, 4)
    # Each thread would read all the weights, so it needs a tile's rows to be worth it.
    height = even(sweep.batch, min(max(-(-sweep.batch // threads), ROWS), 16 * ROWS))
    down = -(-sweep.batch // height)
    across = min(max(threads // down, 1), panels) if cycles > 40_000 else 1
    span = -(-panels // across)
    items, each = down * -(-panels // span), total if across == 1 else 1
    for start in range(0, total, each):
        own = sweep._replace(start=start, stop=start + each, height=height, span=span)
        site.run(kernel, job._replace(sweep=own), items, cycles=cycles * each / items)
