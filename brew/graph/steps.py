"""Plans and execution steps: nets, and the loops that `workspace.RunPlan` runs them in."""

import abc
from collections.abc import Iterable, Iterator
from typing import Any

from brew.errors import BrewError
from brew.graph.blob import Blob, blob_name, one_or_more
from brew.graph.net import Net, definition_of
from brew.graph.scope import ScopedName
from brew.proto import caffe2_pb2


class ExecutionStep:
    """Runs its nets, or else its substeps, in order and `num_iter` times."""

    def __init__(
        self, name: str, nets: Net | Iterable[Net] | None = None, num_iter: int | None = None
    ) -> None:
        self._proto = caffe2_pb2.ExecutionStep(name=name, num_iter=num_iter)
        self._nets: dict[str, Net] = {}
        self._substeps: list[ExecutionStep] = []
        for net in one_or_more(nets or ()):
            self.AddNet(net)

    def Name(self) -> str:
        """The step's name."""
        return self._proto.name

    def __str__(self) -> str:
        return self.Name()

    def Proto(self) -> caffe2_pb2.ExecutionStep:
        """The step's message."""
        return self._proto

    def HasNets(self) -> bool:
        """Whether it runs nets itself."""
        return bool(self._proto.network)

    def HasSubsteps(self) -> bool:
        """Whether it runs other steps."""
        return bool(self._proto.substep)

    def Nets(self) -> list[Net]:
        """Its own nets, the report net included."""
        return list(self._nets.values())

    def get_net(self, name: str) -> Net:
        """One of its own nets."""
        return self._nets[name]

    def Substeps(self) -> list["ExecutionStep"]:
        """The steps that it runs."""
        return self._substeps

    def AddNet(self, net: Net) -> "ExecutionStep":
        """Run a net after those added so far."""
        if not isinstance(net, Net):
            raise TypeError(f"A step runs a Net such as model.net, not {type(net).__name__}.")
        self._refuse_both(self.HasSubsteps())
        self._nets[net.Name()] = net
        self._proto.network.append(net.Name())
        return self

    def AddSubstep(self, substep: "ExecutionStep") -> "ExecutionStep":
        """Run a step, as it now stands, after those added so far."""
        self._refuse_both(self.HasNets())
        self._substeps.append(substep)
        self._proto.substep.append(substep.Proto())
        return self

    def _refuse_both(self, has_other: bool) -> None:
        if has_other:
            raise BrewError(
                f"Step {self.Name()!r} cannot hold both nets and substeps. "
                "Wrap the nets with core.to_execution_step."
            )

    def SetIter(self, num_iter: int) -> None:
        """How many times it runs."""
        self._proto.num_iter = num_iter

    def SetShouldStopBlob(self, should_stop_blob: Blob) -> None:
        """Loop until this bool is true. It is looked at after every net and substep."""
        self._proto.should_stop_blob = blob_name(should_stop_blob)

    def SetOnlyOnce(self, only_once: bool) -> None:
        """Do not loop, even with a stop blob."""
        self._proto.only_once = only_once

    def SetConcurrentSubsteps(self, concurrent_substeps: bool) -> None:
        """Give each substep a thread."""
        self._proto.concurrent_substeps = concurrent_substeps

    def SetNumConcurrentInstances(self, num_concurrent_instances: int) -> None:
        """Run that many copies of a step of substeps, each in a thread."""
        self._proto.num_concurrent_instances = num_concurrent_instances

    def SetCreateWorkspace(self, create_workspace: bool) -> None:
        """Keep the blobs that the step creates to itself."""
        self._proto.create_workspace = create_workspace

    def RunEveryMillis(self, interval: int) -> None:
        """Run at intervals while the enclosing step does, and once when that ends."""
        self._proto.run_every_ms = interval

    def SetReportNet(self, report_net: Net, report_interval: int) -> None:
        """Run a net every so many seconds while this step does, and once when it ends."""
        self._nets[report_net.Name()] = report_net
        self._proto.report_net, self._proto.report_interval = report_net.Name(), report_interval


class StepSource(abc.ABC):
    """What can stand for a step, as a `NetBuilder` does."""

    @abc.abstractmethod
    def as_step(self) -> ExecutionStep:
        """The step that runs it."""


