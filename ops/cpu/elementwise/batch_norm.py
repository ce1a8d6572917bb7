"""Batch normalisation, on one row of channels per pixel."""

from typing import NamedTuple

import numpy as np

from brew.ops.cpu.elementwise.tail import Tail, apply_tail
from brew.ops.cpu.machine.launch import inline, task
from brew.ops.cpu.machine.vector import (
    LANES,
    F,
    Vector,
    floats,
    if_at_most,
    load,
    multiply_add,
    spread,
    square_root,
    store,
)
from brew.ops.cpu.site import Site

# Sums are taken in float32 over this many rows, eight at a time, and then joined in float64.
_BLOCK = 256


class Norm(NamedTuple):
    rows: int
    channels: int
    x: int
    scale: int
    mean: int
    inv_std: int
    # The factors and then the terms of `y = x * factor + term`. For the gradient, 0 unless a
    # ReLU follows, whose input is worked out again from them.
    coefficients: int


class Running(NamedTuple):
    mean: int
    var: int
    momentum: float
    epsilon: float


class _Forward(NamedTuple):
    norm: Norm
    bias: int
    running: Running
    # For each block: its first row, and the sums of the distances from that and of their squares.
    sums: int


@task
def _block_moments(job: _Forward, first: int, last: int, thread: int) -> None:
    x, channels = job.norm.x, job.norm.channels
    for block in range(first, last):
        start, stop = block * _BLOCK, min((block + 1) * _BLOCK, job.norm.rows)
        for top in range(start, stop, 8):
            for c in range(0, channels, LANES):
                n, out = channels - c, job.sums + (3 * block * channels + c) * F
                origin = load(x + (start * channels + c) * F, n)
                total = squares = spread(0)
                if top > start:
                    total, squares = load(out + channels * F, n), load(out + 2 * channels * F, n)
                else:
                    store(out, n, origin)
                for row in range(top, min(top + 8, stop)):
                    distance = load(x + (row * channels + c) * F, n) - origin
                    total, squares = total + distance, squares + distance * distance
                store(out + channels * F, n, total)
                store(out + 2 * channels * F, n, squares)


@task
def _statistics(job: _Forward, first: int, last: int, thread: int) -> None:
    norm, running, sums = job.norm, job.running, floats(job.sums)
    rows, channels, rate = norm.rows, norm.channels, 1 - np.float64(running.momentum)
    for c in range(first, last):
        total = squares = 0.0
        for top in range(0, rows, _BLOCK):
            at, count = top // _BLOCK * 3 * channels + c, min(_BLOCK, rows - top)
            origin = np.float64(sums[at]) - sums[c]
            total += sums[at + channels] + count * origin
            squares += sums[at + 2 * channels] + origin * (2 * sums[at + channels] + count * origin)
        mean, scatter = sums[c] + total / rows, max(squares - total * total / rows, 0.0)
        inv_std = (scatter / rows + running.epsilon) ** -0.5
        floats(norm.mean)[c], floats(norm.inv_std)[c] = mean, inv_std
        floats(running.mean)[c] += rate * (mean - floats(running.mean)[c])
        floats(running.var)[c] += rate * (scatter / (rows - 1) - floats(running.var)[c])
        coefficients = floats(norm.coefficients)
        coefficients[c] = floats(norm.scale)[c] * inv_std
        coefficients[channels + c] = floats(job.bias)[c] - mean * coefficients[c]


