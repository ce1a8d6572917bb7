"""Activations, sums, integers and dropout."""

from typing import Any

import torch

from brew.ops.base.operator import Operator
from brew.ops.base.spec import Spec, holds_floats
from brew.ops.base.tuning import tunes
from brew.ops.cpu.elementwise import dropout, integers, sums
from brew.ops.cpu.elementwise.rectifying import rectify_gradient
from brew.ops.cpu.elementwise.tail import Tail, apply_tail
from brew.ops.cpu.site import Site
from brew.ops.fused.layers import ActivatedSum
from brew.ops.math import reduce
from brew.ops.math.activations import Relu, ReluGradient
from brew.ops.math.arithmetic import Add, AddGradient, Sum, SumRelu
from brew.ops.math.cast import Cast
from brew.ops.math.functions import Clip
from brew.ops.math.logic import Comparison
from brew.ops.nn.dropout import Dropout, DropoutGrad
from brew.ops.nn.with_activation import Activated


def clips(op: Operator, *_: Spec | None) -> bool:
    """Whether a `Tail` can do the activation that it ends in, if any. Regions do the others."""
    return not isinstance(op, Activated) or op.activation in (None, "Relu", "Clip")


def limits_of(op: Operator) -> dict[str, Any]:
    """Those of its `Tail`."""
    if isinstance(op, Clip):
        return {"floor": op.min, "ceiling": op.max}
    if isinstance(op, Activated) and op.activation == "Clip":
        return dict(zip(("floor", "ceiling"), op.activation_params, strict=True))
    is_relu = isinstance(op, Relu | SumRelu) or (isinstance(op, Activated) and op.activation)
    return {"floor": 0.0} if is_relu else {}


@tunes("cpu", ReluGradient)
def _relu_gradient(op: Operator, site: Site) -> None:
    layout = site.layout(0)
    y, dy = site.read(0, layout), site.read(1, layout)
    rectify_gradient(site, y, dy, site.write(0, layout, over=[1, 0]), site.inputs[0].size)


@tunes("cpu", Add, when=lambda op, a, b: holds_floats(a) and a == b)
@tunes("cpu", Sum, ActivatedSum, when=lambda op, x, *_: holds_floats(x) and clips(op))
@tunes("cpu", SumRelu, Relu, Clip)
def _clipped_sum(op: Operator, site: Site) -> None:
    layout, count = site.layout(0), len(site.inputs)
    total, *terms = (site.read(i, layout) for i in range(count))
    # A term that comes again later must not be written over.
    free = [i for i, x in enumerate([total, *terms][:2]) if x not in terms[1:]]
    y = site.write(0, layout, over=free)
    for i, term in enumerate(terms or [0], 2):
        limits = limits_of(op) if i >= count else {}
        apply_tail(site, total, site.inputs[0].size, Tail(y, residual=term, **limits))
        total = y


@tunes("cpu", AddGradient, when=lambda op, dy, a, b: dy == a == b)
def _add_gradient(op: AddGradient, site: Site) -> None:
    for output in filter(op.wants, range(2)):
        site.view(0, output, site.layout(0), site.layout(0))


@tunes("cpu", reduce.SumElements, reduce.AveragedLoss, when=lambda op, x: holds_floats(x))
def _total(op: reduce.SumElements, site: Site) -> None:
    size, x = site.inputs[0].size, site.read(0, site.layout(0))
    site.run(sums.total, sums.Total(x, site.write(0), size, 1 / size if op.average else 1))


@tunes("cpu", reduce.SumElementsGradient, reduce.AveragedLossGradient)
def _total_gradient(op: reduce.SumElementsGradient, site: Site) -> None:
    size, dy, dx = site.inputs[0].size, site.read(1), site.write(0, site.layout(0))
    site.run(sums.total_gradient, sums.Total(dy, dx, size, 1 / size if op.average else 1))


def _holds_integers(x: Spec) -> bool:
    return x.dtype in (torch.int32, torch.int64) and not x.opaque


@tunes("cpu", Cast, when=lambda op, x: _holds_integers(x) and _holds_integers(op.infer(x)))
def _cast_integers(op: Cast, site: Site) -> None:
    x, layout = site.inputs[0], site.layout(0)
    if x.dtype == site.outputs[0].dtype:
        site.view(0, 0, layout, layout)
    else:
        job = integers.Recast(site.read(0, layout), site.write(0, layout), x.dtype.itemsize)
        site.run(integers.recast, job, x.size, cycles=0.5)


def _are_integers_in_step(op: Comparison, a: Spec, b: Spec) -> bool:
    return (
        _holds_integers(a) and a.dtype == b.dtype and (a.shape == b.shape or 1 in (a.size, b.size))
    )


@tunes("cpu", Comparison, when=_are_integers_in_step)
def _compare_integers(op: Comparison, site: Site) -> None:
    (a, b), outcomes = site.inputs, integers.OUTCOMES[op.definition.type]
    addresses = site.read(0), site.read(1), site.write(0)
    job = integers.Compared(*addresses, a.dtype.itemsize, a.size > 1, b.size > 1, outcomes)
    site.run(integers.compare, job, site.outputs[0].size, cycles=2)


@tunes("cpu", Dropout)
def _dropout(op: Dropout, site: Site) -> None:
    spec = site.inputs[0]
    if op.is_test:
        site.view(0, 0, site.layout(0), site.layout(0))
        if op.wants(1):
            site.constant(1, torch.ones(spec.shape, dtype=torch.bool))
        return
    x, mask = site.read(0), site.write(1) if op.wants(1) else site.scratch(spec.size // 4 + 1)
    y, key = site.write(0, over=[0]), site.each_run(op.random_key)
    job = dropout.Dropout(x, y, mask, op._scale, key, op._threshold)
    site.run(dropout.dropout, job, spec.size, cycles=2)


@tunes("cpu", DropoutGrad, when=lambda op, *_: not op.is_test)
def _dropout_gradient(op: DropoutGrad, site: Site) -> None:
    dy, mask = site.read(0), site.read(1)
    job = dropout.Dropout(dy, site.write(0, over=[0]), mask, op._scale)
    site.run(dropout.dropout, job, site.inputs[0].size, cycles=0.5)
