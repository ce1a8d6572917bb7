"""Fully connected layers, matrix products and convolutions."""

from dataclasses import replace
from typing import Any

from torch import Tensor

from brew.ops.base.layout import Layout, channels_last, strides_of
from brew.ops.base.operator import Kernel, Operator
from brew.ops.base.spec import Shape, Spec
from brew.ops.base.tuning import tunes
from brew.ops.cpu.convolutions import choosing
from brew.ops.cpu.convolutions.direct import Geometry
from brew.ops.cpu.elementwise.sums import sum_rows
from brew.ops.cpu.elementwise.tail import Tail
from brew.ops.cpu.products import dense
from brew.ops.cpu.products.attention import Scaling, attend
from brew.ops.cpu.products.batched import Stack, multiply_stacks
from brew.ops.cpu.products.gemm import Gathered, multiply
from brew.ops.cpu.products.panels import Matrix
from brew.ops.cpu.regions.epilogues import epilogue_of
from brew.ops.cpu.site import Site
from brew.ops.cpu.tuners.pointwise import clips, limits_of
from brew.ops.fused.attention import Attention
from brew.ops.fused.layers import ActivatedConvTranspose, ActivatedFC, ScaledConv
from brew.ops.nn.conv import Conv, ConvGradient, ConvTranspose, ConvTransposeGradient
from brew.ops.nn.fused_conv import FusedConv, FusedConvGradient
from brew.ops.nn.linear import (
    FC,
    BatchMatMul,
    BatchMatMulGradient,
    FCGradient,
    FCTransposed,
    FCTransposedGradient,
    MatMul,
)

_Convolution = Conv | ConvGradient | ConvTranspose | ConvTransposeGradient


def _tail(
    op: Operator, site: Site, output: int, channels: int, layout: Layout = None, **terms: Any
) -> Tail:
    """It places the output, and takes in the region that follows if it can."""
    y = site.write(output, layout)
    return Tail(y, epilogue=epilogue_of(site, output, channels), **terms, **limits_of(op))


@tunes("cpu", FC, ActivatedFC, when=clips)
def _fc(op: FC, site: Site) -> None:
    sizes, x, w = op.sizes(*site.inputs[:2]), site.read(0), site.read(1, settle=True)
    dense.forward(site, sizes, x, w, _tail(op, site, 0, sizes.outputs, shift=site.read(2)))


@tunes("cpu", FCGradient)
def _fc_gradient(op: FCGradient, site: Site) -> None:
    sizes, dy = op.sizes(*site.inputs[:2]), site.read(2)
    if op.wants(0):
        dense.weight_gradient(site, sizes, site.read(0), dy, site.write(0))
    if op.wants(1):
        sum_rows(site, dy, sizes.batch, sizes.outputs, site.write(1))
    if op.wants(2):
        w = site.read(1, settle=True)
        dense.input_gradient(site, sizes, dy, w, _tail(op, site, 2, sizes.features))


def _stack(address: int, shape: Shape, layout: Layout = None, source: int | None = None) -> Stack:
    return Stack(address, shape, strides_of(shape, layout), source)


def _innermost(shape: Shape, layout: Layout) -> int:
    """The axis along which memory runs, counted from the end."""
    axes = [axis - len(shape) for axis in layout or range(len(shape)) if shape[axis] > 1]
    return axes[-1] if axes else -1


def _layout(site: Site, input: int, shape: Shape) -> Layout:
    """The input's own, if it has that shape and its matrices have contiguous rows or columns."""
    layout = site.layout(input)
    return layout if shape == site.inputs[input].shape and _innermost(shape, layout) >= -2 else None


def _read(site: Site, input: int, shape: Shape) -> Stack:
    """An operand as it lies, which makes a `Transpose` before it free."""
    layout = _layout(site, input, shape)
    return _stack(site.read(input, layout), shape, layout, input)


