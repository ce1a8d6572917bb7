"""One LSTM layer over a whole sequence, on contiguous tensors `[time, batch, ...]` by address.

Each thread owns a range of the units, so its part of the weights stays in its own cache.
"""

from brew.ops.cpu.gemm import DEPTH, panel_product
from brew.ops.cpu.launch import inline, kernel, prange, routine, signed
from brew.ops.cpu.tile import COLUMNS, pack
from brew.ops.cpu.vector import (
    LANES,
    F,
    Vector,
    at_least,
    at_most,
    integers,
    load,
    spread,
    store,
    two_to_low_bits,
)

# Adding this rounds to a whole number, which then sits in the low bits of the mantissa.
ROUNDER = 1.5 * 2**23
LOG2_E, LN2_HIGH, LN2_LOW = 1.442695041, 0.693359375, -2.12194440e-4


def share_of_units(units: int, threads: int) -> int:
    return -(-units // (threads * LANES)) * LANES


@inline
def _exp_parts(x: Vector) -> tuple[Vector, Vector]:
    """`2**n` and `exp(r) - 1`, where `x = n * log(2) + r`, by a Taylor series for the small `r`."""
    x = at_least(at_most(x, 80), -80)
    shifted = x * LOG2_E + ROUNDER
    n = shifted - ROUNDER
    r = x - n * LN2_HIGH - n * LN2_LOW
    tail = 1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720)))
    return two_to_low_bits(shifted), r + r * r * (0.5 + r * tail)


@inline
def _sigmoid(x: Vector) -> Vector:
    power, rest = _exp_parts(0 - x)
    return 1 / (power * rest + (power + 1))


@inline
def _tanh(x: Vector) -> Vector:
    power, rest = _exp_parts(2 * x)
    # Kept apart from the 1, so that small values keep their precision.
    exp_minus_one = power * rest + (power - 1)
    return exp_minus_one / (exp_minus_one + 2)


