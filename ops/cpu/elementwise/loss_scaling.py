"""Looking for an infinity or a NaN among gradients, and what follows from finding one."""

from typing import NamedTuple

from brew.ops.cpu.elementwise.copy import RUN
from brew.ops.cpu.machine.launch import inline, task
from brew.ops.cpu.machine.vector import (
    LANES,
    F,
    floats,
    int32s,
    integers,
    lane_sum,
    load,
    octets,
    spread,
)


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


class Check(NamedTuple):
    x: int
    size: int
    flag: int


@task
def check(job: Check, first: int, last: int, thread: int) -> None:
    if zero_if_finite(job.x + first * RUN * F, min(last * RUN, job.size) - first * RUN) != 0:
        octets(job.flag)[0] = 1


class Scale(NamedTuple):
    scale: int
    good_steps: int
    flag: int
    interval: int
    lowest: float
    highest: float


@task
def update_scale(job: Scale, first: int, last: int, thread: int) -> None:
    scale, steps = floats(job.scale)[0], int32s(job.good_steps)[0] + 1
    if octets(job.flag)[0]:
        scale, steps = scale / 2, 0
    elif steps >= job.interval:
        scale, steps = scale * 2, 0
    scale = job.lowest if scale < job.lowest else job.highest if scale > job.highest else scale
    floats(job.scale)[0], int32s(job.good_steps)[0] = scale, steps


class Flag(NamedTuple):
    flag: int
    branch: int


@task
def branch_by_flag(job: Flag, first: int, last: int, thread: int) -> None:
    integers(job.branch)[0] = octets(job.flag)[0] != 0
