"""What the executor costs besides time per step: memory, start-up, and growth with the net.

Each measurement has a process of its own. Memory is the peak resident size, as Linux counts it.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable

import numpy as np
from cases import CASES
from side import step_of


def peak_mebibytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def training_memory(side: str) -> float:
    step = step_of(CASES["resnet18"]._replace(shape=(32, 3, 224, 224)), side)
    for _ in range(3):
        step()
    return peak_mebibytes()


def first_result(side: str) -> float:
    return float(step_of(CASES["resnet18-1"], side)().max())


def build_plan_and_run(layers: int, batch: int) -> float:
    """Seconds, for a net of five operators to a layer, gradients and updates included."""
    import brew

    start = time.perf_counter()
    model = brew.ModelHelper()
    x: str | brew.core.BlobReference = "data"
    for layer in range(layers):
        x = brew.conv(model, x, f"conv{layer}", 16, 16, 3, pad=1, no_bias=True)
        x = brew.relu(model, x, x)
    model.AddGradientOperators([model.net.AveragedLoss(x, "loss")])
    brew.optimizer.build_sgd(model, 0.001)
    brew.workspace.RunNetOnce(model.param_init_net)
    brew.workspace.FeedBlob("data", np.ones((batch, 16, 16, 16), np.float32))
    brew.workspace.CreateNet(model.net, keep=["loss"])
    brew.workspace.RunNet(model.net)
    return time.perf_counter() - start


def growth(layers: str, batch: str) -> float:
    # The kernels are loaded first, which would otherwise flatter the ratio.
    build_plan_and_run(2, int(batch))
    return build_plan_and_run(int(layers), int(batch))


def changing_shapes(count: str) -> float:
    import with_brew

    import brew

    model, _, result = with_brew.build(CASES["resnet18-1"])
    brew.workspace.CreateNet(model.net, keep=[result])
    for number in range(int(count)):
        # Large and small images take turns from the start.
        height, width = 32 + number * 7 % 40, 32 + (number * 11 + number // 40) % 25
        brew.workspace.FeedBlob("data", np.ones((1, 3, height, width), np.float32))
        brew.workspace.RunNet(model.net)
    return peak_mebibytes()


def image_sizes(*sides: str) -> float:
    import with_brew

    import brew

    model, _, result = with_brew.build(CASES["resnet18-1"])
    brew.workspace.CreateNet(model.net, keep=[result])
    for side in map(int, 2 * sides):
        brew.workspace.FeedBlob("data", np.ones((16, 3, side, side), np.float32))
        brew.workspace.RunNet(model.net)
    return peak_mebibytes()


def many_steps(count: str) -> float:
    step = step_of(CASES["char-small"], "brew")
    for _ in range(int(count)):
        step()
    return peak_mebibytes()


def in_process(
    part: Callable[..., float], *arguments: object, **variables: str
) -> tuple[float, float]:
    """The part's result, and the seconds that its process took to print it."""
    command = [sys.executable, __file__, "--part", part.__name__, *map(str, arguments)]
    environment = os.environ | variables | {"PYTHONDONTWRITEBYTECODE": ""}
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as process:
        assert process.stdout
        line, seconds = process.stdout.readline(), time.perf_counter() - start
    if process.returncode:
        sys.exit(f"{part.__name__} failed.")
    return float(line), seconds


def report(title: str, unit: str, first: float, second: float) -> None:
    print(
        f"| {title} | {first:.4g} {unit} | {second:.4g} {unit} | {second / first:.2f} |", flush=True
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", nargs="+", help=argparse.SUPPRESS)
    if part := parser.parse_args().part:
        print(globals()[part[0]](*part[1:]), flush=True)
        return

    def results(part: Callable[..., float], *calls: tuple[object, ...]) -> list[float]:
        return [in_process(part, *arguments)[0] for arguments in calls]

    print("| | First | Second | Ratio |\n|---|---|---|---|")
    starts = [
        min(in_process(first_result, side)[1] for _ in range(3)) for side in ("eager", "keep")
    ]
    report("Start to the first ResNet-18 result: eager torch, brew", "s", *starts)
    with tempfile.TemporaryDirectory() as empty:
        cold = in_process(first_result, "keep", NUMBA_CACHE_DIR=empty)[1]
    report("The same with no kernel cached", "s", starts[0], cold)
    in_process(training_memory, "keep")  # Compiling takes memory too.
    report(
        "ResNet-18 training, batch 32: eager torch, `keep=`",
        "MiB",
        *results(training_memory, ("eager",), ("keep",)),
    )
    report(
        "Build, plan and run: 1,000 and 10,000 operators",
        "s",
        *results(growth, (200, 1), (2000, 1)),
    )
    report(
        "The same for 100 operators: batch 100 and 1,000",
        "s",
        *results(growth, (20, 100), (20, 1000)),
    )
    report(
        "ResNet-18 after 100 and 1,000 input shapes",
        "MiB",
        *results(changing_shapes, (100,), (1000,)),
    )
    report(
        "ResNet-18 at batch 16: images of 320 alone, and of 224 to 320 in turn",
        "MiB",
        *results(image_sizes, (320,), (224, 320, 256, 288)),
    )
    report("Characters after 100 and 10,000 steps", "MiB", *results(many_steps, (100,), (10_000,)))


if __name__ == "__main__":
    main()
