"""Compare examples/classify.py with timm, on the trained weights from the Hugging Face hub.

    python -m tests.long.against_timm [IMAGE ...]

It needs timm and the network, so the test suite does not run it. Each side reads the images with
its own preparation. By default they are the two photographs that come with scikit-learn.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import sklearn.datasets
import timm
import torch
from PIL import Image

EXAMPLE = Path(__file__).parents[2] / "examples" / "classify.py"
TOLERANCE = 1e-3


def main():
    images = sys.argv[1:] or sklearn.datasets.load_sample_images().filenames
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "logits.npy")
        subprocess.run([sys.executable, EXAMPLE, *images, "--logits", file], check=True)
        got = np.load(file)
    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    with torch.no_grad():
        want = model(torch.stack([prepare(Image.open(path).convert("RGB")) for path in images]))
    difference = np.abs(got - want.numpy()).max()
    print(f"Against timm {timm.__version__}, the logits differ by at most {difference:.1e}.")
    return not difference <= TOLERANCE


if __name__ == "__main__":
    sys.exit(main())
