"""Train a small sparse U-Net to label each voxel of a point cloud, and draw the result.

Without a file, it learns to tell balls, boxes and the ground apart in generated scenes. With one,
it learns the file's `labels`, or if there are none, which way the surface at each voxel faces.
The net sees only which voxels are occupied.
"""

import argparse
import itertools
import sys
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import brew
from brew import optimizer
from brew.errors import optional_module

Array = NDArray[Any]

# An empty cell costs nothing, so one large grid serves every cloud.
GRID = (2**16,) * 3
SHAPES = ["ground", "ball", "box"]
SURFACES = ["level", "upright", "edge or clutter"]


class Cloud(NamedTuple):
    # Rows of (scene, z, y, x).
    coords: Array
    labels: Array

    def part(self, rows: Array) -> "Cloud":
        return Cloud(self.coords[rows], self.labels[rows])


def voxels(cells: Array, labels: Array) -> Cloud:
    """Each cell once, with the label of its first point."""
    coords, first = np.unique(cells.astype(np.int32), axis=0, return_index=True)
    return Cloud(coords, labels[first].astype(np.int32))


def generated(random: np.random.Generator, scenes: int = 12) -> Cloud:
    parts = []
    ground = np.argwhere(np.ones((1, 40, 40)))
    for scene in range(scenes):
        parts.append((scene, 0, ground))
        for y, x in itertools.product((10, 30), repeat=2):
            label, directions = random.integers(1, 3), random.standard_normal((4000, 3))
            radii = random.uniform(4, 7, 1 if SHAPES[label] == "ball" else 3)
            norm = 2 if SHAPES[label] == "ball" else np.inf
            surface = radii * directions / np.linalg.norm(directions, norm, axis=1, keepdims=True)
            centre = np.array([radii[0] + 2, y, x]) + random.uniform(0, 2, 3)
            parts.append((scene, int(label), surface + centre))
    cells = [np.insert(points, 0, scene, axis=1) for scene, _, points in parts]
    labels = [np.full(len(points), label) for _, label, points in parts]
    return voxels(np.concatenate(cells), np.concatenate(labels))


def surface_kinds(coords: Array) -> Array:
    """From the plane that best fits the voxels within two cells. `coords` are sorted."""
    steps = np.array([2**48, 2**32, 2**16, 1])
    keys = coords @ steps
    offsets = np.argwhere(np.ones((5, 5, 5))) - 2
    near = np.stack([np.isin(keys + step, keys) for step in offsets @ steps[1:]], axis=1)
    weights = near / near.sum(1, keepdims=True)
    mean = weights @ offsets
    squares = np.tensordot(weights, offsets[:, :, None] * offsets[:, None], 1)
    spreads, axes = np.linalg.eigh(squares - mean[:, :, None] * mean[:, None])
    flat, upward = spreads[:, 0] < 0.3 * spreads[:, 1] - 0.01, np.abs(axes[:, 0, 0])
    return np.select([flat & (upward > 0.8), flat & (upward < 0.4)], [0, 1], 2).astype(np.int32)


def read_arrays(path: Path) -> tuple[Array, Array | None]:
    try:
        loaded = np.load(path)
        if isinstance(loaded, np.ndarray):
            return loaded, None
        others = [name for name in loaded.files if name != "labels"]
        names = [name for name in ("coords", "points") if name in others] or others
        if len(names) != 1 and names != ["coords", "points"]:
            sys.exit(f"{path} holds {loaded.files}, but needs an array 'points' or 'coords'.")
        return loaded[names[0]], loaded.get("labels")
    except (ValueError, EOFError, zipfile.BadZipFile):
        sys.exit(f"Cannot read {path}: it is no .npy or .npz file of numbers, or is cut short.")


