"""Max pooling that leaves one bit per window cell, and its gradient as a gather through them."""

import math
from typing import Any

import torch
import triton.language as tl
from torch import Tensor

from brew.ops.base.operator import Kernel
from brew.ops.base.spec import Spec
from brew.ops.base.tuning import tunes
from brew.ops.base.window import Window
from brew.ops.cuda.launch import Tiling, jit, launch, read, tile_place
from brew.ops.cuda.site import Site, images, pixels
from brew.ops.fused.masked_pool import (
    MaskedMaxPool,
    MaskedMaxPoolGradient,
    MaskedMaxPoolWithIndex,
    mask_spec,
)
from brew.ops.nn.pool import (
    AveragePool,
    AveragePoolGradient,
    MaxPool,
    MaxPoolWithIndex,
)


@jit
def _max_pool(
    x: tl.tensor,
    y: tl.tensor,
    mask: tl.tensor,
    index: tl.tensor,
    count: tl.tensor,
    channels: tl.tensor,
    DOWN: tl.constexpr,
    ACROSS: tl.constexpr,
    FIRST_ONLY: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    WIDE: tl.constexpr,
) -> None:
    """`DOWN` and `ACROSS` are each an axis: input, output, kernel, stride, dilation, padding."""
    tile, channel = tile_place(channels, COLUMNS, WIDE)
    pixel = (tile * ROWS + tl.arange(0, ROWS))[:, None]
    image = pixel // (DOWN[1] * ACROSS[1])
    top = pixel // ACROSS[1] % DOWN[1] * DOWN[3] - DOWN[5]
    left = pixel % ACROSS[1] * ACROSS[3] - ACROSS[5]
    inside = (pixel < count) & (channel < channels)
    best = tl.full((ROWS, COLUMNS), -float("inf"), tl.float32)
    bits = tl.full((ROWS, COLUMNS), 0, tl.int32)
    found = tl.full((ROWS, COLUMNS), -1, tl.int32)
    for i in tl.static_range(tl.constexpr(DOWN[2])):
        for j in tl.static_range(tl.constexpr(ACROSS[2])):
            h, w = top + i * DOWN[4], left + j * ACROSS[4]
            real = inside & ((h >= 0) & (h < DOWN[0]) & (w >= 0) & (w < ACROSS[0]))
            value = read(x + ((image * DOWN[0] + h) * ACROSS[0] + w) * channels + channel, real)
            # A NaN beats every number and ties with another, so that it spreads.
            nan = value != value
            wins = real & ((value > best) | (nan & (best == best)) | (bits == 0))
            bit = tl.full((1, 1), 1, tl.int32) << (i * ACROSS[2] + j)
            if not FIRST_ONLY:
                bits = tl.where(real & ((value == best) | nan), bits | bit, bits)
            bits = tl.where(wins, bit, bits)
            best = tl.where(wins, value, best)
            if index is not None:
                found = tl.where(wins, (h * ACROSS[0] + w).to(tl.int32), found)
    at = pixel * channels + channel
    tl.store(y + at, best, inside)
    if mask is not None:
        tl.store(mask + at, bits, inside)
    if index is not None:
        tl.store(index + at, found, inside)


@jit
def _covering(cell: tl.tensor, attempt: tl.constexpr, AXIS: tl.constexpr) -> Any:
    """A window that may cover a padded cell, the cell's place in it, and whether it does."""
    if AXIS[4] == 1:
        # The stride is a constant: at 1 these vanish, and at 2 they are a shift and a bit.
        window, tap = cell // AXIS[3] - attempt, cell % AXIS[3] + attempt * AXIS[3]
        covers = (cell >= 0) & (tap < AXIS[2]) & (window >= 0)
    else:
        start = cell - attempt * AXIS[4]
        window, tap = start // AXIS[3], tl.full(cell.shape, attempt, tl.int32)
        covers = (start >= 0) & (start % AXIS[3] == 0)
    return window, tap, covers & (window < AXIS[1])


