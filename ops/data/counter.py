"""Counters, which nets on several threads may share."""

from collections.abc import Callable

import torch
from torch import Tensor

from brew.ops.base.operator import Creating, HostOperator, register
from brew.ops.base.spec import Spec
from brew.proto.forking import lock_freed_by_fork


class Counter:
    """What `CreateCounter` makes."""

    def __init__(self, count: int) -> None:
        self.count, self._lock = count, lock_freed_by_fork()

    def change(self, new_count: Callable[[int], int]) -> Tensor:
        """Returns the count from before."""
        with self._lock:
            old, self.count = self.count, new_count(self.count)
        return torch.tensor(old)


@register(" -> counter")
class CreateCounter(HostOperator, Creating):
    """A counter that starts at `init_count`."""

    init_count: int = 0

    def setup(self) -> None:
        self.check_argument("init_count", self.init_count >= 0, "0 or more")

    def run(self) -> Counter:
        return Counter(self.init_count)


class _GivesCount(HostOperator):
    def infer(self, counter: Spec) -> Spec:
        if counter != Spec.of(Counter(0)):
            counter.fail("a counter", "CreateCounter makes one.")
        return Spec((), torch.int64)


class _GivesDone(_GivesCount):
    def infer(self, counter: Spec) -> Spec:
        return super().infer(counter).like(dtype=torch.bool)


@register("counter:any -> count")
class RetrieveCount(_GivesCount):
    """A counter's count."""

    def run(self, counter: Counter) -> Tensor:
        return torch.tensor(counter.count)


@register("counter:any -> previous")
class CountUp(_GivesCount):
    """Adds 1 to a counter, and gives the count from before."""

    def run(self, counter: Counter) -> Tensor:
        return counter.change(lambda count: count + 1)


@register("counter:any -> previous?")
class ResetCounter(_GivesCount):
    """Sets a counter to `init_count`, and gives the count from before."""

    init_count: int = 0

    def setup(self) -> None:
        self.check_argument("init_count", self.init_count >= 0, "0 or more")

    def run(self, counter: Counter) -> Tensor:
        return counter.change(lambda _: self.init_count)


@register("counter:any -> done")
class CountDown(_GivesDone):
    """Takes 1 from a counter, and tells whether it had already reached 0."""

    def run(self, counter: Counter) -> Tensor:
        return counter.change(lambda count: count - 1) <= 0


@register("counter:any -> done")
class CheckCounterDone(_GivesDone):
    """Whether a counter is at 0 or below."""

    def run(self, counter: Counter) -> Tensor:
        return torch.tensor(counter.count <= 0)
