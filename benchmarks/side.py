"""Time one case on one side, and print its milliseconds: `side.py CASE SIDE SECONDS`.

Real Caffe2 runs this file too, under Python 3.8.
"""

from __future__ import annotations

import os
import statistics
import sys
import time
from typing import TYPE_CHECKING

import numpy as np
from cases import CASES, FURTHER_CASES, Case

if TYPE_CHECKING:
    from cases import Step


def step_of(case: Case, side: str) -> Step:
    """Each side imports only what it needs."""
    if side in ("eager", "tuned", "compiled"):
        os.environ["TORCHINDUCTOR_FREEZING"] = "0" if case.training else "1"
        import with_torch

        return with_torch.script(case, tuned=side != "eager", compiled=side == "compiled")
    import with_brew

    if side == "onnx":
        return with_brew.onnx_runtime(case, int(os.environ["OMP_NUM_THREADS"]))
    return with_brew.script(case, keep=side == "keep")


def median_milliseconds(step: Step, seconds: float) -> float:
    for _ in range(3):
        step()
    times: list[float] = []
    end = time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        result = step()
        times.append(time.perf_counter() - start)
    if not np.isfinite(result).all():
        sys.exit("The result is not finite, so the time would mean nothing.")
    return 1000 * statistics.median(times)


if __name__ == "__main__":
    name, side, seconds = sys.argv[1:]
    print(median_milliseconds(step_of({**CASES, **FURTHER_CASES}[name], side), float(seconds)))
