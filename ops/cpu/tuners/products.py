"""Fully connected layers and convolutions."""

from typing import Any

from torch import Tensor

from brew.ops.base.layout import channels_last
from brew.ops.base.operator import Kernel
from brew.ops.base.spec import Spec
from brew.ops.base.tuning import tunes
from brew.ops.cpu.convolutions import choosing
from brew.ops.cpu.convolutions.direct import Geometry
from brew.ops.cpu.elementwise.sums import sum_rows
from brew.ops.cpu.elementwise.tail import Tail
from brew.ops.cpu.products import dense
from brew.ops.cpu.site import Site
from brew.ops.cpu.tuners.pointwise import activation_of
from brew.ops.fused.layers import ActivatedFC, ScaledConv
from brew.ops.nn.conv import Conv, ConvGradient, ConvTranspose, ConvTransposeGradient
from brew.ops.nn.fused_conv import FusedConv, FusedConvGradient
from brew.ops.nn.linear import FC, FCGradient

_Convolution = Conv | ConvGradient | ConvTranspose | ConvTransposeGradient


@tunes("cpu", FC, ActivatedFC)
def _fc(op: FC, site: Site) -> None:
    x, w = site.read(0), site.read(1, settle=True)
    tail = Tail(site.write(0), shift=site.read(2), activation=activation_of(op))
    dense.forward(site, op.sizes(*site.inputs[:2]), x, w, tail)


@tunes("cpu", FCGradient)
def _fc_gradient(op: FCGradient, site: Site) -> None:
    sizes, dy = op.sizes(*site.inputs[:2]), site.read(2)
    if op.wants(0):
        dense.weight_gradient(site, sizes, site.read(0), dy, site.write(0))
    if op.wants(1):
        sum_rows(site, dy, sizes.batch, sizes.outputs, site.write(1))
    if op.wants(2):
        dense.input_gradient(site, sizes, dy, site.read(1, settle=True), site.write(2))


@tunes("cpu", Conv, FusedConv, ScaledConv, ConvTranspose)
def _conv(op: Conv | ConvTranspose, site: Site) -> Kernel | None:
    """The inputs are `X W b Z scale`, or the first few of those."""
    if not (geometry := _geometry(op, *site.inputs[:2])):
        return _on_channels_last(op, 0)
    layout = op.channels_last(site.outputs[0])
    z, y, shift, scale = site.read(3, layout), site.write(0, layout), site.read(2), site.read(4)
    tail = Tail(y, scale, shift, z, activation_of(op))
    choosing.forward(site, geometry, _layouts(op, site.inputs[0]), tail, op.keeps_ties)
    return None


@tunes("cpu", ConvGradient, FusedConvGradient, ConvTransposeGradient)
def _conv_gradient(op: ConvGradient | ConvTransposeGradient, site: Site) -> Kernel | None:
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


def _geometry(op: _Convolution, x: Spec, w: Spec) -> Geometry | None:
    """None for what torch does better."""
    filters, inputs, _ = op.split_shape(w.shape)
    geometry = Geometry(x.shape[0], op.window_over(x), op.group, inputs, filters // op.group)
    return geometry if not op.transposed and choosing.suits(geometry) else None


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