@routine
def _add_product(
    rows: int,
    count: int,
    depth: int,
    a: int,
    c: int,
    c_row: int,
    weight: int,
    step: int,
    column: int,
    packed: int,
    is_packed: int,
) -> None:
    """`c += a @ weight`, over `count` columns. The first time, they are packed for the rest."""
    for j in range(0, count, COLUMNS):
        columns, panel, out = min(COLUMNS, count - j), packed + j * depth * F, c + j * F
        width = -(-columns // LANES) * LANES
        if not is_packed:
            pack(weight + j * column * F, depth, columns, step, column, panel, width)
        for k in range(0, depth, DEPTH):
            panel_product(
                rows,
                columns,
                min(DEPTH, depth - k),
                a + k * F,
                depth,
                1,
                panel + k * width * F,
                width,
                out,
                c_row,
                out,
                c_row,
            )


@routine
def _activate(
    count: int,
    gates: int,
    gate: int,
    h: int,
    c: int,
    squashed: int,
    step: int,
    running: int,
    drop_states: int,
) -> None:
    """One sequence's step. `gate` and `step` are the bytes to the next gate and the next state."""
    for u in range(0, count, LANES):
        n, at = count - u, u * F
        if running:
            i, f = _sigmoid(load(gates + at, n)), _sigmoid(load(gates + gate + at, n))
            o, g = _sigmoid(load(gates + 2 * gate + at, n)), _tanh(load(gates + 3 * gate + at, n))
            store(gates + at, n, i)
            store(gates + gate + at, n, f)
            store(gates + 2 * gate + at, n, o)
            store(gates + 3 * gate + at, n, g)
            cell = f * load(c + at, n) + i * g
            tanh_c = _tanh(cell)
            store(squashed + at, n, tanh_c)
            hidden = o * tanh_c
        elif drop_states:
            hidden = cell = spread(0)
        else:
            hidden, cell = load(h + at, n), load(c + at, n)
        store(h + step + at, n, hidden)
        store(c + step + at, n, cell)


@kernel
def forward(
    steps: int,
    batch: int,
    units: int,
    share: int,
    weight: int,
    packed: int,
    gates: int,
    h: int,
    c: int,
    squashed: int,
    lengths: int,
    drop_states: int,
) -> None:
    """From the inputs' part of `gates` and the first states, fill in the rest.

    `gates` is left activated, and `squashed` is the tanh of each new cell state.
    """
    gate, step = units * F, batch * units * F
    for t in range(steps):
        for task in prange(-(-units // share)):
            first = signed(task) * share
            count, now = min(share, units - first), gates + 4 * t * step + first * F
            for g in range(4):
                own, panels = (
                    weight + (g * units + first) * gate,
                    packed + (4 * first + g * share) * gate,
                )
                _add_product(
                    batch,
                    count,
                    units,
                    h + t * step,
                    now + g * gate,
                    4 * units,
                    own,
                    1,
                    units,
                    panels,
                    t,
                )
            for n in range(batch):
                at, running = t * step + n * gate + first * F, signed(t < integers(lengths)[n])
                _activate(
                    count,
                    now + 4 * n * gate,
                    gate,
                    h + at,
                    c + at,
                    squashed + at,
                    step,
                    running,
                    drop_states,
                )


@routine
def _differentiate(
    count: int,
    gates: int,
    dgates: int,
    gate: int,
    c: int,
    squashed: int,
    dh: int,
    dc: int,
    step: int,
    running: int,
    drop_states: int,
) -> None:
    for u in range(0, count, LANES):
        n, at = count - u, u * F
        dh_next, dc_next = load(dh + step + at, n), load(dc + step + at, n)
        if running:
            i, f = load(gates + at, n), load(gates + gate + at, n)
            o, g = load(gates + 2 * gate + at, n), load(gates + 3 * gate + at, n)
            tanh_c = load(squashed + at, n)
            total = dc_next + dh_next * o * (1 - tanh_c * tanh_c)
            store(dgates + at, n, total * g * i * (1 - i))
            store(dgates + gate + at, n, total * load(c + at, n) * f * (1 - f))
            store(dgates + 2 * gate + at, n, dh_next * tanh_c * o * (1 - o))
            store(dgates + 3 * gate + at, n, total * i * (1 - g * g))
            store(dc + at, n, load(dc + at, n) + total * f)
            continue
        for which in range(4):
            store(dgates + which * gate + at, n, 0)
        if not drop_states:
            store(dh + at, n, load(dh + at, n) + dh_next)
            store(dc + at, n, load(dc + at, n) + dc_next)


@kernel
def backward(
    steps: int,
    batch: int,
    units: int,
    share: int,
    weight: int,
    packed: int,
    gates: int,
    c: int,
    squashed: int,
    dgates: int,
    dh: int,
    dc: int,
    lengths: int,
    drop_states: int,
) -> None:
    """Fill in `dgates`, and add what flows back through time into `dh` and `dc`."""
    gate, step = units * F, batch * units * F
    # A step's product needs the gates of all threads, so it opens the next round.
    for t in range(steps - 1, -2, -1):
        for task in prange(-(-units // share)):
            first = signed(task) * share
            count, later = min(share, units - first), (t + 1) * step
            if t + 1 < steps:
                _add_product(
                    batch,
                    count,
                    4 * units,
                    dgates + 4 * later,
                    dh + later + first * F,
                    units,
                    weight + first * F,
                    units,
                    1,
                    packed + 4 * first * gate,
                    steps - 2 - t,
                )
            for n in range(batch if t >= 0 else 0):
                row, running = t * step + n * gate, signed(t < integers(lengths)[n])
                at, wide = row + first * F, 4 * row + first * F
                _differentiate(
                    count,
                    gates + wide,
                    dgates + wide,
                    gate,
                    c + at,
                    squashed + at,
                    dh + at,
                    dc + at,
                    step,
                    running,
                    drop_states,
                )
