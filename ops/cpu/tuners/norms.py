"""Local response normalisation, and batch normalisation in training or folded."""

from typing import Any

from brew.ops.base.spec import Spec
from brew.ops.base.tuning import tunes
from brew.ops.cpu.elementwise import batch_norm, lrn
from brew.ops.cpu.elementwise.tail import Tail, apply_tail
from brew.ops.cpu.regions.epilogues import epilogue_of
from brew.ops.cpu.site import Site
from brew.ops.cpu.tuners.pointwise import clips, limits_of
from brew.ops.fused.layers import (
    ActivatedBatchNorm,
    BatchNormReluGradient,
    ChannelAffine,
    FoldAffine,
)
from brew.ops.nn.norm import LRN, LRNGradient, SpatialBN, SpatialBNGradient


def _response(op: LRN | LRNGradient, x: Spec) -> lrn.Norm:
    return lrn.Norm(op.expect_channels(x), op.size, op.alpha / op.size, op.beta, op.bias)


@tunes("cpu", LRN)
def _lrn(op: LRN, site: Site) -> None:
    layout = op.channels_last(site.inputs[0])
    x, scale = site.read(0, layout), site.write(1, layout) if op.wants(1) else 0
    lrn.forward(site, _response(op, site.inputs[0]), x, site.write(0, layout, over=[0]), scale)


@tunes("cpu", LRNGradient)
def _lrn_gradient(op: LRNGradient, site: Site) -> None:
    layout = op.channels_last(site.inputs[0])
    x, dy = site.read(0, layout), site.read(2, layout)
    dx = site.write(0, layout, over=[2] * (dy != x))
    lrn.backward(site, _response(op, site.inputs[0]), x, dy, dx)


def _trains(op: SpatialBN | SpatialBNGradient, x: Spec, *_: Spec | None) -> bool:
    return clips(op) and not (op.is_test or op.pools_batches) and x.size > op.expect_channels(x)


def _norm(
    op: SpatialBN | SpatialBNGradient, site: Site, mean: int, inv_std: int, coefficients: int
) -> batch_norm.Norm:
    x = site.inputs[0]
    channels, address = op.expect_channels(x), site.read(0, op.channels_last(x))
    return batch_norm.Norm(
        x.size // channels, channels, address, site.read(1), mean, inv_std, coefficients
    )


@tunes("cpu", SpatialBN, ActivatedBatchNorm, when=_trains)
def _batch_norm(op: SpatialBN, site: Site) -> None:
    layout = op.channels_last(site.inputs[0])
    if isinstance(op, ActivatedBatchNorm):
        z, coefficients = site.read(5, layout), site.write(5)
    else:
        z, coefficients = 0, site.scratch(2 * site.inputs[1].size)
    norm, bias = _norm(op, site, site.write(3), site.write(4), coefficients), site.read(2)
    running = batch_norm.Running(site.update(3, 1), site.update(4, 2), op.momentum, op.epsilon)
    y = site.write(0, layout, over=[0] + [5] * bool(z))
    tail = Tail(y, residual=z, epilogue=epilogue_of(site, 0, norm.channels), **limits_of(op))
    batch_norm.forward(site, norm, bias, running, tail)


@tunes("cpu", SpatialBNGradient, when=_trains)
@tunes("cpu", BatchNormReluGradient)
def _batch_norm_gradient(op: SpatialBNGradient, site: Site) -> None:
    layout = op.channels_last(site.inputs[0])
    coefficients = site.read(5) if isinstance(op, BatchNormReluGradient) else 0
    norm, dy = _norm(op, site, site.read(3), site.read(4), coefficients), site.read(2, layout)
    dx = site.write(0, layout, over=[2, 0])
    batch_norm.backward(site, norm, dy, dx, site.write(1), site.write(2))


@tunes("cpu", FoldAffine)
def _fold_affine(op: FoldAffine, site: Site) -> None:
    addresses: list[Any] = [*map(site.read, range(6)), site.write(0), site.write(1)]
    job = batch_norm.Folding._make([*addresses, op.epsilon])
    site.run(batch_norm.fold, job, site.outputs[0].size)


@tunes("cpu", ChannelAffine, when=clips)
def _channel_affine(op: ChannelAffine, site: Site) -> None:
    spec = site.inputs[0]
    layout = op.channels_last(spec)
    x, term, z, factor = site.read(0, layout), site.read(1), site.read(2, layout), site.read(3)
    y, channels = site.write(0, layout, over=[0, 2]), op.expect_channels(spec)
    tail = Tail(y, factor, term, z, epilogue=epilogue_of(site, 0, channels), **limits_of(op))
    apply_tail(site, x, spec.size, tail, channels)
