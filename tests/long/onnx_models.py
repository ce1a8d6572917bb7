"""Compare trained ONNX models with ONNX Runtime at two sizes: `onnx_models FOLDER`.

The folder is the one that `make bench` takes as `--models`.
"""

import sys
from pathlib import Path

import numpy as np
import onnxruntime

import brew
from tests.support.common import ROOT

sys.path.insert(0, str(ROOT / "benchmarks"))


def main(folder):
    from cases import GROUPS
    from imported import feeds_of

    worst = 0
    for case in GROUPS["imported"].values():
        path = Path(folder, case.file)
        predictor, session = brew.load(path), onnxruntime.InferenceSession(path)
        for shape in (case.shape, (*case.shape[:-1], case.shape[-1] // 2)):
            feeds = feeds_of(case._replace(shape=shape))
            (ours,), (theirs,) = predictor.run(feeds), session.run(None, feeds)
            difference = abs(ours - theirs).max() if ours.shape == theirs.shape else np.inf
            worst = np.maximum(worst, difference)
            print(f"{case.file} on {shape}: {difference:.1e}")
    sys.exit(not worst <= 1e-3)


if __name__ == "__main__":
    main(*sys.argv[1:])