def forward(site: Site, norm: Norm, bias: int, running: Running, tail: Tail) -> None:
    blocks, channels = -(-norm.rows // _BLOCK), norm.channels
    job = _Forward(norm, bias, running, site.scratch(3 * blocks * channels))
    site.run(_block_moments, job, blocks, cycles=_BLOCK * channels / 4)
    site.run(_statistics, job, channels, cycles=5 * blocks + 50)
    tail = tail._replace(scale=norm.coefficients, shift=norm.coefficients + channels * F)
    apply_tail(site, norm.x, norm.rows * channels, tail, channels)


class _Backward(NamedTuple):
    norm: Norm
    dy: int
    dx: int
    dscale: int
    dbias: int
    # For each block, the sums of `dy` and of `dy * (x - mean)`.
    sums: int


@inline
def _through_relu(dy: Vector, x: Vector, coefficients: int, channels: int, c: int) -> Vector:
    if not coefficients:
        return dy
    factor, term = (
        load(coefficients + c * F, channels - c),
        load(coefficients + (channels + c) * F, channels - c),
    )
    return if_at_most(multiply_add(x, factor, term), 0, 0, dy)


@task
def _block_gradients(job: _Backward, first: int, last: int, thread: int) -> None:
    inputs, grads, channels, coefficients = (
        job.norm.x,
        job.dy,
        job.norm.channels,
        job.norm.coefficients,
    )
    for block in range(first, last):
        start, stop = block * _BLOCK, min((block + 1) * _BLOCK, job.norm.rows)
        for top in range(start, stop, 8):
            for c in range(0, channels, LANES):
                n, out = channels - c, job.sums + (2 * block * channels + c) * F
                mean = load(job.norm.mean + c * F, n)
                total = products = spread(0)
                if top > start:
                    total, products = load(out, n), load(out + channels * F, n)
                for row in range(top, min(top + 8, stop)):
                    at = (row * channels + c) * F
                    x = load(inputs + at, n)
                    dy = _through_relu(load(grads + at, n), x, coefficients, channels, c)
                    total, products = total + dy, products + dy * (x - mean)
                store(out, n, total)
                store(out + channels * F, n, products)


@task
def _parameter_gradients(job: _Backward, first: int, last: int, thread: int) -> None:
    sums, channels = floats(job.sums), job.norm.channels
    for c in range(first, last):
        total = products = 0.0
        for block in range(-(-job.norm.rows // _BLOCK)):
            total += sums[2 * block * channels + c]
            products += sums[(2 * block + 1) * channels + c]
        floats(job.dbias)[c], floats(job.dscale)[c] = total, products * floats(job.norm.inv_std)[c]


@task
def _input_gradient(job: _Backward, first: int, last: int, thread: int) -> None:
    norm, grads, dx = job.norm, job.dy, job.dx
    inputs, channels, coefficients, share = (
        norm.x,
        norm.channels,
        norm.coefficients,
        spread(1 / norm.rows),
    )
    for top in range(first, last, 4):
        for c in range(0, channels, LANES):
            n = channels - c
            mean, inv_std = load(norm.mean + c * F, n), load(norm.inv_std + c * F, n)
            level, slope = (
                load(job.dbias + c * F, n) * share,
                load(job.dscale + c * F, n) * inv_std * share,
            )
            gain = load(norm.scale + c * F, n) * inv_std
            for row in range(top, min(top + 4, last)):
                at = (row * channels + c) * F
                x = load(inputs + at, n)
                dy = _through_relu(load(grads + at, n), x, coefficients, channels, c)
                store(dx + at, n, (dy - level - (x - mean) * slope) * gain)


def backward(site: Site, norm: Norm, dy: int, dx: int, dscale: int, dbias: int) -> None:
    blocks, channels = -(-norm.rows // _BLOCK), norm.channels
    job = _Backward(norm, dy, dx, dscale, dbias, site.scratch(2 * blocks * channels))
    site.run(_block_gradients, job, blocks, cycles=_BLOCK * channels / 3)
    site.run(_parameter_gradients, job, channels, cycles=4 * blocks)
    site.run(_input_gradient, job, norm.rows, cycles=channels / 2)


class Folding(NamedTuple):
    """`(x * factor + term - mean) / sqrt(var + epsilon) * scale + bias`. Any may be left out."""

    factor: int
    term: int
    scale: int
    bias: int
    mean: int
    var: int
    new_factor: int
    new_term: int
    epsilon: float


@task
def fold(job: Folding, first: int, last: int, thread: int) -> None:
    for c in range(first, last, LANES):
        at, n = c * F, last - c
        gain = load(job.scale + at, n) if job.scale else spread(1)
        term = load(job.term + at, n) if job.term else spread(0)
        if job.var:
            gain /= square_root(load(job.var + at, n) + job.epsilon)
            term -= load(job.mean + at, n)
        store(job.new_factor + at, n, load(job.factor + at, n) * gain if job.factor else gain)
        store(
            job.new_term + at, n, term * gain + (load(job.bias + at, n) if job.bias else spread(0))
        )
