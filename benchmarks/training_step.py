"""Time a training step of each model in brew and in eager torch, and print a Markdown table.

Every measurement has a process of its own. The sides take turns over several rounds, so that a
busy moment on the machine does not fall on one of them alone.
"""

import argparse
import math
import statistics
import subprocess
import sys
import time

import torch
from workloads import WORKLOADS, Step

SIDES = {"torch": "Eager torch", "brew": "brew", "keep": "brew with `keep=`"}


def median_milliseconds(step: Step, seconds: float) -> float:
    for _ in range(3):
        step()
    times: list[float] = []
    while sum(times) < seconds or len(times) < 5:
        start = time.perf_counter()
        loss = step()
        times.append(time.perf_counter() - start)
    if not math.isfinite(loss):
        sys.exit("The loss is not finite, so the time would mean nothing.")
    return 1000 * statistics.median(times)


def in_own_process(name: str, side: str, seconds: float) -> float:
    command = [sys.executable, __file__, name, "--side", side, "--seconds", str(seconds)]
    return float(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(WORKLOADS)} (default: all)")
    parser.add_argument("--seconds", type=float, default=2, help="per measurement (%(default)s)")
    parser.add_argument("--rounds", type=int, default=3, help="the best counts (%(default)s)")
    parser.add_argument("--side", choices=SIDES, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if unknown := set(args.names) - set(WORKLOADS):
        parser.error(f"there is no workload {unknown.pop()!r}")
    if args.side:
        workload = WORKLOADS[args.names[0]]
        step = (
            workload.with_torch()
            if args.side == "torch"
            else workload.with_brew(args.side == "keep")
        )
        print(median_milliseconds(step, args.seconds))
        return
    print(f"Milliseconds per step; torch {torch.__version__}, {torch.get_num_threads()} threads.\n")
    print(f"| Training step | {' | '.join(SIDES.values())} |\n|---|---|---|---|")
    for name in args.names or WORKLOADS:
        rounds = [
            [in_own_process(name, side, args.seconds) for side in SIDES] for _ in range(args.rounds)
        ]
        peer, *ours = map(min, zip(*rounds, strict=True))
        cells = [f"{peer:.4g}", *(f"{each:.4g} ({peer / each:.2f}x)" for each in ours)]
        print(f"| {WORKLOADS[name].title} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
