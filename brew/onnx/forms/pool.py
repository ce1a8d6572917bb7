"""Pooling. Caffe's rounding up and "same" padding become explicit pads."""

import math
from typing import Any

import torch

from brew.onnx.forms.images import (
    channels_first,
    following_size,
    in_order,
    positions,
    spatial_size,
    unfolded,
    window_attributes,
    window_over,
)
from brew.onnx.graph import Graph
from brew.onnx.registry import form
from brew.onnx.value import Value
from brew.ops.base.window import with_ranks


def _attributes(op: Any, x: Value) -> dict[str, Any] | None:
    """None if ONNX's pooling cannot have such pads."""
    if attributes := following_size(op, x):
        return attributes
    window = window_over(op, x)
    pads = window.before + window.after
    fits = all(0 <= pad < size for pad, size in zip(pads, window.kernel * 2, strict=True))
    return window_attributes(window) | {"pads": pads} if fits else None


@form(*with_ranks("MaxPool"))
def max_pool(graph: Graph, op: Any, x: Value) -> Value:
    x = channels_first(op, x)
    if op.global_pooling:
        return in_order(op, x.op("GlobalMaxPool"))
    if attributes := _attributes(op, x):
        return in_order(op, x.op("MaxPool", **attributes))
    return in_order(op, unfolded(op, x, -math.inf).reduce("Max", [-1]))


@form("MaxPoolWithIndex")
def max_pool_with_index(graph: Graph, op: Any, x: Value) -> list[Value]:
    y, images = max_pool(graph, op, x), channels_first(op, x)
    if op.output_count == 1 or None in images.shape[2:]:
        return [y]
    nowhere = torch.iinfo(torch.int32).max
    cells = positions(op.window(spatial_size(images))).flatten(x.ndim - 2)
    maxima = unfolded(op, images, -math.inf).equals(channels_first(op, y).unsqueeze(-1))
    first = graph.constant(cells.masked_fill(cells < 0, nowhere)).where(maxima, nowhere)
    index = first.reduce("Min", [-1])
    return [y, in_order(op, index.where(index < nowhere, -1)).flatten()]


@form(*with_ranks("AveragePool"))
def average_pool(graph: Graph, op: Any, x: Value) -> Value:
    x = channels_first(op, x)
    if op.global_pooling:
        return in_order(op, x.op("GlobalAveragePool"))
    if attributes := _attributes(op, x):
        y = x.op("AveragePool", count_include_pad=int(op.count_include_pad), **attributes)
        return in_order(op, y)
    divisors = graph.constant(op.divisors(op.window(spatial_size(x))), x.dtype)
    return in_order(op, unfolded(op, x, 0.0).sum([-1]) / divisors)


@form("LpPool")
def lp_pool(graph: Graph, op: Any, x: Value) -> Value:
    # ONNX's own takes only whole numbers for p.
    powers = channels_first(op, x).op("Abs").op("Pow", op.p)
    if op.global_pooling:
        sums = powers.sum(range(2, x.ndim), keep=True)
    elif attributes := _attributes(op, powers):
        means = powers.op("AveragePool", count_include_pad=1, **attributes)
        sums = means * math.prod(attributes["kernel_shape"])
    else:
        sums = unfolded(op, powers, 0.0).sum([-1])
    return in_order(op, sums.op("Pow", 1 / op.p))
