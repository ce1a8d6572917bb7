"""The translation of torch's element-wise functions, reductions and views.

Each takes the `Call` and then all the function's arguments in their order. What it leaves
NotImplemented goes to the operator `ATen`, which has no ONNX form and is seldom native.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from brew.importing.assembly import END, Assembly, Ref, Size, Unsupported
from brew.importing.nodes import node
from brew.importing.nodes.tensors import filled, split_evenly
from brew.ops.base.spec import type_name, widened
from brew.ops.standard import aten

Translation = TypeVar("Translation", bound=Callable[..., Any])

FUNCTIONS: dict[str, Callable[..., Any]] = {}


def type_of(value: Any) -> torch.dtype:
    if isinstance(value, Tensor):
        return widened(value.dtype)
    if isinstance(value, bool | torch.SymBool):
        return torch.bool
    return torch.int64 if isinstance(value, int | torch.SymInt) else torch.float64


class Call(NamedTuple):
    assembly: Assembly
    name: str
    # The result or results, as tensors without data.
    value: Any

    @property
    def dtype(self) -> torch.dtype:
        return type_of(self.value)

    def cast(self, x: Any, dtype: torch.dtype | None = None) -> Ref:
        """A blob or a number, by default in the result's type."""
        dtype = dtype or self.dtype
        return x.to(dtype) if isinstance(x, Ref) else self.assembly.constant(x, dtype)

    def sizes(self, sizes: Sequence[Size]) -> Ref:
        return self.assembly.ref(list(sizes), torch.int64)


def translates(names: str) -> Callable[[Translation], Translation]:
    def register(function: Translation) -> Translation:
        FUNCTIONS.update(dict.fromkeys(names.split(), function))
        return function

    return register


def by_torch(call: Call, function: Any, args: Sequence[Any], count: int) -> list[Ref]:
    if call.name not in aten.FUNCTIONS or not hasattr(function, "_schema"):
        raise Unsupported
    inputs: dict[str, Ref] = {}
    given: dict[str, Any] = {}
    for parameter, x in zip(function._schema.arguments, args, strict=True):
        name, kind, items = (
            parameter.name,
            str(parameter.real_type),
            x if isinstance(x, list) else (),
        )
        if "Tensor" in kind and items:
            inputs |= {f"{name}[{at}]": item for at, item in enumerate(items) if item}
        elif isinstance(x, Ref) or any(isinstance(item, Ref) for item in items):
            inputs[name] = call.sizes(x) if items else x
        elif "Tensor" in kind and x is not None:
            inputs[name] = call.cast(x, _common_type(args))
        elif isinstance(x, torch.dtype):
            given[name] = type_name(widened(x))
        elif x is not None:
            given[name] = x
    return call.assembly.ops(
        "ATen",
        count,
        *(x if x.dtype.is_floating_point else x.detached() for x in inputs.values()),
        operator=call.name,
        overload_name=function._schema.overload_name,
        parameters=list(inputs),
        **given,
    )


def _common_type(operands: Sequence[Any]) -> torch.dtype:
    """As torch promotes them."""
    stand_ins = [
        torch.empty([1] * bool(x.rank), dtype=x.dtype) if isinstance(x, Ref) else x
        for x in operands[:2]
    ]
    return torch.result_type(*stand_ins)


_UNARY = "abs acos acosh asin asinh atan atanh cos cosh erf exp log log1p neg reciprocal relu round"
_UNARY += " sigmoid sign sin sinh sqrt tan tanh floor ceil"


@translates(_UNARY)
def _unary(call: Call, x: Ref, *others: Any) -> Any:
    if others or (call.name == "round" and not x.dtype.is_floating_point):
        return NotImplemented
    if call.name in ("floor", "ceil"):
        return node(call.name.title(), x).to(call.dtype) if x.dtype.is_floating_point else x
    return node(call.name.capitalize(), call.cast(x))


@translates("rsqrt silu")
def _in_caffe2(call: Call, x: Ref) -> Ref:
    return call.cast(x).op("Rsqrt" if call.name == "rsqrt" else "Swish")


@translates("isnan isinf")
def _is_special(call: Call, x: Ref) -> Any:
    name = "IsNaN" if call.name == "isnan" else "IsInf"
    return node(name, x) if x.dtype.is_floating_point else NotImplemented


