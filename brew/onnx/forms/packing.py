"""Sequences of different lengths: packed side by side, or one after another with padding."""

import math
from typing import Any

from brew.onnx.forms.indexing import true_positions
from brew.onnx.forms.segments import as_int64, longest, places, ranges_of, starts_of
from brew.onnx.graph import Graph
from brew.onnx.registry import form
from brew.onnx.value import Size, Value


def _within(lengths: Value, steps: Size) -> Value:
    """For each sequence and step, whether the sequence is still going."""
    return lengths.graph.arange(steps) < as_int64(lengths).unsqueeze(1)


def _packed(x: Value, lengths: Value, steps: Size, padding: float) -> Value:
    graph = x.graph
    rows = graph.concat([x, graph.full([1, *x.sizes[1:]], padding, x.dtype)], 0)
    positions = starts_of(lengths).unsqueeze(1) + graph.arange(steps)
    return rows.take(positions.where(_within(lengths, steps), -1))


def _unpacked(x: Value, lengths: Value) -> Value:
    batch, steps, *row = x.sizes
    return x.reshape([batch * steps, *row]).take(true_positions(_within(lengths, steps).flatten()))


@form("PackSegments")
def pack_segments(graph: Graph, op: Any, lengths: Value, x: Value) -> list[Value]:
    steps = op.max_length if op.max_length >= 0 else longest(lengths)
    padding = -math.inf if op.pad_minf and x.dtype.is_floating_point else 0
    return [_packed(x, lengths, steps, padding), _within(lengths, steps)]


@form("UnpackSegments")
def unpack_segments(graph: Graph, op: Any, lengths: Value, x: Value) -> Value:
    return _unpacked(x, lengths)


@form("PackRNNSequence")
def pack_rnn_sequence(graph: Graph, op: Any, x: Value, lengths: Value) -> Value:
    return _packed(x, lengths, longest(lengths), 0).movedim(0, 1)


@form("UnpackRNNSequence")
def unpack_rnn_sequence(graph: Graph, op: Any, x: Value, lengths: Value) -> Value:
    return _unpacked(x.movedim(0, 1), lengths)


@form("LengthsPad")
def lengths_pad(graph: Graph, op: Any, x: Value, lengths: Value) -> Value:
    y = _packed(x, lengths, op.target_length, op.padding_value)
    return y.reshape([lengths.size(0) * op.target_length, *x.sizes[1:]])


def _lengths_or_whole(x: Value, lengths: Value | None) -> Value:
    return x.graph.value([x.size(0)]) if lengths is None else as_int64(lengths)


def _padding_widths(op: Any) -> tuple[int, int]:
    return op.padding_width, op.padding_width if op.end_padding_width < 0 else op.end_padding_width


@form("AddPadding")
def add_padding(
    graph: Graph, op: Any, x: Value, lengths: Value | None, start: Value | None, end: Value | None
) -> list[Value]:
    lengths, (before, after), row = _lengths_or_whole(x, lengths), _padding_widths(op), x.sizes[1:]
    start = graph.full(row, 0, x.dtype) if start is None else start
    fillers = [
        each.to(x.dtype).reshape([1, *row]) for each in (start, start if end is None else end)
    ]
    padded = lengths + (before + after)
    ids, positions = places(padded)
    own = positions - before
    sources = (starts_of(lengths).take(ids) + own).where(own >= 0, -2)
    return [graph.concat([x, *fillers], 0).take(sources.where(own < lengths.take(ids), -1)), padded]


@form("RemovePadding")
def remove_padding(graph: Graph, op: Any, x: Value, lengths: Value | None) -> list[Value]:
    padded, (before, after) = _lengths_or_whole(x, lengths), _padding_widths(op)
    lengths = padded - (before + after)
    return [x.take(ranges_of(starts_of(padded) + before, lengths)), lengths]


@form("ReversePackedSegs")
def reverse_packed_segs(graph: Graph, op: Any, x: Value, lengths: Value) -> Value:
    # ONNX Runtime zeroes a sequence of length 0, which is its own reverse as one of 1 is.
    return x.op("ReverseSequence", as_int64(lengths).clamp(1), batch_axis=1, time_axis=0)


@form("VariableLengthSequencePadding")
def zero_padding(graph: Graph, op: Any, x: Value, lengths: Value) -> Value:
    return x.where(_within(lengths, x.size(0)).movedim(0, 1).with_rank(x.ndim), 0)
