"""Segments of rows: their descriptions, and sums over them."""

import math
import re
from typing import Any

import torch

from brew.onnx.forms.indexing import assigned, count_of, row_sums, scattered
from brew.onnx.graph import Graph
from brew.onnx.registry import form
from brew.onnx.value import Value
from brew.ops.segments.sums import RANGE_OPERATORS, segment_operators


def as_int64(lengths: Value) -> Value:
    return lengths.to(torch.int64).flatten()


def starts_of(lengths: Value) -> Value:
    return as_int64(lengths).op("CumSum", 0, exclusive=1)


def ones_for(like: Value) -> Value:
    return like.graph.full([like.size(0)], 1, torch.int64)


def row_segments(lengths: Value) -> Value:
    """Each row's segment: the number of segments that have ended at or before it."""
    lengths = as_int64(lengths)
    endings = row_sums(ones_for(lengths), lengths.op("CumSum", 0), lengths.sum() + 1)
    return endings.op("CumSum", 0).cut(0, 0, -1)


def places(lengths: Value) -> tuple[Value, Value]:
    """Each row's segment, and its position within that."""
    ids = row_segments(lengths)
    return ids, lengths.graph.arange(ids.size(0)) - starts_of(lengths).take(ids)


def ranges_of(starts: Value, lengths: Value) -> Value:
    ids, positions = places(lengths)
    return as_int64(starts).take(ids) + positions


def longest(lengths: Value) -> Value:
    return (count_of(lengths) - 1).clamp(0)


@form(*(f"Lengths{how}" for how in ("Sum", "Mean", "Max", "WeightedSum")))
@form(*(f"SparseLengths{how}" for how in ("Sum", "Mean", "WeightedSum", "PositionalWeightedSum")))
@form(*segment_operators("Sum", "Mean", "WeightedSum"), *RANGE_OPERATORS)
@form(*segment_operators("Sum", "Mean", "WeightedSum", prefix="Sparse"))
def segment_reduction(graph: Graph, op: Any, *inputs: Value) -> Value:
    given = op.named(inputs)
    rows = given["X"].take(given["indices"]) if "indices" in given else given["X"]
    return reduced_segments(op, rows.to(torch.promote_types(rows.dtype, torch.float32)), given)


def reduced_segments(op: Any, rows: Value, given: dict[str, Value]) -> Value:
    """The operator's name says how to reduce. `given` has its inputs by their slots' names."""
    name, graph = op.definition.type, rows.graph
    if "lengths" in given:
        ids, count = row_segments(given["lengths"]), given["lengths"].size(0)
    else:
        ids, count = given["segment_ids"], op.fixed_count()
        count = count_of(ids) if count is None else count
    if "weights" in given:
        weights = given["weights"].to(rows.dtype)
        weights = weights.take(places(given["lengths"])[1]) if "Positional" in name else weights
        rows = rows * weights.with_rank(rows.ndim)
    sizes = row_sums(ones_for(rows), ids, count).to(rows.dtype).with_rank(rows.ndim)
    divisors = sizes.clamp(1) if "Mean" in name else 1
    if not re.search("Max|Exp", name):
        return row_sums(rows, ids, count) / divisors
    lowest = graph.full([count, *rows.sizes[1:]], -math.inf, rows.dtype)
    largest = scattered(lowest, ids, rows, "max").where(sizes > 0, 0)
    if "Max" in name:
        return largest
    shift = largest.where(largest.op("Abs") < math.inf, 0)
    return shift + (row_sums((rows - shift.take(ids)).op("Exp"), ids, count) / divisors).op("Log")


@form("LengthsToSegmentIds")
def lengths_to_segment_ids(graph: Graph, op: Any, lengths: Value) -> Value:
    return row_segments(lengths)


@form("LengthsRangeFill")
def lengths_range_fill(graph: Graph, op: Any, lengths: Value) -> Value:
    return places(lengths)[1]


@form("LengthsToWeights")
def lengths_to_weights(graph: Graph, op: Any, lengths: Value) -> Value:
    return lengths.take(row_segments(lengths)).to(torch.float32).op("Pow", -op.power)


@form("LengthsToRanges")
def lengths_to_ranges(graph: Graph, op: Any, lengths: Value) -> Value:
    return graph.concat([starts_of(lengths).unsqueeze(1), as_int64(lengths).unsqueeze(1)], 1)


