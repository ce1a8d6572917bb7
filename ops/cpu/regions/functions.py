"""Each element-wise step as LLVM's vector instructions, precise over all of float32's range.

Nothing here is contracted or reordered, so a value has the same bits wherever it is worked out.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

from llvmlite import ir

from brew.ops.cpu.machine.vector import FLOATS, INTS, LANES, Emitter

# Adding this rounds to a whole number, which then sits in the low bits of the mantissa.
_ROUNDER = 1.5 * 2**23
_LN2_HIGH, _LN2_LOW = 0.693359375, -2.12194440e-4
# Abramowitz and Stegun's 7.1.26, which is within 1.5e-7 of erf.
_ERF_STEP = 0.3275911
_ERF_TAIL = (0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429)
_ERF_SERIES = [
    2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(6)
]
# The first part has few enough bits to be multiplied by a count of half turns exactly.
_PI_PARTS = (3.1415926534682512, 1.2154201013012384e-10)
_LARGE_ANGLE = 2.0**15
_SINE_SERIES = [(-1) ** n / math.factorial(2 * n + 1) for n in range(1, 7)]
_DOUBLES = ir.VectorType(ir.DoubleType(), LANES)


class Steps:
    """A method for each kind of step, on vectors of floats or of truth values, or on numbers."""

    def __init__(self, emit: Emitter) -> None:
        self._emit, builder = emit, emit.builder
        self._builder = builder
        self.add, self.subtract, self.multiply, self.divide = (
            self._on_floats(each)
            for each in (builder.fadd, builder.fsub, builder.fmul, builder.fdiv)
        )
        self.negate = self._on_floats(builder.fneg)
        self.less, self.at_most, self.equal = (
            self._on_floats(functools.partial(builder.fcmp_ordered, sign))
            for sign in ("<", "<=", "==")
        )
        self.unequal = self._on_floats(functools.partial(builder.fcmp_unordered, "!="))
        self.abs, self.sqrt, self.floor, self.ceil, self._with_sign, self._multiply_add = (
            self._on_floats(functools.partial(emit.call, f"llvm.{name}.v{LANES}f32", FLOATS))
            for name in ("fabs", "sqrt", "floor", "ceil", "copysign", "fmuladd")
        )

    def named(self, kind: str) -> Callable[..., Any]:
        if kind in ("and", "or"):
            return lambda *both: getattr(self._builder, f"{kind}_")(*map(self._truth, both))
        return getattr(self, kind)

    def floats(self, x: Any) -> Any:
        if isinstance(x, int | float):
            return FLOATS([float(x)] * LANES)
        return x if x.type == FLOATS else self._builder.select(x, self.floats(1), self.floats(0))

    def _truth(self, x: Any) -> Any:
        return self.unequal(x, 0) if x.type == FLOATS else x

    def _on_floats(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *operands: function(*map(self.floats, operands))

    def select(self, condition: Any, x: Any, y: Any) -> Any:
        return self._builder.select(self._truth(condition), self.floats(x), self.floats(y))

    def maximum(self, x: Any, y: Any) -> Any:
        return self.select(self._builder.or_(self.less(y, x), self.unequal(x, x)), x, y)

    def _clipped(self, x: Any, low: float, high: float) -> Any:
        x = self.select(self.less(x, low), low, x)
        return self.select(self.less(high, x), high, x)

    def _polynomial(self, x: Any, coefficients: Any) -> Any:
        """The constant term comes first."""
        return functools.reduce(lambda y, c: self._multiply_add(y, x, c), reversed(coefficients))

    def _exp_parts(self, x: Any) -> tuple[Any, Any, Any]:
        """`n`, `exp(r) - 1` and `exp(x)`, where `x = n * log(2) + r`."""
        builder, x = self._builder, self._clipped(x, -104, 89)
        shifted = self._multiply_add(x, 1 / math.log(2), _ROUNDER)
        n = self.subtract(shifted, _ROUNDER)
        r = self._multiply_add(n, -_LN2_LOW, self._multiply_add(n, -_LN2_HIGH, x))
        series = self._polynomial(r, [1 / math.factorial(k) for k in range(2, 8)])
        rest = self._multiply_add(self.multiply(r, r), series, r)
        # 2**n comes as two factors, since it may itself be out of range where the result is not.
        whole = builder.sub(
            builder.bitcast(shifted, INTS), builder.bitcast(self.floats(_ROUNDER), INTS)
        )
        half = builder.ashr(whole, _integers(1))
        first, second = (
            builder.bitcast(builder.shl(builder.add(part, _integers(127)), _integers(23)), FLOATS)
            for part in (half, builder.sub(whole, half))
        )
        return n, rest, self.multiply(self._multiply_add(rest, first, first), second)

    def exp(self, x: Any) -> Any:
        return self._exp_parts(x)[2]

    def expm1(self, x: Any) -> Any:
        n, rest, power = self._exp_parts(x)
        return self.select(self.equal(n, 0), rest, self.subtract(power, 1))

    def tanh(self, x: Any) -> Any:
        rest = self.expm1(self.multiply(self._clipped(x, -20, 20), 2))
        return self.divide(rest, self.add(rest, 2))

    def log(self, x: Any) -> Any:
        builder, tiny = self._builder, self.less(x, 2.0**-126)
        bits = builder.bitcast(self.select(tiny, self.multiply(x, 2.0**24), x), INTS)
        # x is m * 2**n, with m between the root of a half and that of 2.
        n = builder.ashr(
            builder.sub(bits, builder.bitcast(self.floats(0.5**0.5), INTS)), _integers(23)
        )
        m = builder.bitcast(builder.sub(bits, builder.shl(n, _integers(23))), FLOATS)
        n = self.subtract(builder.sitofp(n, FLOATS), self.select(tiny, 24, 0))
        s = self.divide(self.subtract(m, 1), self.add(m, 1))
        y = self.multiply(
            s, self._polynomial(self.multiply(s, s), [2 / k for k in (1, 3, 5, 7, 9)])
        )
        y = self._multiply_add(n, _LN2_HIGH, self._multiply_add(n, _LN2_LOW, y))
        y = self.select(self.less(x, math.inf), y, x)
        return self.select(self.at_most(x, 0), self.select(self.less(x, 0), math.nan, -math.inf), y)

    def log1p(self, x: Any) -> Any:
        # The quotient undoes the rounding of the sum.
        total = self.add(x, 1)
        y = self.multiply(self.log(total), self.divide(x, self.subtract(total, 1)))
        return self.select(self._builder.or_(self.equal(total, 1), self.equal(x, math.inf)), x, y)

    def _wave(self, x: Any, name: str, shift: float) -> Any:
        """`sin(x + shift * pi)`. The C library does the rare large ones, which need more of pi."""
        builder = self._builder
        n = self.floor(self._multiply_add(x, 1 / math.pi, shift + 0.5))
        turns, r = (builder.fpext(each, _DOUBLES) for each in (self.subtract(n, shift), x))
        for part in _PI_PARTS:
            r = builder.fsub(r, builder.fmul(turns, _DOUBLES([part] * LANES)))
        r, half = builder.fptrunc(r, FLOATS), self.multiply(n, 0.5)
        square = self.multiply(r, r)
        series = self._polynomial(square, _SINE_SERIES)
        y = self._multiply_add(self.multiply(r, square), series, r)
        y = self.select(self.equal(half, self.floor(half)), y, self.negate(y))
        large, before = self.less(_LARGE_ANGLE, self.abs(x)), builder.block
        lanes = builder.bitcast(large, ir.IntType(LANES))
        with builder.if_then(builder.icmp_unsigned("!=", lanes, lanes.type(0)), likely=False):
            exact = self._emit.call(f"llvm.{name}.v{LANES}f32", FLOATS, self.floats(x))
            mended, inside = self.select(large, exact, y), builder.block
        result = builder.phi(FLOATS)
        result.add_incoming(y, before)
        result.add_incoming(mended, inside)
        return result

    def sin(self, x: Any) -> Any:
        return self._wave(x, "sin", 0)

    def cos(self, x: Any) -> Any:
        return self._wave(x, "cos", 0.5)

    def erf(self, x: Any) -> Any:
        size, square = self.abs(x), self.multiply(x, x)
        t = self.divide(1, self._multiply_add(size, _ERF_STEP, 1))
        tail = self.multiply(t, self._polynomial(t, _ERF_TAIL))
        far = self._multiply_add(self.negate(tail), self.exp(self.negate(square)), 1)
        near = self.multiply(x, self._polynomial(square, _ERF_SERIES))
        return self.select(self.less(size, 0.5), near, self._with_sign(far, x))


def _integers(value: int) -> Any:
    return INTS([value] * LANES)
