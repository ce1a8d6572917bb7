"""Operators with which nets keep totals, tell the time and wait for one another."""

import threading
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from brew.errors import OperatorError
from brew.ops.base.operator import (
    Blobs,
    ConstantOperator,
    Creating,
    HostOperator,
    Operator,
    WorkspaceOperator,
    register,
)
from brew.ops.base.spec import Spec


@register("X -> total")
class Accumulate(WorkspaceOperator):
    """Sets `total` to `X + gamma * total`, or to `X` if it has no value of that shape yet."""

    gamma: float = 1.0

    differentiable = False

    def reads(self) -> Sequence[str]:
        return [*self.definition.input, *self.definition.output]

    def run_in(self, blobs: Blobs) -> None:
        source, target = self.reads()
        if source not in blobs:
            raise OperatorError(f"blob {source!r} is not in the workspace.")
        x, total = blobs[source], blobs.get(target)
        self.output_specs([Spec.of(x)])
        x = x.to(self.device, copy=True)
        if isinstance(total, Tensor) and total.shape == x.shape:
            x.add_(total.to(x), alpha=self.gamma)
        blobs[target] = x


@register("blobs:any* -> blobs*", "DataCouple", "AsyncNetBarrier")
class DataCouple(Operator):
    """Its first inputs, unchanged. It orders operators, which here run in their order anyway."""

    differentiable = False
    keeps_storage = True
    mixes_precision = True
    ignored_arguments = ("cross_device",)

    def setup(self) -> None:
        if not set(self.definition.output) <= set(self.definition.input):
            raise OperatorError("each of its outputs must also be one of its inputs.")

    def run(self, *blobs: Any) -> list[Any]:
        by_name = dict(zip(self.definition.input, blobs, strict=True))
        return [by_name[name] for name in self.definition.output]

    def infer(self, *blobs: Spec) -> list[Spec]:
        return self.run(*blobs)


@register(" -> names")
class GetAllBlobNames(WorkspaceOperator, ConstantOperator):
    """The names of the workspace's blobs, in order."""

    ignored_arguments = ("include_shared",)

    def run_in(self, blobs: Blobs) -> None:
        (output,) = self.definition.output
        blobs[output] = np.array(sorted(name.encode() for name in {*blobs, output}), object)


@register(" -> nanoseconds")
class WallClockTime(HostOperator):
    """The time since 1970."""

    def infer(self) -> Spec:
        return Spec((), torch.int64)

    def run(self) -> Tensor:
        return torch.tensor(time.time_ns())


class Timer:
    """What `TimerBegin` makes."""

    def __init__(self) -> None:
        self.start = time.perf_counter_ns()


@register(" -> timer")
class TimerBegin(HostOperator, Creating):
    """A timer that starts now."""

    ignored_arguments = ("counter_name",)

    def run(self) -> Timer:
        return Timer()


@register("timer:any -> nanoseconds?", "TimerGet", "TimerGetAndEnd", "TimerEnd")
class TimerGet(HostOperator):
    """The time since `TimerBegin`: a scalar, or from `TimerGetAndEnd` a vector of one."""

    def infer(self, timer: Spec) -> Spec:
        if timer != Spec.of(Timer()):
            timer.fail("a timer", "TimerBegin makes one.")
        return Spec((1,) * (self.definition.type == "TimerGetAndEnd"), torch.int64)

    def run(self, timer: Timer) -> Tensor:
        return torch.full(self.infer(Spec.of(timer)).shape, time.perf_counter_ns() - timer.start)


@register(" -> flag")
class CreateAtomicBool(HostOperator, Creating):
    """A flag that nets on several threads may share. It starts false."""

    def run(self) -> threading.Event:
        return threading.Event()


def _expect_flag(flag: Spec) -> None:
    if flag != Spec.of(threading.Event()):
        flag.fail("a flag", "CreateAtomicBool makes one.")


@register("flag:any condition:tensor ->")
class ConditionalSetAtomicBool(HostOperator):
    """Sets a flag for good, if `condition` is true."""

    def infer(self, flag: Spec, condition: Spec) -> list[Spec]:
        _expect_flag(flag)
        condition.expect_size(1)
        return []

    def run(self, flag: threading.Event, condition: Tensor) -> list[Any]:
        if condition:
            flag.set()
        return []


@register("flag:any -> is_set")
class CheckAtomicBool(HostOperator):
    """Whether a flag is set, as a vector of one."""

    def infer(self, flag: Spec) -> Spec:
        _expect_flag(flag)
        return Spec((1,), torch.bool)

    def run(self, flag: threading.Event) -> Tensor:
        return torch.tensor([flag.is_set()])


@register("mutex:any A:int B:int -> sum previous", "AtomicFetchAdd", "AtomicFetchAdd64")
class AtomicFetchAdd(HostOperator):
    """`A + B` and `A`, as scalars."""

    atomic = True

    def infer(self, mutex: Spec, a: Spec, b: Spec) -> list[Spec]:
        a.expect_size(1)
        b.expect_size(1)
        return [a.like(())] * 2

    def run(self, mutex: Any, a: Tensor, b: Tensor) -> list[Tensor]:
        return [a.reshape(()) + b.reshape(()), a.reshape(())]


@register(" -> blob")
class FeedBlob(HostOperator, Creating):
    """The string `value`."""

    value: Any

    def setup(self) -> None:
        self.check_argument("value", isinstance(self.value, bytes), "a string")

    def run(self) -> Any:
        return self.value
