"""brew against itself: in half storage, on a busy machine, at a new shape, and against the peak.

Both sides of a ratio are in one process, and take short turns.
"""

import argparse
import ctypes
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any, NamedTuple

import families
import torch
import with_brew
from cases import CASES, GROUPS, Case
from side import TURNS, in_turns, median_milliseconds
from speed import print_row

from brew import workspace
from brew.ops.cpu.machine.launch import task
from brew.ops.cpu.machine.vector import LANES, load, store
from brew.runtime.current import current_workspace
from brew.runtime.profiling import profile

_WEIGHTS = {
    "weights-1": Case("One row through 99 million weights", families.many_weights, (1, 704), None),
    "weights-8": Case("Eight rows through the same", families.many_weights, (8, 704), None),
}
_SOME = ["mobile-1", "resnet18-1", "encoder-1", "lenet", "char", "mobile", "gpt", "mlp", "rnn"]
_SECONDS = 0.1


class Net:
    """With `keep=`, in a workspace of its own."""

    def __init__(self, case: Case, storage: str = "") -> None:
        self._name, self._period = f"benchmark {storage}", len(case.lengths) or 1
        workspace.SwitchWorkspace(self._name, True)
        workspace.ResetWorkspace()
        self.model, feeds, result = with_brew.build(
            case, **({"storage": storage} if storage else {})
        )
        self.step = with_brew.stepper(self.model, feeds, result, keep=True)

    def milliseconds(self) -> float:
        workspace.SwitchWorkspace(self._name)
        return median_milliseconds(self.step, _SECONDS, self._period, warmup=1)


def half_storage() -> Iterator[list[str]]:
    yield ["Half storage", "float32, ms", "float16, times as fast", "bfloat16, times as fast"]
    for case in [*_WEIGHTS.values(), *map(CASES.__getitem__, _SOME)]:
        nets = [Net(case, storage) for storage in ("", "float16", "bfloat16")]
        wide, *halves = map(min, in_turns([net.milliseconds for net in nets]))
        yield [case.title, f"{wide:.4g}", *(f"{wide / each:.2f}" for each in halves)]


def busy_machine() -> Iterator[list[str]]:
    """By the mean, since a rare long wait is just what is looked for."""
    threads = torch.get_num_threads()
    yield ["Beside a busy process per core", "One thread, ms", f"{threads} threads, ms", "Ratio"]

    def mean_on(count: int) -> float:
        torch.set_num_threads(count)
        net.step()
        start, steps = time.perf_counter(), 0
        while (spent := time.perf_counter() - start) < 3 * _SECONDS:
            net.step()
            steps += 1
        return 1000 * spent / steps

    for name in ("mobile-1", "encoder-1", "lenet", "char", "rnn"):
        net = Net(CASES[name])
        with ExitStack() as stack:
            for _ in range(threads):
                busy = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while 1: 0"]))
                stack.callback(busy.kill)
            one, many = map(
                statistics.mean, in_turns([lambda: mean_on(1), lambda: mean_on(threads)])
            )
        yield [CASES[name].title, f"{one:.4g}", f"{many:.4g}", f"{many / one:.2f}"]


def new_shapes() -> Iterator[list[str]]:
    yield ["A step at a length", "Met before, ms", "New, ms", "Ratio"]
    for case in (CASES["lstm-varying"], CASES["sampling"]):
        net, times = Net(case), []
        for _ in 2 * case.lengths:
            start = time.perf_counter()
            net.step()
            times.append(1000 * (time.perf_counter() - start))
        new, known = (
            statistics.median(each) for each in (times[: len(times) // 2], times[len(times) // 2 :])
        )
        yield [case.title, f"{known:.4g}", f"{new:.4g}", f"{new / known:.1f}"]


class _Sums(NamedTuple):
    zeros: int


@task
def _multiply_adds(job: _Sums, first: int, last: int, thread: int) -> None:
    """Ten for each item, none of which waits for another."""
    x = load(job.zeros, LANES)
    a, b, c, d, e, f, g, h, i, j = x, x + 1, x + 2, x + 3, x + 4, x + 5, x + 6, x + 7, x + 8, x + 9
    for _ in range(first, last):
        a, b, c, d, e = a * x + x, b * x + x, c * x + x, d * x + x, e * x + x
        f, g, h, i, j = f * x + x, g * x + x, h * x + x, i * x + x, j * x + x
    store(job.zeros, LANES, (a + b + c + d + e + f + g + h + i + j) * x)


def peak_gigaflops() -> float:
    threads, items, zeros = torch.get_num_threads(), 20_000_000, torch.zeros(LANES)
    job = torch.tensor([zeros.data_ptr()])
    kernel: Any = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 4)(_multiply_adds.address)
    with ThreadPoolExecutor(threads) as pool:
        start = time.perf_counter()
        list(pool.map(lambda _: kernel(job.data_ptr(), 0, items, 0), range(threads)))
        return 20 * LANES * items * threads / (time.perf_counter() - start) / 1e9


def share_of_peak() -> Iterator[list[str]]:
    """Arithmetic is counted by the direct method, so Winograd's can exceed the peak."""
    peak = max(peak_gigaflops() for _ in range(TURNS))
    yield [f"Of a peak of {peak:.0f} GFLOP/s", "GFLOP/s", "Share"]
    for case in (each for each in GROUPS["families"].values() if not each.lengths):
        net = Net(case)
        milliseconds = min(net.milliseconds() for _ in range(TURNS))
        rate = profile(current_workspace(), net.model.net, 1).flops / milliseconds / 1e6
        yield [case.title, f"{rate:.0f}", f"{rate / peak:.0%}"]


TABLES = {"half": half_storage, "busy": busy_machine, "shapes": new_shapes, "peak": share_of_peak}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    for name in parser.parse_args().tables:
        for number, cells in enumerate(TABLES[name]()):
            print_row(*cells, heading=not number)
        print()


if __name__ == "__main__":
    main()
