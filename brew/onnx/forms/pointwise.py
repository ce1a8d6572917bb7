"""Functions of one tensor."""

import math
from collections.abc import Callable
from typing import Any

import torch

from brew.onnx.graph import Graph
from brew.onnx.registry import form
from brew.onnx.value import Value

# ONNX has these under the same name, with these arguments as attributes.
_ALIKE: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(["Relu", "Tanh", "Sigmoid", "Softplus", "Softsign", "Mish"], ()),
    **dict.fromkeys(["Abs", "Ceil", "Floor", "Sign", "Not", "IsNaN", "Reciprocal"], ()),
    **dict.fromkeys(["Exp", "Log", "Sqrt", "Erf"], ()),
    **dict.fromkeys(["Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh"], ()),
    **dict.fromkeys(["LeakyRelu", "Elu", "ThresholdedRelu"], ("alpha",)),
    "HardSigmoid": ("alpha", "beta"),
}

_FORMULAS: dict[str, Callable[[Any, Value], Value]] = {
    "Negative": lambda op, x: -x,
    "Scale": lambda op, x: x * op.scale,
    "Sqr": lambda op, x: x * x,
    "Cube": lambda op, x: x * x * x,
    "Cbrt": lambda op, x: x.op("Abs").op("Pow", 1 / 3) * x.op("Sign"),
    "Rsqrt": lambda op, x: x.op("Sqrt").op("Reciprocal"),
    "Clip": lambda op, x: x.clamp(op.min, op.max),
    "ReluN": lambda op, x: x.clamp(0, op.n),
    "Selu": lambda op, x: x.op("Selu", alpha=op.alpha, gamma=op.scale),
    "Swish": lambda op, x: x * x.op("Sigmoid"),
    "ReplaceNaN": lambda op, x: x.where(x.op("IsNaN").op("Not"), op.value),
    "Mod": lambda op, x: x.to(torch.int64).op("Mod", op.divisor, fmod=not op.sign_follow_divisor),
}


@form(*_ALIKE)
def alike(graph: Graph, op: Any, x: Value) -> Value:
    name = op.definition.type
    if name == "IsNaN" and not x.dtype.is_floating_point:
        return graph.full(x.sizes, False, torch.bool)
    return x.op(name, **{argument: getattr(op, argument) for argument in _ALIKE[name]})


@form(*_FORMULAS)
def formula(graph: Graph, op: Any, x: Value) -> Value:
    return _FORMULAS[op.definition.type](op, x)


@form("ScaleBlobs")
def scale_blobs(graph: Graph, op: Any, *inputs: Value) -> list[Value]:
    return [x * op.scale for x in inputs]


@form("Log1p")
def log1p(graph: Graph, op: Any, x: Value) -> Value:
    # Dividing by what was really added to 1 makes up for the rounding of that sum.
    total = x + 1
    exact = total.equals(1).op("Or", total.equals(math.inf))
    return x.where(exact, total.op("Log") * (x / (total - 1)))


@form("Logit")
def logit(graph: Graph, op: Any, x: Value) -> Value:
    held = x.clamp(op.eps, 1 - op.eps)
    return (held / (1 - held)).op("Log")


@form("Gelu")
def gelu(graph: Graph, op: Any, x: Value) -> Value:
    if op.fast_gelu:
        gate = (math.sqrt(2 / math.pi) * (x + 0.044715 * (x * x * x))).op("Tanh")
    else:
        gate = (x / math.sqrt(2)).op("Erf")
    return x * (gate + 1) * 0.5


@form("Glu")
def glu(graph: Graph, op: Any, x: Value) -> Value:
    first, second = graph.ops("Split", 2, x, axis=op.dim, num_outputs=2)
    return first * second.op("Sigmoid")


@form("Softmax")
def softmax(graph: Graph, op: Any, x: Value) -> Value:
    """ONNX's softmax is along one axis, and Caffe2's over all from `axis` on."""
    if op.axis % x.ndim == x.ndim - 1:
        return x.op("Softmax", axis=-1)
    return x.as_matrix(op.axis).op("Softmax", axis=-1).reshape(x.sizes)


@form("Dropout")
def dropout(graph: Graph, op: Any, x: Value) -> list[Value]:
    if op.is_test:
        return [x, graph.full(x.sizes, True, torch.bool)]
    return graph.ops("Dropout", 2, x, op.ratio, torch.tensor(True))


@form("Copy", "Alias", "CopyFromCPUInput", "CopyCPUToGPU", "CopyGPUToCPU", "CopyOnDeviceLike")
@form("EnsureCPUOutput", "EnsureDense", "StopGradient", "NegateGradient", "NanCheck")
@form("HalfToFloat", "Cast")
def unchanged(graph: Graph, op: Any, x: Value, *others: Value) -> Value:
    return x


@form("FollowAlias")
def follow_alias(graph: Graph, op: Any, x: Value, old: Value) -> Value:
    if x.dtype != old.dtype:
        return old
    # Sizes may vary, so the graph picks the elements of one or the other from both.
    size, other = x.op("Size"), old.op("Size")
    start = (other * 0).where(size.equals(other), size)
    both = x.flatten().op("Concat", old.flatten(), axis=0)
    return both.op("Slice", start.reshape([1]), (start + other).reshape([1])).reshape(old.sizes)


@form("FloatToHalf")
def float_to_half(graph: Graph, op: Any, x: Value) -> Value:
    largest = torch.finfo(torch.float16).max
    return x.clamp(-largest, largest) if op.clip else x
