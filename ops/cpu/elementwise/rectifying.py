"""The gradient of a ReLU, which most nets would otherwise have to trace for every layer."""

from typing import NamedTuple

from brew.ops.cpu.elementwise.copy import RUN
from brew.ops.cpu.machine.launch import task
from brew.ops.cpu.machine.vector import LANES, F, if_at_most, load, store
from brew.ops.cpu.site import Site


class _Gradient(NamedTuple):
    y: int
    dy: int
    dx: int
    size: int


@task
def _rectify_gradient(job: _Gradient, first: int, last: int, thread: int) -> None:
    y, dy, dx, stop = job.y, job.dy, job.dx, min(last * RUN, job.size)
    for i in range(first * RUN, stop, LANES):
        at, n = i * F, stop - i
        store(dx + at, n, if_at_most(load(y + at, n), 0, 0, load(dy + at, n)))


def rectify_gradient(site: Site, y: int, dy: int, dx: int, size: int) -> None:
    site.run(_rectify_gradient, _Gradient(y, dy, dx, size), -(-size // RUN), cycles=RUN / 2)
