"""Batch normalisation, which can take in the `Sum` and the activation that follow it."""

from typing import Any

import torch
import triton.language as tl
from torch import Tensor

from brew.ops.base.operator import Kernel
from brew.ops.base.spec import Spec
from brew.ops.base.tuning import tunes
from brew.ops.cuda.launch import Tiling, flat_block, jit, launch, launch_flat, read, tile_place
from brew.ops.cuda.site import Site, images, pixels
from brew.ops.cuda.tail import (
    MOST_STRIPES,
    Activation,
    apply_tail,
    over_stripes,
    tail_gradient,
)
from brew.ops.fused.layers import ActivatedBatchNorm, ChannelAffine, FoldAffine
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


@jit
def _vector(x: tl.tensor, at: tl.tensor, inside: tl.tensor, ABSENT: tl.constexpr) -> tl.tensor:
    values = tl.full(at.shape, ABSENT, tl.float32)
    if x is not None:
        values = read(x + at, inside)
    return values


@jit
def _fold(
    factor: tl.tensor,
    term: tl.tensor,
    scale: tl.tensor,
    bias: tl.tensor,
    mean: tl.tensor,
    var: tl.tensor,
    new_factor: tl.tensor,
    new_term: tl.tensor,
    epsilon: tl.tensor,
    size: tl.tensor,
    BLOCK: tl.constexpr,
    WIDE: tl.constexpr,
) -> None:
    at = flat_block(BLOCK, WIDE)
    inside = at < size
    gain = _vector(scale, at, inside, 1) / tl.sqrt(_vector(var, at, inside, 1) + epsilon)
    centred = _vector(term, at, inside, 0) - _vector(mean, at, inside, 0)
    tl.store(new_factor + at, _vector(factor, at, inside, 1) * gain, inside)
    tl.store(new_term + at, centred * gain + _vector(bias, at, inside, 0), inside)


@tunes("cuda", FoldAffine)
def fold(operator: FoldAffine, site: Site) -> Kernel:
    def kernel(*vectors: Tensor | None) -> list[Tensor]:
        results = [torch.empty(spec.shape, device=operator.device) for spec in site.outputs]
        given = [None if each is None else each.contiguous() for each in vectors]
        launch_flat(_fold, len(results[0]), *given, *results, float(operator.epsilon))
        return results

    return kernel


@tunes("cuda", ChannelAffine)
def affine(operator: ChannelAffine, site: Site) -> Kernel:
    def kernel(x: Tensor, term: Tensor, z: Tensor | None, factor: Tensor) -> Tensor:
        x, z = pixels(operator, x), None if z is None else pixels(operator, z)
        y = torch.empty_like(x, dtype=site.outputs[0].dtype)
        apply_tail(x, y, term, z, Activation.of(operator), gain=factor)
        return images(operator, y)

    return kernel


def _trains(norm: SpatialBN | SpatialBNGradient, x: Spec, *_: Spec | None) -> bool:
    return not (norm.is_test or norm.pools_batches) and x.size > norm.expect_channels(x)


@tunes("cuda", SpatialBN, ActivatedBatchNorm, when=_trains)
def forward(norm: SpatialBN, site: Site) -> Kernel:
    in_place = site.in_place(3, 1) and site.in_place(4, 2)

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

    def kernel(x: Tensor, *others: Any) -> list[Tensor | None]:
        x, (scale, bias, mean, var) = pixels(norm, x), (each.contiguous() for each in others[:4])
        *results, gain = statistics(x, scale, mean, var)
        y = torch.empty_like(x, dtype=site.outputs[0].dtype)
        z = others[4] if isinstance(norm, ActivatedBatchNorm) else None
        z = None if z is None else pixels(norm, z)
        apply_tail(x, y, bias, z, Activation.of(norm), results[2], gain)
        # No kernel here reads the coefficients.
        return [images(norm, y), *results, None]

    return kernel


@tunes("cuda", SpatialBNGradient, when=_trains)
def gradient(norm: SpatialBNGradient, site: Site) -> Kernel:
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

    return kernel
