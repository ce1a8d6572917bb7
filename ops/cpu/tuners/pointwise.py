"""Activations, sums and dropout."""

import torch

from brew.ops.base.operator import Operator
from brew.ops.base.spec import holds_floats
from brew.ops.base.tuning import tunes
from brew.ops.cpu.elementwise import dropout, sums, tail
from brew.ops.cpu.elementwise.tail import Activation
from brew.ops.cpu.site import Site
from brew.ops.fused.layers import ActivatedSum
from brew.ops.math import activations as acts
from brew.ops.math import reduce
from brew.ops.math.arithmetic import Add, AddGradient, Sum, SumRelu
from brew.ops.math.functions import Clip, ClipGradient
from brew.ops.math.relu_variants import HardSigmoid
from brew.ops.nn.dropout import Dropout, DropoutGrad
from brew.ops.nn.with_activation import ACTIVATIONS, Activated

_KINDS = {
    "Relu": tail.RELU,
    "Tanh": tail.TANH,
    "Sigmoid": tail.SIGMOID,
    "LeakyRelu": tail.LEAKY_RELU,
    "Clip": tail.CLIP,
    "HardSigmoid": tail.HARD_SIGMOID,
}


def activation_of(op: Operator) -> Activation:
    """The one that an operator ends in, if any."""
    if isinstance(op, Activated) and op.activation:
        return Activation(_KINDS[op.activation], *op.activation_params)
    return Activation()


def _as_activation(op: Operator) -> Activation:
    name = type(op).__name__.removesuffix("Gradient")
    return Activation(_KINDS[name], *(getattr(op, argument) for argument in ACTIVATIONS[name]))


@tunes("cpu", acts.Relu, acts.Tanh, acts.Sigmoid, acts.LeakyRelu, Clip, HardSigmoid)
def _activation(op: Operator, site: Site) -> None:
    tail.activate(site, _as_activation(op))


@tunes("cpu", acts.ReluGradient, acts.TanhGradient, acts.SigmoidGradient)
@tunes("cpu", acts.LeakyReluGradient, ClipGradient)
def _activation_gradient(op: Operator, site: Site) -> None:
    tail.differentiate_activation(site, _as_activation(op))


@tunes("cpu", Add, when=lambda op, a, b: holds_floats(a) and a == b)
@tunes("cpu", Sum, ActivatedSum, when=lambda op, x, *_: holds_floats(x))
def _sum(op: Operator, site: Site) -> None:
    tail.add(site, activation_of(op))


@tunes("cpu", SumRelu)
def _sum_relu(op: SumRelu, site: Site) -> None:
    tail.add(site, Activation(tail.RELU))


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
