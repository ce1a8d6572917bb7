"""Checking indices on the device, so that a bad one neither stops the step nor reaches memory."""

import torch
import triton.language as tl
from torch import Tensor

from brew.ops.cuda.launch import flat_block, jit, launch_flat


@jit
def _confine(
    indices: tl.tensor,
    confined: tl.tensor,
    word: tl.tensor,
    report: tl.tensor,
    lowest: tl.tensor,
    limit: tl.tensor,
    size: tl.tensor,
    BLOCK: tl.constexpr,
    WIDE: tl.constexpr,
) -> None:
    at = flat_block(BLOCK, WIDE)
    inside = at < size
    index = tl.load(indices + at, inside, other=0).to(tl.int64)
    bad = inside & ((index < lowest) | (index >= limit))
    tl.store(confined + at, tl.where(bad, 0, index), inside)
    shown = tl.minimum(tl.maximum(index, -(2**31)), 2**31 - 1).to(tl.uint32).to(tl.int64)
    # The first report stays, since later ones may only follow from it.
    words = word + tl.full((BLOCK,), 0, tl.int32)
    tl.atomic_max(words, report + shown, bad & (tl.load(words) == 0))


def confine(indices: Tensor, lowest: int, limit: int, word: Tensor, message: int) -> Tensor:
    """`indices` as int64, with 0 for those out of range. One of those is noted for `faults`."""
    confined = indices.new_empty(indices.shape, dtype=torch.int64)
    arguments = indices.contiguous(), confined, word, message << 32, lowest, limit
    launch_flat(_confine, indices.numel(), *arguments)
    return confined
