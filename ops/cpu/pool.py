"""2-D pooling on NHWC arrays.

Max pooling can write a mask with one bit per window cell, set where the maximum was. The
backward kernels gather through it: each input cell sums the windows that chose it, so every
cell has one writer and no atomics are needed.
"""

from collections.abc import Callable

import numpy as np

from brew.ops.cpu.launch import inline, kernel, prange, signed
from brew.ops.window import Window
from brew.proto.tensors import Array

# Kernel, stride, dilation and leading pad along one axis.
Axis = tuple[int, int, int, int]

ZERO = np.float32(0)


def axes_of(window: Window) -> list[Axis]:
    return list(zip(window.kernel, window.stride, window.dilation, window.before, strict=True))


@inline
def _cell(axis: Axis, window: int, tap: int) -> int:
    return window * axis[1] + tap * axis[2] - axis[3]


@inline
def _is_maximum(value: float, maximum: float) -> bool:
    return (value == maximum) | (value != value)


@kernel
def max_pool(
    x: Array, y: Array, mask: Array, index: Array, rows: Axis, columns: Axis, first_only: bool
) -> None:
    """`mask` and `index` are shaped like `y`, or empty when they are not wanted."""
    _, height, width, channels = x.shape
    batch, out_height, out_width, _ = y.shape
    for task in prange(batch * out_height):
        n, oh = divmod(signed(task), out_height)
        for ow in range(out_width):
            best = y[n, oh, ow]
            for c in range(channels):
                best[c] = -np.inf
            for i in range(rows[0]):
                for j in range(columns[0]):
                    h, w = _cell(rows, oh, i), _cell(columns, ow, j)
                    if 0 <= h < height and 0 <= w < width:
                        cell = x[n, h, w]
                        for c in range(channels):
                            value = cell[c]
                            best[c] = value if (value > best[c]) | (value != value) else best[c]
            if mask.size:
                _mark_maxima(x[n], best, mask[n, oh, ow], rows, columns, oh, ow, first_only)
            if index.size:
                _locate_maxima(x[n], best, index[n, oh, ow], rows, columns, oh, ow)


@inline
def _mark_maxima(
    image: Array,
    best: Array,
    bits: Array,
    rows: Axis,
    columns: Axis,
    oh: int,
    ow: int,
    first_only: bool,
) -> None:
    word = bits.dtype.type
    for c in range(len(bits)):
        bits[c] = 0
    for i in range(rows[0]):
        for j in range(columns[0]):
            h, w = _cell(rows, oh, i), _cell(columns, ow, j)
            if 0 <= h < image.shape[0] and 0 <= w < image.shape[1]:
                cell, bit = image[h, w], word(1 << (i * columns[0] + j))
                for c in range(len(bits)):
                    bits[c] |= bit if _is_maximum(cell[c], best[c]) else word(0)
    if first_only:
        for c in range(len(bits)):
            bits[c] &= word(~bits[c] + word(1))  # the lowest set bit


@inline
def _locate_maxima(
    image: Array, best: Array, found: Array, rows: Axis, columns: Axis, oh: int, ow: int
) -> None:
    for c in range(len(found)):
        found[c] = -1
    # Backwards, so that the first maximum is the last one stored.
    for i in range(rows[0] - 1, -1, -1):
        for j in range(columns[0] - 1, -1, -1):
            h, w = _cell(rows, oh, i), _cell(columns, ow, j)
            if 0 <= h < image.shape[0] and 0 <= w < image.shape[1]:
                cell, position = image[h, w], np.int32(h * image.shape[1] + w)
                for c in range(len(found)):
                    found[c] = position if _is_maximum(cell[c], best[c]) else found[c]


def covering_windows(window: Window) -> list[Array]:
    """For rows and columns, a table `[cell, slot] -> (window, bit)` of the windows over a cell.

    A cell's mask bit is its row's bit times its column's. Unused slots come last, with bit 0.
    """
    tables = []
    for dim, (taps, stride, dilation, before) in enumerate(axes_of(window)):
        size, bit_stride = window.input[dim], window.kernel[1] if dim == 0 else 1
        table = np.zeros((size, max(taps, 2), 2), np.int64)
        used = np.zeros(size, np.int64)
        for tap in range(taps):
            cells = np.arange(window.output[dim]) * stride + tap * dilation - before
            (windows,) = np.nonzero((cells >= 0) & (cells < size))
            cells = cells[windows]
            table[cells, used[cells], 0] = windows
            table[cells, used[cells], 1] = 1 << min(tap * bit_stride, 62)
            used[cells] += 1
        tables.append(table)
    return tables


def mask_gather(window: Window) -> Callable[[Array, Array, Array], None]:
    """The fastest backward kernel for this geometry, as a function of `dy`, `mask` and `dx`."""
    rows, columns = covering_windows(window)
    most = max(np.count_nonzero(table[..., 1], axis=1).max() for table in (rows, columns))
    if most <= 1:
        return lambda dy, mask, dx: _gather_single(dy, mask, dx, rows, columns)
    if window.stride[1] == 1:
        axis = axes_of(window)[1]
        return lambda dy, mask, dx: _gather_stride_1(dy, mask, dx, rows, axis)
    if most == 2:
        return lambda dy, mask, dx: _gather_stride_2(dy, mask, dx, rows, columns)
    return lambda dy, mask, dx: _gather_any(dy, mask, dx, rows, columns)


@inline
def _through(grads: Array, bits: Array, bit: int, c: int) -> np.float32:
    grad = grads[c]
    return grad if bits[c] & bits.dtype.type(bit) else ZERO


