"""Where a net's time and memory go: by step of its plan, and by type of operator."""

import statistics
import time
from collections import Counter, defaultdict
from dataclasses import asdict, dataclass
from typing import Any

import torch

from brew.errors import BrewError
from brew.graph.net import Net
from brew.ops.flops import count_flops
from brew.plan.program import Node
from brew.plan.running import Timings
from brew.proto.caffe2_pb2 import NetDef
from brew.runtime.current import current_workspace
from brew.runtime.executor import Executor
from brew.runtime.not_native import Reasons, are_native
from brew.runtime.store import Workspace


@dataclass(frozen=True)
class StepTime:
    """One step of a plan, which may do the work of several operators."""

    kind: str
    output: str
    # The types of the user's operators in it, and the position in the net of the main one.
    operators: tuple[str, ...]
    position: int
    milliseconds: float
    # Those of the direct method, so Winograd can show more GFLOP/s than the processor has.
    flops: int
    # Why it runs in Python. None if it is native, or not on the CPU.
    not_native: str | None


@dataclass(frozen=True)
class Profile:
    """Medians over the runs. `milliseconds` is that of whole runs, with no clock between steps."""

    milliseconds: float
    steps: list[StepTime]
    # The blobs that the net reads, and the most that its plans hold besides.
    input_bytes: int
    working_bytes: int

    @property
    def flops(self) -> int:
        return sum(step.flops for step in self.steps)

    @property
    def peak_bytes(self) -> int:
        return self.input_bytes + self.working_bytes

    def by_operator(self) -> dict[str, tuple[float, int]]:
        """Milliseconds and FLOPs, slowest first. A fused step counts for its main operator."""
        times, flops = defaultdict[str, float](float), Counter[str]()
        for step in self.steps:
            times[step.operators[0]] += step.milliseconds
            flops[step.operators[0]] += step.flops
        return {kind: (times[kind], flops[kind]) for kind in sorted(times, key=lambda k: -times[k])}

    def as_dict(self) -> dict[str, Any]:
        operators = {
            kind: {"milliseconds": ms, "flops": n} for kind, (ms, n) in self.by_operator().items()
        }
        totals = {"flops": self.flops, "peak_bytes": self.peak_bytes}
        return asdict(self) | totals | {"operators": operators}

    def summary(self) -> str:
        return (
            f"{self.milliseconds:.3f} ms per run, "
            f"{self.flops / self.milliseconds / 1e6:.1f} GFLOP/s. "
            f"Peak memory {self.peak_bytes / 2**20:.1f} MiB, of which "
            f"{self.input_bytes / 2**20:.1f} are parameters and inputs."
        )

    def __str__(self) -> str:
        total = sum(step.milliseconds for step in self.steps)

        def row(milliseconds: float, flops: int, title: str) -> str:
            rate = f"{flops / milliseconds / 1e6:.1f}" if flops else ""
            return f"{milliseconds:10.3f} {milliseconds / total:6.1%} {rate:>8}  {title}"

        heading = f"{'ms':>10} {'share':>6} {'GFLOP/s':>8}  "
        steps = [row(step.milliseconds, step.flops, _title(step)) for step in self.steps]
        kinds = [row(*cost, kind) for kind, cost in self.by_operator().items()]
        tables = [heading + "step", *steps, "", heading + "operator", *kinds, ""]
        return "\n".join([*tables, *self._not_native(total), self.summary()])

    def _not_native(self, total: float) -> list[str]:
        """A line for each kind of step and reason, slowest first."""
        groups = defaultdict[str, list[float]](list)
        for step in self.steps:
            if step.not_native:
                groups[f"{step.kind}: {step.not_native}"].append(step.milliseconds)
        if not groups:
            return []
        count, spent = sum(map(len, groups.values())), sum(map(sum, groups.values()))
        return [
            f"Not native: {count} of {len(self.steps)} steps, {spent / total:.1%} of the time.",
            f"{'ms':>10} {'share':>6} {'steps':>8}  why",
            *(
                f"{sum(times):10.3f} {sum(times) / total:6.1%} {len(times):8}  {why}"
                for why, times in sorted(groups.items(), key=lambda group: -sum(group[1]))
            ),
            "",
        ]


