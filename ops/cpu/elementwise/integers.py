"""Comparing and casting integers, which regions do not trace: masks in step nets, and ids."""

from typing import NamedTuple

from brew.ops.cpu.machine.launch import inline, task
from brew.ops.cpu.machine.vector import int32s, integers, octets

# For each comparison, whether it holds when A is below, equal to and above B, in bits 0 to 2.
OUTCOMES = {"LT": 0b001, "EQ": 0b010, "LE": 0b011, "GT": 0b100, "NE": 0b101, "GE": 0b110}


class Compared(NamedTuple):
    a: int
    b: int
    y: int
    itemsize: int
    # 0 for an operand of one element, and otherwise 1.
    a_step: int
    b_step: int
    outcomes: int


@inline
def _element(address: int, itemsize: int, at: int) -> int:
    return int32s(address)[at] if itemsize == 4 else integers(address)[at]


@task
def compare(job: Compared, first: int, last: int, thread: int) -> None:
    for at in range(first, last):
        a = _element(job.a, job.itemsize, at * job.a_step)
        b = _element(job.b, job.itemsize, at * job.b_step)
        octets(job.y)[at] = job.outcomes >> ((a >= b) + (a > b)) & 1


class Recast(NamedTuple):
    x: int
    y: int
    # That of `x`. The other size is that of `y`.
    itemsize: int


@task
def recast(job: Recast, first: int, last: int, thread: int) -> None:
    if job.itemsize == 4:
        for at in range(first, last):
            integers(job.y)[at] = int32s(job.x)[at]
    else:
        for at in range(first, last):
            int32s(job.y)[at] = integers(job.x)[at]
