"""Time each case in brew and in its peers, and print Markdown tables.

Every measurement has a process of its own. The sides take turns over several rounds, so that a
busy moment on the machine does not fall on one of them alone.
"""

import argparse
import os
import statistics
import subprocess
import sys
from pathlib import Path

import torch
from cases import CASES, FURTHER_CASES

SIDES = {
    "caffe2": "Caffe2",
    "eager": "Eager torch",
    "tuned": "Channels-last",
    "compiled": "`torch.compile`",
    "onnx": "ONNX Runtime",
    "brew": "brew",
    "keep": "With `keep=`",
}
# Each ratio's title, our side, and the peers of which the fastest counts.
RATIOS = [
    ("`keep=` over the fastest peer", "keep", ["eager", "tuned", "compiled", "onnx"]),
    ("Unchanged over eager torch", "brew", ["eager"]),
    ("Unchanged over Caffe2", "brew", ["caffe2"]),
]
ALL_CASES = CASES | FURTHER_CASES


def measure(python: str, name: str, side: str, seconds: float) -> float:
    environment = os.environ | {"OMP_NUM_THREADS": str(torch.get_num_threads())}
    if side == "caffe2":
        environment.pop("PYTHONPATH", None)
    command = [python, str(Path(__file__).with_name("side.py")), name, side, str(seconds)]
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    if done.returncode:
        sys.exit(f"{name} failed on the side {side}:\n{done.stderr}")
    return float(done.stdout.split()[-1])


def print_row(*cells: str, heading: bool = False) -> None:
    print(f"| {' | '.join(cells)} |" + f"\n|{'---|' * len(cells)}" * heading, flush=True)


def print_ratios(times: dict[str, dict[str, float]]) -> None:
    def ratio(own: dict[str, float], ours: str, peers: list[str]) -> float | None:
        best = min((own[peer] for peer in peers if peer in own), default=None)
        return best / own[ours] if best and ours in own else None

    print_row("Times as fast", *(title for title, *_ in RATIOS), heading=True)
    ratios = {name: [ratio(own, *sides) for _, *sides in RATIOS] for name, own in times.items()}  # type: ignore[arg-type]
    for name, row in ratios.items():
        print_row(ALL_CASES[name].title, *(f"{each:.2f}" if each else "" for each in row))
    if ratios.keys() >= CASES.keys():
        columns = (
            list(filter(None, each)) for each in zip(*map(ratios.__getitem__, CASES), strict=True)
        )
        means = (f"**{statistics.geometric_mean(each):.2f}**" if each else "" for each in columns)
        print_row("Geometric mean of the first seven", *means)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(ALL_CASES)} (default: all)")
    parser.add_argument("--seconds", type=float, default=2, help="per measurement (%(default)s)")
    parser.add_argument("--rounds", type=int, default=2, help="the best counts (%(default)s)")
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=list(SIDES))
    parser.add_argument("--caffe2", metavar="PYTHON", help="an interpreter that has real Caffe2")
    args = parser.parse_args()
    if unknown := set(args.names) - set(ALL_CASES):
        parser.error(f"there is no case {unknown.pop()!r}")
    sides = [side for side in args.sides if args.caffe2 or side != "caffe2"]
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads.\n")
    print_row("Milliseconds per step", *map(SIDES.__getitem__, sides), heading=True)
    times: dict[str, dict[str, float]] = {}
    for name in args.names or ALL_CASES:
        own = times[name] = {}
        for side in sides * args.rounds:
            if side != "onnx" or not ALL_CASES[name].training:
                python = args.caffe2 if side == "caffe2" else sys.executable
                measured = measure(python, name, side, args.seconds)
                own[side] = min(own.get(side, measured), measured)
        print_row(ALL_CASES[name].title, *(f"{own[s]:.4g}" if s in own else "" for s in sides))
    print()
    print_ratios(times)


if __name__ == "__main__":
    main()
