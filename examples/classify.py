"""Classify images with ResNet-18, built with helpers and given timm's trained ImageNet weights."""

import argparse
import json
import math
import re
import sys
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import brew
from brew import core, workspace
from brew.errors import optional_module

WEIGHTS = "timm/resnet18.a1_in1k"
# Its config.json has the names of ImageNet's classes, which that of the weights lacks.
CLASS_NAMES = "microsoft/resnet-50"
# How those weights were evaluated. A config.json beside other weights may say otherwise.
PREPARATION = {
    "input_size": [3, 224, 224],
    "crop_pct": 0.95,
    "interpolation": "bicubic",
    "mean": [0.485, 0.456, 0.406],
    "std": [0.229, 0.224, 0.225],
}
# The helpers' endings for what torch calls a layer's weight, bias and statistics.
ENDINGS = {"weight": "w", "bias": "b", "running_mean": "rm", "running_var": "riv"}

Blob = core.BlobReference | str


def resnet18(classes: int) -> brew.ModelHelper:
    """From `data` to `logits` and `prob`. The layers have torch's names."""
    model = brew.ModelHelper("resnet18")

    def conv_bn(
        x: Blob, conv: str, bn: str, dims: tuple[int, int], kernel: int, stride: int
    ) -> Blob:
        x = brew.conv(model, x, conv, *dims, kernel, stride=stride, pad=kernel // 2, no_bias=True)
        return brew.spatial_bn(model, x, bn, dims[1], is_test=True)

    def block(x: Blob, name: str, dim_in: int, dim: int) -> Blob:
        stride = dim // dim_in
        y = conv_bn(x, f"{name}.conv1", f"{name}.bn1", (dim_in, dim), 3, stride)
        y = conv_bn(brew.relu(model, y, y), f"{name}.conv2", f"{name}.bn2", (dim, dim), 3, 1)
        if stride > 1:
            x = conv_bn(x, f"{name}.downsample.0", f"{name}.downsample.1", (dim_in, dim), 1, stride)
        return brew.relu(model, brew.sum(model, [x, y], name), name)

    x = conv_bn("data", "conv1", "bn1", (3, 64), 7, 2)
    x = brew.max_pool(model, brew.relu(model, x, x), "pool", kernel=3, stride=2, pad=1)
    for layer, (dim_in, dim) in enumerate([(64, 64), (64, 128), (128, 256), (256, 512)], 1):
        x = block(block(x, f"layer{layer}.0", dim_in, dim), f"layer{layer}.1", dim, dim)
    x = brew.fc(model, brew.average_pool(model, x, "mean", global_pooling=True), "fc", 512, classes)
    brew.softmax(model, model.net.Alias(x, "logits"), "prob")
    return model


def download(model: str, *files: str) -> Path:
    hub = optional_module("huggingface_hub", extra="examples")
    try:
        return Path(hub.snapshot_download(model, allow_patterns=list(files)))
    except Exception as error:
        sys.exit(f"{model} is no folder, and the hub does not give it: {error!s:.200}")


def read_config(folder: Path) -> dict[str, Any]:
    file = folder / "config.json"
    return json.loads(file.read_text(encoding="utf-8-sig")) if file.exists() else {}


def find_weights(source: str) -> tuple[Path, dict[str, Any]]:
    """The safetensors file, and its config.json if it has one."""
    path = Path(source)
    if not path.exists():
        if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", source):
            sys.exit(f"There is no file or folder {source}.")
        path = download(source, "model.safetensors", "config.json")
    file = path / "model.safetensors" if path.is_dir() else path
    config = read_config(file.parent)
    if source == WEIGHTS and not Path(source).exists():
        names = read_config(download(CLASS_NAMES, "config.json"))["id2label"]
        config["label_names"] = [names[str(number)] for number in range(len(names))]
    return file, config


def renamed(weights: dict[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    """From torch's `bn1.weight` to the helpers' `bn1_s`."""
    found = {}
    for name, array in weights.items():
        layer, _, kind = name.rpartition(".")
        if kind in ENDINGS:
            is_scale = kind == "weight" and array.ndim == 1
            found[f"{layer}_{'s' if is_scale else ENDINGS[kind]}"] = array
    return found


def as_it_looks(image: Any, file_format: str) -> Any:
    """8-bit RGB on a white page. pillow alone would clip deep samples and ignore transparency."""
    pillow = optional_module("PIL.Image", "examples")
    if image.mode == "F" or image.mode.startswith("I"):
        samples = np.asarray(image)
        brightest = samples[np.isfinite(samples)].max(initial=0)
        if image.mode.startswith("I;16") or (image.mode == "I" and file_format != "TIFF"):
            white = 2**16 - 1
        else:
            # 32-bit files do not say what is white, and highlights may overshoot it.
            scales = [1] * (image.mode == "F") + [2**8 - 1, 2**16 - 1, 2**31 - 1]
            white = next((scale for scale in scales if brightest <= 2 * scale), brightest)
        gray = np.nan_to_num(samples / white).clip(0, 1)
        gray[samples == image.info.get("transparency")] = 1
        image = pillow.fromarray((255 * gray).round().astype(np.uint8))
    page = pillow.new("RGBA", image.size, "white")
    return pillow.alpha_composite(page, image.convert("RGBA")).convert("RGB")


def read_image(path: Path, config: dict[str, Any]) -> NDArray[np.float32]:
    """Upright and in RGB, scaled by its shorter side, cropped at the centre and normalised."""
    pillow, operations = (optional_module(f"PIL.{n}", "examples") for n in ("Image", "ImageOps"))
    settings = PREPARATION | config.get("pretrained_cfg", {})
    with pillow.open(path) as file:
        image = as_it_looks(operations.exif_transpose(file), file.format)
    side = settings["input_size"][-1]
    shorter = math.floor(side / settings["crop_pct"])
    size = [int(shorter * length / min(image.size)) for length in image.size]
    image = image.resize(size, pillow.Resampling[settings["interpolation"].upper()])
    left, top = (round((length - side) / 2) for length in size)
    pixels = np.asarray(image.crop((left, top, left + side, top + side)), np.float32) / 255
    return ((pixels - settings["mean"]) / settings["std"]).transpose(2, 0, 1).astype(np.float32)


def class_names(labels: Path | None, config: dict[str, Any], count: int) -> list[str]:
    if labels is None:
        return config.get("label_names") or [f"class {number}" for number in range(count)]
    names = [line.strip() for line in labels.read_text(encoding="utf-8-sig").strip().splitlines()]
    if len(names) != count:
        sys.exit(f"{labels} has {len(names)} lines, but the model has {count} classes.")
    return names


def classify(args: argparse.Namespace) -> None:
    file, config = find_weights(args.weights)
    weights = renamed(brew.read_weights(file))
    classes = len(weights.get("fc_b", range(1000)))
    names, model = class_names(args.labels, config, classes), resnet18(classes)
    brew.load_weights(model, weights)
    workspace.CreateNet(model.net, keep=["logits", "prob"])

    logits = []
    for path in args.images:
        workspace.FeedBlob("data", read_image(path, config)[None])
        workspace.RunNet(model.net)
        logits.append(workspace.FetchBlob("logits")[0])
        (prob,) = workspace.FetchBlob("prob")
        print(path)
        for number in np.argsort(-prob)[: args.top]:
            print(f"  {prob[number]:6.1%}  {names[number]}")
    if args.logits:
        np.save(args.logits, np.stack(logits))
    if args.export:
        brew.export(model, args.export, inputs=["data"], outputs=["logits", "prob"])


def main() -> None:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", metavar="IMAGE", nargs="+", type=Path)
    parser.add_argument(
        "--weights",
        default=WEIGHTS,
        help="a model on the Hugging Face hub, a folder with model.safetensors, or that file "
        "(default: %(default)s)",
    )
    parser.add_argument("--labels", type=Path, help="a text file with one class's name per line")
    parser.add_argument("--top", type=int, default=5, help="how many classes to list for each")
    parser.add_argument("--logits", type=Path, help="save a row for each image to this .npy file")
    parser.add_argument("--export", type=Path, help="save the model's two nets to this folder")
    try:
        classify(parser.parse_args())
    except (brew.BrewError, OSError, ImportError, ValueError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
