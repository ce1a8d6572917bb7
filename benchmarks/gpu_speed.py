"""Time float16 steps on a GPU in brew and in torch, and print a Markdown table with the targets.

Every row has a process of its own, and rows that the time limit leaves no room for say so.
"""

import argparse
import statistics
import subprocess
import sys
import time
from collections.abc import Callable

import torch
from gpu_workloads import LRN, POOL, TRAINING, Layer, Step

from brew import workspace

Timer = Callable[[Step], float]
Row = Callable[[torch.device, Timer], tuple[float, float]]


def milliseconds(step: Step) -> float:
    def timed(count: int) -> float:
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(count):
            step()
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / count

    timed(6)  # compiling, cuDNN's search and the capture
    count = max(int(0.2 / timed(3)), 3)
    return 1000 * statistics.median(timed(count) for _ in range(5))


def training(name: str, compiled: bool = False) -> Row:
    def row(device: torch.device, timer: Timer) -> tuple[float, float]:
        # torch remembers the algorithm for each shape, so brew goes first and gets no head start.
        ours = timer(TRAINING[name].with_brew(device))
        if not workspace.FetchBlob("loss") < 1e4:
            sys.exit("The loss is not finite, so the time would mean nothing.")
        workspace.ResetWorkspace()
        return ours, timer(TRAINING[name].with_torch(device, compiled))

    return row


def layer(which: Layer, backward_only: bool = False) -> Row:
    def row(device: torch.device, timer: Timer) -> tuple[float, float]:
        ours, theirs = (
            timer(side(device, True)) - (timer(side(device, False)) if backward_only else 0)
            for side in (which.with_brew, which.with_torch)
        )
        return ours, theirs

    return row


# Each row's measurement, and the speed-up that is aimed for on an H100.
ROWS: dict[str, tuple[Row, float]] = {
    "LeNet": (training("LeNet"), 3),
    "Character model": (training("Character model"), 3),
    "Max pooling, backward": (layer(POOL, backward_only=True), 2),
    "LRN, forward and backward": (layer(LRN), 5),
    "AlexNet": (training("AlexNet"), 1.3),
    "ResNet-50": (training("ResNet-50"), 1.3),
    "AlexNet, against torch.compile": (training("AlexNet", compiled=True), 1),
    "ResNet-50, against torch.compile": (training("ResNet-50", compiled=True), 1),
}


def report(seconds: float) -> bool:
    """Returns whether no row failed. A missed target is a finding, and no failure."""
    deadline, sound = time.monotonic() + seconds, True
    print("| Milliseconds per step | brew | torch | Speed-up | Target |\n|---|---|---|---|---|")
    for name, (_, target) in ROWS.items():
        try:
            done = subprocess.run(
                [sys.executable, __file__, "--row", name],
                stdout=subprocess.PIPE,
                timeout=max(deadline - time.monotonic(), 0),
                check=True,
            )
        except subprocess.TimeoutExpired:
            cells = " | | out of time"
        except subprocess.CalledProcessError:
            cells, sound = " | | FAILED", False
        else:
            ours, theirs = map(float, done.stdout.split()[-2:])
            missed = " (missed)" * (theirs < target * ours)
            cells = f"{ours:.4g} | {theirs:.4g} | {theirs / ours:.2f}x{missed}"
        print(f"| {name} | {cells} | {target}x |", flush=True)
    return sound


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=1200, help="the time limit (%(default)s)")
    parser.add_argument("--row", choices=ROWS, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit(f"This needs a GPU, and torch {torch.__version__} finds none.")
    if args.row:
        print(*ROWS[args.row][0](torch.device("cuda"), milliseconds))
    elif not report(args.seconds):
        sys.exit(1)


if __name__ == "__main__":
    main()
