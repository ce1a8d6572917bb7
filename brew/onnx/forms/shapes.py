"""Reshaping, joining, splitting and repeating."""

import math
from typing import Any

import torch

from brew.errors import OperatorError
from brew.onnx.forms.arithmetic import of_one_type
from brew.onnx.graph import Graph
from brew.onnx.registry import form
from brew.onnx.value import Size, Value


@form("Reshape")
def reshape(graph: Graph, op: Any, x: Value, new_shape: Value | None) -> list[Value]:
    asked = graph.value(op.shape) if new_shape is None else new_shape.to(torch.int64).flatten()
    # In a tensor with no elements, Caffe2 takes a 0 as a size.
    y = x.op("Reshape", asked, allowzero=int(0 in x.shape))
    return [y, graph.value(x.sizes)]


@form("Shape")
def shape(graph: Graph, op: Any, x: Value) -> Value:
    return graph.value([*map(x.size, op.axes)]) if op.axes else x.op("Shape")


@form("Size")
def size(graph: Graph, op: Any, x: Value) -> Value:
    return x.op("Size")


@form("HasElements", "IsEmpty")
def has_elements(graph: Graph, op: Any, first: Value, *others: Value) -> Value:
    count = sum((x.op("Size") for x in others), first.op("Size"))
    return count.equals(0) if op.definition.type == "IsEmpty" else count > 0


@form("ResizeLike")
def resize_like(graph: Graph, op: Any, x: Value, like: Value) -> Value:
    return x.reshape(like.sizes)


@form("Flatten")
def flatten(graph: Graph, op: Any, x: Value) -> Value:
    return x.op("Flatten", axis=op.axis)


@form("FlattenToVec")
def flatten_to_vec(graph: Graph, op: Any, x: Value) -> Value:
    return x.flatten()


@form("ExpandDims")
def expand_dims(graph: Graph, op: Any, x: Value) -> Value:
    return x.unsqueeze(*sorted({dim % (x.ndim + len(set(op.dims))) for dim in op.dims}))


@form("Squeeze")
def squeeze(graph: Graph, op: Any, x: Value) -> Value:
    return x.squeeze(*sorted({dim % x.ndim for dim in op.dims}))


