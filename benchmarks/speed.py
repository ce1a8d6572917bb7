"""Time each case in brew and in its peers, and print Markdown tables.

Each side of a case has a process of its own. All are warmed up first, and then take short turns,
in an order that changes every round. So a busy spell on the machine falls on all of them alike,
and none is always first or always follows the same other.
"""

import argparse
import os
import random
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Generator, Iterator
from contextlib import ExitStack, suppress
from importlib.util import find_spec
from itertools import islice
from pathlib import Path

import torch
from cases import CASES, GROUPS, IMPORTED, MODELS
from side import ANSWER

ALL = CASES | IMPORTED
SIDES = {
    "caffe2": "Caffe2",
    "eager": "Eager torch",
    "tuned": "Channels-last",
    "compiled": "`torch.compile`",
    "onnx": "ONNX Runtime",
    "openvino": "OpenVINO",
    "jax": "JAX",
    "brew": "brew",
    "keep": "With `keep=`",
}
# Each is also the name of its package.
OPTIONAL = ["openvino", "jax"]
# Each ratio's title, our side, and the peers of which the fastest counts.
RATIOS = [
    ("`keep=` over the fastest peer", "keep", ["eager", "tuned", "compiled", "onnx", *OPTIONAL]),
    ("Unchanged over eager torch", "brew", ["eager"]),
    ("Unchanged over Caffe2", "brew", ["caffe2"]),
]
# Long enough for the threads of the side before to stop spinning.
REST_SECONDS = 0.25


def takes_part(name: str, side: str) -> bool:
    if name in IMPORTED:
        peers = ("eager", "tuned") if IMPORTED[name].training else ("onnx", "openvino")
        return side in ("keep", *peers)
    if side in ("onnx", "openvino"):
        return not CASES[name].training
    return {"jax": CASES[name].in_jax, "caffe2": name in GROUPS["classic"]}.get(side, True)


def turns(python: str, name: str, side: str, seconds: float) -> Generator[float, None, None]:
    """The time of the warm-up, and then of a turn whenever it is asked. It ends on failure."""
    script = str(Path(__file__).with_name("side.py"))
    return answers([python, script, name, side, str(seconds), "--turns"], side == "caffe2")


def answers(command: list[str], is_caffe2: bool) -> Generator[float, None, None]:
    """The figures that a process prints, which is sent a line to ask for each after the first."""
    environment = os.environ | {"OMP_NUM_THREADS": str(torch.get_num_threads())}
    if is_caffe2:
        environment.pop("PYTHONPATH", None)
    pipe = subprocess.PIPE
    with tempfile.TemporaryFile("w+") as errors:
        with (
            suppress(BrokenPipeError),
            subprocess.Popen(
                command, stdin=pipe, stdout=pipe, stderr=errors, text=True, env=environment
            ) as process,
        ):
            assert process.stdin and process.stdout
            for line in process.stdout:
                if ANSWER in line:
                    yield float(line.split()[-1])
                    print(file=process.stdin, flush=True)
        errors.seek(0)
        print(f"{shlex.join(command)} failed:\n{errors.read()}", file=sys.stderr)


def orders(sides: list[str], rounds: int) -> Iterator[list[str]]:
    """Each order is followed by its reverse, so that a steady drift favours no side."""
    order, shuffler = list(sides), random.Random(0)
    for number in range(rounds):
        order = order[::-1] if number % 2 else shuffler.sample(order, len(order))
        yield order


def measure(name: str, pythons: dict[str, str], seconds: float, rounds: int) -> dict[str, float]:
    """The best turn of each side that did not fail."""
    times: dict[str, list[float]] = {side: [] for side in pythons}
    with ExitStack() as stack:
        running = {side: turns(python, name, side, seconds) for side, python in pythons.items()}
        for each in running.values():
            stack.callback(each.close)
            next(each, None)
        for order in orders(list(running), rounds):
            for side in order:
                time.sleep(REST_SECONDS)
                times[side] += islice(running[side], 1)
    return {side: min(own) for side, own in times.items() if len(own) == rounds}


def print_row(*cells: str, heading: bool = False) -> None:
    print(f"| {' | '.join(cells)} |" + f"\n|{'---|' * len(cells)}" * heading, flush=True)


def print_ratios(times: dict[str, dict[str, float]]) -> None:
    def ratio(own: dict[str, float], ours: str, peers: list[str]) -> float | None:
        best = min((own[peer] for peer in peers if peer in own), default=None)
        return best / own[ours] if best and ours in own else None

    print_row("Times as fast", *(title for title, *_ in RATIOS), heading=True)
    ratios = {
        name: [ratio(own, ours, peers) for _, ours, peers in RATIOS] for name, own in times.items()
    }
    for name, row in ratios.items():
        print_row(ALL[name].title, *(f"{each:.2f}" if each else "" for each in row))
    for group, names in GROUPS.items():
        if ratios.keys() >= names.keys():
            columns = [list(filter(None, c)) for c in zip(*(ratios[n] for n in names), strict=True)]
            for title, of in (("Geometric mean", statistics.geometric_mean), ("Lowest", min)):
                cells = (f"**{of(c):.2f}**" if len(c) == len(names) else "" for c in columns)
                print_row(f"{title}, {group}", *cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    known = ", ".join([*GROUPS, *ALL])
    parser.add_argument("names", nargs="*", help=f"groups or cases: {known} (default: all)")
    parser.add_argument("--seconds", type=float, default=0.5, help="per turn (%(default)s)")
    parser.add_argument("--rounds", type=int, default=4, help="the best counts (%(default)s)")
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=list(SIDES))
    parser.add_argument("--caffe2", metavar="PYTHON", help="an interpreter that has real Caffe2")
    parser.add_argument("--models", metavar="FOLDER", help="the ONNX files of the imported cases")
    args = parser.parse_args()
    asked = args.names or (ALL if args.models else CASES)
    names = [name for given in asked for name in GROUPS.get(given, [given])]
    if unknown := set(names) - set(ALL):
        parser.error(f"there is no case or group {unknown.pop()!r}")
    os.environ[MODELS] = args.models or ""
    files = sorted({ALL[name].file for name in names} - {""})
    if absent := [file for file in files if not Path(args.models or "", file).is_file()]:
        parser.error(f"--models must name a folder with {', '.join(absent)}")
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")
    pythons = {side: args.caffe2 if side == "caffe2" else sys.executable for side in args.sides}
    sides = [side for side in pythons if pythons[side]]
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads.")
    for side in OPTIONAL:
        if side in sides and not find_spec(side):
            sides.remove(side)
            print(f"{SIDES[side]} is left out, since `{side}` is not installed.")
    print()
    print_row("Milliseconds per step", *map(SIDES.__getitem__, sides), heading=True)
    times, failures = {}, []
    for name in dict.fromkeys(names):
        entered = {side: pythons[side] for side in sides if takes_part(name, side)}
        own = times[name] = measure(name, entered, args.seconds, args.rounds)
        failures += [f"{name} on {side}" for side in entered if side not in own]
        cells = dict.fromkeys(entered, "failed") | {side: f"{own[side]:.4g}" for side in own}
        print_row(ALL[name].title, *(cells.get(side, "") for side in sides))
    print()
    print_ratios(times)
    if failures:
        sys.exit(f"The ratios leave out what failed: {', '.join(failures)}.")


if __name__ == "__main__":
    main()
