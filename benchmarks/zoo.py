"""Nets from Caffe2's model zoo, with weights made up from a recipe."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray


def read_recipe(folder: Path) -> dict[str, Any]:
    """Names the net's `input`, `logits` and `output`, and says how to draw each tensor."""
    return json.loads((folder / "recipe.json").read_text(encoding="utf-8"))


def blobs_from(recipe: dict[str, Any]) -> dict[str, NDArray[np.float32]]:
    """The input and every parameter."""
    random, blobs = np.random.RandomState(recipe["seed"]), {}
    for tensor in recipe["tensors"]:
        draw = random.standard_normal if tensor["dist"] == "normal" else random.random_sample
        values = tensor["loc"] + tensor["scale"] * draw(tensor["shape"])
        blobs[tensor["name"]] = values.astype(np.float32)
    return blobs
