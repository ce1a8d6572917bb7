"""The iteration counter, and learning rates as functions of it."""

import math
import re
import threading
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from brew.errors import OperatorError, did_you_mean
from brew.ops.base.operator import (
    CPU,
    Blobs,
    ConstantOperator,
    Creating,
    WorkspaceOperator,
    register,
)
from brew.ops.base.signature import Signature
from brew.ops.base.spec import Spec
from brew.ops.base.unplanned import kernel_module
from brew.ops.base.unread import Selective
from brew.proto.arguments import argument_value, set_arguments
from brew.proto.caffe2_pb2 import OperatorDef


class Mutex:
    """What `CreateMutex` makes. It is only a token: the operators that take one are atomic."""


@register(" -> mutex")
class CreateMutex(Creating):
    """The first input of `AtomicIter`."""

    def run(self) -> Mutex:
        return Mutex()


def _counted_in_place(counter: Tensor) -> bool:
    """A plan on another thread counts where the counter lies, and would miss a new one."""
    shared = threading.active_count() > 1 and counter.device == CPU
    if shared:
        kernel_module("cpu.elementwise.counting").count_now(counter)
    return shared


class _IterWithoutInput(WorkspaceOperator, ConstantOperator):
    signature = Signature.parse(" -> next")
    atomic = True

    def run_in(self, blobs: Blobs) -> None:
        (name,) = self.definition.output
        count = blobs.get(name, torch.zeros(1, dtype=torch.int64))
        spec = Spec.of(count, f"the counter {name!r}")
        Iter.signature.inputs.slots[-1].check(spec)
        spec.expect_size(1)
        blobs[name] = count if _counted_in_place(count) else count + 1

    def reads(self) -> Sequence[str]:
        return self.definition.output


@register("mutex:any? iteration:int -> next", "Iter", "AtomicIter")
class Iter(ConstantOperator):
    """Adds 1 to a counter. Without an input, the counter is the output, which starts at 0."""

    atomic = True

    def __new__(cls, definition: OperatorDef | None = None) -> Any:
        # `copy.deepcopy` passes no definition.
        if definition is None or definition.input:
            return super().__new__(cls)
        return _IterWithoutInput(definition)

    def infer(self, mutex: Spec | None, iteration: Spec) -> Spec:
        iteration.expect_size(1)
        return iteration.like()

    def run(self, mutex: Any, iteration: Tensor) -> Tensor:
        return iteration + 1

    @property
    def counts_in_place(self) -> bool:
        return self.definition.output[0] == self.input_names[-1] and self.device == CPU

    def updates_in_place(self, inputs: Sequence[Any]) -> bool:
        return self.counts_in_place and _counted_in_place(inputs[-1])


@register("count:int -> count retained waits")
class CountRuns(ConstantOperator):
    """Counts from 0 up to `period`, again and again, for gradients that are accumulated.

    `retained` is 0 in the first run of a period and then 1. `waits` holds in all but its last.
    """

    period: int

    def setup(self) -> None:
        self.check_argument("period", self.period >= 1, "at least 1")

    def infer(self, count: Spec) -> list[Spec]:
        count.expect_size(1)
        return [count.like(), Spec(count.shape), count.like(dtype=torch.bool)]

    def run(self, count: Tensor) -> list[Tensor]:
        waits = count + 1 < self.period
        return [(count + 1) * waits, (count > 0).float(), waits]


Policy = Literal[
    "fixed",
    "step",
    "exp",
    "inv",
    "poly",
    "linearWarmup",
    "constantWarmup",
    "pieceWarmup",
    "constantThenLinearWarmup",
    "alter",
    "gate",
    "hill",
    "slope",
    "cyclical",
    "cosine",
    "composite",
    "compositeCyclical",
    "compositeCosine",
    "warmupCosine",
    "warmupLinear",
]

