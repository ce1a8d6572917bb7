"""Transposed convolutions in the plan, against the interpreter."""

import numpy as np
import pytest

from brew import core, workspace
from brew.ops.nn.conv import ConvTranspose, ConvTransposeGradient
from tests.support.both_ways import check_both_ways
from tests.support.common import assert_plan_matches_interpreter, planned_steps, randn, run


def images(order, count, channels, size, seed=None):
    return randn(count, *((channels, *size) if order == "NCHW" else (*size, channels)), seed=seed)


@pytest.mark.parametrize("seed", range(80))
def test_random_transposed_geometry(seed):
    random, order = np.random.default_rng(seed), ["NCHW", "NHWC"][seed % 2]
    rank, group = random.choice([1, 2, 2, 2, 3]), int(random.choice([1, 1, 2]))
    inputs, outputs = (int(random.choice(sizes)) for sizes in ([3, 16, 37], [1, 3, 8, 24, 70]))
    if seed % 8 == 7:
        group, inputs, outputs = 19, 1, 1
    strides, size = random.integers(1, 4, rank), random.integers(1, 7, rank)
    kernels = np.maximum(strides + random.choice([-1, 0, 0, 1, 1, 2, 2, 3], rank), 1)
    room = np.minimum(((size - 1) * strides + kernels - 1) // 2, 3)
    blobs = {
        "x": images(order, random.integers(1, 4), group * inputs, size),
        "w": images(order, group * inputs, outputs, kernels, seed=1),
    } | ({"b": randn(group * outputs)} if seed % 3 else {})
    (net := core.Net("up")).ConvTranspose(
        list(blobs), "y", kernels=kernels, strides=strides, group=group, order=order,
        pads=random.integers(0, np.tile(room, 2) + 1),
        adjs=random.integers(0, strides + (seed % 10 == 0)),
    )  # fmt: skip
    check_both_ways(net, blobs)


@pytest.mark.parametrize(("kernel", "stride", "outputs"), [(4, 2, 40), (4, 2, 3), (3, 1, 32)])
def test_transposed_convolution_is_native_and_takes_its_tail(kernel, stride, outputs, monkeypatch):
    net, side = core.Net("up"), 19 * stride + kernel - 2
    up = net.ConvTranspose(["x", "w", "b"], "up", kernel=kernel, stride=stride, pad=1)
    net.Tanh(net.Sum([up, "z"], "sum"), "y")
    net.AddGradientOperators({"y": "dy"})
    blobs = {"x": randn(2, 80, 20, 20), "w": randn(80, outputs, kernel, kernel) / 30}
    blobs |= {"b": randn(outputs), "z": randn(2, outputs, side, side)}
    blobs["dy"] = randn(*blobs["z"].shape, seed=1)
    assert_plan_matches_interpreter(net, blobs, keep=["y", "x_grad", "w_grad", "b_grad"])
    for kind in (ConvTranspose, ConvTransposeGradient):
        monkeypatch.setattr(kind, "run", None)
    assert "ActivatedConvTranspose" in planned_steps(net)


@pytest.mark.parametrize("outputs", [3, 16])
def test_transposed_convolution_keeps_the_ties_of_a_flat_image(outputs):
    net = core.Net("flat")
    up = net.ConvTranspose(["x", "w"], "up", kernel=5, stride=2)
    net.AddGradientOperators([net.MaxPool(up, "y", kernel=4, stride=4)])
    run(net, {"x": np.ones((1, 9, 30, 30), np.float32), "w": randn(9, outputs, 5, 5)})
    inner = workspace.FetchBlob("up")[..., 4:-5:2, 4:-5:2]
    assert (inner == inner[..., :1, :1]).all()
