"""Dropout by `splitmix`, so that a seed gives the masks that it gives on the CPU."""

import ctypes
import math

import torch
import triton.language as tl
from torch import Tensor

from brew.ops.base import splitmix
from brew.ops.base.operator import Kernel
from brew.ops.base.tuning import tunes
from brew.ops.cuda.launch import flat_block, jit, launch_flat, read, transposed
from brew.ops.cuda.site import Site, lies_channels_last
from brew.ops.devices.replay import each_run
from brew.ops.nn.dropout import Dropout, DropoutGrad

_INCREMENT = tl.constexpr(splitmix.INCREMENT)
_SHIFT_1, _MULTIPLIER_1 = map(tl.constexpr, splitmix.ROUNDS[0])
_SHIFT_2, _MULTIPLIER_2 = map(tl.constexpr, splitmix.ROUNDS[1])
_SPARE_BITS = tl.constexpr(64 - splitmix.DRAW_BITS)


@jit
def _dropout(
    x: tl.tensor,
    y: tl.tensor,
    mask: tl.tensor,
    key: tl.tensor,
    threshold: tl.tensor,
    scale: tl.tensor,
    size: tl.tensor,
    PLANE: tl.constexpr,
    CHANNELS: tl.constexpr,
    BLOCK: tl.constexpr,
    WIDE: tl.constexpr,
) -> None:
    at = flat_block(BLOCK, WIDE)
    inside = at < size
    # An element draws by its place in the blob, wherever it lies in memory.
    word = transposed(at, PLANE, CHANNELS).to(tl.uint64) * _INCREMENT + tl.load(key).to(tl.uint64)
    word = (word ^ (word >> _SHIFT_1)) * _MULTIPLIER_1
    word = (word ^ (word >> _SHIFT_2)) * _MULTIPLIER_2
    kept = (word >> _SPARE_BITS).to(tl.int32) >= threshold
    tl.store(y + at, read(x + at, inside) * tl.where(kept, scale, 0.0), inside)
    if mask is not None:
        tl.store(mask + at, kept, inside)


@jit
def _dropout_gradient(
    dy: tl.tensor,
    mask: tl.tensor,
    dx: tl.tensor,
    scale: tl.tensor,
    size: tl.tensor,
    BLOCK: tl.constexpr,
    WIDE: tl.constexpr,
) -> None:
    at = flat_block(BLOCK, WIDE)
    inside = at < size
    kept = tl.load(mask + at, inside, other=0) != 0
    tl.store(dx + at, read(dy + at, inside) * tl.where(kept, scale, 0.0), inside)


@tunes("cuda", Dropout)
def forward(dropout: Dropout, site: Site) -> Kernel | None:
    if dropout.is_test:
        return None
    # The kernel reads its key from memory, so each replay of a graph can be given a new one.
    key = torch.empty(1, dtype=torch.int64, device=dropout.device)

    def kernel(x: Tensor) -> tuple[Tensor, Tensor | None]:
        each_run(lambda: key.fill_(ctypes.c_int64(dropout.random_key()).value))
        if lies_channels_last(x):
            plane, channels = math.prod(x.shape[2:]), x.shape[1]
        else:
            x, plane, channels = x.contiguous(), 1, 1
        y = torch.empty_like(x)
        mask = torch.empty_like(x, dtype=torch.bool) if dropout.wants(1) else None
        arguments = x, y, mask, key, dropout._threshold, dropout._scale
        launch_flat(_dropout, x.numel(), *arguments, PLANE=plane, CHANNELS=channels)
        return y, mask

    return kernel


@tunes("cuda", DropoutGrad)
def gradient(dropout: DropoutGrad, site: Site) -> Kernel | None:
    def kernel(dy: Tensor, mask: Tensor) -> Tensor:
        if not lies_channels_last(mask):
            mask = mask.contiguous()
        dx = torch.empty_like(mask, dtype=dy.dtype)
        if dy.stride() != dx.stride():
            dy = dx.copy_(dy)
        launch_flat(_dropout_gradient, dy.numel(), dy, mask, dx, dropout._scale)
        return dx

    return None if dropout.is_test else kernel
