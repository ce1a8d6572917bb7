"""Arithmetic, comparisons and choices between several tensors."""

import functools
from typing import Any

import torch

from brew.onnx.graph import Graph
from brew.onnx.registry import form
from brew.onnx.value import Value

_BINARY = {
    **{name: name for name in ("Add", "Sub", "Mul", "Div", "And", "Or", "Xor")},
    "EQ": "Equal",
    "LT": "Less",
    "LE": "LessOrEqual",
    "GT": "Greater",
    "GE": "GreaterOrEqual",
}


def of_one_type(*inputs: Value) -> list[Value]:
    dtype = functools.reduce(torch.promote_types, (x.dtype for x in inputs))
    return [x.to(dtype) for x in inputs]


def _aligned(op: Any, a: Value, b: Value) -> Value:
    """`b` in the shape that broadcasts by numpy's rules."""
    if not op.broadcast:
        return b
    if all(size == 1 for size in b.shape):
        return b.reshape([])
    return b if op.axis == -1 else b.with_rank(a.ndim - op.axis)


@form(*_BINARY)
def binary(graph: Graph, op: Any, a: Value, b: Value) -> Value:
    name = _BINARY[op.definition.type]
    if a.dtype == torch.bool and name.startswith(("Less", "Greater")):
        a, b = a.to(torch.int32), b.to(torch.int32)
    return a.op(name, _aligned(op, a, b))


@form("NE")
def not_equal(graph: Graph, op: Any, a: Value, b: Value) -> Value:
    return a.equals(_aligned(op, a, b)).op("Not")


@form("BitwiseAnd", "BitwiseOr", "BitwiseXor")
def bitwise(graph: Graph, op: Any, a: Value, b: Value) -> Value:
    name = op.definition.type
    return a.op(name.removeprefix("Bitwise") if a.dtype == torch.bool else name, _aligned(op, a, b))


@form("Pow")
def power(graph: Graph, op: Any, a: Value, b: Value | None) -> Value:
    return a.op("Pow", op.exponent if b is None else _aligned(op, a, b))


@form("Sum", "SumInt")
def total(graph: Graph, op: Any, *inputs: Value) -> Value:
    # ONNX's Sum takes no integers.
    return functools.reduce(Value.__add__, inputs)


@form("SumRelu")
def sum_relu(graph: Graph, op: Any, *inputs: Value) -> Value:
    return total(graph, op, *inputs).op("Relu")


@form("Mean")
def mean(graph: Graph, op: Any, *inputs: Value) -> Value:
    return total(graph, op, *inputs) / len(inputs)


@form("Max", "Min")
def extreme(graph: Graph, op: Any, *inputs: Value) -> Value:
    return graph.op(op.definition.type, *inputs)


@form("WeightedSum")
def weighted_sum(graph: Graph, op: Any, *inputs: Value) -> Value:
    pairs = zip(inputs[::2], inputs[1::2], strict=True)
    return total(graph, op, *(x * weight.reshape([]) for x, weight in pairs))


@form("Where", "Conditional")
def where(graph: Graph, op: Any, condition: Value, a: Value, b: Value) -> Value:
    if a.dtype == torch.bool:
        a, b = a.to(torch.int32), b.to(torch.int32)
    return a.where(condition.with_rank(a.ndim), b)


@form("IsMemberOf")
def is_member_of(graph: Graph, op: Any, x: Value) -> Value:
    members = graph.constant(op.value, torch.int64).flatten()
    return x.to(torch.int64).unsqueeze(-1).equals(members).to(torch.int64).sum([-1]) > 0


@form("Bucketize")
def bucketize(graph: Graph, op: Any, x: Value) -> Value:
    x = x if x.dtype.is_floating_point else x.to(torch.float32)
    boundaries = graph.constant(op.boundaries, torch.float32).to(x.dtype)
    return (x.unsqueeze(-1) <= boundaries).op("Not").to(torch.int32).sum([-1])
