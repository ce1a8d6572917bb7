"""Dropout on flat arrays, with the generator of `brew.ops.splitmix`."""

import numpy as np

from brew.ops import splitmix
from brew.ops.cpu.launch import kernel, prange
from brew.proto.tensors import Array

INCREMENT = np.uint64(splitmix.INCREMENT)
(SHIFT_1, MULTIPLIER_1), (SHIFT_2, MULTIPLIER_2) = np.array(splitmix.ROUNDS, np.uint64)
DISCARDED_BITS = np.uint64(64 - splitmix.DRAW_BITS)


@kernel
def dropout(
    x: Array, y: Array, mask: Array, key: np.uint64, threshold: np.uint64, scale: np.float32
) -> None:
    for i in prange(x.size):
        word = key + np.uint64(i) * INCREMENT
        word = (word ^ (word >> SHIFT_1)) * MULTIPLIER_1
        word = (word ^ (word >> SHIFT_2)) * MULTIPLIER_2
        kept = (word >> DISCARDED_BITS) >= threshold
        mask[i] = kept
        y[i] = x[i] * (np.float32(kept) * scale)


@kernel
def dropout_gradient(dy: Array, mask: Array, dx: Array, scale: np.float32) -> None:
    for i in prange(dy.size):
        dx[i] = dy[i] * (np.float32(mask[i]) * scale)