Runnable = ExecutionStep | StepSource | Net | Iterable[ExecutionStep | StepSource | Net]


class Plan:
    """Steps to run in order, with the nets that they name."""

    def __init__(self, name_or_step: str | ExecutionStep) -> None:
        if not isinstance(name_or_step, str | ExecutionStep):
            raise TypeError(f"A plan takes a name or a step, not {type(name_or_step).__name__}.")
        self._proto = caffe2_pb2.PlanDef(name=str(name_or_step))
        self._nets: dict[str, Net] = {}
        self._steps: list[ExecutionStep] = []
        if isinstance(name_or_step, ExecutionStep):
            self.AddStep(name_or_step)

    def __str__(self) -> str:
        return self._proto.name

    def Proto(self) -> caffe2_pb2.PlanDef:
        """The plan's message."""
        return self._proto

    def AddNets(self, nets: Iterable[Net]) -> None:
        """Add copies of nets as they now stand, unless the plan has them."""
        for net in nets:
            if net.Name() not in self._nets:
                self._nets[net.Name()] = net
                self._proto.network.append(definition_of(net))

    def Nets(self) -> list[Net]:
        """The nets that were added."""
        return list(self._nets.values())

    def AddStep(self, step: ExecutionStep) -> None:
        """Add a step and all its nets."""
        if not isinstance(step, ExecutionStep):
            raise TypeError(f"Expected a step from core.execution_step, not {type(step).__name__}.")
        self._steps.append(step)
        self._proto.execution_step.append(step.Proto())
        self.AddNets(_nets_within(step))

    def Steps(self) -> list[ExecutionStep]:
        """The steps that were added."""
        return self._steps


def _nets_within(step: ExecutionStep) -> Iterator[Net]:
    for substep in step.Substeps():
        yield from _nets_within(substep)
    yield from step.Nets()


def execution_step(
    default_name: str,
    steps_or_nets: Runnable,
    num_iter: int | None = None,
    report_net: Net | None = None,
    report_interval: int | None = None,
    concurrent_substeps: bool | None = None,
    should_stop_blob: Blob | None = None,
    only_once: bool | None = None,
    num_concurrent_instances: int | None = None,
    create_workspace: bool = False,
    run_every_ms: int | None = None,
) -> ExecutionStep:
    """A step of nets or other steps. The options are those that `ExecutionStep`'s methods set."""
    if should_stop_blob is not None and num_iter is not None:
        raise BrewError("A step ends by num_iter or by should_stop_blob, so give only one.")
    if should_stop_blob is None and num_iter is None:
        num_iter = 1
    step = ExecutionStep(default_name, num_iter=num_iter)
    options = caffe2_pb2.ExecutionStep(
        concurrent_substeps=concurrent_substeps,
        should_stop_blob=None if should_stop_blob is None else blob_name(should_stop_blob),
        only_once=only_once,
        num_concurrent_instances=num_concurrent_instances,
        create_workspace=create_workspace or None,
        run_every_ms=run_every_ms,
    )
    step.Proto().MergeFrom(options)
    if report_net is not None:
        if report_interval is None:
            raise BrewError("A report_net needs a report_interval, in seconds.")
        step.SetReportNet(report_net, report_interval)
    parts = one_or_more(steps_or_nets)
    only_nets = not any(
        isinstance(part, ExecutionStep | StepSource | list | tuple) for part in parts
    )
    for part in parts:
        if only_nets:
            step.AddNet(part)
        else:
            step.AddSubstep(to_execution_step(part))
    return step


def scoped_execution_step(name: str, *args: Any, **kwargs: Any) -> ExecutionStep:
    """`execution_step`, named inside the current name scope."""
    return execution_step(ScopedName(name), *args, **kwargs)


def to_execution_step(step_or_nets: Runnable, default_name: str | None = None) -> ExecutionStep:
    """A step as it is, or a step that runs the given nets once."""
    if isinstance(step_or_nets, ExecutionStep):
        return step_or_nets
    if isinstance(step_or_nets, StepSource):
        return step_or_nets.as_step()
    return execution_step(default_name or "step", step_or_nets)
