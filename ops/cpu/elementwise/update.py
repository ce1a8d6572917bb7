"""Optimizer steps: one pass over memory each, in place."""

from typing import NamedTuple

from brew.ops.cpu.elementwise.copy import RUN
from brew.ops.cpu.machine.launch import inline, routine, task
from brew.ops.cpu.machine.vector import (
    LANES,
    F,
    floats,
    integers,
    load,
    octets,
    spread,
    square_root,
    store,
)
from brew.ops.cpu.site import Site

WEIGHTED_SUM, MOMENTUM, NESTEROV, ADAM, ADAGRAD, RMS_PROP = range(6)


class Step(NamedTuple):
    """The tensors all have one layout. An address of 0 leaves that part out."""

    kind: int
    param: int
    # The addresses of single numbers. A weighted sum scales `param` by `retained`.
    rate: int
    retained: int = 0
    iteration: int = 0
    first: int = 0
    second: int = 0
    # Where to store the step that was taken.
    taken: int = 0
    # What `first` and `second` keep of themselves.
    first_decay: float = 0.0
    second_decay: float = 0.0
    epsilon: float = 0.0
    # The gradient is first made `grad_weight * grad + param_weight * param`, by two addresses.
    grad_weight: int = 0
    param_weight: int = 0
    # The addresses of what the gradient is divided by before that, and of a byte that says to
    # leave all state as it is.
    loss_scale: int = 0
    overflow: int = 0


@inline
def rate_of(step: Step) -> float:
    """With Adam's bias correction, which costs as much as a short row."""
    rate = floats(step.rate)[0]
    if step.kind == ADAM:
        t = float(integers(step.iteration)[0] + 1)
        rate *= (1 - float(step.second_decay) ** t) ** 0.5 / (1 - float(step.first_decay) ** t)
    return rate


@inline
def step_at_rate(step: Step, rate: float, grads: int, taken: int, start: int, count: int) -> None:
    """Update the elements from `start` on. Their gradients are at `grads`, their steps `taken`."""
    kind, params, firsts, seconds = step.kind, step.param, step.first, step.second
    lr, keep_first, keep_second, epsilon = (
        spread(rate),
        spread(step.first_decay),
        spread(step.second_decay),
        spread(step.epsilon),
    )
    retained = spread(floats(step.retained)[0] if step.retained else 1)
    grad_weight = spread(floats(step.grad_weight)[0] if step.grad_weight else 1)
    decays = step.param_weight
    param_weight = spread(floats(decays)[0] if decays else 0)
    scaled, skipped = step.loss_scale, step.overflow != 0 and octets(step.overflow)[0] != 0
    loss_scale = spread(floats(scaled)[0] if scaled else 1)
    for i in range(0, count, LANES):
        at, n = (start + i) * F, count - i
        changed = 0 if skipped else n
        g, p = load(grads + i * F, n), load(params + at, n if params else 0)
        if scaled:
            g /= loss_scale
        if decays:
            g = g * grad_weight + p * param_weight
        if kind == WEIGHTED_SUM:
            p, change = p * retained, g * lr
            p += change
        elif kind <= NESTEROV:
            old = keep_first * load(firsts + at, n)
            change = old + lr * g
            store(firsts + at, changed, change)
            if kind == NESTEROV:
                change = (1 + keep_first) * change - old
            p -= change
        else:
            squares = load(seconds + at, n)
            if kind == RMS_PROP:
                squares += (1 - keep_second) * (g * g - squares)
            else:
                kept = keep_second * squares
                squares = kept + (g if kind == ADAGRAD else (1 - keep_second) * g) * g
            store(seconds + at, changed, squares)
            if kind == RMS_PROP:
                change = keep_first * load(firsts + at, n) + lr * g / square_root(epsilon + squares)
                store(firsts + at, changed, change)
            else:
                if kind == ADAM:
                    g = keep_first * load(firsts + at, n) + (1 - keep_first) * g
                    store(firsts + at, changed, g)
                change = lr * g / (square_root(squares) + epsilon)
            p += change
        if params:
            store(params + at, changed, p)
        if taken:
            store(taken + i * F, n, change)


@routine
def take_step(step: Step, grads: int, start: int, count: int) -> None:
    """Update the elements from `start` on, whose gradients are at `grads`."""
    taken = step.taken + start * F if step.taken else 0
    step_at_rate(step, rate_of(step), grads, taken, start, count)


class _Update(NamedTuple):
    step: Step
    grad: int
    size: int


@task
def _update(job: _Update, first: int, last: int, thread: int) -> None:
    take_step(
        job.step, job.grad + first * RUN * F, first * RUN, min(last * RUN, job.size) - first * RUN
    )


def update(site: Site, step: Step, grad: int, size: int) -> None:
    site.run(
        _update,
        _Update(step, grad, size),
        -(-size // RUN),
        cycles=RUN * (0.5 if step.kind <= NESTEROV else 1.5),
    )
