"""Normalisation, and scaling each channel."""

import functools
import math
from typing import Any

from brew.errors import OperatorError
from brew.onnx.forms.images import channels_first, in_order, per_channel
from brew.onnx.graph import Graph
from brew.onnx.registry import form
from brew.onnx.value import Value


def _standardised(x: Value, axes: list[int], epsilon: float) -> tuple[Value, Value, Value]:
    """Also the means and the variances, which keep their axes."""
    mean = x.mean(axes, keep=True)
    centred = x - mean
    variance = (centred * centred).mean(axes, keep=True)
    return centred / (variance + epsilon).op("Sqrt"), mean, variance


def _inverse_root(x: Value) -> Value:
    return x.op("Sqrt").op("Reciprocal")


@form("AffineChannel")
def affine_channel(graph: Graph, op: Any, x: Value, scale: Value, bias: Value) -> Value:
    return x * per_channel(op, scale, x) + per_channel(op, bias, x)


@form("PRelu")
def prelu(graph: Graph, op: Any, x: Value, slope: Value) -> Value:
    return x.op("PRelu", per_channel(op, slope, x))


@form("NormalizePlanarYUV")
def normalize_planar(graph: Graph, op: Any, x: Value, mean: Value, std: Value) -> Value:
    return (x - mean.flatten().with_rank(3)) / std.flatten().with_rank(3)


@form("ChannelStats", "BatchMoments")
def channel_statistics(graph: Graph, op: Any, x: Value) -> list[Value]:
    how = "Sum" if op.definition.type == "ChannelStats" else "Mean"
    return [each.reduce(how, op.other_axes(x)) for each in (x, x * x)]


@form("LRN")
def local_response(graph: Graph, op: Any, x: Value) -> list[Value]:
    axis, before = 1 if op.order == "NCHW" else 3, (op.size - 1) // 2
    squares = (x * x).op("Pad", [before, op.size - 1 - before], None, [axis])
    shifts = (squares.cut(axis, i, x.size(axis) + i) for i in range(op.size))
    scale = functools.reduce(Value.__add__, shifts) * (op.alpha / op.size) + op.bias
    # ONNX Runtime has the operator itself only within these limits.
    if op.size % 2 and op.alpha > 0 and op.beta > 0:
        arguments = {name: getattr(op, name) for name in ("size", "alpha", "beta", "bias")}
        return [in_order(op, channels_first(op, x).op("LRN", **arguments)), scale]
    return [x * scale.op("Pow", -op.beta), scale]


@form("SpatialBN")
def spatial_bn(
    graph: Graph, op: Any, x: Value, scale: Value, bias: Value, mean: Value, var: Value, *_: Any
) -> list[Value]:
    if op.is_test:
        images = channels_first(op, x)
        y = images.op("BatchNormalization", scale, bias, mean, var, epsilon=op.epsilon)
        return [in_order(op, y)]
    if op.pools_batches:
        raise OperatorError("with num_batches it has no ONNX form. Export the net in test mode.")
    axes = op.other_axes(x)
    standard, batch_mean, batch_var = _standardised(x, axes, op.epsilon)
    batch_mean, batch_var = batch_mean.flatten(), batch_var.flatten()
    count = graph.value(math.prod(map(x.size, axes))).to(x.dtype)
    new_var = var * op.momentum + batch_var * (count / (count - 1) * (1 - op.momentum))
    return [
        affine_channel(graph, op, standard, scale, bias),
        mean * op.momentum + batch_mean * (1 - op.momentum),
        new_var.where(count > 1, var),
        batch_mean,
        _inverse_root(batch_var + op.epsilon),
    ]


@form("InstanceNorm", "GroupNorm")
def group_norm(graph: Graph, op: Any, x: Value, scale: Value, bias: Value) -> list[Value]:
    images = channels_first(op, x)
    (channels,), (batch, _, *spatial) = scale.fixed([0]), images.sizes
    groups = op.groups(channels)
    rows = images.reshape([batch, groups, channels // groups * math.prod(spatial)])
    standard, mean, variance = _standardised(rows, [2], op.epsilon)
    if groups == channels and spatial:
        y = in_order(op, images.op("InstanceNormalization", scale, bias, epsilon=op.epsilon))
    else:
        y = affine_channel(graph, op, in_order(op, standard.reshape(images.sizes)), scale, bias)
    return [y, mean.squeeze(2), _inverse_root(variance + op.epsilon).squeeze(2)]


@form("LayerNorm")
def layer_norm(graph: Graph, op: Any, x: Value, scale: Value, bias: Value) -> list[Value]:
    axis = op.axis % x.ndim
    features = x.sizes[axis:]
    if op.elementwise_affine:
        affine = [scale.reshape(features), bias.reshape(features)]
    else:
        affine = [graph.full(features, 1.0, x.dtype)]
    y, mean, inv_std = graph.ops("LayerNormalization", 3, x, *affine, axis=axis, epsilon=op.epsilon)
    shape = [*x.sizes[:axis], 1]
    return [y, mean.reshape(shape), inv_std.op("Reciprocal").reshape(shape)]


@form("RMSNorm")
def rms_norm(graph: Graph, op: Any, x: Value, scale: Value, bias: Value) -> list[Value]:
    axes, features = range(op.axis % x.ndim, x.ndim), x.sizes[op.axis :]
    inv_rms = _inverse_root((x * x).mean(axes) + op.eps)
    y = x * inv_rms.with_rank(x.ndim) * scale.reshape(features) + bias.reshape(features)
    return [y, inv_rms]


@form("Normalize")
def normalize(graph: Graph, op: Any, x: Value) -> Value:
    return x / x.reduce("L2", [op.axis], keep=True).clamp(1e-12)


@form("NormalizeL1")
def normalize_l1(graph: Graph, op: Any, x: Value) -> Value:
    total = x.reduce("L1", [op.axis], keep=True)
    return x.where(total.equals(0), x / total)
