"""Batch normalisation, which can take in the `Sum` and the `Relu` that follow it."""

import torch
import triton.language as tl
from torch import Tensor

from brew.ops.base.operator import Kernel
from brew.ops.base.spec import Spec
from brew.ops.cuda.launch import Tiling, jit, launch, read, tile_place
from brew.ops.cuda.site import Site, images, pixels, tunes
from brew.ops.cuda.tail import (
    IDENTITY,
    MOST_STRIPES,
    Activation,
    apply_tail,
    over_stripes,
    tail_gradient,
)
from brew.ops.nn.norm import SpatialBN, SpatialBNGradient

_CHANNELS_AT_ONCE = 4


@jit
def _stripe_moments(
    x: tl.tensor,
    moments: tl.tensor,
    count: tl.tensor,
    channels: tl.tensor,
    stripe_rows: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    WIDE: tl.constexpr,
) -> None:
    """A stripe's mean, and its sum of squares about that."""
    stripe, channel = tile_place(channels, COLUMNS, WIDE)
    exists = channel < channels
    first = stripe * stripe_rows
    end = tl.minimum(first + stripe_rows, count)
    rows = (end - first).to(tl.float32)
    # Measured from one of the values, the squares do not cancel when the mean is large.
    pivot = read(x + first * channels + channel, exists)
    sums = tl.full((ROWS, COLUMNS), 0, tl.float32)
    squares = tl.full((ROWS, COLUMNS), 0, tl.float32)
    while first < end:
        pixel = (first + tl.arange(0, ROWS))[:, None]
        inside = (pixel < end) & exists
        value = tl.where(inside, read(x + pixel * channels + channel, inside) - pivot, 0.0)
        sums += value
        squares += value * value
        first += ROWS
    total = tl.sum(sums, 0)[None, :]
    moments += stripe * 2 * channels + channel
    tl.store(moments, pivot + total / rows, exists)
    tl.store(moments + channels, tl.sum(squares, 0)[None, :] - total * total / rows, exists)


@jit
def _statistics(
    moments: tl.tensor,
    scale: tl.tensor,
    old_mean: tl.tensor,
    old_var: tl.tensor,
    new_mean: tl.tensor,
    new_var: tl.tensor,
    means: tl.tensor,
    inv_stds: tl.tensor,
    gains: tl.tensor,
    momentum: tl.tensor,
    epsilon: tl.tensor,
    count: tl.tensor,
    channels: tl.tensor,
    stripe_rows: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    WIDE: tl.constexpr,
) -> None:
    _, channel = tile_place(channels, COLUMNS, WIDE)
    exists = channel < channels
    stripe = tl.arange(0, ROWS)[:, None]
    rows = tl.minimum(tl.maximum(count - stripe.to(tl.int64) * stripe_rows, 0), stripe_rows)
    inside, weight = (rows > 0) & exists, rows.to(tl.float32)
    moments += stripe * 2 * channels + channel
    stripe_mean = read(moments, inside)
    mean = tl.sum(stripe_mean * weight, 0)[None, :] / count
    apart = stripe_mean - mean
    squares = tl.sum(read(moments + channels, inside) + weight * apart * apart, 0)[None, :]
    squares = tl.where(squares < 0, 0.0, squares)
    inv_std = 1 / tl.sqrt(squares / count + epsilon)
    running_mean = momentum * read(old_mean + channel, exists) + (1 - momentum) * mean
    running_var = momentum * read(old_var + channel, exists)
    tl.store(new_mean + channel, running_mean, exists)
    tl.store(new_var + channel, running_var + (1 - momentum) * squares / (count - 1), exists)
    tl.store(means + channel, mean, exists)
    tl.store(inv_stds + channel, inv_std, exists)
    tl.store(gains + channel, inv_std * read(scale + channel, exists), exists)


