"""Looking for an infinity or a NaN among gradients."""

from collections.abc import Sequence
from typing import NamedTuple

from brew.ops.cpu.elementwise.copy import RUN, copy_bytes
from brew.ops.cpu.machine.launch import inline, task
from brew.ops.cpu.machine.vector import LANES, F, lane_sum, load, octets, spread
from brew.ops.cpu.site import Site


@inline
def zero_if_finite(x: int, count: int) -> float:
    """0 if all of these floats are finite, and otherwise NaN."""
    s0 = s1 = s2 = s3 = spread(0)
    for i in range(0, count, 4 * LANES):
        at, n = x + i * F, min(count - i, 4 * LANES)
        s0, s1 = s0 + 0 * load(at, n), s1 + 0 * load(at + LANES * F, n - LANES)
        s2 += 0 * load(at + 2 * LANES * F, n - 2 * LANES)
        s3 += 0 * load(at + 3 * LANES * F, n - 3 * LANES)
    return lane_sum(s0 + s1 + s2 + s3)


class _Check(NamedTuple):
    x: int
    size: int
    flag: int


@task
def _check(job: _Check, first: int, last: int, thread: int) -> None:
    if zero_if_finite(job.x + first * RUN * F, min(last * RUN, job.size) - first * RUN) != 0:
        octets(job.flag)[0] = 1


def check_overflow(site: Site, tensors: Sequence[tuple[int, int]], flag: int) -> None:
    """Each tensor is an address and a size, and the flag is a byte."""
    copy_bytes(site, 0, flag, 1)
    for x, size in tensors:
        site.run(_check, _Check(x, size, flag), -(-size // RUN), cycles=RUN / 4)
