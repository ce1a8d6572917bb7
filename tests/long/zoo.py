"""Check nets from Caffe2's model zoo, and their conversions, against Caffe2's results.

    python -m tests.long.zoo FOLDER

Each subfolder with a `recipe.json` is checked. It also holds `predict_net.pbtxt` and
`expected.npz`. The nets are other people's work, so they are not in this repository.
"""

import argparse
import pickle
import runpy
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

import brew
from brew import workspace
from tests.support.common import ROOT, Case, assert_matches, run
from tests.support.conversions import session_of

RECIPES = runpy.run_path(str(ROOT / "benchmarks" / "zoo.py"))


def converted(predictor, feeds):
    """The results of the conversions. Each is made for one image, and then run on three."""
    ((name, image),) = feeds.items()
    images = np.concatenate([image[..., ::-1], image, -image])
    session = session_of(predictor.to_onnx(None, feeds))
    module, tensor = predictor.to_torch(), torch.from_numpy(images)
    shapes = (({0: torch.export.Dim("batch")},),)
    program = torch.export.export(module, (tensor[:2],), dynamic_shapes=shapes)
    with torch.no_grad():
        results = {
            "ONNX Runtime": session.run(None, {name: images}),
            "torch": module(tensor),
            "torch.export": program.module()(tensor),
        }
    return {
        how: dict(zip(predictor.outputs, (np.asarray(y[1:2]) for y in outputs), strict=True))
        for how, outputs in results.items()
    }


def check(folder):
    recipe, case = RECIPES["read_recipe"](folder), Case(folder / "expected.npz")
    weights, net = RECIPES["blobs_from"](recipe), folder / "predict_net.pbtxt"
    feeds = {recipe["input"]: weights.pop(recipe["input"])}
    want, rtol = case.group("out"), case.meta["rtol"]
    atol = {recipe[role]: case.meta[f"{role}_atol"] for role in ("logits", "output")}

    with tempfile.TemporaryDirectory() as temporary:
        file = Path(temporary, "weights.pkl")
        file.write_bytes(pickle.dumps(weights))
        predictor = brew.load(file, net)
        assert (predictor.inputs, predictor.outputs) == ([recipe["input"]], [recipe["output"]])
        got = predictor(feeds) | brew.load(file, net, outputs=recipe["logits"])(feeds)
        both = brew.load(file, net, outputs=list(want))
    for how, results in {"brewnet": got, **converted(both, feeds)}.items():
        for name in want:
            assert_matches(results[name], want[name], f"{name} by {how}", rtol, atol[name])

    workspace.ResetWorkspace()
    run(brew.proto.read_net(net), weights | feeds)
    for name, probe in case.group("probe").items():
        blob = workspace.FetchBlob(name)
        thinned = blob.ravel()[:: max(1, blob.size // 1000)]
        assert_matches(thinned, probe, name, rtol, case.meta["probe_atol"][name])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    recipes = sorted(parser.parse_args().folder.glob("*/recipe.json"))
    if not recipes:
        parser.error("no subfolder has a recipe.json")
    failed = False
    for recipe in recipes:
        try:
            check(recipe.parent)
            print(f"{recipe.parent.name}: matches")
        except (AssertionError, brew.BrewError) as error:
            print(f"{recipe.parent.name}: FAILS\n{error}")
            failed = True
    return failed


if __name__ == "__main__":
    sys.exit(main())
