"""Convolutions, and the other operators on an image's patches."""

import math
from typing import Any

from brew.onnx.forms.images import (
    channels_first,
    following_size,
    in_order,
    padded,
    spatial_size,
    unfolded,
    window_attributes,
    window_over,
)
from brew.onnx.graph import Graph
from brew.onnx.registry import form
from brew.onnx.value import Value
from brew.ops.base.spec import Spec
from brew.ops.base.window import with_ranks


@form(*with_ranks("Conv"))
def conv(graph: Graph, op: Any, x: Value, w: Value, b: Value | None) -> Value:
    x, w = channels_first(op, x), channels_first(op, w)
    if attributes := following_size(op, x):
        return in_order(op, x.op("Conv", w, b, group=op.group, **attributes))
    window = window_over(op, x)
    # With strides longer than the kernel, "same" padding can be negative.
    x = padded(x, [min(pad, 0) for pad in window.before], [0] * len(window.after))
    pads = [max(pad, 0) for pad in window.before + window.after]
    return in_order(op, x.op("Conv", w, b, group=op.group, pads=pads, **window_attributes(window)))


@form("FusedConv")
def fused_conv(
    graph: Graph, op: Any, x: Value, w: Value, b: Value | None, z: Value | None
) -> Value:
    """In standard operators, which ONNX Runtime fuses again."""
    y = conv(graph, op, x, w, b)
    y = y if z is None else y + z
    if op.activation == "Clip":
        return y.clamp(*op.activation_params)
    return y.op(op.activation, **op.activation_arguments) if op.activation else y


@form("ConvTranspose")
def conv_transpose(graph: Graph, op: Any, x: Value, w: Value, b: Value | None) -> Value:
    x, w = channels_first(op, x), channels_first(op, w)
    # The padding is the same for images of any size.
    window = op.output_window(Spec((1,) * x.ndim))
    extra = [max(-pad, 0) for pad in window.after]
    attributes = window_attributes(window)
    attributes |= {"group": op.group, "pads": [max(pad, 0) for pad in window.before + window.after]}
    if all(cells < stride for cells, stride in zip(extra, window.stride, strict=True)):
        return in_order(op, x.op("ConvTranspose", w, b, output_padding=extra, **attributes))
    y = padded(x.op("ConvTranspose", w, **attributes), [0] * len(extra), extra)
    return in_order(op, y if b is None else y + b.with_rank(y.ndim - 1))


def _columns(op: Any, x: Value) -> Value:
    """`[N, *output, features]`, with each patch flattened as a filter is."""
    windows = unfolded(op, channels_first(op, x), 0.0)
    patches = windows.movedim(1, -2 if op.order == "NCHW" else -1)
    *leading, outer, inner = patches.sizes
    return patches.reshape([*leading, outer * inner])


def _features_in_order(op: Any, y: Value) -> Value:
    return y.movedim(-1, 1) if op.order == "NCHW" else y


@form("Im2Col")
def im2col(graph: Graph, op: Any, x: Value) -> Value:
    return _features_in_order(op, _columns(op, x))


@form("Col2Im")
def col2im(graph: Graph, op: Any, columns: Value, like: Value) -> Value:
    like = channels_first(op, like)
    window, (batch, channels) = op.window(spatial_size(like)), like.sizes[:2]
    cells, count = math.prod(window.kernel), math.prod(window.output)
    if op.order == "NHWC":
        columns = columns.reshape([batch, count, cells, channels]).permute([0, 3, 2, 1])
    images = columns.reshape([batch, channels * cells, count]).op(
        "Col2Im",
        window.input,
        window.kernel,
        dilations=window.dilation,
        strides=window.stride,
        pads=window.before + window.after,
    )
    return in_order(op, images.shaped(like.shape))


@form(*with_ranks("LC"))
def locally_connected(graph: Graph, op: Any, x: Value, w: Value, b: Value | None) -> Value:
    sizes = w.fixed(range(w.ndim))
    filters = w.reshape([*sizes[: op.rank + 1], math.prod(sizes[op.rank + 1 :])])
    y = filters.op("MatMul", _columns(op, x).unsqueeze(-1)).squeeze(-1)
    return _features_in_order(op, y if b is None else y + b)