@jit
def _input_gradient(
    x: tl.tensor,
    dv: tl.tensor,
    dx: tl.tensor,
    scale: tl.tensor,
    means: tl.tensor,
    inv_stds: tl.tensor,
    sums: tl.tensor,
    dscale: tl.tensor,
    dbias: tl.tensor,
    count: tl.tensor,
    channels: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    WIDE: tl.constexpr,
) -> None:
    tile, channel = tile_place(channels, COLUMNS, WIDE)
    pixel = (tile * ROWS + tl.arange(0, ROWS))[:, None]
    exists = channel < channels
    at, inside = pixel * channels + channel, (pixel < count) & exists
    inv_std = read(inv_stds + channel, exists)
    total, moment = read(sums + channel, exists), read(sums + channels + channel, exists) * inv_std
    centred = read(x + at, inside) - read(means + channel, exists)
    grad = read(dv + at, inside) - total / count - centred * (inv_std * moment / count)
    tl.store(dx + at, grad * (inv_std * read(scale + channel, exists)), inside)
    if tile == 0:
        tl.store(dscale + channel, moment, exists)
        tl.store(dbias + channel, total, exists)


def has_kernel(norm: SpatialBN | SpatialBNGradient, x: Spec) -> bool:
    if norm.is_test:
        return isinstance(norm, SpatialBN)
    return not norm.pools_batches and x.size > norm.expect_channels(x)


@tunes(SpatialBN)
def forward(norm: SpatialBN, site: Site, *, activation: Activation = IDENTITY) -> Kernel | None:
    if not has_kernel(norm, site.inputs[0]):
        return None
    in_place = not norm.is_test and site.in_place(3, 1) and site.in_place(4, 2)

    def statistics(x: Tensor, scale: Tensor, mean: Tensor, var: Tensor) -> list[Tensor]:
        channels = len(scale)
        results = [mean, var] if in_place else [torch.empty_like(mean), torch.empty_like(var)]
        results += [x.new_empty(channels, dtype=torch.float32) for _ in range(3)]
        moments, stripe_rows = over_stripes(_stripe_moments, x)
        numbers = float(norm.momentum), float(norm.epsilon), x.numel() // channels, channels
        arguments = moments, scale, mean, var, *results, *numbers, stripe_rows
        programs = -(-channels // _CHANNELS_AT_ONCE)
        launch(_statistics, programs, *arguments, ROWS=MOST_STRIPES, COLUMNS=_CHANNELS_AT_ONCE)
        return results

    def kernel(x: Tensor, *vectors: Tensor, residual: Tensor | None = None) -> list[Tensor]:
        x = pixels(norm, x)
        scale, bias, mean, var = (vector.contiguous() for vector in vectors[:4])
        if norm.is_test:
            results, gain = [], scale * (var.float() + norm.epsilon).rsqrt()
        else:
            *results, gain = statistics(x, scale, mean, var)
            mean = results[2]
        y = torch.empty_like(x, dtype=site.outputs[0].dtype)
        residual = None if residual is None else pixels(norm, residual)
        apply_tail(x, y, bias, residual, activation, mean, gain)
        return [images(norm, y), *results]

    return kernel


@tunes(SpatialBNGradient)
def gradient(norm: SpatialBNGradient, site: Site) -> Kernel | None:
    def kernel(
        x: Tensor, scale: Tensor, dy: Tensor, *saved: Tensor, rectified: Tensor | None = None
    ) -> list[Tensor]:
        x = pixels(norm, x)
        scale, mean, inv_std = (vector.contiguous() for vector in (scale, *saved[:2]))
        rectified = None if rectified is None else pixels(norm, rectified)
        dv, sums = tail_gradient(pixels(norm, dy), rectified, x, mean)
        dx, dscale, dbias = map(torch.empty_like, (x, scale, scale))
        count, channels = x.numel() // len(scale), len(scale)
        tiling = Tiling.of(count, channels)
        arguments = x, dv, dx, scale, mean, inv_std, sums, dscale, dbias, count, channels
        launch(_input_gradient, tiling.programs, *arguments, **tiling.constants)
        return [images(norm, dx), dscale, dbias, images(norm, dv)]

    return kernel if has_kernel(norm, site.inputs[0]) else None
