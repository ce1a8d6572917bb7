"""The pointwise part of an LSTM step, on arrays `[time, batch, units]` of whole sequences."""

import numpy as np

from brew.ops.cpu.launch import inline, kernel, prange
from brew.proto.tensors import Array

f32 = np.float32
ZERO, ONE, TWO = f32(0), f32(1), f32(2)
# Adding this rounds to a whole number, which then sits in the low bits of the mantissa.
ROUNDER = f32(1.5 * 2**23)
LOG2_E, LN2_HIGH, LN2_LOW = f32(1.442695041), f32(0.693359375), f32(-2.12194440e-4)


@inline
def _exp(x: np.float32) -> np.float32:
    """`2**n * exp(r)` with a Taylor series for the small `r`. Unlike libm's, it vectorises."""
    x = f32(80) if x > f32(80) else x
    x = f32(-80) if x < f32(-80) else x
    shifted = f32(x * LOG2_E + ROUNDER)
    n = shifted - ROUNDER
    r = x - n * LN2_HIGH - n * LN2_LOW
    tail = f32(1 / 6) + r * (f32(1 / 24) + r * (f32(1 / 120) + r * f32(1 / 720)))
    power = np.int32((shifted.view(np.int32) + 127) << 23).view(np.float32)
    return (ONE + r * (ONE + r * (f32(0.5) + r * tail))) * power


@inline
def _sigmoid(x: np.float32) -> np.float32:
    return ONE / (ONE + _exp(-x))


@inline
def _tanh(x: np.float32) -> np.float32:
    return TWO * _sigmoid(TWO * x) - ONE


@kernel
def step(
    gates: Array, h: Array, c: Array, squashed: Array, lengths: Array, t: int, drop_states: bool
) -> None:
    """Activate `gates[t]` in place, and fill in `h[t + 1]`, `c[t + 1]` and `squashed[t]`."""
    batch, units = h.shape[1:]
    for n in prange(batch):
        h_prev, c_prev, h_next, c_next = h[t, n], c[t, n], h[t + 1, n], c[t + 1, n]
        if t >= lengths[n]:
            for u in range(units):
                h_next[u] = ZERO if drop_states else h_prev[u]
                c_next[u] = ZERO if drop_states else c_prev[u]
            continue
        row, tanh_c = gates[t, n], squashed[t, n]
        f, o, g = row[units:], row[2 * units :], row[3 * units :]
        for u in range(3 * units):
            row[u] = _sigmoid(row[u])
        for u in range(units):
            g[u] = _tanh(g[u])
        for u in range(units):
            c_next[u] = f[u] * c_prev[u] + row[u] * g[u]
        for u in range(units):
            tanh_c[u] = _tanh(c_next[u])
        for u in range(units):
            h_next[u] = o[u] * tanh_c[u]


@kernel
def step_gradient(
    gates: Array,
    c: Array,
    squashed: Array,
    dgates: Array,
    dh: Array,
    dc: Array,
    lengths: Array,
    t: int,
    drop_states: bool,
) -> None:
    """Fill in `dgates[t]`, and add what flows back into `dh[t]` and `dc[t]`."""
    batch, units = c.shape[1:]
    for n in prange(batch):
        dh_prev, dc_prev, dh_next, total = dh[t, n], dc[t, n], dh[t + 1, n], dc[t + 1, n]
        i, di = gates[t, n], dgates[t, n]
        if t >= lengths[n]:
            for u in range(4 * units):
                di[u] = ZERO
            for u in range(0 if drop_states else units):
                dh_prev[u] += dh_next[u]
                dc_prev[u] += total[u]
            continue
        f, o, g = i[units:], i[2 * units :], i[3 * units :]
        df, do, dg = di[units:], di[2 * units :], di[3 * units :]
        c_prev, tanh_c = c[t, n], squashed[t, n]
        # One array written per loop, or LLVM gives up proving that they do not overlap.
        for u in range(units):
            total[u] += dh_next[u] * o[u] * (ONE - tanh_c[u] * tanh_c[u])
        for u in range(units):
            di[u] = total[u] * g[u] * i[u] * (ONE - i[u])
        for u in range(units):
            df[u] = total[u] * c_prev[u] * f[u] * (ONE - f[u])
        for u in range(units):
            do[u] = dh_next[u] * tanh_c[u] * o[u] * (ONE - o[u])
        for u in range(units):
            dg[u] = total[u] * i[u] * (ONE - g[u] * g[u])
        for u in range(units):
            dc_prev[u] += total[u] * f[u]
