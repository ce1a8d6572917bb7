"""Convolution to a few channels, as the last layer of an image-to-image net has."""

import numpy as np
import pytest

from brew import core, workspace
from brew.ops.cpu.convolutions import direct
from tests.support.both_ways import check_both_ways
from tests.support.common import assert_plan_matches_interpreter, randn, run


@pytest.fixture(autouse=True)
def only_by_parts(monkeypatch):
    monkeypatch.setattr(direct, "forward", None)


@pytest.mark.parametrize("seed", range(24))
def test_random_geometry_of_few_filters(seed):
    random, rank, outputs = np.random.default_rng(seed), 1 + seed % 3, 1 + seed % 4
    kernels = [*random.integers(1, 4, rank - 1), random.integers(4, 8)]
    (net := core.Net("few")).Conv(
        ["x", "w", "b"], "y", kernels=kernels, strides=[*random.integers(1, 3, rank - 1), 1],
        dilations=random.choice([1, 1, 1, 2], rank), pads=random.integers(0, 3, 2 * rank),
    )  # fmt: skip
    x = randn(2, 70, *random.integers(5, 8, rank - 1), 75)
    check_both_ways(net, {"x": x, "w": randn(outputs, 70, *kernels), "b": randn(outputs)})


def test_few_filters_take_a_tail():
    net = core.Net("few")
    net.Tanh(net.Sum([net.Conv(["x", "w", "b"], "c", kernel=3, pad=1), "z"], "sum"), "y")
    blobs = {"x": randn(1, 32, 9, 40), "w": randn(3, 32, 3, 3) / 20, "b": randn(3)}
    assert_plan_matches_interpreter(net, blobs | {"z": randn(1, 3, 9, 40)}, keep=["y"])


def test_few_filters_keep_ties_and_confine_a_nan():
    (net := core.Net("few")).Conv(["x", "w"], "y", kernel=5)
    x, covered = np.ones((1, 16, 20, 40), np.float32), np.zeros((16, 36), bool)
    x[0, 3, 10, 20], covered[6:11, 16:21] = np.nan, True
    run(net, {"x": x, "w": randn(2, 16, 5, 5)})
    for plane in workspace.FetchBlob("y")[0]:
        assert (np.isnan(plane) == covered).all() and (plane[~covered] == plane[0, 0]).all()
