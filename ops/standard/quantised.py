"""Between floats and small integers, and products of those. They are exact, and not fast."""

import torch
from torch import Tensor

from brew.ops.standard.defining import standard


def _spread(values: Tensor, x: Tensor, axis: int, block_size: int) -> Tensor:
    """One value, one for each place along `axis`, or one for each block along it."""
    if block_size:
        return values.repeat_interleave(block_size, axis).narrow(axis, 0, x.shape[axis])
    if values.numel() == 1:
        return values.reshape(())
    return values.reshape(-1, *[1] * (x.ndim - 1 - axis % x.ndim))


@standard(
    "QuantizeLinear",
    "X:number scale zero:any? -> Y",
    lambda _, x, scale, zero, **__: x.like(dtype=zero.dtype if zero else torch.uint8),
    constant=True,
)
def _quantised(
    x: Tensor, scale: Tensor, zero: Tensor | None, *, axis: int = 1, block_size: int = 0
) -> Tensor:
    y = (x / _spread(scale, x, axis, block_size)).round()
    y = y if zero is None else y + _spread(zero.int(), x, axis, block_size)
    dtype = torch.uint8 if zero is None else zero.dtype
    return y.clamp(torch.iinfo(dtype).min, torch.iinfo(dtype).max).to(dtype)


@standard(
    "DequantizeLinear",
    "X:any scale zero:any? -> Y",
    lambda _, x, scale, zero, **__: scale.wide(x.shape),
    constant=True,
)
def _restored(
    x: Tensor, scale: Tensor, zero: Tensor | None, *, axis: int = 1, block_size: int = 0
) -> Tensor:
    steps = x.int() if zero is None else x.int() - _spread(zero.int(), x, axis, block_size)
    return steps * _spread(scale, x, axis, block_size)


@standard("MatMulInteger", "A:any B:any a_zero:any? b_zero:any? -> Y", constant=True)
def _product(a: Tensor, b: Tensor, a_zero: Tensor | None, b_zero: Tensor | None) -> Tensor:
    # float64 holds these sums without rounding.
    a, b = a.double(), b.double()
    if a_zero is not None:
        a = a - (a_zero[:, None] if a_zero.ndim == 1 < len(a_zero) else a_zero)
    return (a @ (b if b_zero is None else b - b_zero)).int()
