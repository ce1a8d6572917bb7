"""Dropout on flat arrays, with the generator of `brew.ops.base.splitmix`."""

from typing import NamedTuple

import numpy as np

from brew.ops.base import splitmix
from brew.ops.cpu.machine.launch import task
from brew.ops.cpu.machine.vector import floats, integers, octets

INCREMENT = np.uint64(splitmix.INCREMENT)
(SHIFT_1, MULTIPLIER_1), (SHIFT_2, MULTIPLIER_2) = np.array(splitmix.ROUNDS, np.uint64)
DISCARDED_BITS = np.uint64(64 - splitmix.DRAW_BITS)


class Dropout(NamedTuple):
    x: int
    y: int
    mask: int
    scale: float
    # The address of this run's key, or 0 to use the mask that is there.
    key: int = 0
    threshold: int = 0


@task
def dropout(job: Dropout, first: int, last: int, thread: int) -> None:
    x, y, mask, scale = floats(job.x), floats(job.y), octets(job.mask), job.scale
    if job.key:
        key, threshold = np.uint64(integers(job.key)[0]), np.uint64(job.threshold)
        for i in range(first, last):
            word = key + np.uint64(i) * INCREMENT
            word = (word ^ (word >> SHIFT_1)) * MULTIPLIER_1
            word = (word ^ (word >> SHIFT_2)) * MULTIPLIER_2
            mask[i] = (word >> DISCARDED_BITS) >= threshold
    for i in range(first, last):
        y[i] = x[i] * (np.float32(mask[i]) * scale)
