"""Moving elements between any two layouts."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types

from brew.ops.cpu.machine.launch import routine, task
from brew.ops.cpu.machine.vector import (
    FLOAT,
    INT32,
    LANES,
    Emitter,
    F,
    floats,
    instruction,
    integers,
    load,
    octets,
    spread,
    store,
)
from brew.ops.cpu.site import Site, offsets

# Flat arrays are shared out in runs of this many elements.
RUN = 1024


@instruction(types.void, *[types.int64] * 4)
def _transpose(emit: Emitter, source: Any, source_row: Any, target: Any, target_row: Any) -> None:
    """Eight by eight elements."""
    builder, eight = emit.builder, ir.VectorType(FLOAT, 8).as_pointer()

    def row(address: Any, index: int, stride: Any) -> Any:
        return builder.bitcast(emit.at(emit.pointer(address), (index, stride)), eight)

    rows = [builder.load(row(source, i, source_row), align=F) for i in range(8)]
    halves = [
        ir.VectorType(INT32, 8)([first + i // 2 + i % 2 * 8 for i in range(8)]) for first in (0, 4)
    ]
    # Three perfect shuffles of the upper rows with the lower ones transpose them.
    for _ in range(3):
        rows = [
            builder.shuffle_vector(rows[i], rows[i + 4], half) for i in range(4) for half in halves
        ]
    for i, values in enumerate(rows):
        builder.store(values, row(target, i, target_row), align=F)


@routine
def copy_block(
    rows: int, columns: int, source: int, row: int, column: int, target: int, target_row: int
) -> None:
    """From any strides, counted in elements of four bytes, into contiguous rows."""
    if column == 1:
        for i in range(rows):
            for j in range(0, columns, LANES):
                values = load(source + (i * row + j) * F, columns - j)
                store(target + (i * target_row + j) * F, columns - j, values)
        return
    whole_rows, whole_columns = (rows // 8 * 8, columns // 8 * 8) if row == 1 else (0, 0)
    for j in range(0, whole_columns, 8):
        for i in range(0, whole_rows, 8):
            _transpose(
                source + (j * column + i) * F, column, target + (i * target_row + j) * F, target_row
            )
    old, new = floats(source), floats(target)
    for j in range(columns):
        for i in range(whole_rows if j < whole_columns else 0, rows):
            new[i * target_row + j] = old[i * row + j * column]


class _Blocks(NamedTuple):
    source: int
    source_offsets: int
    target: int
    target_offsets: int
    rows: int
    columns: int
    row: int
    column: int
    target_row: int
    # An item is this many rows of one block.
    band: int


@task
def _copy_blocks(job: _Blocks, first: int, last: int, thread: int) -> None:
    bands = (job.rows + job.band - 1) // job.band
    for item in range(first, last):
        block, i = item // bands, item % bands * job.band
        source = job.source + integers(job.source_offsets)[block] + i * job.row * F
        target = job.target + integers(job.target_offsets)[block] + i * job.target_row * F
        copy_block(
            min(job.band, job.rows - i),
            job.columns,
            source,
            job.row,
            job.column,
            target,
            job.target_row,
        )


def copy(
    site: Site,
    shape: Sequence[int],
    source: int,
    source_strides: Sequence[int],
    target: int,
    target_strides: Sequence[int],
) -> None:
    """Copy a tensor of four-byte elements."""
    # From the target's innermost axis out, joining those that run on in both tensors.
    axes = [(1, 1, 1)]
    for new, old, size in sorted(zip(target_strides, source_strides, shape, strict=True)):
        inner_new, inner_old, inner = axes[-1]
        if size > 1 and new == inner_new * inner and (old == inner_old * inner or inner == 1):
            axes[-1] = inner_new, old if inner == 1 else inner_old, inner * size
        elif size > 1:
            axes.append((new, old, size))
    (_, column, columns), *outer = axes
    if not outer and column == 1:
        copy_bytes(site, source, target, columns * F)
        return
    outer.sort(key=lambda axis: axis[1])
    target_row, row, rows = outer.pop(0) if outer else (0, 0, 1)
    news, olds, sizes = zip(*reversed(outer), strict=True) if outer else ((), (), ())
    band = min(
        rows, max(16 * RUN // columns // 16, 1) * 16 if column != 1 else max(4 * RUN // columns, 1)
    )
    tables = [site.table(offsets(sizes, strides)) for strides in (olds, news)]
    job = _Blocks(
        source, tables[0], target, tables[1], rows, columns, row, column, target_row, band
    )
    site.run(_copy_blocks, job, math.prod(sizes) * -(-rows // band), cycles=band * columns / 2)


class _Bytes(NamedTuple):
    # 0 for zeros.
    source: int
    target: int
    size: int


@task
def _copy_bytes(job: _Bytes, first: int, last: int, thread: int) -> None:
    start, stop = first * RUN * F, min(last * RUN * F, job.size)
    source, target, whole = job.source, job.target, stop - (stop - start) % (LANES * F)
    for at in range(start, whole, LANES * F):
        store(target + at, LANES, load(source + at, LANES) if source else spread(0))
    for at in range(whole, stop):
        octets(target)[at] = octets(source)[at] if source else 0


def copy_bytes(site: Site, source: int, target: int, size: int) -> None:
    site.run(_copy_bytes, _Bytes(source, target, size), -(-size // (RUN * F)), cycles=RUN / 4)


def clear(site: Site, target: int, floats: int) -> None:
    copy_bytes(site, 0, target, floats * F)
