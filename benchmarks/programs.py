"""Caffe2's own programs, beside real Caffe2: `programs.py PYTHON [DEEPRECSYS]`.

PYTHON is an interpreter that has Caffe2. Without a checkout of harvard-acc/DeepRecSys, only the
memory is measured.
"""

import argparse
import json
import statistics
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path

from speed import REST_SECONDS, answers, print_row

SIDE = str(Path(__file__).with_name("programs_side.py"))
# Each configuration's script.
MODELS = {
    **dict.fromkeys(["dlrm_rm1", "dlrm_rm2", "dlrm_rm3"], "dlrm_s_caffe2"),
    "wide_and_deep": "wide_and_deep",
    "mtwnd": "multi_task_wnd",
    "ncf": "ncf",
    "din": "din",
    "dien": "dien",
}
# The server sends its requests through a queue for each input.
WAYS = {"Batch 1": (1, "fed"), "Batch 64": (64, "fed"), "Served, 8 to 32": (32, "served")}
# The script's own mistake, on Caffe2 too.
BROKEN = "mtwnd", "served"
TURNS = 11
# So that the tables of both sides fit in memory at once.
MOST_ROWS = 20_000


def print_memory(caffe2: str) -> None:
    print_row("ResNet-50 training, batch 8", "Peak MiB", "Above the built model", heading=True)
    for title, python, option in [
        ("Caffe2, `optimize_gradient_memory`", caffe2, "optimize_gradient_memory"),
        ("brew, `optimize_gradient_memory`", sys.executable, "optimize_gradient_memory"),
        ("brew, `dynamic_memory_management`", sys.executable, "dynamic_memory_management"),
        ("brew, neither", sys.executable, "none"),
    ]:
        with closing(answers([python, SIDE, "memory", option], python == caffe2)) as figures:
            before, peak = next(figures), next(figures)
        print_row(title, f"{peak:.0f}", f"{peak - before:.0f}")


def after_a_rest(side: Iterator[float]) -> float:
    time.sleep(REST_SECONDS)
    return next(side)


def times_as_fast(caffe2: str, checkout: Path, model: str, batch: int, way: str) -> float:
    """The median over turns, of a step that feeds a batch and runs the net."""
    config = json.loads((checkout / "models" / "configs" / f"{model}.json").read_bytes())
    rows = [min(int(each), MOST_ROWS) for each in config.pop("arch_embedding_size").split("-")]
    config |= {"arch_embedding_size": "-".join(map(str, rows)), "num_batches": 4}
    config |= {"mini_batch_size": batch, "max_mini_batch_size": batch}
    # As options, since only so does a DIN get its tables for the user's behaviour.
    options = [f"--{name}={value}" for name, value in config.items()]
    script = str(checkout.absolute() / "models" / f"{MODELS[model]}.py")
    with ExitStack() as stack:
        sides = [
            stack.enter_context(
                closing(answers([each, SIDE, script, *options, way], each == caffe2))
            )
            for each in (caffe2, sys.executable)
        ]
        turns = []
        for _ in range(TURNS + 1):
            turns.append([after_a_rest(side) for side in sides])
    return statistics.median(theirs / ours for theirs, ours in turns[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("caffe2", metavar="PYTHON")
    parser.add_argument("checkout", metavar="DEEPRECSYS", nargs="?", type=Path)
    args = parser.parse_args()
    print_memory(args.caffe2)
    if args.checkout:
        print()
        print_row("Times as fast as Caffe2", *WAYS, heading=True)
        for model in MODELS:
            ways = [way for way in WAYS.values() if (model, way[1]) != BROKEN]
            cells = [f"{times_as_fast(args.caffe2, args.checkout, model, *x):.2f}" for x in ways]
            print_row(f"`{model}`", *cells, *[""] * (len(WAYS) - len(cells)))


if __name__ == "__main__":
    main()
