"""Reading and writing by index, and masks."""

import math
from typing import Any

import torch

from brew.onnx.graph import Graph
from brew.onnx.registry import form
from brew.onnx.value import Size, Value

_TRIANGLES = {
    "upper": "Greater",
    "lower": "Less",
    "upperdiag": "GreaterOrEqual",
    "lowerdiag": "LessOrEqual",
}


def scattered(target: Value, positions: Value, rows: Value, reduction: str) -> Value:
    """`target`, with each of `rows` combined into the row at its position."""
    places = positions.with_rank(rows.ndim).expand(rows.sizes)
    return target.op("ScatterElements", places, rows, axis=0, reduction=reduction)


def row_sums(rows: Value, positions: Value, count: Size) -> Value:
    zeros = rows.graph.full([count, *rows.sizes[1:]], 0, rows.dtype)
    return scattered(zeros, positions, rows, "add")


def assigned(target: Value, positions: Value, rows: Value) -> Value:
    """`target[positions] = rows`. Of equal positions the last wins, which ONNX does not promise."""
    graph = target.graph
    own, given = graph.arange(target.size(0)), graph.arange(rows.size(0)) + target.size(0)
    return graph.concat([target, rows], 0).take(scattered(own, positions, given, "max"))


def true_positions(mask: Value) -> Value:
    return mask.op("NonZero").squeeze(0)


@form("Gather", "BatchGather")
def gather(graph: Graph, op: Any, x: Value, indices: Value) -> Value:
    axis = op.axis % x.ndim
    if not op.match_outer:
        return x.take(indices, axis)
    return x.op("GatherND", indices.to(torch.int64).unsqueeze(-1), batch_dims=axis)


@form("BatchPermutation")
def batch_permutation(graph: Graph, op: Any, x: Value, indices: Value) -> Value:
    return x.take(indices)


@form("ScatterAssign")
def scatter_assign(graph: Graph, op: Any, x: Value, indices: Value, rows: Value) -> Value:
    return assigned(x, indices.flatten(), rows.to(x.dtype).reshape([indices.numel(), *x.sizes[1:]]))


@form("CopyRowsToTensor")
def copy_rows(graph: Graph, op: Any, x: Value, indices: Value, row: Value) -> Value:
    return assigned(x, indices.flatten(), row.to(x.dtype).expand([indices.numel(), row.size(0)]))


@form("Scatter")
def scatter(graph: Graph, op: Any, x: Value, indices: Value, updates: Value) -> Value:
    numbers = graph.arange(x.numel()).reshape(x.sizes)
    positions = numbers.op("GatherElements", indices, axis=op.axis).flatten()
    values = updates.to(x.dtype).op("Slice", [0] * x.ndim, indices.sizes).shaped(indices.shape)
    return assigned(x.flatten(), positions, values.flatten()).reshape(x.sizes)


def count_of(ids: Value) -> Value:
    """One more than the largest, or 0 if there is none."""
    return ids.to(torch.int64).flatten().op("Pad", [0, 1], -1).reduce("Max") + 1


@form("SparseToDense")
def sparse_to_dense(
    graph: Graph, op: Any, indices: Value, values: Value, like: Value | None
) -> Value:
    count = (op.output_first_dim or count_of(indices)) if like is None else like.size(0)
    rows = values.reshape([indices.numel(), *values.sizes[indices.ndim :]])
    return row_sums(rows, indices.flatten(), count)


@form("OneHot")
def one_hot(graph: Graph, op: Any, indices: Value, size: Value) -> Value:
    return indices.to(torch.int64).unsqueeze(1).equals(graph.arange(size.integers()[0]))


@form("Unique")
def unique(graph: Graph, op: Any, x: Value) -> list[Value]:
    wide = x if x.dtype.is_floating_point else x.to(torch.int64)
    values, _, remapping = graph.ops("Unique", 3, wide.flatten())
    return [values, remapping.reshape(x.sizes)]


@form("Find")
def find(graph: Graph, op: Any, keys: Value, queries: Value) -> Value:
    matches = queries.to(torch.int64).unsqueeze(-1).equals(keys.to(torch.int64).flatten())
    mentions = graph.arange(keys.numel()).where(matches, -1)
    last = mentions.op("Pad", [1, 0], -1, [queries.ndim]).reduce("Max", [queries.ndim])
    return last.where(last >= 0, op.missing_value)


@form("BooleanMask")
def boolean_mask(graph: Graph, op: Any, x: Value, mask: Value) -> list[Value]:
    indices = true_positions(mask)
    return [x.take(indices), indices]


@form("RemoveDataBlocks")
def remove_data_blocks(graph: Graph, op: Any, x: Value, indices: Value) -> Value:
    ones = graph.full([indices.numel()], 1, torch.int64)
    return x.take(true_positions(row_sums(ones, indices.flatten(), x.size(0)).equals(0)))


@form("SequenceMask")
def sequence_mask(graph: Graph, op: Any, x: Value, lengths: Value | None) -> Value:
    axis, sizes = op.axis % x.ndim, x.sizes
    first = 0 if op.batch is None else op.batch % x.ndim + 1
    last = x.ndim if op.repeat_from_axis is None else op.repeat_from_axis % x.ndim
    parts = (sizes[:first], sizes[first:axis], sizes[axis:last], sizes[last:])
    blocks = list(map(math.prod, parts))
    column = graph.arange(blocks[2])
    if lengths is None or op.mode in _TRIANGLES:
        filled = column.op(_TRIANGLES[op.mode], graph.arange(blocks[1]).unsqueeze(1))
    else:
        past = column - lengths.to(torch.int64).flatten().cut(0, 0, blocks[1]).unsqueeze(1)
        filled = past >= 0 if op.mode == "sequence" else past.op("Abs") > op.radius
    kept = filled.op("Not").unsqueeze(-1)
    return x.reshape(blocks).where(kept, 0 if op.grad else op.fill_val).reshape(sizes)
