"""Fully connected layers, whose weights `[outputs, features]` often outweigh their data."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from brew.ops.cpu.elementwise.copy import copy
from brew.ops.cpu.elementwise.tail import Tail, apply_tail, finish
from brew.ops.cpu.elementwise.update import Step, take_step
from brew.ops.cpu.machine.launch import inline, task
from brew.ops.cpu.machine.vector import LANES, F, floats, lane_sum, load, spread
from brew.ops.cpu.products import zeros
from brew.ops.cpu.products.gemm import Gathered, Operands, block_product, even, multiply, operands
from brew.ops.cpu.products.panels import Matrix, panel_table, storage_for
from brew.ops.cpu.products.tile import COLUMNS, ROWS
from brew.ops.cpu.site import Site, offsets
from brew.ops.nn.linear import Sizes

# Up to this many rows, dot products beat turning the right operand into panels.
MOST_DOTTED = 3


class _Dots(NamedTuple):
    sizes: Sizes
    x: int
    w: int
    tail: Tail


@inline
def four_dots(x: int, w: int, w_row: int, rows: int, depth: int, y: int) -> None:
    """The products of `x` with up to four rows of `w`, which are read side by side."""
    i1, i2, i3 = min(1, rows - 1), min(2, rows - 1), min(3, rows - 1)
    w1, w2, w3 = w + i1 * w_row * F, w + i2 * w_row * F, w + i3 * w_row * F
    s0 = s1 = s2 = s3 = spread(0)
    for k in range(0, depth, LANES):
        at, n = k * F, depth - k
        v = load(x + at, n)
        s0, s1 = s0 + v * load(w + at, n), s1 + v * load(w1 + at, n)
        s2, s3 = s2 + v * load(w2 + at, n), s3 + v * load(w3 + at, n)
    out = floats(y)
    out[0], out[i1], out[i2], out[i3] = lane_sum(s0), lane_sum(s1), lane_sum(s2), lane_sum(s3)


@task
def _dot_products(job: _Dots, first: int, last: int, thread: int) -> None:
    """An item is four rows of weights."""
    features, outputs = job.sizes.features, job.sizes.outputs
    top, bottom = 4 * first, min(4 * last, outputs)
    for i in range(top, bottom, 4):
        for example in range(job.sizes.batch):
            x, y = job.x + example * features * F, job.tail.y + (example * outputs + i) * F
            four_dots(x, job.w + i * features * F, features, bottom - i, features, y)
    finish(
        job.tail,
        job.sizes.batch,
        bottom - top,
        job.tail.y + top * F,
        outputs,
        top * F,
        outputs,
        top,
    )


def _by_zeros(
    site: Site, sizes: Sizes, x: int, sparse: Callable[[], None], dense: Callable[[], None]
) -> None:
    """List both ways if one-hot rows may pay: turning the weights and looking must cost little."""
    if not (16 <= sizes.features <= sizes.batch and sizes.outputs >= 128):
        dense()
        return
    with zeros.if_mostly_zero(site, x, sizes.batch * sizes.features):
        sparse()
    with site.branch(zeros.DENSE):
        dense()


def forward(site: Site, sizes: Sizes, x: int, w: int, tail: Tail) -> None:
    sparse = partial(zeros.product, site, *sizes, x, w, tail)
    _by_zeros(site, sizes, x, sparse, partial(_forward, site, sizes, x, w, tail))


def _forward(site: Site, sizes: Sizes, x: int, w: int, tail: Tail) -> None:
    batch, features, outputs = sizes
    data, weights = Matrix(x, features), Matrix(w, features)
    if (
        batch == 1
        and site.is_steady(1)
        and features * outputs > 1 << 21
        and outputs >= 256 * site.threads
    ):
        zeros.product(site, *sizes, x, w, tail)
    elif batch <= MOST_DOTTED and not storage_for(site, 1, features * outputs):
        site.run(_dot_products, _Dots(sizes, x, w, tail), -(-outputs // 4), cycles=batch * features)
    elif (
        batch < outputs
        and batch <= 4 * COLUMNS
        and features * outputs > 1 << 16
        and not site.is_steady(1)
    ):
        # Only the right operand has to be transposed to be used, so let it be the smaller.
        turned = site.scratch(batch * outputs)
        multiply(site, Gathered.of(weights, outputs, features), data.T, batch, Tail(turned), batch)
        copy(site, (batch, outputs), turned, (1, batch), tail.y, (outputs, 1))
        apply_tail(site, tail.y, batch * outputs, tail, outputs)
    else:
        multiply(
            site, Gathered.of(data, batch, features), weights.T, outputs, tail, outputs, source=1
        )


def input_gradient(site: Site, sizes: Sizes, dy: int, w: int, dx: Tail) -> None:
    batch, features, outputs = sizes
    multiply(
        site,
        Gathered.of(Matrix(dy, outputs), batch, outputs),
        Matrix(w, features),
        features,
        dx,
        features,
    )


def _transposed_gradient(sizes: Sizes, dy: int) -> Gathered:
    return Gathered.of(Matrix(dy, sizes.outputs), sizes.batch, sizes.outputs).T


def weight_gradient(site: Site, sizes: Sizes, x: int, dy: int, dw: int) -> None:
    sparse = partial(zeros.weight_gradient, site, *sizes, x, dy, dw)
    _by_zeros(site, sizes, x, sparse, partial(_weight_gradient, site, sizes, x, dy, dw))


def _weight_gradient(site: Site, sizes: Sizes, x: int, dy: int, dw: int) -> None:
    multiply(
        site,
        _transposed_gradient(sizes, dy),
        Matrix(x, sizes.features),
        sizes.features,
        Tail(dw),
        sizes.features,
    )


class _Descent(NamedTuple):
    operands: Operands
    sizes: Sizes
    step: Step
    # An item is this many rows of the weights.
    height: int
    rows: int
    scratch: int


@task
def _descend(job: _Descent, first: int, last: int, thread: int) -> None:
    features = job.sizes.features
    grads = job.scratch + thread * job.height * features * F
    for top in range(first * job.height, min(last * job.height, job.sizes.outputs), job.height):
        rows = min(job.height, job.sizes.outputs - top)
        block_product(
            job.operands,
            top,
            rows,
            0,
            -(-features // COLUMNS),
            0,
            job.sizes.batch,
            grads,
            job.rows,
            0,
            0,
            thread,
        )
        take_step(job.step, grads, top * features, rows * features)


def descend(site: Site, sizes: Sizes, x: int, dy: int, step: Step) -> None:
    """Update the weights by a gradient that never leaves the cache."""
    batch, features, outputs = sizes
    height, panels = even(outputs, max((1 << 15) // features, 1), ROWS), panel_table(features)
    product = operands(site, _transposed_gradient(sizes, dy), Matrix(x, features), panels, height)
    job = _Descent(
        product,
        sizes,
        step,
        height,
        site.table(offsets([height], [features])),
        site.scratch(site.threads * height * features),
    )
    site.run(_descend, job, -(-outputs // height), cycles=height * features * (batch / LANES + 1))
