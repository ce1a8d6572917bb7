"""What follows a convolution or a batch norm in one pass: bias, residual and activation."""

from typing import Any, NamedTuple

import torch
import triton.language as tl
from torch import Tensor

from brew.ops.base.operator import Operator
from brew.ops.cuda.launch import BLOCK, Tiling, jit, launch, read, tanh, tile_place
from brew.ops.nn.with_activation import Activated

# Enough to fill a large GPU several times over, and few enough partial sums to add up at once.
MOST_STRIPES = 512


class Activation(NamedTuple):
    """One of `FusedConv`'s activations, by its name, with its parameters."""

    name: str = ""
    alpha: float = 0.0
    beta: float = 0.0

    @staticmethod
    def of(operator: Operator) -> "Activation":
        if isinstance(operator, Activated):
            return Activation(operator.activation or "", *operator.activation_params)
        return Activation()


@jit
def _clip(v: tl.tensor, low: tl.tensor, high: tl.tensor) -> tl.tensor:
    # By comparisons, which let a NaN through to the overflow check.
    v = tl.where(v < low, low, v)
    return tl.where(v > high, high, v)


@jit
def _activated(v: tl.tensor, alpha: tl.tensor, beta: tl.tensor, NAME: tl.constexpr) -> tl.tensor:
    if NAME == "Relu":
        v = tl.where(v < 0, 0.0, v)
    elif NAME == "Tanh":
        v = tanh(v)
    elif NAME == "Sigmoid":
        v = tl.sigmoid(v)
    elif NAME == "LeakyRelu":
        v = tl.where(v < 0, alpha * v, v)
    elif NAME == "Clip":
        v = _clip(v, alpha, beta)
    elif NAME == "HardSigmoid":
        v = _clip(alpha * v + beta, 0.0, 1.0)
    return v


@jit
def _tail(
    x: tl.tensor,
    y: tl.tensor,
    centre: tl.tensor,
    gain: tl.tensor,
    bias: tl.tensor,
    residual: tl.tensor,
    alpha: tl.tensor,
    beta: tl.tensor,
    count: tl.tensor,
    channels: tl.tensor,
    ACTIVATION: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    WIDE: tl.constexpr,
) -> None:
    tile, channel = tile_place(channels, COLUMNS, WIDE)
    pixel = (tile * ROWS + tl.arange(0, ROWS))[:, None]
    exists = channel < channels
    at, inside = pixel * channels + channel, (pixel < count) & exists
    v = read(x + at, inside)
    if centre is not None:
        v -= read(centre + channel, exists)
    if gain is not None:
        v *= read(gain + channel, exists)
    if bias is not None:
        v += read(bias + channel, exists)
    if residual is not None:
        v += read(residual + at, inside)
    tl.store(y + at, _activated(v, alpha, beta, ACTIVATION), inside)


@jit
def _tail_gradient(
    dy: tl.tensor,
    rectified: tl.tensor,
    dv: tl.tensor,
    x: tl.tensor,
    centre: tl.tensor,
    sums: tl.tensor,
    count: tl.tensor,
    channels: tl.tensor,
    stripe_rows: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    WIDE: tl.constexpr,
) -> None:
    stripe, channel = tile_place(channels, COLUMNS, WIDE)
    exists = channel < channels
    total = tl.full((ROWS, COLUMNS), 0, tl.float32)
    moment = tl.full((ROWS, COLUMNS), 0, tl.float32)
    first = stripe * stripe_rows
    end = tl.minimum(first + stripe_rows, count)
    while first < end:
        pixel = (first + tl.arange(0, ROWS))[:, None]
        at, inside = pixel * channels + channel, (pixel < end) & exists
        grad = read(dy + at, inside)
        if rectified is not None:
            grad = tl.where(read(rectified + at, inside) <= 0, 0.0, grad)
            tl.store(dv + at, grad, inside)
        total += grad
        if x is not None:
            moment += grad * (read(x + at, inside) - read(centre + channel, exists))
        first += ROWS
    sums += stripe * 2 * channels + channel
    tl.store(sums, tl.sum(total, 0)[None, :], exists)
    tl.store(sums + channels, tl.sum(moment, 0)[None, :], exists)


def apply_tail(
    x: Tensor,
    y: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    activation: Activation,
    centre: Tensor | None = None,
    gain: Tensor | None = None,
) -> None:
    """`y = activation((x - centre) * gain + bias + residual)`, on channels-last tensors."""
    channels = x.shape[-1]
    count = x.numel() // channels
    tiling, (name, alpha, beta) = Tiling.of(count, channels), activation
    arguments = x, y, centre, gain, bias, residual, float(alpha), float(beta), count, channels
    launch(_tail, tiling.programs, *arguments, ACTIVATION=name, **tiling.constants)


def over_stripes(kernel: Any, x: Tensor, *others: Tensor | None) -> tuple[Tensor, int]:
    """Run a kernel that leaves two numbers per channel for each stripe of rows of `x`.

    Returns those, as `[stripes, 2, channels]`, and the rows in a stripe.
    """
    channels = x.shape[-1]
    count = x.numel() // channels
    tiling = Tiling.of(count, channels, 2 * BLOCK)
    stripe_rows = -(-tiling.down // MOST_STRIPES) * tiling.rows
    stripes = -(-count // stripe_rows)
    sums = x.new_empty((stripes, 2, channels), dtype=torch.float32)
    arguments = x, *others, sums, count, channels, stripe_rows
    launch(kernel, stripes * tiling.across, *arguments, **tiling.constants)
    return sums, stripe_rows


def tail_gradient(
    dy: Tensor, rectified: Tensor | None, x: Tensor | None = None, centre: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """`dv`, which is `dy` before the `Relu` whose output is `rectified`, if there was one.

    Also each channel's sums of `dv` and of `dv * (x - centre)`. No atomics, so results repeat.
    """
    dv = dy if rectified is None else torch.empty_like(dy)
    sums, _ = over_stripes(_tail_gradient, dy, rectified, dv, x, centre)
    return dv, sums.sum(0)
