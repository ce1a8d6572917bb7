"""The translation of torch's layers, in the manner of `torch_functions`."""

import math
from typing import Any

import torch

from brew.importing import recurrence
from brew.importing.assembly import Ref, Unsupported
from brew.importing.nodes import node
from brew.importing.nodes.layers import training_batch_norm
from brew.importing.recurrence import Weights
from brew.importing.torch_functions import Call, translates

_PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


@translates("gelu")
def _gelu(call: Call, x: Ref, approximate: str) -> Ref:
    return node("Gelu", x, approximate=approximate)


@translates("leaky_relu")
def _leaky(call: Call, x: Ref, slope: float) -> Ref:
    return node("LeakyRelu", x, alpha=slope)


@translates("elu")
def _elu(call: Call, x: Ref, alpha: float, scale: float, input_scale: float) -> Any:
    return x.op("Elu", alpha=alpha) * scale if input_scale == 1 and alpha > 0 else NotImplemented


@translates("linear")
def _linear(call: Call, x: Ref, w: Ref, b: Ref | None) -> Ref:
    if b and w.rank == 2 and w.shape and b.shape == w.shape[:1]:
        return x.op("FC", w, b, axis=-1)
    y = x.op("BatchMatMul", w, trans_b=1, broadcast=1) if w.rank == 2 else node("MatMul", x, w)
    return y + (b or 0)


@translates("matmul mm bmm")
def _product(call: Call, a: Ref, b: Ref) -> Ref:
    return node("MatMul", a, b)


@translates("addmm")
def _product_plus(call: Call, c: Ref, a: Ref, b: Ref, beta: float, alpha: float) -> Ref:
    return node("Gemm", a, b, c, alpha=alpha, beta=beta)


@translates("embedding")
def _embedding(call: Call, w: Ref, ids: Ref, padding: int, by_frequency: bool, _: bool) -> Any:
    if by_frequency:
        return NotImplemented
    y = w.op("Gather", ids, dense_gradient=1)
    if padding < 0:
        return y
    # The padding row gets no gradient.
    is_used = ids.op("NE", padding).to(y.dtype).unsqueeze(-1)
    return y.detached() + (y - y.detached()) * is_used


