"""Convolution and pooling with the paddings and types that Caffe2's operators lack."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal

import torch
from torch import Tensor

from brew.ops.base.spec import Shape
from brew.ops.base.window import Window
from brew.ops.standard.defining import standard

AutoPad = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]


def _window(
    size: Shape, kernel: Shape, strides: Shape, dilations: Shape, pads: Shape, auto_pad: AutoPad
) -> Window:
    ones, zeros = (1,) * len(size), (0,) * len(size)
    before, after = (pads[: len(size)], pads[len(size) :]) if pads else (zeros, zeros)
    window = Window(tuple(size), tuple(kernel), strides or ones, dilations or ones, before, after)
    if not auto_pad.startswith("SAME"):
        return window
    axes = zip(size, window.stride, window.span, strict=True)
    return _shared_out(window, [(-(-n // s) - 1) * s + span - n for n, s, span in axes], auto_pad)


def _shared_out(window: Window, totals: list[int], auto_pad: AutoPad) -> Window:
    small = tuple(max(total, 0) // 2 for total in totals)
    large = tuple((max(total, 0) + 1) // 2 for total in totals)
    before, after = (small, large) if auto_pad == "SAME_UPPER" else (large, small)
    return replace(window, before=before, after=after)


def _rounded_up(window: Window) -> Window:
    """With one more window where cells are left over, unless it would start in the padding."""
    after = []
    for axis, (n, stride) in enumerate(zip(window.input, window.stride, strict=True)):
        end, span = window.before[axis] + n, window.span[axis]
        steps = -(-(window.padded[axis] - span) // stride)
        after.append((steps - (steps * stride >= end)) * stride + span - end)
    return replace(window, after=tuple(after))


def _cells(window: Window, x: Tensor, padding: float) -> Tensor:
    """`[N, C, *output, cells]`."""
    return window.unfold(x, padding).flatten(x.ndim)


def _convolving(name: str, signature: str, compute: Callable[..., Tensor]) -> None:
    @standard(name, signature)
    def function(
        *inputs: Any,
        auto_pad: AutoPad = "NOTSET",
        dilations: Shape = (),
        group: int = 1,
        kernel_shape: Shape = (),
        pads: Shape = (),
        strides: Shape = (),
    ) -> Tensor:
        size, kernel = (each.shape[2:] for each in inputs[:2])
        window, zeros = _window(size, kernel, strides, dilations, pads, auto_pad), [0] * len(size)
        settings = window.stride, zeros, window.dilation, False, zeros, group
        return compute(
            lambda x, w, b=None: torch.convolution(window.pad(x), w, b, *settings), *inputs
        )


def _exactly(
    convolve: Callable[..., Tensor], x: Tensor, w: Tensor, *zeros: Tensor | None
) -> Tensor:
    """float64 holds these sums without rounding."""
    x, w = (
        each.double() - (0 if zero is None else zero.reshape(-1, *[1] * (w.ndim - 1)))
        for each, zero in zip((x, w), zeros, strict=True)
    )
    return convolve(x, w).int()


_convolving("Conv", "X W b? -> Y", lambda convolve, *inputs: convolve(*inputs))
_convolving("ConvInteger", "X:any W:any x_zero:any? w_zero:any? -> Y", _exactly)


@standard("ConvTranspose", "X W b? -> Y")
def _transposed(
    x: Tensor,
    w: Tensor,
    b: Tensor | None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Shape = (),
    group: int = 1,
    kernel_shape: Shape = (),
    output_padding: Shape = (),
    output_shape: Shape = (),
    pads: Shape = (),
    strides: Shape = (),
) -> Tensor:
    size, zeros = x.shape[2:], [0] * (x.ndim - 2)
    window = _window(size, w.shape[2:], strides, dilations, pads, "NOTSET")
    full = torch.convolution(x, w, None, window.stride, zeros, window.dilation, True, zeros, group)
    whole = [n + more for n, more in zip(full.shape[2:], output_padding or zeros, strict=True)]
    wanted = [n - b - a for n, b, a in zip(whole, window.before, window.after, strict=True)]
    if output_shape or auto_pad.startswith("SAME"):
        scaled = (n * stride for n, stride in zip(size, window.stride, strict=True))
        wanted = list(output_shape[-len(size) :] or scaled)
        window = _shared_out(window, [n - m for n, m in zip(whole, wanted, strict=True)], auto_pad)
    after = (n - b - m for n, b, m in zip(full.shape[2:], window.before, wanted, strict=True))
    y = replace(window, after=tuple(after)).crop(full)
    return y if b is None else y + b.reshape(-1, *[1] * len(size))


@standard("MaxPool", "X:number -> Y indices?")
def _maxima(
    x: Tensor,
    *,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: bool = False,
    dilations: Shape = (),
    kernel_shape: Shape,
    pads: Shape = (),
    storage_order: bool = False,
    strides: Shape = (),
) -> tuple[Tensor, Tensor]:
    window = _window(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad)
    window = _rounded_up(window) if ceil_mode else window
    lowest = -math.inf if x.is_floating_point() else torch.iinfo(x.dtype).min
    y, cell = _cells(window, x, lowest).max(-1)
    axes = [0, 1, *range(2, x.ndim)[:: -1 if storage_order else 1]]
    places = torch.arange(x.numel(), device=x.device).reshape(x.permute(axes).shape).permute(axes)
    return y, _cells(window, places, -1).gather(-1, cell[..., None])[..., 0]


@standard("AveragePool", "X -> Y")
def _means(
    x: Tensor,
    *,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    dilations: Shape = (),
    kernel_shape: Shape,
    pads: Shape = (),
    strides: Shape = (),
) -> Tensor:
    given = _window(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad)
    window = _rounded_up(given) if ceil_mode else given
    # What rounding up adds is never counted.
    added = tuple(a - b for a, b in zip(window.after, given.after, strict=True))
    counted = given.pad(x.new_ones(1, 1, *given.input), count_include_pad)
    counts = _cells(replace(window, before=(0,) * len(added), after=added), counted, 0).sum(-1)
    return _cells(window, x, 0).sum(-1) / counts.clamp(min=1)


@standard("LpPool", "X -> Y")
def _norms(
    x: Tensor,
    *,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: bool = False,
    dilations: Shape = (),
    kernel_shape: Shape,
    p: int = 2,
    pads: Shape = (),
    strides: Shape = (),
) -> Tensor:
    window = _window(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad)
    cells = _cells(_rounded_up(window) if ceil_mode else window, x, 0)
    return torch.linalg.vector_norm(cells, p, -1)


@standard("MaxUnpool", "X indices:int -> Y")
def _unpooled(
    x: Tensor, indices: Tensor, *, kernel_shape: Shape, pads: Shape = (), strides: Shape = ()
) -> Tensor:
    window = _window(x.shape[2:], kernel_shape, strides, (), pads, "NOTSET")
    axes = zip(window.input, window.stride, window.kernel, window.padded, strict=True)
    y = x.new_zeros(*x.shape[:2], *((n - 1) * s + k - (padded - n) for n, s, k, padded in axes))
    return y.flatten().scatter(0, indices.flatten(), x.flatten()).reshape(y.shape)


@standard("Col2Im", "X size:sizes kernel:sizes -> Y")
def _folded(
    x: Tensor,
    size: Shape,
    kernel: Shape,
    *,
    dilations: Shape = (),
    pads: Shape = (),
    strides: Shape = (),
) -> Tensor:
    window = _window(size, kernel, strides, dilations, pads, "NOTSET")
    columns = x.unflatten(1, (-1, math.prod(kernel))).mT
    return window.fold(columns.reshape(*columns.shape[:2], *window.output, *kernel))