@jit
def _max_pool_gradient(
    dy: tl.tensor,
    mask: tl.tensor,
    dx: tl.tensor,
    count: tl.tensor,
    channels: tl.tensor,
    DOWN: tl.constexpr,
    ACROSS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    WIDE: tl.constexpr,
) -> None:
    """An axis ends with the most windows over one cell. Where that is 1, no loop is left."""
    tile, channel = tile_place(channels, COLUMNS, WIDE)
    pixel = (tile * ROWS + tl.arange(0, ROWS))[:, None]
    image = pixel // (DOWN[0] * ACROSS[0])
    h, w = pixel // ACROSS[0] % DOWN[0] + DOWN[5], pixel % ACROSS[0] + ACROSS[5]
    inside = (pixel < count) & (channel < channels)
    total = tl.full((ROWS, COLUMNS), 0, tl.float32)
    for a in tl.static_range(tl.constexpr(DOWN[6])):
        row, i, in_row = _covering(h, a, DOWN)
        for b in tl.static_range(tl.constexpr(ACROSS[6])):
            column, j, in_column = _covering(w, b, ACROSS)
            covered = inside & (in_row & in_column)
            at = ((image * DOWN[1] + row) * ACROSS[1] + column) * channels + channel
            bits = tl.load(mask + at, covered, other=0).to(tl.int32)
            chosen = (bits >> ((i * ACROSS[2] + j) & 31).to(tl.int32)) & 1
            total += tl.where(chosen != 0, read(dy + at, covered), 0.0)
    tl.store(dx + pixel * channels + channel, total, inside)


def _launch(kernel: Any, window: Window, covered: Tensor, *tensors: Any, **constants: Any) -> None:
    """One lane for each element of `covered`."""
    overlaps = [
        size if dilation > 1 else -(-size // stride)
        for size, stride, dilation in zip(
            window.kernel, window.stride, window.dilation, strict=True
        )
    ]
    sizes = window.input, window.output, window.kernel
    down, across = zip(*sizes, window.stride, window.dilation, window.before, overlaps, strict=True)
    count, channels = math.prod(covered.shape[:-1]), covered.shape[-1]
    tiling = Tiling.of(count, channels)
    constants |= tiling.constants
    launch(
        kernel, tiling.programs, *tensors, count, channels, DOWN=down, ACROSS=across, **constants
    )


def _fits_a_mask(pool: MaxPool, x: Spec) -> bool:
    return mask_spec(pool, x) is not None


@tunes("cuda", MaxPool, MaxPoolWithIndex, MaskedMaxPool, MaskedMaxPoolWithIndex, when=_fits_a_mask)
def max_pool(pool: MaxPool, site: Site) -> Kernel:
    images_spec, last = site.inputs[0], site.outputs[-1]
    window = pool.window_over(images_spec)
    shape = images_spec.shape[0], *window.output, pool.expect_channels(images_spec)

    def kernel(x: Tensor) -> list[Tensor | None]:
        y, masked = x.new_empty(shape), isinstance(pool, MaskedMaxPool)
        mask = x.new_empty(last.shape, dtype=last.dtype) if masked else None
        index = x.new_empty(shape, dtype=torch.int32) if pool.first_only and pool.wants(1) else None
        _launch(_max_pool, window, y, pixels(pool, x), y, mask, index, FIRST_ONLY=pool.first_only)
        flat_index = None if index is None else images(pool, index).flatten()
        return [images(pool, y), *[flat_index] * pool.first_only, mask]

    return kernel


@tunes("cuda", MaskedMaxPoolGradient)
def max_pool_gradient(pool: MaskedMaxPoolGradient, site: Site) -> Kernel:
    spec = site.outputs[0]
    batch, channels, size = pool.split_shape(spec.shape)
    window = pool.window_over(spec)

    def kernel(dy: Tensor, mask: Tensor) -> Tensor:
        dx = dy.new_empty((batch, *size, channels), dtype=spec.dtype)
        _launch(_max_pool_gradient, window, dx, pixels(pool, dy), mask, dx)
        return images(pool, dx)

    return kernel


def _covers_image(window: Window) -> bool:
    return window.input == window.kernel == window.padded and not any(window.before)


@tunes("cuda", AveragePool)
def global_average(pool: AveragePool, site: Site) -> Kernel | None:
    if not _covers_image(pool.window_over(site.inputs[0])):
        return None
    # torch sums half types in float32.
    return lambda x: x.mean(pool.other_axes(x)[1:], keepdim=True)


@tunes("cuda", AveragePoolGradient)
def global_average_gradient(pool: AveragePoolGradient, site: Site) -> Kernel | None:
    window = pool.window_over(site.inputs[0])
    if not _covers_image(window):
        return None

    def kernel(x: Tensor, y: Tensor, dy: Tensor) -> Tensor:
        shares = (dy / math.prod(window.input)).expand(x.shape)
        return images(pool, pixels(pool, shares))

    return kernel
