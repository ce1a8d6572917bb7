"""What a stage is to its caller, and how its nodes are timed for a profile."""

import time
from collections.abc import Callable, Iterator
from typing import Protocol

import torch

from brew.ops.base.operator import Blobs
from brew.plan.program import Node

# Going through it runs the nodes, and gives each one's seconds.
Timings = Iterator[tuple[Node, float]]
Record = Callable[[Timings], None]


class Stage(Protocol):
    """A part of a net that runs in one way. With `record`, it runs a node at a time."""

    @property
    def working_bytes(self) -> int: ...

    def __call__(self, blobs: Blobs, record: Record | None = None) -> None: ...


def timed(node: Node, run: Callable[[], None]) -> Timings:
    start = time.perf_counter()
    run()
    if node.operator.device.type == "cuda":
        torch.cuda.synchronize(node.operator.device)
    yield node, time.perf_counter() - start
