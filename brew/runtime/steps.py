"""Running a `PlanDef`: nets in loops, in order or in threads."""

import functools
import itertools
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, as_completed
from dataclasses import dataclass, field, replace

from brew.errors import BlobError, BrewError, did_you_mean
from brew.graph.net import Net, origins_of
from brew.graph.steps import Plan, Runnable, to_execution_step
from brew.proto.caffe2_pb2 import ExecutionStep, NetDef, PlanDef
from brew.runtime.executor import Executor
from brew.runtime.store import Workspace

AnyPlan = Plan | PlanDef | bytes | Runnable
Action = Callable[[], None]


def run_plan(workspace: Workspace, plan: AnyPlan) -> None:
    for step in _prepared(workspace, plan):
        step()


def _prepared(workspace: Workspace, plan: AnyPlan) -> list[Action]:
    if isinstance(plan, bytes):
        plan = PlanDef.FromString(plan)
    if not isinstance(plan, Plan | PlanDef):
        plan = Plan(to_execution_step(plan))
    built: Sequence[Net] = plan.Nets() if isinstance(plan, Plan) else ()
    definition = plan.Proto() if isinstance(plan, Plan) else plan
    nets = {net.name: net for net in definition.network}
    context = _Context(workspace, nets, {net.Name(): net for net in built})
    # Every net is checked before any runs.
    steps = [_Step(step, context).run for step in definition.execution_step]
    workspace.nets.update(context.executors)
    return steps


def _started(*actions: Action) -> Future[bool]:
    """Run them in turn on a daemon, since one that waits on a queue must not keep the process."""
    outcome: Future[bool] = Future()

    def work() -> None:
        try:
            for action in actions:
                action()
        except BaseException as error:
            outcome.set_exception(error)
        else:
            outcome.set_result(True)

    threading.Thread(target=work, daemon=True).start()
    return outcome


class BackgroundPlan:
    """A plan that runs on a thread of its own."""

    def __init__(self, workspace: Workspace, plan: AnyPlan) -> None:
        self._outcome = _started(*_prepared(workspace, plan))

    def is_done(self) -> bool:
        """Whether the plan has ended, well or badly."""
        return self._outcome.done()

    def is_succeeded(self) -> bool:
        """Wait for the plan to end, and raise its error if it had one."""
        return self._outcome.result()


class _Periodic:
    """Runs between nets and never beside one, so it sees no half-written blob of its thread."""

    def __init__(self, seconds: float, action: Action) -> None:
        self.action, self._seconds, self._lock = action, seconds, threading.Lock()
        self.restart()

    def restart(self) -> None:
        self._due = time.monotonic() + self._seconds

    def run_if_due(self) -> None:
        with self._lock:
            if time.monotonic() >= self._due:
                self.action()
                self.restart()


@dataclass(frozen=True)
class _Context:
    workspace: Workspace
    nets: Mapping[str, NetDef]
    # Those of them that came as a `Net`, which knows its lines and its model.
    built: Mapping[str, Net]
    # An executor owns its buffers, so no two threads share one.
    executors: dict[str, Executor] = field(default_factory=dict)
    periodic: tuple[_Periodic, ...] = ()
    failed: threading.Event = field(default_factory=threading.Event)

    def for_a_thread(self) -> "_Context":
        return replace(self, executors={})

    def runner(self, name: str) -> Action:
        if name not in self.nets:
            hint = did_you_mean(name, self.nets)
            raise BrewError(f"A step runs the net {name!r}, which the plan does not hold.{hint}")
        if name not in self.executors:
            workspace, net = self.workspace, self.built.get(name, self.nets[name])
            self.executors[name] = Executor(
                self.nets[name], origins_of(net), workspace.streams, aliases=workspace.aliases
            )
            workspace.guard(self.executors[name], net)
        return functools.partial(self.workspace.run_created, self.executors[name])


class _Step:
    def __init__(self, step: ExecutionStep, context: _Context, instance: bool = False) -> None:
        self._step = step
        self._periodic: list[_Periodic] = []
        # As in Caffe2, a step of nets has one instance, whatever it asks for.
        self._fans_out = step.num_concurrent_instances > 1 and bool(step.substep) and not instance
        if self._fans_out:
            self._context = context
            count = step.num_concurrent_instances
            self._parts = [_Step(step, context.for_a_thread(), True).run for _ in range(count)]
            return
        if step.create_workspace:
            context = replace(context, workspace=context.workspace.child(), executors={})
        if step.report_net:
            self._every(step.report_interval, context.for_a_thread().runner(step.report_net))
        for substep in step.substep:
            if substep.run_every_ms:
                apart = replace(context.for_a_thread(), periodic=())
                self._every(substep.run_every_ms / 1000, _Step(substep, apart).run)
        self._context = context = replace(context, periodic=(*context.periodic, *self._periodic))
        self._parts = [context.runner(name) for name in step.network] + [
            _Step(substep, context.for_a_thread() if step.concurrent_substeps else context).run
            for substep in step.substep
            if not substep.run_every_ms
        ]

    def _every(self, seconds: float, action: Action) -> None:
        self._periodic.append(_Periodic(seconds, action))

    def run(self) -> None:
        if self._fans_out:
            self._in_threads()
            return
        for periodic in self._periodic:
            periodic.restart()
        self._loop()
        for periodic in self._periodic:
            periodic.action()

    def _loop(self) -> None:
        step = self._step
        endless = step.should_stop_blob and not step.only_once and not step.HasField("num_iter")
        count = step.num_iter if step.HasField("num_iter") else 1
        concurrent = step.concurrent_substeps and step.substep
        for _ in itertools.count() if endless and self._parts else range(count):
            for part in [self._in_threads] if concurrent else self._parts:
                part()
                for periodic in self._context.periodic:
                    periodic.run_if_due()
                if self._context.failed.is_set() or self._should_stop():
                    return

    def _should_stop(self) -> bool:
        name = self._step.should_stop_blob
        if not name or not self._context.workspace.has_value(name):
            return False
        flag = self._context.workspace.fetch(name)
        if getattr(flag, "size", None) != 1:
            raise BlobError(f"The stop blob {name!r} of step {self._step.name!r} is not one bool.")
        return bool(flag.item())

    def _in_threads(self) -> None:
        # Not waited for after a failure: one may be blocked on a queue for ever.
        try:
            for outcome in as_completed(list(map(_started, self._parts))):
                outcome.result()
        except BaseException:
            self._context.failed.set()
            raise