def from_file(path: Path, voxel_size: float | None) -> tuple[Cloud, list[str]]:
    array, given = read_arrays(path)
    if array.ndim != 2 or array.shape[1] < 3 or array.dtype.kind not in "iuf":
        sys.exit(f"{path} holds {array.dtype} of shape {array.shape}, not rows of x, y and z.")
    if len(array) <= 4 < array.shape[1]:
        sys.exit(f"{path} has the shape {array.shape}. Transpose it, to have a row for each point.")
    if given is not None and given.dtype.kind == "f" and (given % 1 != 0).any():
        sys.exit(f"{path} has labels that are not whole numbers, but each must be a class.")
    if given is not None and given.size != len(array):
        sys.exit(f"{path} has {len(array)} points, but {given.size} labels.")
    finite = np.isfinite(array[:, :3]).all(1)
    if not finite.any():
        sys.exit(f"{path} holds no points.")
    if array.dtype.kind != "f" and array.shape[1] == 4:
        scenes, points = np.unique(array[:, 0], return_inverse=True)[1], array[:, 1:].astype(float)
    else:
        scenes, points = np.zeros(finite.sum()), array[finite, 2::-1].astype(float)
    points -= points.min(0)
    if voxel_size is None:
        # About a point per voxel, were the cloud one surface across its whole extent.
        spacing = points.max() / min(len(points) ** 0.5 / 2, 400) or 1
        voxel_size = spacing if array.dtype.kind == "f" else 1
    if points.max() / voxel_size >= GRID[0] - 8:
        sys.exit(f"{path} spans more than {GRID[0] - 8} voxels. Give a larger --voxel-size.")
    cells = np.column_stack([scenes, points / voxel_size])
    sites = np.unique(cells.astype(np.int32), axis=0)
    if len(np.unique(sites // [1, 4, 4, 4], axis=0)) > 0.9 * len(sites) > 1:
        sys.exit(f"Voxels {voxel_size:g} wide barely touch in {path}. Give a larger --voxel-size.")
    if given is None:
        coords = voxels(cells, scenes).coords
        return Cloud(coords, surface_kinds(coords)), SURFACES
    names, labels = np.unique(given.ravel()[finite], return_inverse=True)
    return voxels(cells, labels), list(map(str, names))


def build_model(classes: int, steps: int) -> brew.ModelHelper:
    model = brew.ModelHelper(name="unet")

    def block(x: brew.SparseBlob, name: str, dim_in: int, dim_out: int) -> brew.SparseBlob:
        x = brew.submanifold_conv(model, x, name, dim_in, dim_out, kernel=3, no_bias=True)
        x = brew.spatial_bn(model, x, f"{name}_bn", dim_out)
        return brew.relu(model, x, x)

    widths = [16, 32, 48]
    x = block(brew.SparseBlob("coords", "occupied", GRID), "first", 1, widths[0])
    skips = []
    for level, (fine, coarse) in enumerate(itertools.pairwise(widths)):
        skips.append(block(x, f"down{level}", fine, fine))
        x = brew.sparse_max_pool(model, skips[-1], f"pool{level}", kernel=2, stride=2)
        x = block(x, f"wider{level}", fine, coarse)
    for level, (fine, coarse) in reversed(list(enumerate(itertools.pairwise(widths)))):
        x = brew.sparse_inverse_conv(
            model, x, f"inverse{level}", coarse, fine, kernel=2, stride=2, onto=skips[level]
        )
        x = block(brew.sum(model, [x, skips[level]], f"joined{level}"), f"up{level}", fine, fine)
    logits = brew.fc(model, x.features, "logits", widths[0], classes)
    _, loss = model.net.SoftmaxWithLoss([logits, "label"], ["probabilities", "loss"])
    model.AddGradientOperators([loss])
    optimizer.build_adam(model, 0.01, policy="poly", power=1.0, max_iter=steps)
    return model


def random_batch(cloud: Cloud, random: np.random.Generator) -> Cloud:
    """Four cubes around random voxels, each shifted a little and made a batch item."""
    crops = []
    for item, centre in enumerate(random.choice(cloud.coords, 4)):
        crop = cloud.part((np.abs(cloud.coords - centre) <= [0, 16, 16, 16]).all(1))
        crop.coords[:, 0] = item
        crop.coords[:, 1:] += random.integers(4, size=3)
        crops.append(crop)
    return Cloud(*map(np.concatenate, zip(*crops, strict=True)))


def inputs_of(cloud: Cloud) -> dict[str, Array]:
    return {"coords": cloud.coords, "occupied": np.ones((len(cloud.coords), 1), np.float32)}


def draw(figure: Any, cloud: Cloud, guesses: Array, names: list[str], path: Path) -> None:
    """The held-out voxels of the scene that has most of them."""
    shown = cloud.coords[:, 0] == np.bincount(cloud.coords[:, 0]).argmax()
    _, z, y, x = cloud.coords[shown].T
    extent = np.ptp([x, y, z], axis=1) + 1
    for place, (title, labels) in enumerate({"Truth": cloud.labels, "U-Net": guesses}.items()):
        axes = figure.add_subplot(1, 2, place + 1, projection="3d", title=title)
        style = {"cmap": "tab10", "vmin": 0, "vmax": 10, "linewidths": 0, "depthshade": False}
        dots = axes.scatter(x, y, z, c=labels[shown] % 10, s=max(2, 600 / extent.max()), **style)
        dots.set_clip_on(False)
        axes.set_box_aspect(extent, zoom=1.2)
        axes.set_axis_off()
    if len(names) <= 10:
        handles = [axes.plot([], [], "o", color=dots.to_rgba(n))[0] for n in range(len(names))]
        legend = figure.legend(handles, names, loc="lower center", ncols=len(names))
        for text in legend.get_texts():
            text.set_parse_math(False)
    figure.savefig(path, dpi=120)


def run(args: argparse.Namespace) -> None:
    # What would stop the result from being written is found before the training.
    figures = optional_module("matplotlib.figure", "examples")
    figure = figures.Figure(figsize=(12, 5.5), layout="constrained")
    args.out.mkdir(parents=True, exist_ok=True)
    brew.seed(args.seed)
    random = np.random.default_rng(args.seed)
    if args.cloud is None:
        cloud, names = generated(random), SHAPES
        held_out = cloud.coords[:, 0] < 2
    else:
        cloud, names = from_file(args.cloud, args.voxel_size)
        along = cloud.coords[:, 1 + np.ptp(cloud.coords[:, 1:], axis=0).argmax()]
        held_out = along > np.quantile(along, 0.75)
    if not held_out.any():
        sys.exit(f"{args.cloud} has too few voxels to hold some out. Try a smaller --voxel-size.")
    train, test = cloud.part(~held_out), cloud.part(held_out)
    print(f"{len(cloud.coords):,} voxels. Classes: {', '.join(names)}.")

    def batch(_: int) -> dict[str, Array]:
        crops = random_batch(train, random)
        return inputs_of(crops) | {"label": crops.labels}

    model = build_model(len(names), args.steps)
    brew.fit(model, batch, steps=args.steps)

    brew.export(model, args.out, inputs=["coords", "occupied"], outputs=["logits"])
    guesses = brew.load(args.out)(inputs_of(test))["logits"].argmax(1)
    draw(figure, test, guesses, names, args.out / "result.png")
    print(f"Accuracy on {len(guesses):,} held-out voxels: {np.mean(guesses == test.labels):.1%}")
    print(f"The commonest class alone: {np.bincount(test.labels).max() / len(guesses):.1%}")
    print(f"The net and result.png are in {args.out}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add(
        "cloud",
        nargs="?",
        type=Path,
        help="a .npy file, or a .npz with `points` or `coords` and perhaps `labels`: rows that "
        "start with x, y and z (upward), or integer rows of scene, z, y and x",
    )
    add(
        "--voxel-size",
        type=float,
        help="in the points' units (default: by extent, or 1 if integers)",
    )
    add("--steps", type=int, default=300, help="training steps (%(default)s)")
    add("--out", type=Path, default=Path("runs/sparse_unet"), help="a folder (%(default)s)")
    add("--seed", type=int, default=0, help="for the scenes, the first weights and the batches")
    args = parser.parse_args()
    if args.steps < 1 or not (args.voxel_size is None or args.voxel_size > 0) or args.seed < 0:
        parser.error("--steps and --voxel-size must be positive, and --seed not negative")
    try:
        run(args)
    except (OSError, ModuleNotFoundError, brew.BrewError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
