"""Each element-wise step as LLVM's vector instructions, precise over all of float32's range.

Nothing here is contracted or reordered, so a value has the same bits wherever it is worked out.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

from llvmlite import ir

from brew.ops.cpu.machine.halves import BFLOAT16, FLOAT16, narrowed, widened
from brew.ops.cpu.machine.vector import Emitter

# Adding this rounds to a whole number, which then sits in the low bits of the mantissa.
_ROUNDER = 1.5 * 2**23
_LN2_HIGH, _LN2_LOW = 0.693359375, -2.12194440e-4
# Fitted for the least relative error: `(exp(r) - 1 - r) / r**2` within half of log(2), and
# `erf(x) / x` as a quotient in `x**2`, up to where erf rounds to 1. Each is within 2e-8.
_EXP_SERIES = (0.499999982, 0.166665437, 0.0416671997, 0.0083665142, 0.00138825229)
_ERF_ABOVE = (1.12837915, 0.190407381, 0.0527488491, 0.00376565776, 2.84883911e-4, 2.05008361e-6)
_ERF_BELOW = (1.0, 0.502076889, 0.114109495, 0.0149692978, 0.00116254592, 3.80917394e-5)
_ERF_LIMIT = 3.92
# The first part has few enough bits to be multiplied by a count of half turns exactly.
_PI_PARTS = (3.1415926534682512, 1.2154201013012384e-10)
_LARGE_ANGLE = 2.0**15
_SINE_SERIES = [(-1) ** n / math.factorial(2 * n + 1) for n in range(1, 7)]


class Steps:
    """A method for each kind of step, on vectors of floats or of truth values, or on numbers."""

    def __init__(self, emit: Emitter) -> None:
        self.emit, builder = emit, emit.builder
        self._builder, self._all = builder, emit.all_of
        self._floats, self._integers = emit.floats, emit.integers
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
            self._on_floats(
                functools.partial(emit.call, f"llvm.{name}.v{self.emit.lanes}f32", self._floats)
            )
            for name in ("fabs", "sqrt", "floor", "ceil", "copysign", "fmuladd")
        )

    def named(self, kind: str) -> Callable[..., Any]:
        if kind in ("and", "or"):
            return lambda *both: getattr(self._builder, f"{kind}_")(*map(self._truth, both))
        return getattr(self, kind)

    def floats(self, x: Any) -> Any:
        if isinstance(x, int | float):
            return self._all(float(x))
        return (
            x if x.type == self._floats else self._builder.select(x, self.floats(1), self.floats(0))
        )

    def _truth(self, x: Any) -> Any:
        return self.unequal(x, 0) if x.type == self._floats else x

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
        series = self._polynomial(r, _EXP_SERIES)
        rest = self._multiply_add(self.multiply(r, r), series, r)
        # 2**n comes as two factors, since it may itself be out of range where the result is not.
        whole = builder.sub(
            builder.bitcast(shifted, self._integers),
            builder.bitcast(self.floats(_ROUNDER), self._integers),
        )
        half = builder.ashr(whole, self._all(1))
        first, second = (
            builder.bitcast(
                builder.shl(builder.add(part, self._all(127)), self._all(23)),
                self._floats,
            )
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
        bits = builder.bitcast(self.select(tiny, self.multiply(x, 2.0**24), x), self._integers)
        # x is m * 2**n, with m between the root of a half and that of 2.
        n = builder.ashr(
            builder.sub(bits, builder.bitcast(self.floats(0.5**0.5), self._integers)),
            self._all(23),
        )
        m = builder.bitcast(builder.sub(bits, builder.shl(n, self._all(23))), self._floats)
        n = self.subtract(builder.sitofp(n, self._floats), self.select(tiny, 24, 0))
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
        builder, doubles = self._builder, self.emit.vector_of(ir.DoubleType())
        n = self.floor(self._multiply_add(x, 1 / math.pi, shift + 0.5))
        turns, r = (builder.fpext(each, doubles) for each in (self.subtract(n, shift), x))
        for part in _PI_PARTS:
            r = builder.fsub(r, builder.fmul(turns, doubles([part] * self.emit.lanes)))
        r, half = builder.fptrunc(r, self._floats), self.multiply(n, 0.5)
        square = self.multiply(r, r)
        series = self._polynomial(square, _SINE_SERIES)
        y = self._multiply_add(self.multiply(r, square), series, r)
        y = self.select(self.equal(half, self.floor(half)), y, self.negate(y))
        large, before = self.less(_LARGE_ANGLE, self.abs(x)), builder.block
        lanes = builder.bitcast(large, ir.IntType(self.emit.lanes))
        with builder.if_then(builder.icmp_unsigned("!=", lanes, lanes.type(0)), likely=False):
            exact = self.emit.call(
                f"llvm.{name}.v{self.emit.lanes}f32", self._floats, self.floats(x)
            )
            mended, inside = self.select(large, exact, y), builder.block
        result = builder.phi(self._floats)
        result.add_incoming(y, before)
        result.add_incoming(mended, inside)
        return result

    def sin(self, x: Any) -> Any:
        return self._wave(x, "sin", 0)

    def cos(self, x: Any) -> Any:
        return self._wave(x, "cos", 0.5)

    def erf(self, x: Any) -> Any:
        square = self.multiply(x, x)
        above, below = (self._polynomial(square, each) for each in (_ERF_ABOVE, _ERF_BELOW))
        near = self._clipped(self.divide(self.multiply(x, above), below), -1, 1)
        return self.select(self.less(_ERF_LIMIT**2, square), self._with_sign(1, x), near)

    def _rounded(self, x: Any, storage: int) -> Any:
        return widened(self.emit, narrowed(self.emit, self.floats(x), storage), storage)

    def float16(self, x: Any) -> Any:
        return self._rounded(x, FLOAT16)

    def bfloat16(self, x: Any) -> Any:
        return self._rounded(x, BFLOAT16)
