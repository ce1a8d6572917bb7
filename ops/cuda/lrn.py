"""Local response normalisation. Squares are taken in float32, since float16's overflow at 256."""

from typing import Any

import torch
import triton.language as tl
from torch import Tensor

from brew.ops.base.operator import Kernel
from brew.ops.base.tuning import tunes
from brew.ops.cuda.launch import flat_block, jit, launch_flat, read
from brew.ops.cuda.site import Site, images, pixels
from brew.ops.nn.norm import LRN, LRNGradient

# The gradient unrolls `size ** 2` loads, of which the compiler keeps the distinct ones.
_LARGEST_SIZE = 9


@jit
def _neighbour(
    x: tl.tensor, channel: tl.tensor, inside: tl.tensor, shift: tl.constexpr, CHANNELS: tl.constexpr
) -> tl.tensor:
    return read(x + shift, inside & (channel + shift >= 0) & (channel + shift < CHANNELS))


@jit
def _squares(
    x: tl.tensor,
    channel: tl.tensor,
    inside: tl.tensor,
    shift: tl.constexpr,
    CHANNELS: tl.constexpr,
    SIZE: tl.constexpr,
) -> tl.tensor:
    """The sum over the window of the channel `shift` further on."""
    total = tl.full(channel.shape, 0, tl.float32)
    for i in tl.static_range(SIZE):
        value = _neighbour(x, channel, inside, shift + i - (SIZE - 1) // 2, CHANNELS)
        total += value * value
    return total


@jit
def _powers(scale: tl.tensor, beta: tl.tensor, ROOTS: tl.constexpr) -> Any:
    """`scale ** -beta` and `1 / scale`. A root is one instruction, and a logarithm some thirty."""
    if ROOTS:
        root = tl.rsqrt(scale)
        power, inverse = root * tl.sqrt(root), root * root
    else:
        power, inverse = tl.exp2(-beta * tl.log2(scale)), 1 / scale
    return power, inverse


@jit
def _lrn(
    x: tl.tensor,
    y: tl.tensor,
    scales: tl.tensor,
    weight: tl.tensor,
    beta: tl.tensor,
    bias: tl.tensor,
    size: tl.tensor,
    CHANNELS: tl.constexpr,
    SIZE: tl.constexpr,
    ROOTS: tl.constexpr,
    BLOCK: tl.constexpr,
    WIDE: tl.constexpr,
) -> None:
    at = flat_block(BLOCK, WIDE)
    inside = at < size
    scale = bias + weight * _squares(x + at, at % CHANNELS, inside, 0, CHANNELS, SIZE)
    power, _ = _powers(scale, beta, ROOTS)
    tl.store(y + at, read(x + at, inside) * power, inside)
    if scales is not None:
        tl.store(scales + at, scale, inside)


@jit
def _lrn_gradient(
    x: tl.tensor,
    dy: tl.tensor,
    dx: tl.tensor,
    weight: tl.tensor,
    beta: tl.tensor,
    bias: tl.tensor,
    size: tl.tensor,
    CHANNELS: tl.constexpr,
    SIZE: tl.constexpr,
    ROOTS: tl.constexpr,
    BLOCK: tl.constexpr,
    WIDE: tl.constexpr,
) -> None:
    at = flat_block(BLOCK, WIDE)
    inside, channel = at < size, at % CHANNELS
    direct = tl.full((BLOCK,), 0, tl.float32)
    through_scale = tl.full((BLOCK,), 0, tl.float32)
    for shift in tl.static_range(-(SIZE // 2), SIZE - SIZE // 2):
        scale = bias + weight * _squares(x + at, channel, inside, shift, CHANNELS, SIZE)
        power, inverse = _powers(scale, beta, ROOTS)
        term = _neighbour(dy + at, channel, inside, shift, CHANNELS) * power
        if shift == 0:
            direct = term
        term *= _neighbour(x + at, channel, inside, shift, CHANNELS) * inverse
        exists = (channel + shift >= 0) & (channel + shift < CHANNELS)
        through_scale += tl.where(exists, term, 0.0)
    tl.store(dx + at, direct - 2 * weight * beta * read(x + at, inside) * through_scale, inside)


def _launch(kernel: Any, lrn: LRN | LRNGradient, x: Tensor, *others: Tensor | None) -> None:
    numbers = lrn.alpha / lrn.size, float(lrn.beta), float(lrn.bias)
    constants = {"CHANNELS": x.shape[-1], "SIZE": lrn.size, "ROOTS": lrn.beta == 0.75}
    launch_flat(kernel, x.numel(), x, *others, *numbers, **constants)


def _fits(lrn: LRN | LRNGradient) -> bool:
    # The power goes through a logarithm, so the scale must be positive.
    return lrn.size <= _LARGEST_SIZE and lrn.bias > 0 and lrn.alpha >= 0


@tunes("cuda", LRN)
def forward(lrn: LRN, site: Site) -> Kernel | None:
    def kernel(x: Tensor) -> list[Tensor]:
        x = pixels(lrn, x)
        y = torch.empty_like(x)
        scales = torch.empty_like(x, dtype=torch.float32) if lrn.wants(1) else None
        _launch(_lrn, lrn, x, y, scales)
        return [images(lrn, y), images(lrn, scales)]

    return kernel if _fits(lrn) else None


@tunes("cuda", LRNGradient)
def gradient(lrn: LRNGradient, site: Site) -> Kernel | None:
    def kernel(x: Tensor, y: Tensor, dy: Tensor) -> Tensor:
        x = pixels(lrn, x)
        dx = torch.empty_like(x)
        _launch(_lrn_gradient, lrn, x, pixels(lrn, dy), dx)
        return images(lrn, dx)

    return kernel if _fits(lrn) else None