@translates("add sub")
def _sum(call: Call, a: Any, b: Any, alpha: Any = 1) -> Any:
    if call.dtype == torch.bool:
        return NotImplemented
    return call.cast(a).op(call.name.title(), call.cast(b) * alpha)


@translates("mul")
def _product(call: Call, a: Any, b: Any) -> Ref:
    if call.dtype == torch.bool:
        return call.cast(a).op("And", call.cast(b))
    return call.cast(a) * (call.cast(b) if isinstance(b, Ref) else b)


@translates("div floor_divide")
def _quotient(call: Call, a: Any, b: Any, rounding: str | None = None) -> Any:
    a, b, is_float = call.cast(a), call.cast(b), call.dtype.is_floating_point
    if rounding == "floor" or call.name == "floor_divide":
        return NotImplemented if is_float else (a - a.op("ONNXMod", b)) / b
    return NotImplemented if rounding and is_float else a / b


@translates("remainder")
def _remainder(call: Call, a: Any, b: Any) -> Any:
    return (
        NotImplemented if call.dtype.is_floating_point else call.cast(a).op("ONNXMod", call.cast(b))
    )


@translates("pow maximum minimum")
def _binary(call: Call, a: Any, b: Any) -> Any:
    name = call.name[:3].title()
    return NotImplemented if call.dtype == torch.bool else node(name, call.cast(a), call.cast(b))


@translates("eq ne lt le gt ge")
def _comparison(call: Call, a: Any, b: Any) -> Ref:
    dtype = _common_type([a, b])
    return call.cast(a, dtype).op(call.name.upper(), call.cast(b, dtype))


@translates("logical_and logical_or logical_xor logical_not")
@translates("bitwise_and bitwise_or bitwise_xor bitwise_not")
def _logical(call: Call, *operands: Any) -> Ref:
    name = "Bitwise" * (call.dtype != torch.bool) + call.name.partition("_")[2].title()
    return node(name, *map(call.cast, operands))


@translates("where")
def _choice(call: Call, condition: Ref, a: Any, b: Any) -> Ref:
    return call.cast(a).where(condition, call.cast(b))


@translates("clamp hardtanh")
def _clamped(call: Call, x: Ref, *limits: Any) -> Ref:
    x, (low, high) = call.cast(x), (None if each is None else call.cast(each) for each in limits)
    if call.name == "hardtanh":
        return node("Clip", x, low, high)
    if not any(isinstance(each, Ref) and each.rank for each in limits):
        return x.op("ONNXClip", low, high)
    x = low.where(x.op("LT", low), x) if low else x
    return high.where(x.op("GT", high), x) if high else x


def _axes(x: Ref, axes: Any) -> list[int]:
    return [axes] if isinstance(axes, int) else list(axes or range(x.rank or 0))


@translates("sum mean amax amin any")
def _reduced(call: Call, x: Ref, axes: Any = None, keepdim: bool = False, *_: Any) -> Ref:
    listed = _axes(x, None if isinstance(axes, torch.dtype) else axes)
    x = call.cast(x).to(torch.int32) if call.dtype == torch.bool else call.cast(x)
    if not x.rank or (axes == [] and call.name == "any"):
        return x.to(call.dtype)
    name = {"sum": "Sum", "mean": "Mean", "amin": "Min"}.get(call.name, "Max")
    return node(f"Reduce{name}", x, listed, keepdims=keepdim).to(call.dtype)


@translates("linalg_vector_norm")
def _length(call: Call, x: Ref, order: float, axes: Any, keepdim: bool, _: Any) -> Any:
    if order not in (1, 2) or not x.rank:
        return NotImplemented
    return node(f"ReduceL{order:.0f}", call.cast(x), _axes(x, axes), keepdims=keepdim)


@translates("var")
def _variance(call: Call, x: Ref, axes: Any, correction: Any = None, keepdim: bool = False) -> Any:
    if isinstance(axes, bool) or not x.shape:
        return NotImplemented
    count = math.prod(x.shape[axis] or 0 for axis in _axes(x, axes))
    if (less := 1 if correction is None else correction) and count <= less:
        return NotImplemented
    _, variance = x.ops("Moments", 2, axes=_axes(x, axes), keepdims=keepdim)
    return variance * (count / (count - less)) if less else variance


@translates("argmax argmin")
def _place(call: Call, x: Ref, axis: int | None, keepdim: bool) -> Any:
    name = f"Arg{call.name[3:].title()}"
    return NotImplemented if axis is None else node(name, x, axis=axis, keepdims=keepdim)


