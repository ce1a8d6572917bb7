"""Max and average pooling of images."""

from brew.ops.base.layout import strides_of
from brew.ops.base.spec import Spec
from brew.ops.base.tuning import tunes
from brew.ops.base.window import WindowOperator
from brew.ops.cpu.convolutions.pool import Pooling
from brew.ops.cpu.elementwise.copy import copy
from brew.ops.cpu.site import Site
from brew.ops.fused.masked_pool import MaskedMaxPool, MaskedMaxPoolGradient, MaskedMaxPoolWithIndex
from brew.ops.nn import pool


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
