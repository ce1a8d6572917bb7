"""Element-wise functions, which broadcast as numpy does, and products."""

import functools
from typing import Literal

import torch
from torch import Tensor

from brew.ops.standard.defining import broadcasting, like_first, standard

standard("Acosh", "X -> Y", like_first)(lambda x: x.acosh())
standard("Asinh", "X -> Y", like_first)(lambda x: x.asinh())
standard("Atanh", "X -> Y", like_first)(lambda x: x.atanh())
standard("Round", "X -> Y", like_first, constant=True)(lambda x: x.round())
standard("IsNaN", "X -> Y", broadcasting, constant=True)(lambda x: x.isnan())
standard("BitwiseNot", "X:number -> Y", like_first, constant=True)(lambda x: ~x)
standard("Max", "X:number* -> Y", broadcasting)(lambda *xs: functools.reduce(torch.maximum, xs))
standard("Min", "X:number* -> Y", broadcasting)(lambda *xs: functools.reduce(torch.minimum, xs))
standard("Det", "X -> Y")(lambda x: torch.linalg.det(x))
standard("MatMul", "A:number B:number -> Y")(lambda a, b: a @ b)


@standard("IsInf", "X -> Y", broadcasting, constant=True)
def _is_infinite(
    x: Tensor, *, detect_negative: bool = True, detect_positive: bool = True
) -> Tensor:
    return (x.isneginf() & detect_negative) | (x.isposinf() & detect_positive)


@standard("BitShift", "X:number bits:number -> Y", broadcasting, constant=True)
def _shifted(x: Tensor, bits: Tensor, *, direction: Literal["LEFT", "RIGHT"]) -> Tensor:
    return x << bits if direction == "LEFT" else x >> bits


@standard("Mod", "A:number B:number -> Y", broadcasting)
def _remainder(a: Tensor, b: Tensor, *, fmod: bool = False) -> Tensor:
    return a.fmod(b) if fmod else a.remainder(b)


@standard("Pow", "A:number B:number -> Y", broadcasting)
def _power(a: Tensor, b: Tensor) -> Tensor:
    is_mixed = b.is_floating_point() and not a.is_floating_point()
    return (a.double() if is_mixed else a).pow(b).to(a.dtype)


# At their corners, Caffe2's operators of these names have other gradients than torch's.
@standard("LeakyRelu", "X -> Y", like_first)
def _leaky_by(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return torch.where(x > 0, x, x * alpha)


@standard("Clip", "X:number low:number? high:number? -> Y", like_first)
def _clamped(x: Tensor, low: Tensor | None, high: Tensor | None) -> Tensor:
    x = x if low is None else torch.where(x < low.reshape(()), low.reshape(()), x)
    return x if high is None else torch.where(x > high.reshape(()), high.reshape(()), x)


@standard("PRelu", "X:number slope:number -> Y", broadcasting)
def _leaky(x: Tensor, slope: Tensor) -> Tensor:
    return torch.where(x > 0, x, x * slope)


@standard("Where", "condition:any A:tensor B:tensor -> Y", broadcasting)
def _chosen(condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return torch.where(condition, a, b)


@standard("Einsum", "X:number* -> Y")
def _einstein_sum(*operands: Tensor, equation: str) -> Tensor:
    return torch.einsum(equation, *operands).to(operands[0].dtype)
