"""The small linear maps of Winograd's convolution, as vector instructions.

With them `y = Aᵀ[(G w Gᵀ) * (Bᵀ x B)]A` gives an `m` by `m` tile of outputs from `n * n` products,
where `n = m + kernel - 1`. They come from interpolating polynomials at `n - 1` points and infinity.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numba import types

from brew.ops.cpu.machine.launch import routine
from brew.ops.cpu.machine.vector import FLOATS, LANES, ZEROS, Emitter, F, instruction
from brew.proto.tensors import Array

# The outputs along a tile's side, and the kernel's size.
VARIANTS = ((4, 3), (2, 3), (2, 5))
# Pairs of opposite points share their arithmetic. These round far less than 1 and 2 would.
_POINTS = {4: (0, 1, -1), 6: (0, 0.625, -0.625, 1.5, -1.5)}
# Squares are added to this, since some processors are very slow on subnormal numbers.
LEAST_SQUARE = 1e-30


def _matrices(outputs: int, kernel: int) -> tuple[Array, Array, Array]:
    """Bᵀ, G and A."""
    side = outputs + kernel - 1
    points = np.array(_POINTS[side], np.float64)

    def values(terms: int) -> Array:
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    b = np.linalg.inv(values(side)).T.round(12)
    # Each row of Bᵀ is scaled to end in 1, and G makes up for it.
    scales = np.array([row[np.flatnonzero(row)[-1]] for row in b])[:, None]
    return b / scales, values(kernel) * scales, values(outputs)


def _combination(builder: Any, terms: Sequence[tuple[float, Any]]) -> Any:
    total = None
    for weight, value in sorted(terms, key=lambda term: abs(term[0] - 1)):
        if weight:
            if not np.isclose(weight, 1):
                value = builder.fmul(
                    value, FLOATS([float(np.float32(weight))] * LANES), flags=["contract"]
                )
            total = value if total is None else builder.fadd(total, value, flags=["contract"])
    return total


def _apply(builder: Any, matrix: Array, values: Sequence[Any]) -> list[Any]:
    """`matrix @ values`, sharing the work of the rows or the columns of opposite points."""
    alternating = (-1) ** np.arange(max(matrix.shape))
    matrix, values = matrix.copy(), list(values)
    for j in range(1, matrix.shape[1] - 1, 2):
        signs = alternating[: len(matrix)]
        if np.allclose(matrix[:, j] * signs, matrix[:, j + 1]):
            values[j : j + 2] = builder.fadd(*values[j : j + 2]), builder.fsub(*values[j : j + 2])
            matrix[:, j : j + 2] = matrix[:, j, None] * np.stack([signs > 0, signs < 0], 1)
    results: list[Any] = []
    while (i := len(results)) < len(matrix):
        terms, mirrored = (
            list(zip(matrix[i], values, strict=True)),
            matrix[i] * alternating[: len(values)],
        )
        if i + 1 < len(matrix) and np.allclose(mirrored, matrix[i + 1]):
            even, odd = _combination(builder, terms[::2]), _combination(builder, terms[1::2])
            results += [
                builder.fadd(even, odd, flags=["contract"]),
                builder.fsub(even, odd, flags=["contract"]),
            ]
        else:
            results.append(_combination(builder, terms))
    return results


def _sum_of_squares(emit: Emitter, values: Sequence[Any]) -> Any:
    total = FLOATS([float(np.float32(LEAST_SQUARE))] * LANES)
    for value in values:
        total = emit.call(f"llvm.fmuladd.v{LANES}f32", FLOATS, value, value, total)
    return total


def _sandwich(
    choose: Callable[[Array, Array, Array], Array], measures: bool = False
) -> Callable[..., Any]:
    """`target = M source Mᵀ` on a square of vectors, with a case for each variant.

    If it `measures`, one more cell of the target gets the sum of the squares of the source's.
    """

    def emit_all(
        emit: Emitter, variant: Any, source: Any, row: Any, column: Any, target: Any, step: Any
    ) -> None:
        builder = emit.builder
        done = builder.append_basic_block()
        switch = builder.switch(variant, done)
        for index, sizes in enumerate(VARIANTS):
            builder.position_at_end(block := builder.append_basic_block())
            switch.add_case(index, block)
            matrix = choose(*_matrices(*sizes))
            new, old = matrix.shape
            halfway, squares = [], ZEROS
            for j in range(old):
                cells = [emit.at(emit.pointer(source), (i, row), (j, column)) for i in range(old)]
                values = list(map(emit.load, cells))
                halfway.append(_apply(builder, matrix, values))
                if measures:
                    squares = builder.fadd(squares, _sum_of_squares(emit, values))
                    # Stored each time, or LLVM puts the sums off and spills their terms.
                    emit.store(squares, emit.at(emit.pointer(target), (new * new, step)))
            for i in range(new):
                for j, value in enumerate(_apply(builder, matrix, [each[i] for each in halfway])):
                    emit.store(value, emit.at(emit.pointer(target), (i * new + j, step)))
            builder.branch(done)
        builder.position_at_end(done)

    return instruction(types.void, *[types.int64] * 6)(emit_all)


_image = _sandwich(lambda b, g, a: b)
_filter = _sandwich(lambda b, g, a: g)
_output = _sandwich(lambda b, g, a: a.T, measures=True)
_output_gradient = _sandwich(lambda b, g, a: a)
_filter_gradient = _sandwich(lambda b, g, a: g.T, measures=True)

# Each of these transforms `count` channels, in whole vectors. The source's cells are `row` and
# `column` floats apart, and the target's, row after row, `step`.


@routine
def transform_image(
    variant: int, count: int, source: int, row: int, column: int, target: int, step: int
) -> None:
    for j in range(0, count, LANES):
        _image(variant, source + j * F, row, column, target + j * F, step)


@routine
def transform_filter(
    variant: int, count: int, source: int, row: int, column: int, target: int, step: int
) -> None:
    for j in range(0, count, LANES):
        _filter(variant, source + j * F, row, column, target + j * F, step)


@routine
def transform_output(
    variant: int, count: int, source: int, row: int, column: int, target: int, step: int
) -> None:
    for j in range(0, count, LANES):
        _output(variant, source + j * F, row, column, target + j * F, step)


@routine
def transform_output_gradient(
    variant: int, count: int, source: int, row: int, column: int, target: int, step: int
) -> None:
    for j in range(0, count, LANES):
        _output_gradient(variant, source + j * F, row, column, target + j * F, step)


@routine
def transform_filter_gradient(
    variant: int, count: int, source: int, row: int, column: int, target: int, step: int
) -> None:
    for j in range(0, count, LANES):
        _filter_gradient(variant, source + j * F, row, column, target + j * F, step)
