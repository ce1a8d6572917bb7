"""Time one case on one side, and print its milliseconds: `side.py CASE SIDE SECONDS`.

With `--turns` after that, it warms up, and then measures once for each line of its input.

Real Caffe2 runs this file too, under Python 3.8.
"""

from __future__ import annotations

import os
import statistics
import sys
import time
from typing import TYPE_CHECKING

import numpy as np
from cases import CASES, IMPORTED, Case

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from cases import Step

# Starts each line that answers a turn, since libraries print too.
ANSWER = "turn:"
TURNS = 5


def step_of(case: Case, side: str) -> Step:
    """Each side imports only what it needs."""
    if case in IMPORTED.values():
        import imported

        return imported.stepper(case, side)
    if side in ("eager", "tuned", "compiled"):
        os.environ["TORCHINDUCTOR_FREEZING"] = "0" if case.training else "1"
        import with_torch

        module = with_torch.build(case)
        return with_torch.stepper(module, case, tuned=side != "eager", compiled=side == "compiled")
    if side == "jax":
        import with_jax

        return with_jax.stepper(with_jax.build(case), case)
    if side in ("onnx", "openvino"):
        import with_onnx

        runtime = with_onnx.onnx_runtime if side == "onnx" else with_onnx.open_vino
        return with_onnx.stepper(runtime, case)
    if side not in ("brew", "keep", "caffe2"):
        sys.exit(f"There is no side {side!r}.")
    import with_brew

    return with_brew.stepper(*with_brew.build(case), keep=side == "keep")


def in_turns(sides: Sequence[Callable[[], float]]) -> list[list[float]]:
    """Each side's measurements, taken by turns in this process."""
    turns = [[side() for side in sides] for _ in range(TURNS)]
    return [[turn[at] for turn in turns] for at in range(len(sides))]


def median_milliseconds(step: Step, seconds: float, period: int = 1, warmup: int = 3) -> float:
    """Where lengths vary, each sample is the mean over the `period` steps that take them all."""
    for _ in range(warmup * period):
        step()
    times: list[float] = []
    end = time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        for _ in range(period):
            result = step()
        times.append((time.perf_counter() - start) / period)
    if not np.isfinite(result).all():
        sys.exit("The result is not finite, so the time would mean nothing.")
    return 1000 * statistics.median(times)


def main(name: str, side: str, seconds: str, *flags: str) -> None:
    case = {**CASES, **IMPORTED}[name]
    step, period = step_of(case, side), len(case.lengths) or 1
    if "--turns" not in flags:
        print(median_milliseconds(step, float(seconds), period))
        return
    print(ANSWER, median_milliseconds(step, 0, period, warmup=0), flush=True)
    for _ in sys.stdin:
        print(ANSWER, median_milliseconds(step, float(seconds), period, warmup=0), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