@translates("max min")
def _extreme(call: Call, x: Ref, axis: Any = None, keepdim: bool = False) -> Any:
    if x.dtype == torch.bool or not x.rank or isinstance(axis, Ref):
        return NotImplemented
    if axis is None:
        return node(f"Reduce{call.name.title()}", x, keepdims=0)
    places = node(f"Arg{call.name.title()}", x, axis=axis)
    places.dtype = torch.int64
    found = [node("GatherElements", x, places, axis=axis), places]
    return [y if keepdim else y.op("Squeeze", dims=[axis]) for y in found]


@translates("topk")
def _best(call: Call, x: Ref, count: Size, axis: int, largest: bool, _: bool) -> Any:
    return x.ops("ONNXTopK", 2, [count], axis=axis, largest=largest) if x.rank else NotImplemented


@translates("cumsum")
def _running_sum(call: Call, x: Ref, axis: int, _: Any) -> Ref:
    return node("CumSum", call.cast(x), torch.tensor(axis))


@translates("_softmax _log_softmax")
def _softmax(call: Call, x: Ref, axis: int, _: bool) -> Ref:
    return node(call.name.title().replace("_", ""), x, axis=axis)


@translates("alias clone detach lift_fresh_copy _to_copy")
def _same(call: Call, x: Any, *_: Any) -> Ref:
    return call.cast(x)


@translates("stop_gradient")
def _detached(call: Call, x: Ref) -> Ref:
    return x.detached()


@translates("copy")
def _copied(call: Call, target: Ref, x: Ref, *_: Any) -> Ref:
    return call.cast(x).op("Expand", target.op("Shape"))


@translates("sym_size")
def _size(call: Call, x: Ref, axis: int) -> Ref:
    return x.size(axis).op("Squeeze", dims=[0])


@translates("sym_numel")
def _count(call: Call, x: Ref) -> Ref:
    return x.op("Size")


@translates("_local_scalar_dense")
def _item(call: Call, x: Ref) -> Ref:
    return call.cast(x.reshape([])).detached()


@translates("view _unsafe_view")
def _view(call: Call, x: Ref, sizes: Any) -> Any:
    if isinstance(sizes, torch.dtype):
        return NotImplemented
    fixed = [size if isinstance(size, int) else -1 for size in call.value.shape]
    if fixed and fixed.count(-1) <= 1 and 0 not in fixed:
        return x.op("Reshape", shape=fixed)
    return x.op("ONNXReshape", sizes, allowzero=1)


@translates("permute")
def _permuted(call: Call, x: Ref, axes: list[int]) -> Ref:
    return x.op("Transpose", axes=[axis % len(axes) for axis in axes]) if axes else x


@translates("unsqueeze")
def _unsqueezed(call: Call, x: Ref, axis: int) -> Ref:
    return x.unsqueeze(axis)


@translates("squeeze")
def _squeezed(call: Call, x: Ref, axes: Any = None) -> Ref:
    ones = [axis for axis in _axes(x, axes) if x.shape and x.shape[axis] == 1]
    for axis in _axes(x, axes):
        if x.shape and x.shape[axis] is None:
            message = f"It keeps an axis that squeeze drops at size 1, in {call.assembly.origin}"
            call.assembly.conditions[x.size(axis).op("NE", 1)] = message
    return x.op("Squeeze", dims=ones) if ones else x


@translates("expand")
def _expanded(call: Call, x: Ref, sizes: list[Size], _: bool) -> Ref:
    old = [*[1] * (len(sizes) - (x.rank or 0)), *(x.shape or ())]
    asked = [size if own == 1 and size != -1 else 1 for own, size in zip(old, sizes, strict=True)]
    return x if set(asked) <= {1} and len(sizes) == x.rank else x.op("Expand", asked)


@translates("repeat")
def _repeated(call: Call, x: Ref, repeats: list[Size]) -> Ref:
    added = range(len(repeats) - (x.rank or 0))
    return (x.unsqueeze(*added) if added else x).op("NumpyTile", repeats)


@translates("slice")
def _sliced(call: Call, x: Ref, axis: int, start: Any, end: Any, step: Any) -> Ref:
    bounds = start or 0, END if end is None else end, step
    return x if bounds == (0, END, 1) else x.cut(axis, *bounds)


