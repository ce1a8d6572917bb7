"""Time sparse layers in brew and in spconv's CPU build, and print Markdown tables.

A step builds the rulebook, and runs forward and backward; brew's also feeds the coordinates and
the features. Every measurement has a process of its own, and the sides take turns.
"""

import argparse
import json
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

Step = Callable[[], object]
CHANNELS = 32
COPIES = 10


class Layer(NamedTuple):
    title: str
    helper: str
    keywords: dict[str, Any]
    peer: str
    peer_arguments: tuple[int, ...]


LAYERS = {
    "submanifold": Layer(
        "Submanifold, 32 to 32",
        "submanifold_conv",
        {"dim_in": CHANNELS, "dim_out": 32, "no_bias": True},
        "SubMConv3d",
        (CHANNELS, 32, 3),
    ),
    "strided": Layer(
        "Stride 2, 32 to 64",
        "sparse_conv",
        {"dim_in": CHANNELS, "dim_out": 64, "no_bias": True, "stride": 2, "pad": 1},
        "SparseConv3d",
        (CHANNELS, 64, 3, 2, 1),
    ),
    "pool": Layer(
        "Max pool, stride 2",
        "sparse_max_pool",
        {"stride": 2, "pad": 1},
        "SparseMaxPool3d",
        (3, 2, 1),
    ),
}


class Cloud(NamedTuple):
    coords: NDArray[np.int32]
    shape: list[int]

    def copied(self, copies: int) -> "Cloud":
        """Each copy in batch items of its own."""
        shift = np.array([self.coords[:, 0].max() + 1, 0, 0, 0], np.int32)
        return Cloud(np.concatenate([self.coords + shift * n for n in range(copies)]), self.shape)


def load_cloud(path: Path) -> Cloud:
    with np.load(path) as file:
        coords = file["coords"].astype(np.int32)
        if "meta" in file:
            return Cloud(coords, json.loads(bytes(file["meta"]))["args"]["spatial_shape"])
    return Cloud(coords, (coords[:, 1:].max(0) + 1).tolist())


def normal(*shape: int) -> NDArray[np.float32]:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def with_brew(layer: Layer, cloud: Cloud) -> Step:
    import brew
    from brew import workspace

    model, features = brew.ModelHelper(), normal(len(cloud.coords), CHANNELS)
    x = brew.SparseBlob("coords", "features", cloud.shape)
    y = getattr(brew, layer.helper)(model, x, "layer", kernel=3, **layer.keywords)
    workspace.RunNetOnce(model.param_init_net)

    def step() -> None:
        workspace.FeedBlob("coords", cloud.coords)
        workspace.FeedBlob("features", features)
        workspace.RunNet(model.net)

    workspace.CreateNet(model.net)
    step()
    workspace.FeedBlob("layer_grad", workspace.FetchBlob(y.features))
    model.AddGradientOperators({y.features: "layer_grad"})
    workspace.CreateNet(model.net, overwrite=True)
    return step


def with_spconv(layer: Layer, cloud: Cloud) -> Step:
    import spconv.pytorch as spconv

    # Its backward pass asks for a CUDA stream even on the CPU.
    spconv.ops.get_current_stream = lambda: 0
    bias = {"bias": False} if "no_bias" in layer.keywords else {}
    module = getattr(spconv, layer.peer)(*layer.peer_arguments, **bias)
    coords, items = torch.from_numpy(cloud.coords), int(cloud.coords[:, 0].max()) + 1
    features = torch.from_numpy(normal(len(coords), CHANNELS)).requires_grad_()

    def forward() -> torch.Tensor:
        features.grad = None
        module.zero_grad()
        return module(spconv.SparseConvTensor(features, coords, cloud.shape, items)).features

    grad = forward().detach().clone()
    return lambda: forward().backward(grad)


SIDES = {"spconv": with_spconv, "brew": with_brew}


def peak_megabytes() -> float:
    unit = 2**20 if sys.platform == "darwin" else 2**10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit


def measure(args: argparse.Namespace) -> tuple[float, float]:
    """A step's median milliseconds, and the megabytes that the cloud adds to the peak."""
    layer, cloud = LAYERS[args.layer], load_cloud(args.cloud)
    if args.side == "spconv" and args.spconv:
        sys.path.append(str(args.spconv))
    SIDES[args.side](layer, cloud._replace(coords=cloud.coords[:4000]))()
    before = peak_megabytes()
    step = SIDES[args.side](layer, cloud.copied(args.copies))
    times: list[float] = []
    while sum(times) < args.seconds or len(times) < 7:
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times[2:]), peak_megabytes() - before


def in_own_process(layer: str, side: str, copies: int) -> list[float]:
    choice = ["--layer", layer, "--side", side, "--copies", str(copies)]
    done = subprocess.run([sys.executable, *sys.argv, *choice], check=True, stdout=subprocess.PIPE)
    return json.loads(done.stdout.splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("cloud", type=Path, help="an .npz whose `coords` are rows of (batch item, z, y, x)")
    add("--spconv", type=Path, help="the folder of `pip install --target FOLDER spconv`")
    add("--seconds", type=float, default=2, help="per measurement (%(default)s)")
    add("--rounds", type=int, default=3, help="the best counts (%(default)s)")
    add("--layer", choices=LAYERS, help=argparse.SUPPRESS)
    add("--side", choices=SIDES, help=argparse.SUPPRESS)
    add("--copies", type=int, default=1, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.side:
        print(json.dumps(measure(args)))
        return
    sites, threads = len(load_cloud(args.cloud).coords), torch.get_num_threads()
    print(f"{sites:,} sites; torch {torch.__version__}, {threads} threads.\n")
    print(
        f"| Layer | spconv, ms | brew, ms | {COPIES} copies, ms | brew, MB | {COPIES} copies, MB |"
    )
    print("|---" * 6 + "|")
    runs = [("spconv", 1), ("brew", 1), ("brew", COPIES)]
    for name, layer in LAYERS.items():
        rounds = [[in_own_process(name, *run) for run in runs] for _ in range(args.rounds)]
        peer, ours, longer = np.min(rounds, axis=0)[:, 0]
        # A process that had to compile its kernels has an earlier peak, which hides some of this.
        _, memory, more = np.max(rounds, axis=0)[:, 1]
        print(
            f"| {layer.title} | {peer:.1f} | {ours:.1f} ({peer / ours:.1f}x as fast) "
            f"| {longer:.0f} ({longer / ours:.1f}x) | {memory:.0f} "
            f"| {more:.0f} ({more / memory:.1f}x) |",
            flush=True,
        )


if __name__ == "__main__":
    main()
