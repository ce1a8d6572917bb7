"""Optimizers' steps, with their counter and their learning rate."""

from collections.abc import Sequence

import numpy as np
import torch

from brew.ops.base.layout import Layout
from brew.ops.base.spec import Spec
from brew.ops.base.stepping import Stepping
from brew.ops.base.tuning import tuner_of, tunes
from brew.ops.cpu.elementwise import counting, update
from brew.ops.cpu.elementwise.update import Step
from brew.ops.cpu.products import dense
from brew.ops.cpu.site import Site
from brew.ops.fused.step import FusedStep
from brew.ops.math.arithmetic import WeightedSum
from brew.ops.training.schedule import Iter, LearningRate
from brew.ops.training.update import Adagrad, Adam, MomentumSGDUpdate, RmsProp

# With a larger batch the product outweighs the passes over memory, and is best done by itself.
_MOST_ROWS = 128
# The inputs and outputs that a step leaves as they were after an overflow.
_STATE = {
    WeightedSum: {(0, 0)},
    MomentumSGDUpdate: {(1, 1), (3, 2)},
    Adam: {(0, 0), (1, 1), (2, 2)},
    Adagrad: {(0, 0), (1, 1)},
}


def _placed(op: Stepping, site: Site, layout: Layout, spare: Sequence[int]) -> Step:
    """Place every output. Those that are new may go over the inputs `spare`."""

    def state(input: int, output: int) -> int:
        return site.update(input, output, layout)

    match op:
        case WeightedSum():
            return Step(update.WEIGHTED_SUM, state(0, 0), site.read(3), site.read(1))
        case MomentumSGDUpdate():
            rate, moment, param = site.read(2), state(1, 1), state(3, 2)
            taken = site.write(0, layout, over=spare) if op.wants(0) else 0
            kind = update.NESTEROV if op.nesterov else update.MOMENTUM
            return Step(kind, param, rate, first=moment, taken=taken, first_decay=op.momentum)
        case Adam():
            param, first, second = (state(i, i) for i in range(3))
            step = Step(update.ADAM, param, site.read(4), 0, site.read(5), first, second)
            return step._replace(first_decay=op.beta1, second_decay=op.beta2, epsilon=op.epsilon)
        case Adagrad():
            param, squares = state(0, 0), state(1, 1)
            decay = site.table(np.array(op.weight_decay, np.float32)) if op.weight_decay else 0
            step = Step(update.ADAGRAD, param, site.read(3), param_weight=decay, second=squares)
            return step._replace(second_decay=op.decay, epsilon=op.epsilon)
    assert isinstance(op, RmsProp)
    rate, squares, moment = site.read(3), state(1, 1), state(2, 2)
    taken = site.write(0, layout, over=spare)
    step = Step(update.RMS_PROP, 0, rate, first=moment, second=squares, taken=taken)
    return step._replace(first_decay=op.momentum, second_decay=op.decay, epsilon=op.epsilon)


@tunes("cpu", WeightedSum, when=lambda op, *inputs: len(inputs) == 4)
@tunes("cpu", Adam, when=lambda op, *inputs: not op.wants(3) and inputs[5].dtype == torch.int64)
@tunes("cpu", Adagrad, when=lambda op, *_: op.output_count == 2)
@tunes("cpu", MomentumSGDUpdate, RmsProp)
def _step(op: Stepping, site: Site) -> None:
    layout = site.layout(op.param_input)
    grad = site.read(op.grad_input, layout)
    step = _placed(op, site, layout, [op.grad_input])
    update.update(site, step, grad, site.inputs[op.param_input].size)


def _fuses(op: FusedStep, *specs: Spec) -> bool:
    (own, extras), step = op.parts(specs), op.inner
    return (
        tuner_of("cpu", step, own) is _step
        and (
            "overflow" not in extras
            or set(zip(op.unchanged, op.guarded, strict=True)) == _STATE.get(type(step))
        )
        and not (isinstance(step, RmsProp) or (isinstance(step, Adagrad) and step.weight_decay))
        and ("features" not in extras or op.product(specs).batch <= _MOST_ROWS)
    )


@tunes("cpu", FusedStep, when=_fuses)
def _fused_step(op: FusedStep, site: Site) -> None:
    inner, multiplies = op.inner, "features" in op.extras
    layout = None if multiplies else site.layout(inner.param_input)
    grad = site.read(inner.grad_input, layout)
    extras = {name: site.read(at) for name, at in op.parts(range(len(site.inputs)))[1].items()}
    step = _placed(inner, site, layout, [] if multiplies else [inner.grad_input])
    if "decay" in extras:
        step = step._replace(grad_weight=extras["grad_weight"], param_weight=extras["decay"])
    step = step._replace(loss_scale=extras.get("loss_scale", 0), overflow=extras.get("overflow", 0))
    if multiplies:
        dense.descend(site, op.product(site.inputs), extras["features"], grad, step)
    else:
        update.update(site, step, grad, site.inputs[inner.param_input].size)


@tunes("cpu", Iter)
def _iter(op: Iter, site: Site) -> None:
    counting.count(site, 1)


@tunes("cpu", LearningRate, when=lambda op, _: op.policy == "fixed")
def _fixed_rate(op: LearningRate, site: Site) -> None:
    site.constant(0, op.run(torch.zeros(())).float())
