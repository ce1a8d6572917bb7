"""torch's functions in the primitives of `terms`, under the names that its dispatcher gives them.

Each takes terms where torch takes tensors. A NaN goes where torch's own kernel sends it.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from brew.ops.fused.terms import Operand, Term, Untraceable, as_term, step

where = functools.partial(step, "select")
less = functools.partial(step, "less")
exp, sqrt, tanh, erf = (functools.partial(step, kind) for kind in ("exp", "sqrt", "tanh", "erf"))
_CUBIC, _TANH_SCALE = 0.044715, math.sqrt(2 / math.pi)


def _maximum(x: Term, y: Operand) -> Term:
    return step("maximum", x, y)


def _minimum(x: Term, y: Operand) -> Term:
    return where(step("or", less(x, y), step("unequal", x, x)), x, y)


def _clamp(x: Term, min: Operand | None = None, max: Operand | None = None) -> Term:
    if isinstance(min, Term) or isinstance(max, Term):
        x = x if min is None else _maximum(x, min)
        return x if max is None else _minimum(x, max)
    x = x if min is None else where(less(x, min), min, x)
    return x if max is None else where(less(max, x), max, x)


def _sigmoid(x: Term) -> Term:
    return 1 / (1 + exp(-x))


def _softplus(x: Term, beta: float = 1, threshold: float = 20) -> Term:
    return where(less(threshold, x * beta), x, step("log1p", exp(x * beta)) * (1 / beta))


def _gelu(x: Term, approximate: str = "none") -> Term:
    if approximate == "none":
        return 0.5 * x * (1 + erf(x * math.sqrt(0.5)))
    return 0.5 * x * (1 + tanh(_TANH_SCALE * (x + _CUBIC * x * x * x)))


def _gelu_backward(dy: Term, x: Term, approximate: str = "none") -> Term:
    if approximate == "none":
        density = exp(-0.5 * x * x) * (1 / math.sqrt(2 * math.pi))
        return dy * (0.5 * (1 + erf(x * math.sqrt(0.5))) + x * density)
    t = tanh(_TANH_SCALE * (x + _CUBIC * x * x * x))
    return dy * 0.5 * (1 + t + x * (1 - t * t) * _TANH_SCALE * (1 + 3 * _CUBIC * x * x))


def _elu(x: Term, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Term:
    return where(less(0, x), x * scale, step("expm1", x * input_scale) * (alpha * scale))


def _divide(x: Term, y: Operand, rounding_mode: str | None = None) -> Term:
    if rounding_mode:
        raise Untraceable("it rounds a quotient")
    return x / y


def _power(x: Term, exponent: Any) -> Term:
    if not isinstance(x, Term) or exponent not in (0.5, 1, 2, 3, -0.5, -1, -2):
        raise Untraceable("it takes a general power")
    count = abs(exponent)
    power = sqrt(x) if count == 0.5 else functools.reduce(Term.__mul__, [x] * int(count))
    return power if exponent > 0 else 1 / power


def _logistic_loss(
    x: Term, target: Term, weight: Term | None = None, positive: Any = None, reduction: int = 1
) -> Term:
    if positive is not None or reduction:
        raise Untraceable("it reduces or weighs a logistic loss within torch")
    loss = (1 - target) * x - (_clamp(x, max=0) - step("log1p", exp(-step("abs", x))))
    return loss if weight is None else loss * weight


def _axes(x: Term, axes: Sequence[int] | int | None) -> list[int]:
    listed = [axes] if isinstance(axes, int) else axes or range(len(x.shape))
    return [axis % len(x.shape) for axis in listed] if x.shape else []


def _reduced(
    kind: str, x: Term, axes: Any = None, keepdim: bool = False, dtype: Any = None
) -> Term:
    if dtype not in (None, torch.float32):
        raise Untraceable(f"it sums in {dtype}")
    result = x.reduce(kind, axes := _axes(x, axes))
    return result if keepdim else _squeeze(result, axes)


def _mean(x: Term, *arguments: Any, **keywords: Any) -> Term:
    total = _reduced("sum", x, *arguments, **keywords)
    return total / (x.size // total.size)


def _softmax(x: Term, axis: int, _: bool, logarithm: bool = False) -> Term:
    shifted = x - _reduced("max", x, axis, True)
    total = _reduced("sum", powers := exp(shifted), axis, True)
    return shifted - step("log", total) if logarithm else powers * (1 / total)


def _reshape(x: Term, shape: Sequence[int]) -> Term:
    sizes = [x.size // -math.prod(shape) if size == -1 else size for size in shape]
    if math.prod(sizes) != x.size:
        raise Untraceable("it reshapes to another size")
    return x.reshape(sizes)


def _squeeze(x: Term, axes: Any = None) -> Term:
    axes = [] if axes == [] else _axes(x, axes)
    return x.reshape(size for axis, size in enumerate(x.shape) if size > 1 or axis not in axes)


def _unsqueeze(x: Term, axis: int) -> Term:
    axis %= len(x.shape) + 1
    return x.reshape([*x.shape[:axis], 1, *x.shape[axis:]])


def _transpose(x: Term, first: int = 0, second: int = -1) -> Term:
    axes = list(range(len(x.shape)))
    axes[first], axes[second] = axes[second], axes[first]
    return x.permute(axes)


def _expand(x: Term, shape: Sequence[int], implicit: bool = False) -> Term:
    own = (1,) * (len(shape) - len(x.shape)) + x.shape
    sizes = tuple(old if new == -1 else new for old, new in zip(own, shape, strict=True))
    return step("add", x, as_term(0).expand(sizes)).operands[0]


def _select(x: Term, axis: int, index: int) -> Term:
    if x.shape[axis] > 1:
        raise Untraceable("it picks a part of a tensor")
    return _squeeze(x, axis)


def _slice(x: Term, axis: int = 0, start: Any = None, end: Any = None, stride: int = 1) -> Term:
    if len(range(x.shape[axis])[start:end:stride]) < x.shape[axis]:
        raise Untraceable("it picks a part of a tensor")
    return x


def _unfold(x: Term, axis: int, size: int, stride: int) -> Term:
    length = x.shape[axis := axis % len(x.shape)]
    if length % size or (stride != size and length != size):
        raise Untraceable("its windows overlap or leave gaps")
    blocks = x.reshape([*x.shape[:axis], length // size, size, *x.shape[axis + 1 :]])
    return blocks.permute([*(at for at in range(len(blocks.shape)) if at != axis + 1), axis + 1])


def _filled(x: Term, value: float, **_: Any) -> Term:
    return as_term(value).expand(x.shape)


# These give truth values.
TESTS: dict[str, Callable[..., Term]] = {
    "lt": less,
    "gt": lambda x, y: less(y, x),
    "le": functools.partial(step, "at_most"),
    "ge": lambda x, y: step("at_most", y, x),
    "eq": functools.partial(step, "equal"),
    "ne": functools.partial(step, "unequal"),
    "isnan": lambda x: step("unequal", x, x),
    **dict.fromkeys(["logical_and", "bitwise_and"], functools.partial(step, "and")),
    **dict.fromkeys(["logical_or", "bitwise_or"], functools.partial(step, "or")),
    **dict.fromkeys(["logical_not", "bitwise_not"], lambda x: step("equal", x, 0)),
}

# These give their first operand's type, unless they are told another.
MOVES: dict[str, Callable[..., Term]] = {
    **dict.fromkeys(["alias", "clone", "detach", "_to_copy"], lambda x, **_: x),
    **dict.fromkeys(["view", "_unsafe_view"], _reshape),
    **dict.fromkeys(["t", "transpose"], _transpose),
    "permute": lambda x, axes: x.permute([axis % len(axes) for axis in axes]),
    "squeeze": _squeeze,
    "unsqueeze": _unsqueeze,
    "expand": _expand,
    "select": _select,
    "slice": _slice,
    "unfold": _unfold,
    "full_like": _filled,
    "ones_like": functools.partial(_filled, value=1),
    "zeros_like": functools.partial(_filled, value=0),
}

_STEPS = "abs ceil cos erf exp expm1 floor log log1p sin sqrt tanh"

ARITHMETIC: dict[str, Callable[..., Term]] = {
    **{kind: functools.partial(step, kind) for kind in _STEPS.split()},
    "add": lambda x, y, alpha=1: as_term(x) + y * alpha,
    "sub": lambda x, y, alpha=1: as_term(x) - y * alpha,
    "rsub": lambda x, y, alpha=1: as_term(y) - x * alpha,
    "mul": lambda x, y: x * y,
    "div": _divide,
    "addcmul": lambda x, y, z, value=1: x + y * value * z,
    "neg": Term.__neg__,
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / sqrt(x),
    "pow": _power,
    **dict.fromkeys(["sign", "sgn"], lambda x: less(0, x) - less(x, 0)),
    "maximum": _maximum,
    "minimum": _minimum,
    **dict.fromkeys(["clamp", "clamp_min"], _clamp),
    "clamp_max": lambda x, max: _clamp(x, None, max),
    "hardtanh": lambda x, low=-1, high=1: _clamp(x, low, high),
    "where": where,
    "masked_fill": lambda x, mask, value: where(mask, value, x),
    "relu": lambda x: _clamp(x, 0),
    "leaky_relu": lambda x, slope=0.01: where(less(0, x), x, x * slope),
    "threshold": lambda x, limit, value: where(step("at_most", x, limit), value, x),
    "elu": _elu,
    "sigmoid": _sigmoid,
    "silu": lambda x: x / (1 + exp(-x)),
    "softplus": _softplus,
    "mish": lambda x: x * tanh(_softplus(x)),
    "gelu": _gelu,
    "hardsigmoid": lambda x: _clamp(x + 3, 0, 6) / 6,
    "hardswish": lambda x: x * _clamp(x + 3, 0, 6) / 6,
    "sigmoid_backward": lambda dy, y: dy * (1 - y) * y,
    "tanh_backward": lambda dy, y: dy * (1 - y * y),
    "threshold_backward": lambda dy, x, limit: where(step("at_most", x, limit), 0, dy),
    "silu_backward": lambda dy, x: dy * _sigmoid(x) * (1 + x * (1 - _sigmoid(x))),
    "gelu_backward": _gelu_backward,
    "binary_cross_entropy_with_logits": _logistic_loss,
    "sum": functools.partial(_reduced, "sum"),
    "mean": _mean,
    "amax": functools.partial(_reduced, "max"),
    "amin": lambda x, *arguments: -_reduced("max", -x, *arguments),
    "_softmax": _softmax,
    "_log_softmax": functools.partial(_softmax, logarithm=True),
}
