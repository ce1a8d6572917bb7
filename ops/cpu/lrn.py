"""Local response normalisation on arrays of one row of channels per pixel."""

import numpy as np

from brew.ops.cpu.launch import inline, kernel, prange, signed
from brew.proto.tensors import Array

ROWS_PER_TASK = 32


@inline
def _window_sums(padded: Array, size: int, out: Array) -> None:
    # Summed afresh for each channel: a running sum would lose small values to large ones.
    for c in range(len(out)):
        out[c] = padded[c]
    for offset in range(1, size):
        shifted = padded[offset:]
        for c in range(len(out)):
            out[c] += shifted[c]


@inline
def _scales(x: Array, squares: Array, size: int, alpha: float, bias: float, out: Array) -> None:
    inner = squares[(size - 1) // 2 :]
    for c in range(len(x)):
        inner[c] = x[c] * x[c]
    _window_sums(squares, size, out)
    for c in range(len(x)):
        out[c] = bias + alpha * out[c]


@inline
def _times_power(values: Array, scale: Array, beta: float, out: Array) -> None:
    """`values * scale ** -beta`. Nearly every net uses 0.75, where square roots vectorise."""
    if beta == 0.75:
        for c in range(len(out)):
            root = np.sqrt(scale[c])
            out[c] = values[c] / (root * np.sqrt(root))
    else:
        for c in range(len(out)):
            out[c] = values[c] * scale[c] ** -beta


@kernel
def lrn(
    x: Array, y: Array, scale: Array, size: int, alpha: float, beta: float, bias: float
) -> None:
    """`alpha` is already divided by `size`. `scale` is empty when it is not wanted."""
    rows, channels = x.shape
    for task in prange(-(-rows // ROWS_PER_TASK)):
        squares = np.zeros(channels + size - 1, np.float32)
        spare = np.empty(channels, np.float32)
        first = signed(task) * ROWS_PER_TASK
        for row in range(first, min(first + ROWS_PER_TASK, rows)):
            scales = scale[row] if scale.size else spare
            _scales(x[row], squares, size, alpha, bias, scales)
            _times_power(x[row], scales, beta, y[row])


@kernel
def lrn_gradient(
    x: Array, dy: Array, dx: Array, size: int, alpha: float, beta: float, bias: float
) -> None:
    """Works the scale out again, which costs less than reading it or `y` from memory."""
    rows, channels = x.shape
    factor = np.float32(2) * alpha * beta
    for task in prange(-(-rows // ROWS_PER_TASK)):
        squares = np.zeros(channels + size - 1, np.float32)
        ratios = np.zeros(channels + size - 1, np.float32)
        work = np.empty(channels, np.float32)
        inner = ratios[size // 2 :]
        first = signed(task) * ROWS_PER_TASK
        for row in range(first, min(first + ROWS_PER_TASK, rows)):
            values, out = x[row], dx[row]
            _scales(values, squares, size, alpha, bias, work)
            _times_power(dy[row], work, beta, out)
            for c in range(channels):
                inner[c] = out[c] * values[c] / work[c]
            _window_sums(ratios, size, work)
            for c in range(channels):
                out[c] -= factor * values[c] * work[c]
