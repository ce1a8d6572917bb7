"""Sums, means and extremes, and where the extremes are."""

import math
from typing import Any

import torch

from brew.onnx.graph import Graph
from brew.onnx.registry import form
from brew.onnx.value import Size, Value


def divided(total: Value, count: Size) -> Value:
    """A mean from its sum. Integers round towards zero, and the mean of nothing is 0."""
    return total / (max(count, 1) if isinstance(count, int) else count.clamp(1).to(total.dtype))


@form("SumElements", "SumElementsInt", "AveragedLoss", "SumSqrElements", "LpNorm")
def total(graph: Graph, op: Any, x: Value) -> Value:
    name = op.definition.type
    power = op.p if name == "LpNorm" else 2 if name == "SumSqrElements" else None
    y = x.reduce({None: "Sum", 1: "L1", 2: "SumSquare"}[power])
    y = divided(y, x.numel()) if op.average else y
    return y.unsqueeze(0) if name == "LpNorm" else y


@form("SumReduceLike")
def sum_reduce_like(graph: Graph, op: Any, a: Value, b: Value) -> Value:
    first = a.ndim - b.ndim if op.axis == -1 else op.axis
    kept = [first + axis for axis, size in enumerate(b.shape) if size != 1]
    return a.sum([axis for axis in range(a.ndim) if axis not in kept]).reshape(b.sizes)


def _axes(op: Any, x: Value) -> list[int]:
    return sorted({axis % x.ndim for axis in op.axes}) or list(range(x.ndim))


def _mean(x: Value, axes: list[int], keep: bool) -> Value:
    sizes = [x.shape[axis] for axis in axes]
    if x.dtype.is_floating_point and all(sizes):
        return x.mean(axes, keep)
    return divided(x.sum(axes, keep), math.prod(map(x.size, axes)))


@form("ReduceSum", "ReduceMax", "ReduceMin", "ReduceL1", "ReduceL2")
def over_axes(graph: Graph, op: Any, x: Value) -> Value:
    how, axes = op.definition.type.removeprefix("Reduce"), _axes(op, x)
    if how in ("Max", "Min") and 0 in x.shape:
        # The extreme of nothing is infinite in ONNX, and finite in Caffe2.
        limits = torch.finfo(x.dtype) if x.dtype.is_floating_point else torch.iinfo(x.dtype)
        return x.sum(axes, op.keepdims) + (limits.min if how == "Max" else limits.max)
    return x.reduce(how, axes, op.keepdims)


@form("ReduceMean")
def mean(graph: Graph, op: Any, x: Value) -> Value:
    return _mean(x, _axes(op, x), op.keepdims)


@form("Moments")
def moments(graph: Graph, op: Any, x: Value) -> list[Value]:
    centred = x - _mean(x, _axes(op, x), True)
    return [mean(graph, op, x), mean(graph, op, centred * centred)]


@form(*(f"Reduce{end}{how}" for end in ("Front", "Back") for how in ("Sum", "Mean", "Max")))
def at_an_end(graph: Graph, op: Any, x: Value, lengths: Value | None) -> Value:
    name, count = op.definition.type, op.num_reduce_dim
    front, largest = "Front" in name, name.endswith("Max")
    axes = list(range(count) if front else range(x.ndim - count, x.ndim))
    if lengths is None:
        if name.endswith("Mean"):
            return _mean(x, axes, False)
        return x.reduce("Max", axes) if largest and 0 not in x.shape else x.sum(axes)
    x = x.movedim(0, -1) if front else x
    lengths = lengths.to(torch.int64).reshape(x.sizes[:-1])
    counted = graph.arange(x.size(-1)) < lengths.unsqueeze(-1)
    if largest:
        lowest = -math.inf if x.dtype.is_floating_point else torch.iinfo(x.dtype).min
        return x.where(counted, lowest).reduce("Max", [-1]).where(lengths > 0, 0)
    sums = x.where(counted, 0).sum([-1])
    return divided(sums, lengths) if name.endswith("Mean") else sums


@form("ReduceFrontWeightedSum")
def front_weighted_sum(graph: Graph, op: Any, x: Value, weights: Value) -> Value:
    return (x * weights.with_rank(x.ndim)).sum(range(op.num_reduce_dim))


@form("RowwiseMax", "ColwiseMax")
def matrix_max(graph: Graph, op: Any, x: Value) -> Value:
    return x.reduce("Max", [2 if op.definition.type == "RowwiseMax" else 1])


@form("ReduceTailSum")
def tail_sum(graph: Graph, op: Any, x: Value) -> Value:
    return x.sum(range(1, x.ndim))


@form("ArgMax", "ArgMin")
def arg_extreme(graph: Graph, op: Any, x: Value) -> Value:
    return x.op(op.definition.type, axis=op.axis, keepdims=int(op.keepdims))


@form("TopK")
def top_k(graph: Graph, op: Any, x: Value, k: Value | None) -> list[Value]:
    axis, wanted = op.axis % x.ndim, k.integers()[0] if k is not None and op.k is None else op.k
    size = x.size(axis)
    if isinstance(size, int) and isinstance(wanted, int):
        found: Size = min(wanted, size)
    else:
        found = graph.value(size).clamp(high=wanted)
    values, indices = graph.ops("TopK", 2, x, [found], axis=axis)
    if not isinstance(missing := wanted - found, int) or missing:
        values = values.op("Pad", [0, missing], 0, [axis])
        indices = indices.op("Pad", [0, missing], -1, [axis])
    shape = [*x.sizes[:axis], wanted, *x.sizes[axis + 1 :]]
    values, indices = values.shaped(shape), indices.shaped(shape)
    numbers = graph.arange(x.numel()).reshape(x.sizes)
    flat = numbers.op("GatherElements", indices, axis=axis).where(indices >= 0, -1)
    return [values, indices, flat.flatten()]