_WARMUP = "start_warmup_multiplier constant_warmup_num_iter linear_warmup_num_iter"
# The arguments that each policy reads.
_READ = {
    "step": "stepsize gamma",
    "exp": "gamma",
    "inv": "gamma power",
    "poly": "max_iter power",
    "linearWarmup": "start_multiplier num_iter",
    "constantWarmup": "multiplier num_iter",
    "pieceWarmup": "m1 n1 m2 n2 m3",
    "constantThenLinearWarmup": _WARMUP,
    "alter": "active_period inactive_period active_first",
    "gate": "multiplier_1 multiplier_2 num_iter",
    "hill": "num_iter start_multiplier gamma power end_multiplier",
    "slope": "num_iter_1 multiplier_1 num_iter_2 multiplier_2",
    "cyclical": "max_lr stepsize decay",
    "cosine": "min_lr max_lr period t_mult lr_shrink",
    "warmupCosine": "warmup_iter max_iter end_multiplier",
    "warmupLinear": "warmup_iter max_iter end_multiplier",
    "composite": "sub_policy_num_iters",
    "compositeCyclical": f"{_WARMUP} cyclical_max_lr cyclical_step_size cyclical_decay",
    "compositeCosine": f"{_WARMUP} cosine_min_lr cosine_max_lr cosine_period cosine_t_mult "
    "cosine_lr_shrink",
}
# Caffe2's optimizers hand these on to the schedule, when they have no use for them.
_OF_OPTIMIZERS = ("weight_decay", "momentum")

_NEEDED = {
    "step": ("stepsize", "gamma"),
    "exp": ("gamma",),
    "inv": ("gamma", "power"),
    "poly": ("max_iter", "power"),
    "alter": ("active_period", "inactive_period"),
    "hill": ("num_iter", "gamma", "power"),
    "cyclical": ("stepsize",),
    "cosine": ("period", "t_mult"),
    "compositeCyclical": ("cyclical_step_size",),
    "compositeCosine": ("cosine_period",),
    "warmupCosine": ("max_iter",),
    "warmupLinear": ("max_iter",),
}


class _ArgumentsOfParts(tuple[str, ...]):
    """Every `sub_policy_<i>_<argument>`: the parts of a composite policy read those themselves."""

    def __contains__(self, name: object) -> bool:
        return re.sub(r"^(sub_policy_\d+_)+", "", str(name)) in LearningRate.arguments


