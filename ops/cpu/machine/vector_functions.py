"""Functions of a vector, to float32's precision."""

from brew.ops.cpu.machine.launch import inline
from brew.ops.cpu.machine.vector import Vector, if_less, two_to_low_bits

# Adding this rounds to a whole number, which then sits in the low bits of the mantissa.
_ROUNDER = 1.5 * 2**23
_LOG2_E, _LN2_HIGH, _LN2_LOW = 1.442695041, 0.693359375, -2.12194440e-4
# Within this, `exp` is a normal float32.
_LIMIT = 87.0


@inline
def clipped(x: Vector, low: Vector, high: Vector) -> Vector:
    """A NaN stays."""
    x = if_less(x, low, low, x)
    return if_less(high, x, high, x)


@inline
def _exp_parts(x: Vector) -> tuple[Vector, Vector]:
    """`2**n` and `exp(r) - 1`, where `x = n * log(2) + r`, by a Taylor series for the small `r`."""
    x = clipped(x, -_LIMIT, _LIMIT)
    shifted = x * _LOG2_E + _ROUNDER
    n = shifted - _ROUNDER
    r = x - n * _LN2_HIGH - n * _LN2_LOW
    tail = 1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720)))
    return two_to_low_bits(shifted), r + r * r * (0.5 + r * tail)


@inline
def exp_of_negative(x: Vector) -> Vector:
    power, rest = _exp_parts(x)
    return if_less(x, -_LIMIT, 0, power * rest + power)


@inline
def sigmoid(x: Vector) -> Vector:
    power, rest = _exp_parts(0 - x)
    return if_less(x, -_LIMIT, 0, 1 / (power * rest + (power + 1)))


@inline
def tanh(x: Vector) -> Vector:
    power, rest = _exp_parts(2 * x)
    # Kept apart from the 1, so that small values keep their precision.
    exp_minus_one = power * rest + (power - 1)
    return exp_minus_one / (exp_minus_one + 2)
