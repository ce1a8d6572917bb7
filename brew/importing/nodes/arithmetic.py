"""Element-wise functions, reductions and products."""

import functools
import math
from typing import Any

import torch

from brew.importing.assembly import Ref, Unsupported
from brew.importing.nodes.table import Site, element_type, node, translates

_SAME_NAMES = """
    Abs Acos Add And Asin Atan BitwiseAnd BitwiseOr BitwiseXor Ceil Cos Cosh Div Erf Exp Floor Log
    Log1p Mish Mul Not Or Reciprocal Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Sub Tan Tanh Xor
"""
_CAFFE2_NAMES = {name: name for name in _SAME_NAMES.split()} | {
    "Equal": "EQ",
    "Greater": "GT",
    "GreaterOrEqual": "GE",
    "Less": "LT",
    "LessOrEqual": "LE",
    "Neg": "Negative",
}


@translates(*_CAFFE2_NAMES)
def _renamed(x: Ref, *others: Ref, site: Site) -> Ref:
    if site.op_type == "Add" and (layer := _with_bias(x, others[0]) or _with_bias(others[0], x)):
        return layer
    return x.op(_CAFFE2_NAMES[site.op_type], *others)


def _with_bias(y: Ref, b: Ref) -> Ref | None:
    """A product with a weight and then a sum with a bias are one layer."""
    if not (y.maker and y.maker.type == "BatchMatMul" and len(y.maker.arguments) == 1):
        return None
    x, w = y.maker.inputs
    if not (x and w and w.held is not None and b.held is not None):
        return None
    if w.held.ndim != 2 or b.held.shape != w.held.shape[1:]:
        return None
    return x.op("FCTransposed", w, as_weight(b), axis=-1)


def as_weight(x: Ref | None) -> Ref | None:
    """In a layer's own slot, even a single number may have been trained."""
    if (
        x
        and x.held is not None
        and x.held.numel() == 1
        and x.role is None
        and x.dtype.is_floating_point
    ):
        x.role = None if x.name.endswith("/constant") else "unsure"
    return x


@translates("Expm1")
def _exponential_less_one(x: Ref) -> Ref:
    return x.op("ATen", operator="expm1")


@translates("Relu")
def _relu(x: Ref) -> Ref:
    return x.op("Relu") if x.dtype.is_floating_point else x.op("ONNXMax", 0)


@translates("PRelu")
def _parametric(x: Ref, slope: Ref) -> Ref:
    return x.op("ONNXPRelu", as_weight(slope))


@translates("Elu", "ThresholdedRelu")
def _with_alpha(x: Ref, *, alpha: float = 1.0, site: Site) -> Ref:
    return x.op(site.op_type, alpha=alpha)


@translates("Selu")
def _selu(x: Ref, *, alpha: float | None = None, gamma: float | None = None) -> Ref:
    return x.op("Selu", alpha=alpha, scale=gamma)


@translates("HardSigmoid")
def _hard_sigmoid(x: Ref, *, alpha: float = 0.2, beta: float = 0.5) -> Ref:
    return x.op("HardSigmoid", alpha=alpha, beta=beta)


@translates("Gelu")
def _gelu(x: Ref, *, approximate: str = "none") -> Ref:
    return x.op("Gelu", fast_gelu=approximate == "tanh")


def _single(x: Ref | None, default: float) -> float | None:
    """None unless it is one known number."""
    numbers = [default] if x is None else x.numbers
    return numbers[0] if numbers and len(numbers) == 1 else None


@translates("Clip")
def _clip(x: Ref, low: Ref | None = None, high: Ref | None = None) -> Ref:
    limits = {"min": _single(low, -math.inf), "max": _single(high, math.inf)}
    # With both limits it is an activation such as ReLU6, which a convolution's kernel can do.
    if x.dtype == torch.float32 and low and high and None not in limits.values():
        return x.op("Clip", **limits)
    return x.op("ONNXClip", low and low.to(x.dtype), high and high.to(x.dtype))


@translates("Pow")
def _power(x: Ref, y: Ref) -> Ref:
    exponent = _single(y, 1)
    if x.dtype == torch.float32 and exponent is not None and (y.rank or 0) <= (x.rank or 0):
        return x.op("Pow", exponent=float(exponent))
    return x.op("ONNXPow", y.to(x.dtype) if x.dtype.is_floating_point else y.detached())


@translates("Sum", "Mean")
def _total(*terms: Ref, site: Site) -> Ref:
    return functools.reduce(Ref.__add__, terms) / (len(terms) if site.op_type == "Mean" else 1)


@translates("Cast")
def _cast(x: Ref, *, to: int, saturate: int = 1, round_mode: str = "up") -> Ref:
    # The two attributes concern only floats of 8 bits.
    return (x.to(torch.float16) if to == 10 else x).to(element_type(to))


@translates("ReduceSum", "ReduceMean", "ReduceL2")
def _reduced(
    x: Ref, axes: Ref | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0, site: Site
) -> Any:
    if axes and axes.numbers and x.dtype.is_floating_point:
        return x.op(site.op_type, axes=axes.numbers, keepdims=keepdims)
    settings = {"keepdims": keepdims, "noop_with_empty_axes": noop_with_empty_axes}
    if site.op_type != "ReduceL2":
        return site.as_it_is(x, axes, **settings)
    squares = node("ReduceSum", x * x, axes, **settings)
    return (
        (squares if x.dtype.is_floating_point else squares.to(torch.float64)).op("Sqrt").to(x.dtype)
    )


@translates("ReduceL1", "ReduceLogSum", "ReduceSumSquare")
def _sum_of_sorts(x: Ref, axes: Ref | None = None, *, site: Site, **attributes: int) -> Ref:
    if site.op_type == "ReduceLogSum":
        return node("ReduceSum", x, axes, **attributes).op("Log")
    terms = x.op("Abs") if site.op_type == "ReduceL1" else x * x
    return node("ReduceSum", terms, axes, **attributes)


@translates("Softmax", "LogSoftmax", "Hardmax")
def _softmax(x: Ref, *, axis: int | None = None, site: Site) -> Any:
    axis = (1 if site.opset < 13 else -1) if axis is None else axis
    is_last = axis == -1 or axis + 1 == x.rank
    # Before opset 13, all axes from `axis` on were taken together, as in Caffe2.
    if site.op_type == "Softmax" and (is_last or site.opset < 13):
        return x.op("Softmax", axis=axis)
    if is_last or site.opset >= 13:
        return site.as_it_is(x, axis=axis)
    return site.as_it_is(x.op("Flatten", axis=axis), axis=1)[0].op("ResizeLike", x)


@translates("MatMul")
def _product(a: Ref, b: Ref) -> Ref:
    if not a.dtype.is_floating_point or a.rank == b.rank == 1:
        return a.op("ONNXMatMul", b)
    return a.op("BatchMatMul", b, broadcast=1)


@translates("Gemm")
def _gemm(
    a: Ref,
    b: Ref,
    c: Ref | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Ref:
    if not a.dtype.is_floating_point or {a.rank, b.rank} - {2, None}:
        raise Unsupported("on anything but matrices of floats")
    a = a.op("Transpose") if transA else a
    columns = (b.shape or (None, None))[0 if transB else 1]
    if c and alpha == beta == 1 and columns and c.shape in ((columns,), (1, columns)):
        bias = as_weight(c) if c.rank == 1 else c.op("FlattenToVec")
        return a.op("FC" if transB else "FCTransposed", b, bias)
    y = a.op("BatchMatMul", b, broadcast=1, trans_b=transB) * alpha
    return y + c * beta if c and beta else y
