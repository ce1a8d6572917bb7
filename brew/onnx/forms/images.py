"""What the forms of image operators share. ONNX has channels first, whatever the net's order."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from brew.onnx.value import Value
from brew.ops.base.window import Window
from brew.proto.caffe2_legacy_pb2 import CAFFE_LEGACY_POOLING, SAME


def channels_first(op: Any, x: Value) -> Value:
    return x if op.order == "NCHW" else x.movedim(-1, 1)


def in_order(op: Any, x: Value) -> Value:
    return x if op.order == "NCHW" else x.movedim(1, -1)


def per_channel(op: Any, values: Value, x: Value) -> Value:
    """One value per channel, shaped to broadcast against `x`."""
    return values.reshape(op.join_shape(1, values.numel(), [1] * (x.ndim - 2)))


def spatial_size(x: Value) -> tuple[int, ...]:
    return x.fixed(range(2, x.ndim))


def window_over(op: Any, x: Value) -> Window:
    """The window over channels-first images. Their size counts only if the padding follows it."""
    if None not in x.shape[2:]:
        return op.window(spatial_size(x))
    # Padding that is the same for this many sizes in a row is the same for all.
    first = op.window((1 << 16,) * (x.ndim - 2))
    others = (op.window(((1 << 16) + i,) * (x.ndim - 2)) for i in range(max(first.stride)))
    if all((each.before, each.after) == (first.before, first.after) for each in others):
        return first
    return op.window(spatial_size(x))


def following_size(op: Any, x: Value) -> dict[str, Any] | None:
    """ONNX's attributes for a padding that follows the size of images, if that varies."""
    if None not in x.shape[2:] or op.legacy_pad not in (SAME, CAFFE_LEGACY_POOLING):
        return None
    window = op.window((1 << 16,) * (x.ndim - 2))
    # Past that, Caffe2 begins with a negative padding, or with a window that ONNX leaves out.
    slack = op.legacy_pad == SAME
    if any(span + slack < stride for span, stride in zip(window.span, window.stride, strict=True)):
        return None
    if op.legacy_pad == SAME:
        # ONNX Runtime has no dilation beside it.
        return (
            window_attributes(window) | {"auto_pad": "SAME_UPPER"}
            if window.span == window.kernel
            else None
        )
    rounds_up = hasattr(op, "global_pooling") and not getattr(op, "count_include_pad", False)
    attributes = window_attributes(window) | {"pads": window.before * 2, "ceil_mode": 1}
    return attributes if rounds_up and op.definition.type != "LpPool" else None


def window_attributes(window: Window) -> dict[str, Any]:
    dilations = {"dilations": window.dilation} if max(window.dilation) > 1 else {}
    return {"kernel_shape": window.kernel, "strides": window.stride, **dilations}


def padded(x: Value, before: Sequence[int], after: Sequence[int], value: float = 0.0) -> Value:
    """Pad the spatial axes. Negative padding cuts."""
    return x.op("Pad", [0, 0, *before, 0, 0, *after], value) if any([*before, *after]) else x


def positions(window: Window) -> torch.Tensor:
    """`[*output, *kernel]`: each window cell's place in a flattened image, or -1 in the padding."""
    plane = torch.arange(math.prod(window.input), dtype=torch.int32)
    return window.unfold(plane.reshape(1, 1, *window.input), -1)[0, 0]


def unfolded(op: Any, x: Value, padding: float) -> Value:
    """`[N, C, *output, cells]`, for what ONNX's own windows cannot do."""
    size = spatial_size(x)
    cells = x.graph.constant(positions(op.window(size)).flatten(len(size)))
    # Position -1 is then the cell that is added here.
    planes = padded(x.reshape([*x.sizes[:2], math.prod(size)]), [0], [1], padding)
    return planes.take(cells, axis=2)