@tunes("cpu", MatMul)
def _mat_mul(op: MatMul, site: Site) -> None:
    a = _read(site, 0, site.inputs[0].as_matrix(op.axis_a)).turned(op.trans_a)
    b = _read(site, 1, site.inputs[1].as_matrix(op.axis_b)).turned(op.trans_b)
    if site.has(2):
        # A gradient's factors are data, which is not worth packing ahead.
        a, b = a._replace(source=None), b._replace(source=None)
    multiply_stacks(site, a, b, _stack(site.write(0), (a.shape[0], b.shape[1])))


@tunes("cpu", BatchMatMul)
def _batch_mat_mul(op: BatchMatMul, site: Site) -> None:
    left, right, shape = op.stacked_shapes(site.inputs[0].shape, site.inputs[1].shape)
    a, b = _read(site, 0, left).turned(op.trans_a), _read(site, 1, right).turned(op.trans_b)
    # Heads that were split from the columns of `B` are merged again in the same way.
    layout = _layout(site, 1, right)
    alike = shape == site.outputs[0].shape and shape[:-2] == right[:-2] and not op.trans_b
    if not (alike and _innermost(right, layout) == _innermost(shape, layout) == -1):
        layout = None
    multiply_stacks(site, a, b, _stack(site.write(0, layout), shape, layout))


def _attends(op: Attention, q: Spec, k: Spec, v: Spec, mask: Spec | None, _: Spec | None) -> bool:
    """Dot products do better for a few queries."""
    keys = op.planned_specs[1].shape[-1:]
    return q.shape[-2] > dense.MOST_DOTTED and (mask is None or mask.shape[-1:] == keys)


@tunes("cpu", Attention, when=_attends)
def _attention(op: Attention, site: Site) -> None:
    q, k, v = (_read(site, at, site.inputs[at].shape) for at in range(3))
    shape, layout = site.outputs[0].shape, _layout(site, 2, v.shape)
    if (
        shape[:-2] != v.shape[:-2]
        or not _innermost(v.shape, layout) == _innermost(shape, layout) == -1
    ):
        layout = None
    own = site.inputs[3].shape[-len(shape) :]
    mask = _stack(site.read(3), (1,) * (2 - len(own)) + own)
    scaling = Scaling(op.scale, site.read(4), op.divides)
    y, p = _stack(site.write(0, layout), shape, layout), site.write(1) if op.wants(1) else 0
    attend(site, q, k.turned(op.trans_b), v, mask, scaling, y, p)


@tunes("cpu", BatchMatMulGradient)
def _batch_mat_mul_gradient(op: BatchMatMulGradient, site: Site) -> None:
    shapes = op.stacked_shapes(site.inputs[0].shape, site.inputs[1].shape)

    def read(input: int) -> Stack:
        return _read(site, input, shapes[input])._replace(source=None)

    def write(output: int) -> Stack:
        layout = _layout(site, output, shapes[output])
        return _stack(site.write(output, layout), shapes[output], layout)

    if op.wants(0):
        multiply_stacks(site, read(2), read(1).turned(not op.trans_b), write(0).turned(op.trans_a))
    if op.wants(1):
        multiply_stacks(site, read(0).turned(not op.trans_a), read(2), write(1).turned(op.trans_b))


@tunes("cpu", FCTransposed)
def _fc_transposed(op: FCTransposed, site: Site) -> None:
    batch, features, outputs = op.sizes(*site.inputs[:2])
    x = Gathered.of(Matrix(site.read(0), features), batch, features)
    w = Matrix(site.read(1, settle=True), outputs)
    tail = _tail(op, site, 0, outputs, shift=site.read(2))
    multiply(site, x, w, outputs, tail, outputs, source=1)


@tunes("cpu", FCTransposedGradient)
def _fc_transposed_gradient(op: FCTransposedGradient, site: Site) -> None:
    batch, features, outputs = op.sizes(*site.inputs[:2])
    dy = _stack(site.read(2), (batch, outputs))
    if op.wants(0):
        x = _stack(site.read(0), (batch, features))
        multiply_stacks(site, x.T, dy, _stack(site.write(0), (features, outputs)))
    if op.wants(1):
        sum_rows(site, dy.address, batch, outputs, site.write(1))
    if op.wants(2):
        w = _stack(site.read(1, settle=True), (features, outputs))
        multiply_stacks(site, dy, w.T, _stack(site.write(2), (batch, features)))


