"""Operators that move elements or hold them, many of which cost a plan nothing."""

from collections.abc import Sequence

import torch

from brew.ops.base.layout import Layout, reshaped_layout, strides_of
from brew.ops.base.operator import Kernel, Operator
from brew.ops.base.spec import Shape, Spec
from brew.ops.base.tuning import tunes
from brew.ops.cpu.elementwise.copy import clear, copy
from brew.ops.cpu.machine.vector import F
from brew.ops.cpu.site import Site, holds_words
from brew.ops.fused.layers import Constant
from brew.ops.math import cast
from brew.ops.math.alias import Alias
from brew.ops.standard import checks, shapes
from brew.ops.tensor import reshape
from brew.ops.tensor.concat import Concat, Slice, SliceGradient, Split
from brew.ops.tensor.indexing import ScatterAssign


def _of_words(op: Operator, x: Spec, *_: Spec | None) -> bool:
    return holds_words(x)


@tunes("cpu", Constant)
def _constant(op: Constant, site: Site) -> None:
    for output in filter(op.wants, range(op.output_count)):
        site.constant(output, op.results[output])


@tunes("cpu", cast.Copy, cast.CopyOnDeviceLike, cast.EnsureCPUOutput, when=_of_words)
@tunes("cpu", Alias, cast.AliasWithName, when=_of_words)
@tunes("cpu", checks.ExpectShape, checks.ExpectTrue, when=_of_words)
@tunes("cpu", cast.NegateGradient, cast.StopGradient, when=_of_words)
def _identity(op: Operator, site: Site) -> None:
    site.view(0, 0, site.layout(0), site.layout(0))


@tunes("cpu", reshape.Reshape, reshape.ResizeLike, reshape.Flatten, when=_of_words)
@tunes("cpu", reshape.FlattenToVec, reshape.ExpandDims, reshape.Squeeze, when=_of_words)
@tunes("cpu", reshape.PrependDim, reshape.MergeDim, when=_of_words)
@tunes("cpu", shapes.ONNXReshape, shapes.ONNXSqueeze, shapes.ONNXUnsqueeze, when=_of_words)
def _reshape(op: Operator, site: Site) -> None:
    old = site.layout(0)
    new = reshaped_layout(site.inputs[0].shape, old, site.outputs[0].shape)
    site.view(0, 0, old if new else None, new)
    if op.wants(1):
        site.constant(1, reshape.sizes_tensor(site.inputs[0].shape, site.outputs[1].dtype))


@tunes("cpu", reshape.Transpose, reshape.NCHW2NHWC, reshape.NHWC2NCHW, when=_of_words)
def _permute(op: reshape.Transpose | reshape.NCHW2NHWC | reshape.NHWC2NCHW, site: Site) -> None:
    old, ndim = site.layout(0), site.inputs[0].ndim
    site.view(0, 0, old, tuple(map(op.permutation(ndim).index, old or range(ndim))))


@tunes("cpu", Concat, when=lambda op, *_: not op.add_axis)
def _concat(op: Concat, site: Site) -> None:
    if not holds_words(y := site.outputs[0]):
        return
    axis, layout = y.axis(op.along(y.ndim)), site.layout(0)
    target, strides = site.write(0, layout), strides_of(y.shape, layout)
    for at, part in enumerate(site.inputs):
        own = site.layout(at)
        copy(site, part.shape, site.read(at, own), strides_of(part.shape, own), target, strides)
        target += part.shape[axis] * strides[axis] * F
    if op.wants(1):
        site.constant(1, reshape.sizes_tensor(site.outputs[1].integers(), torch.int32))


@tunes("cpu", Split, when=lambda op, x, _: holds_words(x) and not op.add_axis)
def _split(op: Split, site: Site) -> None:
    x, layout = site.inputs[0], site.layout(0)
    axis = x.axis(op.along(x.ndim))
    source, strides = site.read(0, layout), strides_of(x.shape, layout)
    for at, part in enumerate(site.outputs):
        if op.wanted[at]:
            target = site.write(at, layout)
            copy(site, part.shape, source, strides, target, strides_of(part.shape, layout))
        source += part.shape[axis] * strides[axis] * F


def _bounds_are_fixed(
    op: Operator, x: Spec, starts: Spec | None, ends: Spec | None, *_: Spec
) -> bool:
    return holds_words(x) and starts is None and ends is None


def _part(
    op: Operator, x: Spec, bounds: Sequence[Spec | None], layout: Layout
) -> tuple[int, Shape]:
    """The bytes to a slice's first element, and its strides."""
    if isinstance(op, Slice | SliceGradient):
        cuts = [*op.slices(x, None, None), *[slice(None)] * x.ndim]
        ranges = [range(size)[cut] for size, cut in zip(x.shape, cuts, strict=False)]
    else:
        assert isinstance(op, shapes.ONNXSlice | shapes.ONNXSliceGradient)
        ranges = op.ranges(x, *(None if each is None or each.opaque else each for each in bounds))
    pairs = list(zip(ranges, strides_of(x.shape, layout), strict=True))
    strides = tuple(stride * (taken.step if len(taken) > 1 else 1) for taken, stride in pairs)
    return F * sum(taken.start * stride for taken, stride in pairs), strides


@tunes("cpu", Slice, when=_bounds_are_fixed)
@tunes("cpu", shapes.ONNXSlice, when=_of_words)
def _slice(op: Operator, site: Site) -> None:
    shape, layout = site.outputs[0].shape, site.layout(0)
    corner, strides = _part(op, site.inputs[0], site.inputs[1:], layout)
    source, target = site.read(0, layout) + corner, site.write(0, layout)
    copy(site, shape, source, strides, target, strides_of(shape, layout))


@tunes(
    "cpu",
    SliceGradient,
    when=lambda op, *specs: _bounds_are_fixed(op, *specs) and specs[0].dtype == specs[3].dtype,
)
@tunes("cpu", shapes.ONNXSliceGradient, when=_of_words)
def _slice_gradient(op: Operator, site: Site) -> None:
    at, x = 3 if isinstance(op, SliceGradient) else 0, site.outputs[0]
    shape, layout = site.inputs[at].shape, site.layout(at)
    corner, strides = _part(op, x, site.inputs[2:], layout)
    # The copy cannot write backwards.
    if min(strides, default=1) < 1:
        return
    dy, dx = site.read(at, layout), site.write(0, layout)
    clear(site, dx, x.size)
    copy(site, shape, dy, strides_of(shape, layout), dx + corner, strides)


@tunes("cpu", ScatterAssign, when=lambda op, x, *_: not x.opaque)
def _scatter_assign(op: ScatterAssign, site: Site) -> Kernel | None:
    return op.assign if site.in_place(0, 0) else None