@form("LengthsToOffsets")
def lengths_to_offsets(graph: Graph, op: Any, lengths: Value) -> Value:
    return starts_of(as_int64(lengths).op("Pad", [0, int(op.include_last_offset)]))


@form("LengthsToShape")
def lengths_to_shape(graph: Graph, op: Any, lengths: Value) -> Value:
    return graph.value([lengths.size(0), longest(lengths)])


@form("LengthsSplit")
def lengths_split(graph: Graph, op: Any, lengths: Value, n_split: Value | None) -> Value:
    parts, column = (
        op.n_split if n_split is None else n_split.integers()[0],
        as_int64(lengths).unsqueeze(1),
    )
    longer = graph.arange(parts) < column.op("Mod", parts)
    return (column // parts + longer.to(torch.int64)).flatten()


@form("SegmentIdsToLengths")
def segment_ids_to_lengths(graph: Graph, op: Any, ids: Value, like: Value | None) -> Value:
    return row_sums(ones_for(ids), ids, count_of(ids) if like is None else like.size(0))


@form("BooleanMaskLengths")
def boolean_mask_lengths(graph: Graph, op: Any, lengths: Value, mask: Value) -> Value:
    return row_sums(mask.to(torch.int64), row_segments(lengths), lengths.size(0))


@form("LengthsTile")
def lengths_tile(graph: Graph, op: Any, x: Value, lengths: Value) -> Value:
    return x.take(row_segments(lengths))


@form("LengthsGather")
def lengths_gather(graph: Graph, op: Any, x: Value, lengths: Value, indices: Value) -> Value:
    return x.take(ranges_of(starts_of(lengths).take(indices), lengths.take(indices)))


@form("GatherRanges")
def gather_ranges(graph: Graph, op: Any, x: Value, ranges: Value) -> list[Value]:
    starts, lengths = (ranges.take(graph.value(i), axis=2) for i in range(2))
    return [x.take(ranges_of(starts, lengths)), lengths.sum([1])]


@form("SegmentOneHot")
def segment_one_hot(graph: Graph, op: Any, lengths: Value, indices: Value, size: Value) -> Value:
    count, width = lengths.size(0), size.integers()[0]
    cells = row_segments(lengths) * width + as_int64(indices)
    return row_sums(ones_for(cells), cells, count * width).reshape([count, width]) > 0


@form("BatchOneHot")
def batch_one_hot(graph: Graph, op: Any, x: Value, lengths: Value, values: Value) -> Value:
    return x.take(row_segments(lengths), axis=1).equals(values.to(x.dtype).flatten())


@form("BatchSparseToDense")
def batch_sparse_to_dense(
    graph: Graph, op: Any, lengths: Value, indices: Value, values: Value, like: Value | None
) -> Value:
    count, width = lengths.size(0), op.dense_last_dim if like is None else like.size(1)
    dense = graph.full([count * width], op.default_value, values.dtype)
    cells = row_segments(lengths) * width + as_int64(indices)
    return assigned(dense, cells, values).reshape([count, width])


@form("BatchDenseToSparse")
def batch_dense_to_sparse(graph: Graph, op: Any, lengths: Value, indices: Value, x: Value) -> Value:
    return x.flatten().take(row_segments(lengths) * x.size(1) + as_int64(indices))


@form("SparseToDenseMask")
def sparse_to_dense_mask(
    graph: Graph, op: Any, indices: Value, values: Value, default: Value, lengths: Value | None
) -> list[Value]:
    matches = as_int64(indices).unsqueeze(1).equals(graph.value(op.mask))
    # For each id of the mask, one more than the position of its last mention, or else 0.
    mentions = (graph.arange(indices.size(0)) + 1).unsqueeze(1).where(matches, 0)
    if lengths is None:
        last = mentions.op("Pad", [1, 0, 0, 0]).reduce("Max", [0])
    else:
        zeros = graph.full([lengths.size(0), len(op.mask)], 0, torch.int64)
        last = scattered(zeros, row_segments(lengths), mentions, "max")
    return [graph.concat([default.to(values.dtype).unsqueeze(0), values], 0).take(last), last > 0]