@translates("select")
def _selected(call: Call, x: Ref, axis: int, index: Size) -> Ref:
    return node("Gather", x, call.cast(index, torch.int64), axis=axis)


@translates("slice_scatter select_scatter")
def _overwritten(call: Call, x: Ref, part: Ref, axis: int, *bounds: Any) -> Any:
    part = call.cast(part)
    if call.name == "select_scatter":
        part, bounds = part.unsqueeze(axis), (bounds[0], None, 1)
    if bounds[2] != 1:
        return NotImplemented
    before = x.cut(axis, 0, bounds[0] or 0)
    after = x.cut(axis, before.size(axis) + part.size(axis))
    return call.assembly.concat([before, part, after], axis)


@translates("flip")
def _flipped(call: Call, x: Ref, axes: list[int]) -> Ref:
    return functools.reduce(lambda y, axis: y.cut(axis, -1, -END, -1), axes, x)


@translates("roll")
def _rolled(call: Call, x: Ref, shifts: list[Any], axes: list[int]) -> Any:
    if not axes or not all(isinstance(shift, int) for shift in shifts):
        return NotImplemented
    for shift, axis in zip(shifts, axes, strict=True):
        seam = call.sizes([-shift]).op("ONNXMod", x.size(axis))
        x = call.assembly.concat([x.cut(axis, seam), x.cut(axis, 0, seam)], axis)
    return x


@translates("split split_with_sizes")
def _split(call: Call, x: Ref, sizes: Any, axis: int) -> list[Ref]:
    if call.name == "split":
        return split_evenly(x, axis, len(call.value), sizes)
    return x.ops("Split", len(sizes), sizes, axis=axis)


@translates("cat")
def _joined(call: Call, parts: list[Ref], axis: int) -> Ref:
    return call.assembly.concat([call.cast(x) for x in parts if x.rank == call.value.ndim], axis)


@translates("index_select")
def _rows(call: Call, x: Ref, axis: int, indices: Ref) -> Ref:
    return node("Gather", x, indices.op("FlattenToVec"), axis=axis)


@translates("index")
def _indexed(call: Call, x: Ref, indices: list[Ref | None]) -> Any:
    given = {axis: each for axis, each in enumerate(indices) if each}
    if any(each.dtype.itemsize == 1 for each in given.values()):
        if list(given) != [0]:
            return NotImplemented
        points = given[0].op("ONNXNonZero").op("Transpose")
        return node("GatherND", x, points)
    if len(given) == 1:
        return node("Gather", x, *given.values(), axis=min(given))
    if max(given) >= len(given):
        return NotImplemented
    wide = [each.to(torch.int64) for each in given.values()]
    shape = functools.reduce(Ref.__add__, wide).op("Shape")
    points = call.assembly.concat([each.op("Expand", shape).unsqueeze(-1) for each in wide], -1)
    return node("GatherND", x, points)


@translates("gather")
def _gathered(call: Call, x: Ref, axis: int, indices: Ref, _: bool) -> Any:
    return node("GatherElements", x, indices, axis=axis) if x.rank else NotImplemented


@translates("full full_like empty empty_like empty_permuted empty_strided")
def _full(call: Call, like: Any, *others: Any) -> Ref:
    shape = like.op("Shape") if isinstance(like, Ref) else call.sizes(like)
    return filled(shape, call.cast(others[0] if "full" in call.name else 0))


@translates("scalar_tensor")
def _number(call: Call, value: Any, *_: Any) -> Ref:
    return call.cast(value)


@translates("arange")
def _range(call: Call, *args: Any) -> Ref:
    limits = [0, *args[:-4], 1] if len(args) == 5 else [*args[:-4], 1]
    # torch counts the steps in float64.
    dtype = torch.float64 if call.dtype.is_floating_point else torch.int64
    return node("Range", *(call.cast(each, dtype) for each in limits[:3])).to(call.dtype)


@translates("rand rand_like randn randn_like bernoulli")
def _random(call: Call, like: Any, *others: Any) -> Ref:
    like = like if isinstance(like, Ref) else filled(call.sizes(like), call.cast(0))
    draws = node("RandomNormalLike" if "randn" in call.name else "RandomUniformLike", like)
    if call.name != "bernoulli":
        return draws.to(call.dtype)
    chance = like if others[0] is None else call.cast(others[0])
    return draws.op("LT", chance).to(call.dtype)