def _title(step: StepTime) -> str:
    parts = "" if step.operators == (step.kind,) else f" [{' + '.join(step.operators)}]"
    return f"{step.kind}{parts}" + (f" -> {step.output!r}" if step.output else "")


def profile(
    workspace: Workspace, net: Executor | Net | NetDef | str, runs: int = 10, warmup: int = 1
) -> Profile:
    """Run a created net `warmup` times, then `runs` times whole and `runs` times step by step."""
    if runs < 1 or warmup < 0:
        raise BrewError(f"Expected at least 1 run and 0 for warm-up, not {runs} and {warmup}.")
    executor = net if isinstance(net, Executor) else workspace.created_net(net)
    whole = _time_runs(workspace, executor, warmup + runs)[warmup:]
    seconds: dict[Node, list[float]] = defaultdict(lambda: [0.0] * runs)
    in_python: set[Node] = set()
    for run in range(runs):

        def record(timings: Timings, run: int = run) -> None:
            for node, elapsed in timings:
                seconds[node][run] += elapsed
                if not are_native(timings):
                    in_python.add(node)

        executor.run(workspace.blobs, record)
    positions = {id(node.definition): at for at, node in enumerate(executor.program.nodes)}
    reason_for = Reasons(executor)
    steps = [
        StepTime(
            node.operator.definition.type,
            node.outputs[0].name if node.outputs else "",
            tuple(each.type for each in (node.definition, *node.absorbed)),
            positions[id(node.definition)],
            1000 * statistics.median(times),
            _flops(node),
            reason_for(node) if node in in_python else None,
        )
        for node, times in seconds.items()
    ]
    inputs = (workspace.blobs.get(name) for name in executor.program.inputs)
    input_bytes = sum(blob.nbytes for blob in inputs if isinstance(blob, torch.Tensor))
    return Profile(1000 * statistics.median(whole), steps, input_bytes, executor.working_bytes)


def _time_runs(workspace: Workspace, executor: Executor, count: int) -> list[float]:
    times, devices = [], {node.operator.device for node in executor.program.nodes}
    gpus = [device for device in devices if device.type == "cuda"]
    for _ in range(count):
        start = time.perf_counter()
        executor.run(workspace.blobs)
        for device in gpus:
            torch.cuda.synchronize(device)
        times.append(time.perf_counter() - start)
    return times


def _flops(node: Node) -> int:
    inputs, outputs = ([v.spec for v in values if v.spec] for values in (node.inputs, node.outputs))
    known = len(inputs) + len(outputs) == len(node.inputs) + len(node.outputs)
    return count_flops(node.operator, inputs, outputs) if known else 0


def BenchmarkNet(
    name: Net | NetDef | str, warmup_runs: int, main_runs: int, run_individual: bool
) -> list[float]:
    """Time a created net and print the result. With `run_individual`, do so for each step too.

    Returns the milliseconds of a run, and then those of each operator of the net. A fused step
    counts for its main operator. `run_individual` runs the net `main_runs` more times, and also
    lists the steps that are not native, with the reasons.
    """
    workspace = current_workspace()
    executor = workspace.created_net(name)
    each = [0.0] * len(executor.program.nodes)
    if run_individual or main_runs < 1 or warmup_runs < 0:
        result = profile(workspace, executor, main_runs, warmup_runs)
        for step in result.steps:
            each[step.position] += step.milliseconds
        print(result)
        return [result.milliseconds, *each]
    times = _time_runs(workspace, executor, warmup_runs + main_runs)[warmup_runs:]
    milliseconds = 1000 * statistics.median(times)
    print(f"{milliseconds:.3f} ms per run.")
    return [milliseconds, *each]