@form("PrependDim")
def prepend_dim(graph: Graph, op: Any, x: Value) -> Value:
    return x.reshape([op.dim_size, x.size(0) // op.dim_size, *x.sizes[1:]])


@form("MergeDim")
def merge_dim(graph: Graph, op: Any, x: Value) -> Value:
    return x.reshape([math.prod(x.sizes[:2]), *x.sizes[2:]])


@form("Transpose", "NCHW2NHWC", "NHWC2NCHW")
def transpose(graph: Graph, op: Any, x: Value) -> Value:
    return x.permute(op.permutation(x.ndim))


@form("Concat", "DepthConcat")
def concat(graph: Graph, op: Any, *inputs: Value) -> list[Value]:
    axis = op.along(inputs[0].ndim + op.add_axis)
    parts = [x.unsqueeze(axis) if op.add_axis else x for x in of_one_type(*inputs)]
    return [graph.concat(parts, axis), graph.value([part.size(axis) for part in parts])]


@form("Append")
def append(graph: Graph, op: Any, x: Value, rows: Value) -> Value:
    # An empty tensor takes rows of any shape.
    count = graph.value(x.numel()) // graph.value(math.prod(rows.sizes[1:])).clamp(1)
    return graph.concat([x.op("Reshape", [count, *rows.sizes[1:]], allowzero=1), rows], 0)


@form("Split", "DepthSplit")
def split(graph: Graph, op: Any, x: Value, sizes: Value | None) -> list[Value]:
    axis, count = op.along(x.ndim), op.output_count
    if op.add_axis:
        return [x.take(graph.value(i), axis) for i in range(count)]
    pieces = (op.split or [x.size(axis) // count] * count) if sizes is None else sizes.integers()
    return graph.ops("Split", count, x, pieces, axis=axis)


@form("SplitByLengths")
def split_by_lengths(graph: Graph, op: Any, x: Value, lengths: Value) -> list[Value]:
    axis, count = op.along(x.ndim), op.output_count
    pieces = lengths.to(torch.int64).reshape([count, lengths.size(0) // count]).sum([1])
    if op.use_scaling_lengths:
        pieces = pieces * (graph.value(x.size(axis)) // pieces.sum().clamp(1))
    return graph.ops("Split", count, x, pieces, axis=axis)


def _bound(x: Value, axis: int, bound: Size) -> Size:
    """Caffe2's -1 is the end, where ONNX's is the last element."""
    if isinstance(bound, int):
        return bound if bound >= 0 else bound + 1 or torch.iinfo(torch.int64).max
    return bound.where(bound >= 0, bound + x.size(axis) + 1)


@form("Slice")
def slice_(graph: Graph, op: Any, x: Value, starts: Value | None, ends: Value | None) -> Value:
    firsts = op.starts if starts is None else starts.integers()
    lasts = op.ends if ends is None else ends.integers()
    for axis, (first, last) in enumerate(zip(firsts, lasts, strict=True)):
        if (first, last) != (0, -1):
            x = x.cut(axis, _bound(x, axis, first), _bound(x, axis, last))
    return x


@form("Tile")
def tile(graph: Graph, op: Any, x: Value, tiles: Value | None, axis: Value | None) -> Value:
    count = op.tiles if tiles is None else tiles.integers()[0]
    along = op.axis if axis is None else axis.integers()[0]
    if isinstance(along, int):
        return x.op("Tile", [count if i == along % x.ndim else 1 for i in range(x.ndim)])
    chosen = graph.arange(x.ndim).equals(along.op("Mod", x.ndim))
    return x.op("Tile", graph.value(count).where(chosen, 1))


@form("NumpyTile")
def numpy_tile(graph: Graph, op: Any, x: Value, repeats: Value) -> Value:
    return x.op("Tile", repeats.to(torch.int64))


@form("Expand")
def expand(graph: Graph, op: Any, x: Value, shape: Value) -> Value:
    # -1 keeps a size, as 1 does.
    return x.op("Expand", shape.to(torch.int64).op("Abs"))


def _fill_shape(op: Any, like: Value | None) -> list[Size]:
    if like is None:
        return list(op.shape)
    return [*(like.integers() if op.input_as_shape else like.sizes), *op.extra_shape]


@form("ConstantFill", "Float16ConstantFill")
def constant_fill(graph: Graph, op: Any, like: Value, value: Value | None = None) -> Value:
    if value is None and isinstance(op.value, bytes):
        raise OperatorError("it makes strings, which have no ONNX form.")
    element = graph.constant(op.fill(())) if value is None else value.reshape([])
    return element.expand(_fill_shape(op, like))


@form("ZerosLike")
def zeros_like(graph: Graph, op: Any, like: Value) -> Value:
    return graph.full(like.sizes, 0, like.dtype)


@form("RangeFill")
def range_fill(graph: Graph, op: Any, like: Value) -> Value:
    sizes = _fill_shape(op, like)
    return graph.arange(math.prod(sizes)).reshape(sizes)


@form("Range")
def range_(graph: Graph, op: Any, start: Value | None, stop: Value, step: Value | None) -> Value:
    first, stride = (
        (0 if start is None else start.reshape([])),
        (1 if step is None else step.reshape([])),
    )
    return graph.op("Range", first, stop.reshape([]), stride)


@form("GaussianFill")
def gaussian_fill(graph: Graph, op: Any, like: Value | None) -> Value:
    zeros = graph.full(_fill_shape(op, like), 0, torch.float32)
    return zeros.op("RandomNormalLike", mean=op.mean, scale=op.std)


@form("UniformFill")
def uniform_fill(
    graph: Graph, op: Any, like: Value | None, low: Value | None, high: Value | None
) -> Value:
    draws = graph.full(_fill_shape(op, like), 0, torch.float32).op("RandomUniformLike")
    if low is None or high is None:
        return draws * (op.max - op.min) + op.min
    return draws * (high - low).reshape([]) + low.reshape([])