def _each(values: Any, rank: int) -> list[int]:
    listed = [values] if isinstance(values, int) else list(values)
    if not all(isinstance(each, int) for each in listed):
        raise Unsupported("with a window that varies")
    return listed * (rank // len(listed))


@translates("convolution")
def _conv(call: Call, x: Ref, w: Ref, b: Ref | None, *settings: Any) -> Ref:
    strides, pads, dilations, transposed, added, group = settings
    rank = (w.rank or 0) - 2
    return node(
        "ConvTranspose" if transposed else "Conv",
        x,
        w,
        b,
        strides=_each(strides, rank),
        pads=_each(pads, rank) * 2,
        dilations=_each(dilations, rank),
        output_padding=_each(added, rank) if transposed else None,
        group=group,
    )


def _window(call: Call, x: Ref, kernel: Any, strides: Any, pads: Any) -> dict[str, Any] | None:
    """None for one image without a batch."""
    rank = 2 if "2d" in call.name else 3
    return (
        None
        if x.rank != rank + 2
        else {
            "kernel_shape": _each(kernel, rank),
            "strides": _each(strides or kernel, rank),
            "pads": _each(pads, rank) * 2,
        }
    )


@translates("max_pool2d_with_indices max_pool3d_with_indices")
def _max_pool(call: Call, x: Ref, *settings: Any) -> Any:
    if not (window := _window(call, x, *settings[:3])):
        return NotImplemented
    dilations = _each(settings[3], len(window["strides"]))
    return [node("MaxPool", x, dilations=dilations, ceil_mode=settings[4], **window), None]


@translates("avg_pool2d avg_pool3d")
def _average_pool(call: Call, x: Ref, *settings: Any) -> Any:
    if not (window := _window(call, x, *settings[:3])) or settings[5]:
        return NotImplemented
    return node("AveragePool", x, ceil_mode=settings[3], count_include_pad=settings[4], **window)


@translates("_adaptive_avg_pool2d")
def _adaptive_pool(call: Call, x: Ref, size: list[Any]) -> Any:
    pairs = list(zip((x.shape or ())[2:], size, strict=False))
    if x.rank != 4 or not all(n and isinstance(m, int) and not n % m for n, m in pairs):
        return NotImplemented
    kernel = [n // m for n, m in pairs]
    return node("AveragePool", x, kernel_shape=kernel, strides=kernel)


@translates("upsample_nearest1d upsample_nearest2d upsample_nearest3d")
def _nearest(call: Call, x: Ref, size: Any, factors: Any, *others: Any) -> Any:
    if size and x.shape and not (factors or others):
        pairs = zip(x.shape[2:], size, strict=True)
        factors = [m / n if n and isinstance(m, int) else 0.5 for n, m in pairs]
    # Other factors round differently in ONNX.
    if not isinstance(factors, list) or any(factor % 1 for factor in factors):
        return NotImplemented
    scales = torch.tensor([1, 1, *factors], dtype=torch.float32)
    how = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return node("Resize", x, None, scales, **how)


@translates("upsample_linear1d upsample_bilinear2d upsample_trilinear3d upsample_bicubic2d")
def _interpolated(call: Call, x: Ref, size: Any, aligned: bool, factors: Any, *others: Any) -> Any:
    if others or not isinstance(factors, list | None):
        return NotImplemented
    scales = torch.tensor(factors, dtype=torch.float32) if factors else None
    if scales is not None and scales.tolist() != factors:
        return NotImplemented
    return node(
        "Resize",
        x,
        None,
        scales,
        size,
        axes=list(range(2, x.rank or 0)),
        mode="cubic" if "cubic" in call.name else "linear",
        coordinate_transformation_mode="align_corners" if aligned else "half_pixel",
    )


@translates("pixel_shuffle")
def _shuffled(call: Call, x: Ref, size: int) -> Any:
    return node("DepthToSpace", x, blocksize=size, mode="CRD") if x.rank == 4 else NotImplemented


@translates("pad constant_pad_nd")
def _padded(call: Call, x: Ref, sides: list[Any], *others: Any) -> Ref:
    mode, value = others if call.name == "pad" else ("constant", *others)
    sides = [*sides, *[0] * (2 * (x.rank or 0) - len(sides))]
    pads = sides[-2::-2] + sides[::-2]
    return node("Pad", x, pads, call.cast(value or 0), mode=_PAD_MODES[mode])


@translates("native_dropout")
def _dropout(call: Call, x: Ref, ratio: float, training: bool | None) -> list[Ref | None]:
    if ratio == 1 and training is not False:
        return [x * 0, None]
    return [x.op("Dropout", ratio=ratio, is_test=training is False) if ratio else x, None]


def _affine(call: Call, x: Ref, scale: Ref | None, bias: Ref | None) -> tuple[Ref, Ref]:
    def every_channel(value: float) -> Ref:
        return call.cast(value, x.dtype).op("Expand", x.size(1))

    return scale or every_channel(1), bias or every_channel(0)


@translates("_native_batch_norm_legit_no_training")
def _test_batch_norm(call: Call, x: Ref, scale: Any, bias: Any, *others: Any) -> list[Ref | None]:
    mean, var, momentum, epsilon = others
    vectors = *_affine(call, x, scale, bias), mean, var
    return [
        x.op("SpatialBN", *vectors, is_test=1, epsilon=epsilon, momentum=1 - momentum),
        None,
        None,
    ]


@translates("_native_batch_norm_legit_functional")
def _batch_norm(call: Call, x: Ref, scale: Any, bias: Any, *others: Any) -> list[Ref | None]:
    mean, var, training, momentum, epsilon = others
    if not training:
        return [*_test_batch_norm(call, x, scale, bias, mean, var, momentum, epsilon), mean, var]
    vectors = *_affine(call, x, scale, bias), mean, var
    y, *running = training_batch_norm(x, *vectors, epsilon=epsilon, momentum=1 - momentum)
    return [y, None, None, *running]


@translates("_native_batch_norm_legit")
def _untracked_batch_norm(call: Call, x: Ref, scale: Any, bias: Any, *others: Any) -> Any:
    """It has no statistics to go by, so an export must not switch it."""
    if len(others) != 3:
        return NotImplemented
    rows = x.reshape([0, 0, -1])
    mean, var = rows.ops("Moments", 2, axes=[0, 2])
    scale, bias = (each.unsqueeze(1) for each in _affine(call, x, scale, bias))
    y = (rows - mean) * (var + others[2]).op("Rsqrt") * scale + bias
    return [y.op("ResizeLike", x), None, None]


@translates("native_layer_norm")
def _layer_norm(call: Call, x: Ref, shape: list[int], scale: Any, bias: Any, epsilon: float) -> Any:
    return [
        node("LayerNormalization", x, scale, bias, axis=-len(shape), epsilon=epsilon),
        None,
        None,
    ]


@translates("native_group_norm")
def _group_norm(call: Call, x: Ref, scale: Any, bias: Any, *others: Any) -> list[Ref | None]:
    vectors, (*_, groups, epsilon) = _affine(call, x, scale, bias), others
    return [node("GroupNormalization", x, *vectors, num_groups=groups, epsilon=epsilon), None, None]


@translates("scaled_dot_product_attention")
def _attention(call: Call, q: Ref, k: Ref, v: Ref, mask: Ref | None, *settings: Any) -> Ref:
    ratio, is_causal, scale, is_grouped = settings
    assert q.shape and k.shape
    if is_grouped:
        heads = q.size(-3).op("Range") / (q.size(-3) / k.size(-3))
        k, v = (node("Gather", x, heads, axis=-3) for x in (k, v))
    if scale is None:
        width = q.shape[-1]
        scale = width**-0.5 if width else q.size(-1).to(q.dtype).op("Rsqrt")
    zero, sees_something = call.cast(0), None
    if mask:
        mask = zero.where(mask, -math.inf) if mask.dtype == torch.bool else call.cast(mask)
        # torch gives zeros to a query that may look nowhere.
        sees_something = node("ReduceMax", mask.detached(), [-1]).op("NE", -math.inf)
        mask = mask.where(sees_something, 0)
    if is_causal:
        never = call.cast(-math.inf).op("Expand", [q.size(-2), k.size(-2)])
        mask = never.op("ONNXTrilu", torch.tensor(1)) + (mask or 0)
    scores = q.op("BatchMatMul", k, trans_b=1, broadcast=1) * scale + (mask or 0)
    shares = scores.op("Softmax", axis=-1)
    y = (shares.op("Dropout", ratio=ratio, is_test=0) if ratio else shares).op(
        "BatchMatMul", v, broadcast=1
    )
    return y * sees_something.to(y.dtype) if sees_something else y


@translates("recurrent")
def _recurrent(
    call: Call, kind: str, x: Ref, states: list[Ref], flat: list[Ref], *settings: Any
) -> Any:
    has_biases, layers, ratio, training, bidirectional, batch_first = settings
    ways, count = [False, True][: 1 + bidirectional], 4 if has_biases else 2
    if len(flat) != count * layers * len(ways):
        raise Unsupported("with proj_size")
    x, ends = x.op("Transpose", axes=[1, 0, 2]) if batch_first else x, list[list[Ref]]()
    for layer in range(layers):
        x = x.op("Dropout", ratio=ratio, is_test=0) if layer and ratio and training else x
        outputs = []
        for backwards in ways:
            own = flat[count * len(ends) :][:count]
            no_bias = call.cast(0, x.dtype).op("Expand", own[0].size(0))
            weights = Weights(*[*own, no_bias, no_bias][:4])
            if kind == "LSTM":
                cell = recurrence.lstm_cell(weights := weights.reordered([0, 1, 3, 2]))
            elif kind == "GRU":
                cell = recurrence.gru_cell(weights, linear_before_reset=True)
            else:
                cell = recurrence.plain_cell(weights, lambda y: y.op(kind))
            first = [state.pick(0, len(ends)) for state in states]
            every, last = recurrence.layer(x, weights, cell, first, backwards, None)
            outputs.append(every)
            ends.append(last)
        x = call.assembly.concat(outputs, 2)
    y = x.op("Transpose", axes=[1, 0, 2]) if batch_first else x
    return [y, *(call.assembly.concat(each, 0) for each in zip(*ends, strict=True))]


@translates("grid_sampler_2d")
def _sampled(call: Call, x: Ref, grid: Ref, mode: int, padding: int, aligned: bool) -> Ref:
    return node(
        "GridSample",
        x,
        grid,
        mode=("linear", "nearest", "cubic")[mode],
        padding_mode=("zeros", "border", "reflection")[padding],
        align_corners=aligned,
    )
