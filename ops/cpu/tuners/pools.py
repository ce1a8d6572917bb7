"""Pooling and padding of images."""

import numpy as np

from brew.ops.base.layout import strides_of
from brew.ops.base.spec import Spec
from brew.ops.base.tuning import tunes
from brew.ops.base.window import WindowOperator
from brew.ops.cpu.convolutions.pool import Pooling
from brew.ops.cpu.elementwise.copy import copy
from brew.ops.cpu.machine.vector import F
from brew.ops.cpu.site import Site
from brew.ops.fused.masked_pool import MaskedMaxPool, MaskedMaxPoolGradient, MaskedMaxPoolWithIndex
from brew.ops.nn import pool
from brew.ops.nn.resize import PadImage


def _on_images(op: WindowOperator, x: Spec, *_: Spec) -> bool:
    return x.ndim == 4


def _pooling(op: WindowOperator, site: Site, x: Spec, backward: bool = False) -> Pooling:
    return Pooling(site, op.window_over(x), x.shape[0], op.expect_channels(x), backward)


@tunes("cpu", pool.MaxPool, pool.MaxPoolWithIndex, when=_on_images)
@tunes("cpu", MaskedMaxPool, MaskedMaxPoolWithIndex)
def _maximum(op: pool.MaxPool, site: Site) -> None:
    x, y, last = site.inputs[0], site.outputs[0], len(site.outputs) - 1
    layout = op.channels_last(x)
    mask = site.write(last) if isinstance(op, MaskedMaxPool) and op.wanted[last] else 0
    index = site.scratch(y.size) if op.first_only and op.wants(1) else 0
    source, width = site.read(0, layout), site.outputs[last].dtype.itemsize
    _pooling(op, site, x).maximum(source, site.write(0, layout), mask, width, op.first_only, index)
    if index:
        copy(site, y.shape, index, strides_of(y.shape, layout), site.write(1), strides_of(y.shape))


@tunes("cpu", MaskedMaxPoolGradient)
def _maximum_gradient(op: MaskedMaxPoolGradient, site: Site) -> None:
    layout, width = op.channels_last(site.inputs[0]), site.inputs[1].dtype.itemsize
    pooling = _pooling(op, site, site.outputs[0], backward=True)
    pooling.gather(site.read(0, layout), site.write(0, layout), site.read(1), width)


@tunes("cpu", pool.AveragePool, pool.AveragePoolGradient, when=_on_images)
def _average(op: pool.AveragePool | pool.AveragePoolGradient, site: Site) -> None:
    x, backward = site.inputs[0], isinstance(op, pool.AveragePoolGradient)
    layout, divisors = op.channels_last(x), op.divisors(op.window_over(x)).float().numpy()
    pooling = _pooling(op, site, x, backward)
    pooling.average(site.read(2 if backward else 0, layout), site.write(0, layout), divisors)


@tunes(
    "cpu", PadImage, when=lambda op, x: min(op.window_over(x).before + op.window_over(x).after) >= 0
)
def _pad(op: PadImage, site: Site) -> None:
    """The images go into the middle. Then, axis by axis, each slab of the border is a copy."""
    x, y, own = site.inputs[0], site.outputs[0], site.layout(0)
    window, layout, first = op.window_over(x), op.channels_last(y), 1 + (op.order == "NCHW")
    source, corner, strides = site.read(0, own), site.write(0, layout), strides_of(y.shape, layout)
    corner += F * sum(pad * strides[axis] for axis, pad in enumerate(window.before, first))
    copy(site, x.shape, source, strides_of(x.shape, own), corner, strides)
    filled = list(x.shape)
    for axis, picks in enumerate(op.sources(window.input), first):
        before, step, filled[axis] = window.before[axis - first], F * strides[axis], 1
        for at, pick in enumerate(picks.tolist(), -before):
            if 0 <= at < x.shape[axis]:
                continue
            if op.mode == "constant":
                border = site.table(np.array(op.value, np.float32)), [0] * y.ndim
            else:
                border = corner + pick * step, list(strides)
            copy(site, filled, *border, corner + at * step, strides)
        corner, filled[axis] = corner - before * step, y.shape[axis]
