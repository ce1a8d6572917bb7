"""Attention in one kernel. An item is a block of one head's queries, whose scores stay in cache."""

import math
from typing import NamedTuple

from brew.ops.cpu.elementwise.softmax import softmax_of_row
from brew.ops.cpu.machine.launch import task
from brew.ops.cpu.machine.vector import LANES, F, floats, integers
from brew.ops.cpu.products.batched import Pair, Stack, multiply_pair, pair_of
from brew.ops.cpu.products.gemm import even
from brew.ops.cpu.products.tile import ROWS
from brew.ops.cpu.site import Site, offsets

# A block has about this many scores. With fewer than so many queries, packing the keys would tell.
_SCORES, _FEWEST_QUERIES = 1 << 15, 8 * ROWS


class Scaling(NamedTuple):
    scale: float
    # The address of a further one, or 0.
    factor: int
    divides: int


class _Heads(NamedTuple):
    address: int
    # A table of the bytes to each head.
    starts: int


class _Attention(NamedTuple):
    q: _Heads
    k: _Heads
    v: _Heads
    y: _Heads
    mask: _Heads
    mask_row: int
    scaling: Scaling
    scoring: Pair
    mixing: Pair
    queries: int
    keys: int
    width: int
    height: int
    # All the probabilities, or else a block's for each thread.
    p: int
    keeps_p: int


@task
def _attend(job: _Attention, first: int, last: int, thread: int) -> None:
    down, keys, scale = -(-job.queries // job.height), job.keys, job.scaling.scale
    if job.scaling.factor:
        factor = floats(job.scaling.factor)[0]
        scale = scale / factor if job.scaling.divides else scale * factor
    for item in range(first, last):
        head, top = item // down, item % down * job.height
        rows = min(job.height, job.queries - top)
        # Where the head's first row would be.
        p = job.p + (head * job.queries if job.keeps_p else thread * job.height - top) * keys * F
        q = job.q.address + integers(job.q.starts)[head]
        k = job.k.address + integers(job.k.starts)[head]
        multiply_pair(job.scoring, q, k, p, top, rows, 0, keys, 0, thread)
        masks = job.mask.address + integers(job.mask.starts)[head]
        for row in range(top, top + rows):
            scores, mask = p + row * keys * F, masks + row * job.mask_row * F
            softmax_of_row(scores, scores, keys, scale, mask if job.mask.address else 0, 0)
        v = job.v.address + integers(job.v.starts)[head]
        y = job.y.address + integers(job.y.starts)[head]
        multiply_pair(job.mixing, p, v, y, top, rows, 0, job.width, 0, thread)


def attend(
    site: Site, q: Stack, k: Stack, v: Stack, mask: Stack, scaling: Scaling, y: Stack, p: int
) -> None:
    """`y = softmax(q @ k * scale + mask) @ v`. The rows of `mask` and `y` must be contiguous.

    The addresses of `mask` and of the probabilities `p` may be 0.
    """
    (*batch, queries, width), (depth, keys) = y.shape, k.shape[-2:]
    heads, down = math.prod(batch), -(-queries // max(_SCORES // keys, _FEWEST_QUERIES))
    while heads * down % site.threads and heads * down < 6 * site.threads and queries > 24 * down:
        down += 1
    height = min(even(queries, -(-queries // down), ROWS), queries)

    def of(stack: Stack) -> _Heads:
        strides = stack.batch_strides(len(batch)).tolist()
        return _Heads(stack.address, site.table(offsets(batch, strides)))

    scores = Stack(0, (queries, keys), (keys, 1))
    job = _Attention(
        of(q),
        of(k),
        of(v),
        of(y),
        of(mask),
        mask.strides[-2] * (mask.shape[-2] > 1),
        scaling,
        pair_of(site, q, k, keys, height),
        pair_of(site, scores, v, y.strides[-2], height),
        queries,
        keys,
        width,
        height,
        p or site.scratch(site.threads * height * keys),
        bool(p),
    )
    cycles = height * keys * ((depth + width) / 2 + 20) / LANES
    site.run(_attend, job, heads * -(-queries // height), cycles=cycles)
