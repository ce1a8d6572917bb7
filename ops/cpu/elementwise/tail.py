"""What follows a product, while its result is still in the cache: scale, shift, add, activate."""

from typing import NamedTuple

from brew.ops.cpu.elementwise.copy import RUN
from brew.ops.cpu.machine.launch import inline, routine, task
from brew.ops.cpu.machine.vector import (
    LANES,
    F,
    Vector,
    if_at_most,
    if_less,
    load,
    multiply_add,
    spread,
    store,
)
from brew.ops.cpu.machine.vector_functions import clipped, sigmoid, tanh
from brew.ops.cpu.site import Site

NONE, RELU, CLIP, LEAKY_RELU, HARD_SIGMOID, SIGMOID, TANH = range(7)
INFINITY = float("inf")


class Activation(NamedTuple):
    kind: int = NONE
    alpha: float = 0.0
    beta: float = 0.0


class Tail(NamedTuple):
    """`y = activation(x * scale + shift + residual)`. An address of 0 leaves its term out."""

    y: int
    # One value for each channel. A scale needs a shift.
    scale: int = 0
    shift: int = 0
    # Laid out like `y`.
    residual: int = 0
    activation: Activation = Activation()

    def moved(self, channels: int) -> "Tail":
        """The same from a later channel on."""
        y, scale, shift, residual = (address and address + channels * F for address in self[:4])
        return Tail(y, scale, shift, residual, self.activation)


@routine
def _activate(activation: Activation, y: int, count: int) -> None:
    kind, alpha, beta = activation.kind, spread(activation.alpha), spread(activation.beta)
    for j in range(0, count, LANES):
        v = load(y + j * F, count - j)
        if kind == CLIP:
            v = clipped(v, alpha, beta)
        elif kind == LEAKY_RELU:
            v = if_less(v, 0, v * alpha, v)
        elif kind == HARD_SIGMOID:
            v = clipped(v * alpha + beta, spread(0), spread(1))
        else:
            v = sigmoid(v) if kind == SIGMOID else tanh(v)
        store(y + j * F, count - j, v)


@routine
def finish(
    tail: Tail, rows: int, count: int, x: int, x_row: int, at: int, y_row: int, channel: int
) -> None:
    """Apply the tail to rows of `count` channels from `channel` on. They go to byte `at` of `y`."""
    y, scale, shift, residual, kind = (
        tail.y,
        tail.scale,
        tail.shift,
        tail.residual,
        tail.activation.kind,
    )
    floor = spread(0) if kind == RELU else spread(-INFINITY)
    whole = count // LANES * LANES
    for i in range(rows):
        old, new = x + i * x_row * F, at + i * y_row * F
        for j in range(0, whole, LANES):
            _finish_vector(
                y, scale, shift, residual, floor, old + j * F, new + j * F, (channel + j) * F, LANES
            )
        if whole < count:
            j = whole
            _finish_vector(
                y,
                scale,
                shift,
                residual,
                floor,
                old + j * F,
                new + j * F,
                (channel + j) * F,
                count - j,
            )
        if kind > RELU:
            _activate(tail.activation, y + new, count)


@inline
def _finish_vector(
    y: int,
    scale: int,
    shift: int,
    residual: int,
    floor: Vector,
    x: int,
    at: int,
    channel: int,
    n: int,
) -> None:
    v = load(x, n)
    if scale:
        v = multiply_add(v, load(scale + channel, n), load(shift + channel, n))
    elif shift:
        v += load(shift + channel, n)
    if residual:
        v += load(residual + at, n)
    store(y + at, n, if_less(v, floor, floor, v))


class _Rows(NamedTuple):
    x: int
    size: int
    width: int
    tail: Tail


@task
def _finish_rows(job: _Rows, first: int, last: int, thread: int) -> None:
    for row in range(first, last):
        at = row * job.width
        finish(job.tail, 1, min(job.width, job.size - at), job.x + at * F, 0, at * F, 0, 0)


def apply_tail(site: Site, x: int, size: int, tail: Tail, channels: int = RUN) -> None:
    """A tail by itself, over a whole tensor whose channels come last."""
    cycles = channels * (2 if tail.activation.kind >= SIGMOID else 0.4)
    site.run(_finish_rows, _Rows(x, size, channels, tail), -(-size // channels), cycles=cycles)


class _Gradient(NamedTuple):
    y: int
    dy: int
    dx: int
    size: int
    activation: Activation


@task
def _activation_gradient(job: _Gradient, first: int, last: int, thread: int) -> None:
    kind, alpha, beta = (
        job.activation.kind,
        spread(job.activation.alpha),
        spread(job.activation.beta),
    )
    outputs, grads, dx, stop = job.y, job.dy, job.dx, min(last * RUN, job.size)
    for i in range(first * RUN, stop, LANES):
        y, dy = load(outputs + i * F, stop - i), load(grads + i * F, stop - i)
        if kind == RELU:
            dy = if_at_most(y, 0, 0, dy)
        elif kind == CLIP:
            dy *= if_less(alpha, y, if_less(y, beta, 1, 0), 0)
        elif kind == LEAKY_RELU:
            dy = if_at_most(0, y, dy, dy * alpha)
        else:
            dy *= y * (1 - y) if kind == SIGMOID else 1 - y * y
        store(dx + i * F, stop - i, dy)


def activate(site: Site, activation: Activation) -> None:
    """The kernel of an operator `X -> Y`."""
    layout = site.layout(0)
    x = site.read(0, layout)
    apply_tail(
        site, x, site.inputs[0].size, Tail(site.write(0, layout, over=[0]), activation=activation)
    )


def differentiate_activation(site: Site, activation: Activation) -> None:
    """The kernel of an operator `Y dY -> dX`."""
    layout, size = site.layout(0), site.inputs[0].size
    y, dy = site.read(0, layout), site.read(1, layout)
    job = _Gradient(y, dy, site.write(0, layout, over=[1, 0]), size, activation)
    site.run(_activation_gradient, job, -(-size // RUN), cycles=RUN / 2)


def add(site: Site, activation: Activation = Activation()) -> None:  # noqa: B008
    """The kernel of a sum of inputs of one shape."""
    layout, count = site.layout(0), len(site.inputs)
    total, *terms = (site.read(i, layout) for i in range(count))
    # A term that comes again later must not be written over.
    y = site.write(
        0, layout, over=[i for i, x in enumerate([total, *terms][:2]) if x not in terms[1:]]
    )
    for i, term in enumerate(terms or [0], 2):
        last = activation if i >= count else Activation()
        apply_tail(site, total, site.inputs[0].size, Tail(y, residual=term, activation=last))
        total = y
