"""Local response normalisation, on one row of channels per pixel."""

from typing import NamedTuple

from brew.ops.cpu.machine.launch import inline, task
from brew.ops.cpu.machine.vector import LANES, F, Vector, load, power, spread, square_root, store
from brew.ops.cpu.site import Site

# Pixels are taken in groups, so that no value is read back just after it was stored.
_GROUP = 16


class Norm(NamedTuple):
    channels: int
    size: int
    # Already divided by `size`.
    alpha: float
    beta: float
    bias: float


class _Job(NamedTuple):
    norm: Norm
    x: int
    # The scale, if it is wanted; or the output's gradient.
    other: int
    out: int
    # For each thread, two groups of rows with zeros on both sides.
    scratch: int
    width: int


@inline
def _window_sum(address: int, size: int) -> Vector:
    # Summed afresh for each channel: a running sum would lose small values to large ones.
    total = load(address, LANES)
    for i in range(1, size):
        total += load(address + i * F, LANES)
    return total


@inline
def _to_minus_beta(scale: Vector, beta: float) -> Vector:
    if beta == 0.75:  # as in nearly every net
        root = square_root(scale)
        return 1 / (root * square_root(root))
    return power(scale, -beta)


@inline
def _cleared_scratch(job: _Job, thread: int) -> int:
    own = job.scratch + thread * 2 * _GROUP * job.width * F
    for i in range(0, 2 * _GROUP * job.width, LANES):
        store(own + i * F, LANES, 0)
    return own


@inline
def _store_squares(job: _Job, top: int, bottom: int, squares: int) -> None:
    channels, before = job.norm.channels, (job.norm.size - 1) // 2
    for row in range(top, bottom):
        for c in range(0, channels, LANES):
            x = load(job.x + (row * channels + c) * F, channels - c)
            store(squares + ((row - top) * job.width + before + c) * F, LANES, x * x)


@task
def _forward(job: _Job, first: int, last: int, thread: int) -> None:
    norm, squares = job.norm, _cleared_scratch(job, thread)
    channels, size, alpha, beta, bias = (
        norm.channels,
        norm.size,
        spread(norm.alpha),
        norm.beta,
        spread(norm.bias),
    )
    for top in range(first, last, _GROUP):
        bottom = min(top + _GROUP, last)
        _store_squares(job, top, bottom, squares)
        for row in range(top, bottom):
            for c in range(0, channels, LANES):
                at, n = (row * channels + c) * F, channels - c
                scale = bias + alpha * _window_sum(
                    squares + ((row - top) * job.width + c) * F, size
                )
                store(job.out + at, n, load(job.x + at, n) * _to_minus_beta(scale, beta))
                if job.other:
                    store(job.other + at, n, scale)


@task
def _backward(job: _Job, first: int, last: int, thread: int) -> None:
    """Works the scale out again, which costs less than reading it from memory."""
    norm, squares = job.norm, _cleared_scratch(job, thread)
    channels, size, alpha, beta, bias = (
        norm.channels,
        norm.size,
        spread(norm.alpha),
        norm.beta,
        spread(norm.bias),
    )
    ratios, factor = squares + _GROUP * job.width * F, 2 * alpha * beta
    for top in range(first, last, _GROUP):
        bottom = min(top + _GROUP, last)
        _store_squares(job, top, bottom, squares)
        for row in range(top, bottom):
            for c in range(0, channels, LANES):
                at, n, own = (
                    (row * channels + c) * F,
                    channels - c,
                    ((row - top) * job.width + c) * F,
                )
                scale = bias + alpha * _window_sum(squares + own, size)
                direct = load(job.other + at, n) * _to_minus_beta(scale, beta)
                store(job.out + at, n, direct)
                store(ratios + own + size // 2 * F, n, direct * load(job.x + at, n) / scale)
        for row in range(top, bottom):
            for c in range(0, channels, LANES):
                at, n = (row * channels + c) * F, channels - c
                through_scale = _window_sum(ratios + ((row - top) * job.width + c) * F, size)
                store(
                    job.out + at,
                    n,
                    load(job.out + at, n) - factor * load(job.x + at, n) * through_scale,
                )


def _run(site: Site, kernel: task[_Job], norm: Norm, x: int, other: int, out: int) -> None:
    width = -(-(norm.channels + norm.size + LANES) // LANES) * LANES
    job = _Job(norm, x, other, out, site.scratch(site.threads * 2 * _GROUP * width), width)
    site.run(kernel, job, site.inputs[0].size // norm.channels, cycles=3 * norm.channels)


def forward(site: Site, norm: Norm, x: int, y: int, scale: int) -> None:
    _run(site, _forward, norm, x, scale, y)


def backward(site: Site, norm: Norm, x: int, dy: int, dx: int) -> None:
    _run(site, _backward, norm, x, dy, dx)