@register("iteration:int -> lr")
class LearningRate(ConstantOperator, Selective):
    """`base_lr` times a multiplier that `policy` works out from the iteration `t`.

    The manual's page on optimizers has each policy's formula.
    `composite` runs each `sub_policy_<i>_policy` for `sub_policy_num_iters[i]` iterations, times
    `sub_policy_<i>_lr_scale`; their own arguments have the same prefix.
    """

    base_lr: float
    policy: Policy
    gamma: float = 0.0
    stepsize: int = 0
    power: float = 0.0
    max_iter: int = 0
    num_iter: int = 0
    warmup_iter: int = 0
    start_multiplier: float = 0.0
    end_multiplier: float = 0.0
    multiplier: float = 0.5
    multiplier_1: float | None = None
    multiplier_2: float | None = None
    num_iter_1: int = 0
    num_iter_2: int = 0
    m1: float = 0.5
    m2: float = 0.5
    m3: float = 0.5
    n1: int = 0
    n2: int = 0
    start_warmup_multiplier: float = 0.1
    constant_warmup_num_iter: int = 10_000_000
    linear_warmup_num_iter: int = 10_000_000
    active_period: int = 0
    inactive_period: int = 0
    active_first: bool = True
    max_lr: float | None = None
    min_lr: float = 0.1
    decay: float = 1.0
    period: int = 50
    t_mult: float = 1.0
    lr_shrink: float = 0.99
    sub_policy_num_iters: tuple[int, ...] = ()
    # It counts only in a part of a `composite` policy.
    lr_scale: float = 1.0
    cyclical_max_lr: float = 0.05
    cyclical_step_size: int = 1_000_000
    cyclical_decay: float = 1.0
    cosine_min_lr: float = 0.1
    cosine_max_lr: float = 0.5
    cosine_period: int = 50
    cosine_t_mult: float = 1.0
    cosine_lr_shrink: float = 0.99

    ignored_arguments = _ArgumentsOfParts()

    def setup(self) -> None:
        for name in _NEEDED.get(self.policy, ()):
            if getattr(self, name) <= 0:
                raise OperatorError(f"the policy {self.policy!r} needs a positive argument {name}.")
        if self.policy in ("warmupCosine", "warmupLinear"):
            fits = 0 <= self.warmup_iter < self.max_iter
            self.check_argument("warmup_iter", fits, "0 or more, and less than max_iter")
        # The policies that take over from this one: when, and which.
        self.phases: list[tuple[int, LearningRate]] = []
        warmup = self.constant_warmup_num_iter + self.linear_warmup_num_iter
        match self.policy:
            case "composite":
                self.phases = self.listed_phases()
            case "compositeCyclical":
                cycle = self.part(
                    "cyclical_",
                    policy="cyclical",
                    stepsize=self.cyclical_step_size,
                    max_lr=self.cyclical_max_lr,
                )
                self.phases = [(warmup, cycle)]
            case "compositeCosine":
                self.phases = [(warmup, self.part("cosine_", policy="cosine"))]

    def passed_over(self, prefix: str = "") -> Iterator[str]:
        """`prefix` is that of a part's arguments. `fixed` switches a schedule off, as is meant."""
        read = _READ.get(self.policy, "").split()
        parts = self.phases if self.policy == "composite" else []
        prefixes = tuple(f"sub_policy_{index}_" for index in range(len(parts)))
        for argument in self.definition.arg:
            name = argument.name
            if name in _OF_OPTIMIZERS and argument_value(argument):
                yield f"{name} is not read: LearningRate has none."
            elif prefix and name not in self.arguments and not name.startswith(prefixes):
                hint = did_you_mean(prefix + name, (prefix + each for each in self.arguments))
                yield f"{prefix}{name} is no argument of a schedule.{hint}"
            elif (
                read
                and name in self.ignored_arguments
                and name not in ("base_lr", "policy", *read, *["lr_scale"] * bool(prefix))
                and not name.startswith(prefixes)
            ):
                yield (
                    f"{prefix}{name} is not read by the policy {self.policy!r}, "
                    f"which takes {', '.join(read)}."
                )
        for inner, (_, part) in zip(prefixes, parts, strict=True):
            yield from part.passed_over(prefix + inner)

    def part(self, prefix: str, **arguments: Any) -> "LearningRate":
        """The schedule of the arguments whose names begin with `prefix`."""
        definition = OperatorDef(input=self.definition.input, output=self.definition.output)
        for argument in self.definition.arg:
            name = argument.name.removeprefix(prefix)
            if name != argument.name and name not in arguments:
                definition.arg.append(argument)
                definition.arg[-1].name = name
        set_arguments(definition, base_lr=self.base_lr, **arguments)
        try:
            return LearningRate(definition)
        except OperatorError as error:
            raise type(error)(f"among the arguments {prefix}..., {error}") from None

    def listed_phases(self) -> list[tuple[int, "LearningRate"]]:
        lengths = self.sub_policy_num_iters
        self.check_argument(
            "sub_policy_num_iters", min(lengths, default=0) > 0, "one or more positive lengths"
        )
        parts = [self.part(f"sub_policy_{index}_") for index in range(len(lengths))]
        # Optimizers count from 1, and the first phase also covers iteration 0.
        starts = [0, *(1 + sum(lengths[:index]) for index in range(1, len(lengths)))]
        return list(zip(starts, parts, strict=True))

    def infer(self, iteration: Spec) -> Spec:
        iteration.expect_size(1)
        return Spec(())

    def run(self, iteration: Tensor) -> Tensor:
        # Tensor arithmetic throughout, so that a device never has to hand the counter back.
        return self.base_lr * self.factor(iteration.reshape(()).double())

    def factor(self, t: Tensor) -> Tensor:
        match self.policy:
            case "fixed":
                return torch.ones_like(t)
            case "step":
                return self.gamma ** (t // self.stepsize)
            case "exp":
                return self.gamma**t
            case "inv":
                return (1 + self.gamma * t) ** -self.power
            case "poly":
                return (1 - t / self.max_iter).clamp(min=0) ** self.power
            case "linearWarmup":
                return _ramp(t, 0, self.num_iter, self.start_multiplier, 1.0)
            case "constantWarmup":
                return torch.where(t < self.num_iter, self.multiplier, 1.0)
            case "pieceWarmup":
                return torch.where(t < self.n1, self.m1, torch.where(t < self.n2, self.m2, self.m3))
            case "constantThenLinearWarmup":
                return self.warmup(t)
            case "alter":
                phase = t % (self.active_period + self.inactive_period)
                on = (
                    phase < self.active_period
                    if self.active_first
                    else phase >= self.inactive_period
                )
                return on.double()
            case "gate":
                return torch.where(t < self.num_iter, *self.multipliers(default=1.0))
            case "hill":
                up = _ramp(t, 0, self.num_iter, self.start_multiplier, 1.0)
                down = (1 + self.gamma * (t - self.num_iter)) ** -self.power
                return torch.where(t < self.num_iter, up, down.clamp(min=self.end_multiplier))
            case "slope":
                return self.slope(t)
            case "cyclical":
                return self.triangle(t)
            case "cosine":
                return self.cosine(t)
            case "warmupCosine" | "warmupLinear":
                left = _ramp(t, self.warmup_iter, self.max_iter, 1.0, 0.0)
                if self.policy == "warmupCosine":
                    left = (1 - (math.pi * left).cos()) / 2
                height = self.end_multiplier + (1 - self.end_multiplier) * left
                return _ramp(t, 0, self.warmup_iter, 0.0, 1.0) * height
            case "composite":
                factor = torch.zeros_like(t)
                for start, part in self.phases:
                    factor = torch.where(t >= start, part.lr_scale * part.factor(t), factor)
                return factor
            case "compositeCyclical" | "compositeCosine":
                ((start, part),) = self.phases
                return torch.where(t < start, self.warmup(t), part.factor(t - start))

    def multipliers(self, default: float) -> tuple[float, float]:
        first, second = self.multiplier_1, self.multiplier_2
        return default if first is None else first, default if second is None else second

    def slope(self, t: Tensor) -> Tensor:
        """A straight line from `num_iter_1` on, with `multiplier_2` as its floor, not its end."""
        start, floor = self.multipliers(default=0.0)
        progress = (t - self.num_iter_1) / max(self.num_iter_2 - self.num_iter_1, 1)
        return torch.where(
            progress < 0, start, (start + (floor - start) * progress).clamp(min=floor)
        )

    def warmup(self, t: Tensor) -> Tensor:
        first = self.constant_warmup_num_iter
        last = first + self.linear_warmup_num_iter
        return _ramp(t, first, last, self.start_warmup_multiplier, 1.0)

    def triangle(self, t: Tensor) -> Tensor:
        peak = abs((0.005 if self.max_lr is None else self.max_lr) / self.base_lr)
        height = 1 - (t % (2 * self.stepsize) / self.stepsize - 1).abs()
        return (1 + (peak - 1) * height * self.decay ** (t // (2 * self.stepsize))).clamp(min=0)

    def cosine(self, t: Tensor) -> Tensor:
        """Cosine decay with restarts; each period is `t_mult` times as long as the last."""
        if self.t_mult == 1:
            cycle, progress = t // self.period, t % self.period / self.period
        else:
            # A GPU divides by a Python number through its reciprocal, which `floor` would show.
            growth = 1 + t / t.new_full((), self.period) * (self.t_mult - 1)
            cycle = (growth.log() / t.new_full((), math.log(self.t_mult))).floor()
            progress = (growth / self.t_mult**cycle - 1) / (self.t_mult - 1)
            # Periods that shrink have a finite sum. After it the rate stays where they led.
            cycle = torch.where(growth > 0, cycle, math.inf if self.lr_shrink < 1 else 0)
            progress = torch.where(growth > 0, progress, 1)
        height = (0.5 if self.max_lr is None else self.max_lr) - self.min_lr
        return (self.min_lr + height * (1 + (math.pi * progress).cos()) / 2) * self.lr_shrink**cycle


def _ramp(t: Tensor, first: int, last: int, start: float, end: float) -> Tensor:
    """`start` until iteration `first`, `end` from `last` on, and a straight line between."""
    rising = start + (end - start) * ((t - first) / max(last - first, 1)).clamp(min=0)
    return torch.where(t < last, rising, end)
