"""Resizing and padding images, and rearranging their blocks."""

from typing import Any

import torch

from brew.onnx.forms.images import channels_first, in_order, padded
from brew.onnx.graph import Graph
from brew.onnx.registry import form
from brew.onnx.value import Size, Value


def _factors(graph: Graph, op: Any, scales: Value | None) -> list[Value]:
    if scales is None:
        return [graph.constant(factor, torch.float32) for factor in op.factors(None)]
    return [scales.to(torch.float32).flatten().take(graph.value(i)) for i in range(2)]


def _scaled(graph: Graph, size: Size, factor: Value) -> Value:
    return (graph.value(size).to(torch.float32) * factor).to(torch.int64)


@form("ResizeNearest", "ResizeNearest3D", "UpsampleNearest")
def resize_nearest(graph: Graph, op: Any, x: Value, scales: Value | None = None) -> Value:
    x = channels_first(op, x)
    if scales is None and all(factor == int(factor) for factor in op.factors(None)):
        factors = torch.tensor([1.0, 1.0, *op.factors(None)], dtype=torch.float32)
        rule = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        return in_order(op, x.op("Resize", None, factors, mode="nearest", **rule))
    # At other factors, runtimes differ in how they round.
    for axis, factor in enumerate(_factors(graph, op, scales), 2):
        targets = graph.arange(_scaled(graph, x.size(axis), factor)).to(torch.float32)
        x = x.take((targets / factor).to(torch.int64).clamp(high=x.size(axis) - 1), axis)
    return in_order(op, x)


@form("UpsampleBilinear")
def upsample_bilinear(graph: Graph, op: Any, x: Value, scales: Value | None) -> Value:
    x = channels_first(op, x)
    pairs = zip(x.sizes[2:], _factors(graph, op, scales), strict=True)
    sizes = [*x.sizes[:2], *(_scaled(graph, size, factor) for size, factor in pairs)]
    y = x.op(
        "Resize", None, None, sizes, mode="linear", coordinate_transformation_mode="align_corners"
    )
    return in_order(op, y.shaped(sizes))


@form("PadImage")
def pad_image(graph: Graph, op: Any, x: Value) -> Value:
    x, window = channels_first(op, x), op.window((0,) * op.rank)
    if op.mode == "constant":
        return in_order(op, padded(x, window.before, window.after, op.value))
    # Padding and cutting apart, since ONNX would cut first and then reflect what is left.
    pads = [max(pad, 0) for pad in (0, 0, *window.before, 0, 0, *window.after)]
    before, after = ([min(pad, 0) for pad in side] for side in (window.before, window.after))
    return in_order(op, padded(x.op("Pad", pads, mode=op.mode), before, after))


@form("ChannelShuffle")
def channel_shuffle(graph: Graph, op: Any, x: Value) -> Value:
    axis, sizes = 1 if op.order == "NCHW" else x.ndim - 1, x.sizes
    grid = x.reshape([*sizes[:axis], *op.grid(sizes[axis]), *sizes[axis + 1 :]])
    return grid.movedim(axis, axis + 1).reshape(sizes)


@form("SpaceToBatch")
def space_to_batch(graph: Graph, op: Any, x: Value) -> Value:
    x, block = padded(channels_first(op, x), [op.pad] * 2, [op.pad] * 2, 0), op.block_size
    batch, channels, height, width = x.sizes
    rows, columns = height // block, width // block
    grid = x.reshape([batch, channels, rows, block, columns, block]).permute([3, 5, 0, 1, 2, 4])
    return in_order(op, grid.reshape([batch * block**2, channels, rows, columns]))


@form("BatchToSpace")
def batch_to_space(graph: Graph, op: Any, x: Value) -> Value:
    x, block = channels_first(op, x), op.block_size
    count, channels, rows, columns = x.sizes
    batch = count // block**2
    grid = x.reshape([block, block, batch, channels, rows, columns]).permute([2, 3, 4, 0, 5, 1])
    images = grid.reshape([batch, channels, rows * block, columns * block])
    return in_order(op, padded(images, [-op.pad] * 2, [-op.pad] * 2, 0))


@form("SpatialNarrowAs")
def spatial_narrow_as(graph: Graph, op: Any, a: Value, b: Value) -> Value:
    return a.cut(-2, 0, b.size(-2)).cut(-1, 0, b.size(-1))
