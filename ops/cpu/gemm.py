"""Matrix products of float32 tensors, in blocks that stay in the caches.

Each result is summed in one order, whatever the number of threads.
"""

import torch
from torch import Tensor

from brew.ops.cpu.launch import kernel, prange, routine, signed
from brew.ops.cpu.tile import COLUMNS, ROWS, pack, tile
from brew.ops.cpu.vector import LANES, F

# A panel of the right operand, `DEPTH` by `COLUMNS`, stays in the first-level cache, and a
# block of the left one, `BLOCK_ROWS` by `DEPTH`, in the second.
DEPTH = 256
BLOCK_ROWS = 86 * ROWS
# With no more rows than this, packing the right operand costs more than it saves.
FEW_ROWS = 3 * ROWS


@routine
def panel_product(
    rows: int,
    columns: int,
    depth: int,
    a: int,
    a_row: int,
    a_step: int,
    b: int,
    b_step: int,
    c: int,
    c_row: int,
    start: int,
    start_row: int,
) -> None:
    """`tile` for any number of rows."""
    for i in range(0, rows, ROWS):
        first = start + i * start_row * F if start else 0
        tile(
            min(ROWS, rows - i),
            columns,
            depth,
            a + i * a_row * F,
            a_row,
            a_step,
            b,
            b_step,
            c + i * c_row * F,
            c_row,
            first,
            start_row,
        )


@routine
def _block_product(
    m: int,
    n: int,
    k: int,
    a: int,
    a_row: int,
    a_step: int,
    b: int,
    b_step: int,
    b_column: int,
    c: int,
    c_row: int,
    start: int,
    start_row: int,
    block_k: int,
    scratch: int,
) -> None:
    for first in range(0, k, block_k):
        depth = min(block_k, k - first)
        left, left_row, left_step = a + first * a_step * F, a_row, a_step
        if a_step != 1:
            # Steps of a power of two would all fall into one set of the cache.
            left, left_row, left_step = scratch + block_k * COLUMNS * F, 1, m | 1
            pack(a + first * a_step * F, depth, m, a_step, a_row, left, left_step)
        for j in range(0, n, COLUMNS):
            columns = min(COLUMNS, n - j)
            right, width = b + (first * b_step + j * b_column) * F, -(-columns // LANES) * LANES
            if b_column == 1 and width == columns and m <= FEW_ROWS:
                width = b_step
            else:
                pack(right, depth, columns, b_step, b_column, scratch, width)
                right = scratch
            out = c + j * F
            onto, onto_row = (out, c_row) if first else (start + j * F if start else 0, start_row)
            panel_product(
                m,
                columns,
                depth,
                left,
                left_row,
                left_step,
                right,
                width,
                out,
                c_row,
                onto,
                onto_row,
            )


@kernel
def _product(
    m: int,
    n: int,
    k: int,
    a: int,
    a_row: int,
    a_step: int,
    b: int,
    b_step: int,
    b_column: int,
    c: int,
    c_row: int,
    start: int,
    start_row: int,
    block_m: int,
    block_n: int,
    block_k: int,
    threads: int,
    scratch: int,
    scratch_size: int,
) -> None:
    across = -(-n // block_n)
    for thread in prange(threads):
        own = scratch + signed(thread) * scratch_size * F
        for block in range(signed(thread), -(-m // block_m) * across, threads):
            i, j = block // across * block_m, block % across * block_n
            _block_product(
                min(block_m, m - i),
                min(block_n, n - j),
                k,
                a + i * a_row * F,
                a_row,
                a_step,
                b + j * b_column * F,
                b_step,
                b_column,
                c + (i * c_row + j) * F,
                c_row,
                start + (i * start_row + j) * F if start else 0,
                start_row,
                block_k,
                own,
            )


def _even_block(size: int, parts: int, unit: int) -> int:
    return -(-size // (parts * unit)) * unit


def matmul(a: Tensor, b: Tensor, out: Tensor, start: Tensor | None = None) -> Tensor:
    """`out = start + a @ b`, for matrices that are not empty.

    `a` and `b` may have any strides. The rows of `out` are contiguous. `start` is a contiguous
    row, or a matrix with contiguous rows that may be `out` itself.
    """
    (m, k), n = a.shape, b.shape[1]
    if m < n and m <= 2 * COLUMNS and n * k > 1 << 18 and b.stride(1) != 1 and b.stride(0) == 1:
        # Only the right operand has to be transposed to be used, so let it be the smaller.
        turned = _matmul(b.T, a.T, torch.empty(n, m), None).T
        return out.copy_(turned) if start is None else torch.add(start, turned, out=out)
    return _matmul(a, b, out, start)


def _matmul(a: Tensor, b: Tensor, out: Tensor, start: Tensor | None) -> Tensor:
    (m, k), n = a.shape, b.shape[1]
    threads = torch.get_num_threads() if m * n * k > 1 << 20 else 1
    down, across = -(-m // BLOCK_ROWS), 1
    while down * across % threads and down * across < 4 * threads:
        if m / down > n / across:
            down += 1
        else:
            across += 1
    # Memory is read fastest in long runs: along the left operand's rows when the right one is
    # a single narrow panel, and along the right one's when it is used just once.
    depth = (
        16 * DEPTH
        if n <= 2 * LANES and a.stride(1) == 1
        else 16
        if m <= FEW_ROWS and n > 1024
        else DEPTH
    )
    block_m, block_k = _even_block(m, down, ROWS), _even_block(k, -(-k // depth), 1)
    size = _even_block(block_k * (COLUMNS + (a.stride(1) != 1) * (block_m + 1)), 1, LANES)
    scratch = torch.empty(threads * size)
    (_product if threads > 1 else _product.serial)(
        m,
        n,
        k,
        a.data_ptr(),
        *a.stride(),
        b.data_ptr(),
        *b.stride(),
        out.data_ptr(),
        out.stride(0),
        0 if start is None else start.data_ptr(),
        0 if start is None or start.ndim == 1 else start.stride(0),
        block_m,
        _even_block(n, across, COLUMNS),
        block_k,
        threads,
        scratch.data_ptr(),
        size,
    )
    return out