@kernel
def _gather_single(dy: Array, mask: Array, dx: Array, rows: Array, columns: Array) -> None:
    """No cell is under more than one window, so there is nothing to sum."""
    batch, height, width, channels = dx.shape
    for task in prange(batch * height):
        n, h = divmod(signed(task), height)
        oh = rows[h, 0, 0]
        for w in range(width):
            ow, bit = columns[w, 0, 0], rows[h, 0, 1] * columns[w, 0, 1]
            out, grads, bits = dx[n, h, w], dy[n, oh, ow], mask[n, oh, ow]
            for c in range(channels):
                out[c] = _through(grads, bits, bit, c)


@kernel
def _gather_stride_1(dy: Array, mask: Array, dx: Array, rows: Array, columns: Axis) -> None:
    """Neighbouring windows give one tap to neighbouring cells, so a row is one long run."""
    batch, height, width, channels = dx.shape
    out_height, out_width = dy.shape[1:3]
    grad_rows = dy.reshape(batch * out_height, out_width * channels)
    mask_rows = mask.reshape(grad_rows.shape)
    dx_rows = dx.reshape(batch * height, width * channels)
    for task in prange(batch * height):
        n, h = divmod(signed(task), height)
        row = dx_rows[task]
        for c in range(len(row)):
            row[c] = ZERO
        for i in range(rows.shape[1]):
            source = n * out_height + rows[h, i, 0]
            for j in range(columns[0] if rows[h, i, 1] else 0):
                shift = _cell(columns, 0, j)
                first, bit = max(0, -shift), rows[h, i, 1] << j
                out = row[(first + shift) * channels :]
                grads = grad_rows[source][first * channels :]
                bits = mask_rows[source][first * channels :]
                for c in range(min(len(out), len(grads))):
                    out[c] += _through(grads, bits, bit, c)


@kernel
def _gather_stride_2(dy: Array, mask: Array, dx: Array, rows: Array, columns: Array) -> None:
    """At most two windows per axis, as for stride 2 and kernel 3 or 4: all four in one pass."""
    batch, height, width, channels = dx.shape
    for task in prange(batch * height):
        n, h = divmod(signed(task), height)
        upper, lower = rows[h, 0, 0], rows[h, 1, 0]
        for w in range(width):
            left, right = columns[w, 0, 0], columns[w, 1, 0]
            g0, m0, b0 = dy[n, upper, left], mask[n, upper, left], rows[h, 0, 1] * columns[w, 0, 1]
            g1, m1, b1 = (
                dy[n, upper, right],
                mask[n, upper, right],
                rows[h, 0, 1] * columns[w, 1, 1],
            )
            g2, m2, b2 = dy[n, lower, left], mask[n, lower, left], rows[h, 1, 1] * columns[w, 0, 1]
            g3, m3, b3 = (
                dy[n, lower, right],
                mask[n, lower, right],
                rows[h, 1, 1] * columns[w, 1, 1],
            )
            out = dx[n, h, w]
            for c in range(channels):
                above = _through(g0, m0, b0, c) + _through(g1, m1, b1, c)
                out[c] = above + _through(g2, m2, b2, c) + _through(g3, m3, b3, c)


@kernel
def _gather_any(dy: Array, mask: Array, dx: Array, rows: Array, columns: Array) -> None:
    batch, height, width, channels = dx.shape
    for task in prange(batch * height):
        n, h = divmod(signed(task), height)
        for w in range(width):
            out = dx[n, h, w]
            for c in range(channels):
                out[c] = ZERO
            for i in range(rows.shape[1]):
                for j in range(columns.shape[1]):
                    bit = rows[h, i, 1] * columns[w, j, 1]
                    if not bit:
                        break
                    oh, ow = rows[h, i, 0], columns[w, j, 0]
                    grads, bits = dy[n, oh, ow], mask[n, oh, ow]
                    for c in range(channels):
                        out[c] += _through(grads, bits, bit, c)


@kernel
def average_pool(x: Array, y: Array, divisors: Array, rows: Axis, columns: Axis) -> None:
    _, height, width, channels = x.shape
    batch, out_height, out_width, _ = y.shape
    for task in prange(batch * out_height):
        n, oh = divmod(signed(task), out_height)
        for ow in range(out_width):
            out, divisor = y[n, oh, ow], divisors[oh, ow]
            for c in range(channels):
                out[c] = ZERO
            for i in range(rows[0]):
                for j in range(columns[0]):
                    h, w = _cell(rows, oh, i), _cell(columns, ow, j)
                    if 0 <= h < height and 0 <= w < width:
                        cell = x[n, h, w]
                        for c in range(channels):
                            out[c] += cell[c]
            for c in range(channels):
                out[c] /= divisor


@kernel
def average_pool_gradient(
    dy: Array, dx: Array, divisors: Array, rows: Array, columns: Array
) -> None:
    batch, height, width, channels = dx.shape
    for task in prange(batch * height):
        n, h = divmod(signed(task), height)
        for w in range(width):
            out = dx[n, h, w]
            for c in range(channels):
                out[c] = ZERO
            for i in range(rows.shape[1]):
                if not rows[h, i, 1]:
                    break
                for j in range(columns.shape[1]):
                    if not columns[w, j, 1]:
                        break
                    oh, ow = rows[h, i, 0], columns[w, j, 0]
                    grads, share = dy[n, oh, ow], np.float32(1) / divisors[oh, ow]
                    for c in range(channels):
                        out[c] += grads[c] * share