@tunes("cpu", Conv, FusedConv, ScaledConv, ConvTranspose, when=clips)
@tunes(
    "cpu", ActivatedConvTranspose, when=lambda op, x, w, *_: clips(op) and bool(_geometry(op, x, w))
)
def _conv(op: Conv | ConvTranspose, site: Site) -> Kernel | None:
    """The inputs are `X W b Z scale`, or the first few of those."""
    if not (geometry := _geometry(op, *site.inputs[:2])):
        return _on_channels_last(op, 0)
    layout = op.channels_last(site.outputs[0])
    terms = {"residual": site.read(3, layout), "shift": site.read(2), "scale": site.read(4)}
    tail = _tail(op, site, 0, op.expect_channels(site.outputs[0]), layout, **terms)
    forward = choosing.transposed_forward if op.transposed else choosing.forward
    forward(site, geometry, _layouts(op, site.inputs[0]), tail, op.keeps_ties)
    return None


@tunes("cpu", ConvGradient, FusedConvGradient)
def _conv_gradient(op: ConvGradient, site: Site) -> Kernel | None:
    if not (geometry := _geometry(op, *site.inputs[:2])):
        return _on_channels_last(op, 0, 2)
    layouts = _layouts(op, site.inputs[0])
    dy, dx = site.read(2, layouts.images), 2 - op.no_bias
    if op.wants(0):
        choosing.filter_gradient(site, geometry, layouts, dy, site.write(0, layouts.filters))
    if not op.no_bias and op.wants(1):
        sum_rows(site, dy, geometry.pixels, site.outputs[1].size, site.write(1))
    if op.wants(dx):
        choosing.input_gradient(site, geometry, layouts, dy, site.write(dx, layouts.images))
    return None


@tunes("cpu", ConvTransposeGradient)
def _conv_transpose_gradient(op: ConvTransposeGradient, site: Site) -> Kernel | None:
    """A convolution of `dY`, whose result has the gradient `X`."""
    if not (geometry := _geometry(op, *site.inputs[:2])):
        return _on_channels_last(op, 0, 2)
    layouts, dx = _layouts(op, site.inputs[0])._replace(input=2), 2 - op.no_bias
    if op.wants(0):
        x = site.read(0, layouts.images)
        choosing.filter_gradient(site, geometry, layouts, x, site.write(0, layouts.filters))
    if not op.no_bias and op.wants(1):
        channels = site.outputs[1].size
        sum_rows(site, layouts.read(site), site.inputs[2].size // channels, channels, site.write(1))
    if op.wants(dx):
        tail = Tail(site.write(dx, layouts.images))
        choosing.forward(site, geometry, layouts, tail, keeps_ties=False)
    return None


def _geometry(op: _Convolution, x: Spec, w: Spec) -> Geometry | None:
    """None for what torch does better."""
    filters, inputs, _ = op.split_shape(w.shape)
    if isinstance(op, ConvTranspose | ConvTransposeGradient):
        # The cells that `adj` adds lie under no window, unless there is room for one more.
        window = op.output_window(x)
        window = replace(window, after=tuple(max(pad, 0) for pad in window.after))
        if window.output != op.split_shape(x.shape)[2]:
            return None
    else:
        window = op.window_over(x)
    geometry = Geometry(x.shape[0], window, op.group, inputs, filters // op.group)
    return geometry if choosing.suits(geometry) else None


def _layouts(op: _Convolution, x: Spec) -> choosing.Layouts:
    images = op.channels_last(x) or tuple(range(x.ndim))
    return choosing.Layouts(images, (*images[1:], 0))


def _on_channels_last(op: _Convolution, *images: int) -> Kernel | None:
    """The plain kernel on channels-last memory, where torch convolves fastest."""

    def kernel(*inputs: Tensor) -> Any:
        tensors = list(inputs)
        for i in images:
            tensors[i] = op.in_order(channels_last(op.channels_first(inputs[i])))
        return op.run(*tensors)

    return kernel if op.rank == 2 else None
