"""Pooling over regions of interest, and reading the maps that come of them."""

from typing import Any

import torch

from brew.onnx.forms.images import channels_first, in_order
from brew.onnx.graph import Graph
from brew.onnx.registry import form
from brew.onnx.value import Operand, Size, Value


def with_images(rois: Value, width: int) -> Value:
    """Rows of `width` coordinates, each after the number of its image."""
    return rois.op("Pad", [0, 1, 0, 0]) if rois.fixed([1]) == (width,) else rois


@form("RoIAlign")
def roi_align(graph: Graph, op: Any, x: Value, rois: Value) -> Value:
    rois = with_images(rois, 4)
    y = channels_first(op, x).op(
        "RoiAlign",
        rois.cut(1, 1),
        rois.unbind(1)[0].to(torch.int64),
        coordinate_transformation_mode="half_pixel" if op.aligned else "output_half_pixel",
        output_height=op.pooled_h,
        output_width=op.pooled_w,
        sampling_ratio=max(op.sampling_ratio, 0),
        spatial_scale=op.spatial_scale,
    )
    return in_order(op, y)


@form("RoIAlignRotated")
def roi_align_rotated(graph: Graph, op: Any, x: Value, rois: Value) -> Value:
    images, rois, bins = channels_first(op, x), with_images(rois, 5), (op.pooled_h, op.pooled_w)
    height, width = (graph.value(size).to(x.dtype) for size in images.sizes[2:])
    (channels,), plane = images.fixed([1]), images.size(2) * images.size(3)
    table = images.movedim(1, -1).reshape([images.size(0) * plane, channels])

    def places(count: int, side: Value) -> tuple[Value, Value]:
        """Along one axis: where each bin's samples lie, and how many it has."""
        each = (side / count).op("Ceil") if op.sampling_ratio <= 0 else op.sampling_ratio
        each = graph.value(each, x.dtype)
        samples = graph.arange(each.to(torch.int64) * count).to(x.dtype)
        fractions = (samples + 0.5) / (each * count) - 0.5
        return fractions.reshape([count, each.to(torch.int64)]), each.clamp(1)

    def region(at: Value) -> list[Value]:
        image, *box = rois.take(at).unbind()
        (down, rows), (across, columns) = map(places, bins, op.sides(box))
        taps = op.taps(box, down.unsqueeze(1, 3), across.unsqueeze(1), height, width)
        first = image.to(torch.int64) * plane
        total: Any = sum(table.take(first + at) * weights.unsqueeze(4) for at, weights in taps)
        mean = total.sum([2, 3]) / (rows * columns)
        return [mean.movedim(-1, 0).unsqueeze(0).shaped([1, channels, *bins])]

    return in_order(op, graph.joined(rois.size(0), region)[0])


@form("RoIPool", "RoIPoolF")
def roi_pool(graph: Graph, op: Any, x: Value, rois: Value) -> list[Value]:
    images, rois, bins = channels_first(op, x), with_images(rois, 4), (op.pooled_h, op.pooled_w)
    y = images.op("MaxRoiPool", rois, pooled_shape=bins, spatial_scale=op.spatial_scale)
    shape = [1, *images.fixed([1]), *bins]

    def inside(start: Value, end: Value, count: int, size: Size) -> Value:
        return _in_bins(0, (end - start + 1).clamp(1) / count, count, size, start)

    def places(at: Value) -> list[Value]:
        image, *box = rois.take(at).unbind()
        x1, y1, x2, y2 = (_rounded(each * op.spatial_scale) for each in box)
        down, across = map(inside, (y1, x1), (y2, x2), bins, images.sizes[2:])
        pixels = images.take(image.to(torch.int64)).unsqueeze(1, 2)
        is_best = pixels.equals(y.take(at).unsqueeze(3, 4)) & down.unsqueeze(1, 3)
        is_best = (is_best & across.unsqueeze(1)).to(torch.int32).reshape([*shape, -1])
        first = is_best.op("ArgMax", axis=4, keepdims=0)
        return [first.where(is_best.sum([4]) > 0, -1).shaped(shape)]

    return [in_order(op, y), in_order(op, graph.joined(rois.size(0), places)[0])]


def _in_bins(start: Operand, step: Value, count: int, size: Size, shift: Operand = 0) -> Value:
    """For each bin along an axis, which pixels it covers."""
    edges = step.graph.constant(torch.arange(count + 1)[:, None], step.dtype) * step + start
    pixels = step.graph.arange(size).to(step.dtype) - shift
    return (pixels >= edges.cut(0, 0, -1).floor()) & (pixels < edges.cut(0, 1).op("Ceil"))


@form("PSRoIPool")
def position_sensitive_pool(graph: Graph, op: Any, x: Value, rois: Value) -> Value:
    rois, side = with_images(rois, 4), op.group_size
    by_bin = x.reshape([x.size(0), op.output_dim, side, side, *x.sizes[2:]])

    def shares(start: Value, end: Value, size: Size) -> Value:
        start, end = _rounded(start) * op.spatial_scale, (_rounded(end) + 1) * op.spatial_scale
        inside = _in_bins(start, (end - start).clamp(0.1) / side, side, size).to(x.dtype)
        return inside / inside.sum([1], keep=True).clamp(1)

    def region(at: Value) -> list[Value]:
        image, x1, y1, x2, y2 = rois.take(at).unbind()
        down, across = shares(y1, y2, x.size(2)), shares(x1, x2, x.size(3))
        rows = down.unsqueeze(1, 2).op("MatMul", by_bin.take(image.to(torch.int64)))
        means = (rows.squeeze(3) * across).sum([3])
        return [means.unsqueeze(0).shaped([1, op.output_dim, side, side])]

    return graph.joined(rois.size(0), region)[0]


def _rounded(x: Value) -> Value:
    return x.op("Sign") * (x.abs() + 0.5).floor()


@form("GroupSpatialSoftmax")
def group_spatial_softmax(graph: Graph, op: Any, x: Value) -> Value:
    groups = [x.size(0), x.size(1) // op.num_classes, op.num_classes, *x.sizes[2:]]
    return x.reshape(groups).op("Softmax", axis=2).reshape(x.sizes)


@form("HeatmapMaxKeypoint")
def heatmap_max_keypoint(graph: Graph, op: Any, maps: Value, boxes: Value) -> Value:
    size, _ = maps.fixed([2, 3])
    flat = maps.reshape([*maps.sizes[:2], size * size])
    best, corners = flat.op("ArgMax", axis=2), boxes.cut(1, 0, 4).unsqueeze(2, 3).unbind(1)
    found = op.peaks(lambda at: flat.op("GatherElements", at, axis=2), best, size, corners)
    share = graph.full(best.sizes, 0, maps.dtype)
    if op.should_output_softmax:
        share = flat.op("Softmax", axis=2).reduce("Max", [2], keep=True)
    return graph.concat([*found, share], 2).movedim(2, 1)
