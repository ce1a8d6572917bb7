"""Fully connected layers, matrix products and distances between rows."""

from typing import Any

from brew.onnx.graph import Graph
from brew.onnx.registry import form
from brew.onnx.value import Value

_TINY = 1e-12


@form("FC", "FCTransposed")
def fully_connected(graph: Graph, op: Any, x: Value, w: Value, b: Value) -> Value:
    rows, weights, bias = x.as_matrix(op.axis), w.as_matrix(op.axis_w), b.flatten()
    y = rows.op("Gemm", weights, bias, transB=int(op.definition.type == "FC"))
    return y if op.axis % x.ndim == 1 else y.reshape([*x.sizes[: op.axis], bias.size(0)])


def _product(op: Any, a: Value, b: Value) -> Value:
    left = a.movedim(-1, -2) if op.trans_a and a.ndim > 1 else a
    return left.op("MatMul", b.movedim(-1, -2) if op.trans_b and b.ndim > 1 else b)


@form("MatMul")
def mat_mul(graph: Graph, op: Any, a: Value, b: Value, like: Value | None) -> Value:
    y = _product(op, a.as_matrix(op.axis_a), b.as_matrix(op.axis_b))
    return y if like is None else y.reshape(like.sizes)


@form("BatchMatMul")
def batch_mat_mul(graph: Graph, op: Any, a: Value, b: Value) -> Value:
    return _product(op, a, b).with_rank(1)


@form("ElementwiseLinear")
def elementwise_linear(graph: Graph, op: Any, x: Value, w: Value, b: Value) -> Value:
    features = x.sizes[op.axis :]
    return x * w.reshape(features) + b.reshape(features)


@form("RowMul")
def row_mul(graph: Graph, op: Any, x: Value, weights: Value) -> Value:
    return x * weights.flatten().with_rank(x.ndim)


@form("SquareRootDivide")
def square_root_divide(graph: Graph, op: Any, x: Value, scale: Value) -> Value:
    scale = scale.to(x.dtype).flatten().with_rank(x.ndim)
    return x.where(scale.equals(0), x / scale.op("Sqrt"))


@form("SquaredL2Distance")
def squared_l2_distance(graph: Graph, op: Any, a: Value, b: Value) -> Value:
    return (a - b).as_matrix(1).reduce("SumSquare", [1]) / 2


@form("L1Distance")
def l1_distance(graph: Graph, op: Any, a: Value, b: Value) -> Value:
    return (a - b).as_matrix(1).reduce("L1", [1])


@form("DotProduct")
def dot_product(graph: Graph, op: Any, a: Value, b: Value) -> Value:
    return (a * b).as_matrix(1).sum([1])


@form("DotProductWithPadding")
def dot_product_with_padding(graph: Graph, op: Any, a: Value, b: Value) -> Value:
    short, long = sorted((a.as_matrix(1), b.as_matrix(1)), key=lambda x: x.fixed([1]))
    (length,), (wanted,) = short.fixed([1]), long.fixed([1])
    if length < wanted and op.replicate:
        short = short.op("Tile", [1, wanted // length])
    elif length < wanted:
        short = short.op("Pad", [0, 0, 0, wanted - length], op.pad_value)
    return dot_product(graph, op, short, long)


@form("CosineSimilarity")
def cosine_similarity(graph: Graph, op: Any, a: Value, b: Value) -> Value:
    first, second = (dot_product(graph, op, x, x).clamp(_TINY).op("Sqrt") for x in (a, b))
    return dot_product(graph, op, a, b) / (first * second)
