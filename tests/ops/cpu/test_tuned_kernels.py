"""The plan's kernels against the plain interpreter, at sizes that reach all of their paths."""

import functools
import os
import platform
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import torch

import brew
from brew import core, gru_cell, optimizer, rnn_cell, workspace
from brew.ops.base.window import Window
from brew.ops.cpu.convolutions import pool, window_tables, winograd
from brew.ops.cpu.machine import vector
from brew.runtime.current import current_workspace
from brew.runtime.profiling import profile
from tests.support.common import (
    assert_matches,
    assert_plan_matches_interpreter,
    planned_steps,
    randn,
    run,
)


def differentiated(op_type, outputs, **arguments):
    net = core.Net("tuned")
    getattr(net, op_type)("x", outputs, **arguments)
    net.AddGradientOperators([net.SumSqrElements("y", "loss")])
    return net


POOLS = {
    "_gather_single": {"kernel": 2, "stride": 2},
    "_gather_stride_1": {"kernel": 3, "stride": 1, "pad": 1, "dilation": 2},
    "_gather_stride_2": {"kernel": 3, "stride": 2, "pad": 1},
    "_gather_any": {"kernel": 5, "stride": 1, "pad": 2},
}


@pytest.mark.parametrize("path", POOLS)
@pytest.mark.parametrize("op_type", ["MaxPool", "MaxPoolWithIndex"])
@pytest.mark.parametrize("order", ["NCHW", "NHWC"])
def test_each_gather_through_the_mask(path, op_type, order, monkeypatch):
    for other in POOLS.keys() - {path}:
        monkeypatch.setattr(pool, other, None)
    net = differentiated(op_type, "y", order=order, **POOLS[path])
    assert_plan_matches_interpreter(net, {"x": randn(2, 19, 11, 19).round()})
    assert "MaskedMaxPoolGradient" in planned_steps(net)


@pytest.mark.parametrize("seed", range(40))
def test_random_pooling_geometry(seed):
    random = np.random.default_rng(seed)
    kernels, strides, dilations = (random.integers(1, top, 2) for top in (8, 5, 3))
    op_type = ["MaxPool", "MaxPoolWithIndex", "AveragePool"][seed % 3]
    net = differentiated(
        op_type, "y", kernels=kernels, strides=strides, dilations=dilations,
        pads=random.integers(0, np.tile(kernels, 2)), order=random.choice(["NCHW", "NHWC"]),
    )  # fmt: skip
    assert_plan_matches_interpreter(net, {"x": randn(2, *random.integers(13, 18, 3)).round()})


@pytest.mark.parametrize("dilation", [1, 2])
def test_max_pool_with_index_matches_torch(dilation, interpret):
    x = torch.from_numpy(randn(2, 3, 9, 10).round()).requires_grad_()
    y, index = torch.nn.functional.max_pool2d(x, 3, 2, 1, dilation, return_indices=True)
    y.square().sum().backward()
    net = differentiated(
        "MaxPoolWithIndex", ["y", "index"], kernel=3, stride=2, pad=1, dilation=dilation
    )
    run(net, {"x": x}, interpret=interpret)
    assert_matches(workspace.FetchBlob("index"), index.flatten().int().numpy())
    assert_matches(workspace.FetchBlob("x_grad"), x.grad.numpy())


@pytest.mark.parametrize("batch", [2, 4, 8])
@pytest.mark.parametrize("side", [4, 8, 12])
def test_strided_pointwise_convolution_of_few_channels(batch, side, interpret):
    x, w = randn(batch, side, side, 4), randn(8, 1, 1, 4)
    dy = randn(batch, side // 2, side // 2, 8)
    net = core.Net("shortcut")
    net.ConvGradient(["x", "w", "dy"], "dw", kernel=1, stride=2, order="NHWC", no_bias=1)
    run(net, {"x": x, "w": w, "dy": dy}, interpret=interpret)
    want = np.einsum("nhwo,nhwi->oi", dy, x[:, ::2, ::2])
    assert_matches(workspace.FetchBlob("dw"), want.reshape(w.shape), atol=1e-4)


def test_window_tables_cover_each_cell_once_per_window():
    window = Window((7, 7), (3, 3), (2, 2), (1, 1), (1, 1), (1, 1))
    assert window_tables.link_table(window, 0, True, np.arange(3))[:, 0].tolist() == [
        1,
        2,
        1,
        2,
        1,
        2,
        1,
    ]


@pytest.mark.parametrize(
    ("size", "beta", "order"), [(5, 0.75, "NCHW"), (4, 0.5, "NHWC"), (41, 1.0, "NCHW")]
)
def test_lrn(size, beta, order):
    net = differentiated(
        "LRN", ["y", "scale"], size=size, alpha=0.3, beta=beta, bias=2.0, order=order
    )
    assert_plan_matches_interpreter(net, {"x": randn(2, 19, 7, 19)})


def test_dropout_draws_the_same_mask_on_both_paths():
    net = differentiated("Dropout", ["y", "mask"], ratio=0.3, is_test=0)
    assert_plan_matches_interpreter(net, {"x": randn(100, 301)})
    first = workspace.FetchBlob("mask")
    assert first.mean() == pytest.approx(0.7, abs=0.01)
    workspace.RunNet(net)
    assert (first == workspace.FetchBlob("mask")).mean() == pytest.approx(0.58, abs=0.01)


def trained(model, y, x, **blobs):
    """Hold a model's forward and backward passes to the interpreter, for a random gradient."""
    workspace.RunNetOnce(model.param_init_net)
    blobs |= {str(b): randn(*workspace.FetchBlob(b).shape) for b in model.biases} | {"x": x}
    # Without a gradient the weights are packed once, which is another path.
    assert_plan_matches_interpreter(model.net, blobs)
    blobs["dy"] = randn(*workspace.FetchBlob(y).shape, seed=1)
    model.net.AddGradientOperators({y: "dy"})
    assert_plan_matches_interpreter(model.net, blobs)


SIZES = [
    (1, 1, 1),
    (3, 70, 9),
    (7, 3, 17),
    (5, 600, 1100),
    (130, 257, 65),
    (600, 70, 130),
    (20, 4200, 70),
    (3000, 9, 20),
    (40, 1100, 300),
]


@pytest.mark.parametrize(("batch", "features", "outputs"), SIZES)
def test_matrix_products(batch, features, outputs):
    model = brew.ModelHelper()
    y = brew.tanh(model, brew.fc(model, "x", "y", features, outputs), "y")
    trained(model, y, randn(batch, features))


@pytest.mark.parametrize("zeros", [0, 0.6, 1])
def test_one_example_with_zeros_among_its_features(zeros):
    model, x = brew.ModelHelper(), randn(1, 503)
    y = brew.relu(model, brew.fc(model, "x", "y", 503, 4301), "y")
    trained(model, y, x * (np.random.default_rng(0).random(x.shape) >= zeros))


def test_one_plan_takes_one_hot_and_dense_batches_in_turn():
    model, random = brew.ModelHelper(), np.random.default_rng(0)
    y = brew.relu(model, brew.fc(model, "x", "y", 70, 141), "y")
    dense = randn(203, 70)
    one_hot = dense * np.eye(71, 70, dtype=np.float32)[random.integers(71, size=203)]
    several, late = dense * (random.random(dense.shape) < 0.03), one_hot.copy()
    late[150:] = dense[150:]
    trained(model, y, one_hot)
    workspace.CreateNet(model.net, overwrite=True)
    w, b, dy = map(workspace.FetchBlob, ["y_w", "y_b", "dy"])
    for x in (one_hot, dense, several, late, 0 * dense):
        workspace.FeedBlob("x", x)
        workspace.RunNet(model.net)
        want = np.maximum(x @ w.T + b, 0)
        assert_matches(workspace.FetchBlob("y"), want)
        assert_matches(workspace.FetchBlob("y_w_grad"), (dy * (want > 0)).T @ x)


@pytest.mark.parametrize("seed", range(60))
def test_random_convolution_geometry(seed):
    random = np.random.default_rng(seed)
    rank, group = random.choice([1, 2, 2, 2, 3]), int(random.choice([1, 1, 2, 3]))
    inputs, outputs = (
        group * int(random.choice(sizes)) for sizes in ([1, 3, 16, 37], [2, 8, 24, 70])
    )
    kernels, strides, dilations = (random.integers(1, top, rank).tolist() for top in (5, 4, 3))
    order, size = ["NCHW", "NHWC"][seed % 2], random.integers(7, 7 + 24 // rank, rank)
    model = brew.ModelHelper()
    y = brew.conv_nd(
        model, "x", "y", inputs, outputs, kernels, group=group, strides=strides, order=order,
        dilations=dilations, pads=random.integers(0, 3, 2 * rank).tolist(), no_bias=seed % 3 == 0,
    )  # fmt: skip
    shape = (inputs, *size) if order == "NCHW" else (*size, inputs)
    trained(model, y, randn(random.integers(1, 4), *shape))


@pytest.mark.parametrize("seed", range(12))
def test_depthwise_convolution(seed):
    random, order = np.random.default_rng(seed), ["NCHW", "NHWC"][seed % 2]
    channels, (kernels, strides, dilations) = (
        [5, 32, 41][seed % 3],
        random.integers(1, [[6], [4], [3]], (3, 2)).tolist(),
    )
    model = brew.ModelHelper()
    y = brew.conv_nd(
        model, "x", "y", channels, channels, [3, 3] if seed < 4 else kernels, group=channels,
        strides=strides, dilations=dilations, pads=random.integers(0, 4, 4).tolist(), order=order,
    )  # fmt: skip
    shape = (channels, 11, 12) if order == "NCHW" else (11, 12, channels)
    trained(model, brew.tanh(model, y, y), randn(3, *shape))


@pytest.mark.parametrize("variant", range(len(winograd.VARIANTS)))
@pytest.mark.parametrize(
    ("batch", "side", "inputs", "outputs", "group", "pad"),
    [(1, 7, 16, 16, 1, 1), (2, 9, 150, 140, 1, 0), (5, 30, 38, 42, 2, 2), (3, 26, 270, 70, 1, 5)],
)
def test_winograd(variant, batch, side, inputs, outputs, group, pad, monkeypatch):
    monkeypatch.setattr(winograd, "best_variant", lambda *_: variant)
    model, kernel = brew.ModelHelper(), winograd.VARIANTS[variant][1]
    y = brew.conv(model, "x", "y", inputs, outputs, kernel, pad=pad, group=group)
    trained(model, y, randn(batch, inputs, side, side + 1))


@pytest.mark.parametrize("shape", [(2, 1), (700, 19), (3, 35, 9, 11), (2, 5, 3, 4, 5)])
def test_batch_norm_far_from_zero(shape):
    model = brew.ModelHelper()
    y = brew.spatial_bn(model, "x", "y", shape[1], is_test=False, epsilon=0.1)
    trained(model, y, randn(*shape) + 10)


CELLS = {
    "LSTM": functools.partial(rnn_cell.LSTM, forget_bias=0.5),
    "GRU": gru_cell.GRU,
    "GRU, linear before reset": functools.partial(gru_cell.GRU, linear_before_reset=True),
}


@pytest.mark.parametrize(("units", "batch"), [([5], 1), ([70, 21], 19), ([400], 5)])
@pytest.mark.parametrize("drop_states", [False, True])
@pytest.mark.parametrize("cell", CELLS)
def test_recurrent_layers_are_fused_and_agree(units, batch, drop_states, cell):
    model = brew.ModelHelper()
    outputs = CELLS[cell](model, "x", "lengths", None, 3, units, "rnn", drop_states=drop_states)
    model.AddGradientOperators([model.net.SumSqrElements(output) for output in outputs])
    workspace.RunNetOnce(model.param_init_net)
    blobs = {str(bias): randn(*workspace.FetchBlob(bias).shape) for bias in model.biases}
    blobs |= {"x": randn(6, batch, 3), "lengths": (6 - np.arange(batch, dtype=np.int32)) % 7}
    assert_plan_matches_interpreter(model.net, blobs)
    steps, layer = planned_steps(model.net), cell.split(",")[0] + "Layer"
    assert steps.count(layer) == steps.count(layer + "Gradient") == len(units)


def test_recurrent_gradient_in_another_stage():
    model = brew.ModelHelper()
    y, *_ = rnn_cell.LSTM(model, "x", "lengths", None, 3, 4, "rnn")
    loss = model.net.SumSqrElements(y, "loss")
    model.net.Print(loss, [])
    model.AddGradientOperators([loss])
    workspace.RunNetOnce(model.param_init_net)
    assert_plan_matches_interpreter(model.net, {"x": randn(5, 2, 3), "lengths": np.int32([5, 2])})


@pytest.mark.parametrize("build", ["sgd", "momentum", "nesterov", "adam", "adagrad", "rms_prop"])
@pytest.mark.parametrize("keep", [None, ["y"]])
@pytest.mark.parametrize("decay", [0, 0.5])
def test_updates(build, keep, decay):
    model = brew.ModelHelper()
    model.AddGradientOperators([model.net.SumSqrElements(brew.fc(model, "x", "y", 370, 211))])
    settings = {"momentum": 0.9} if build in ("momentum", "nesterov", "rms_prop") else {}
    if build == "momentum":
        settings["nesterov"] = False
    if build in ("adam", "adagrad"):
        settings["epsilon"] = 0.1
    if decay:
        optimizer.add_weight_decay(model, decay)
    getattr(optimizer, f"build_{build}", optimizer.build_sgd)(model, 0.001, **settings)
    workspace.RunNetOnce(model.param_init_net)
    assert_plan_matches_interpreter(model.net, {"x": randn(5, 370) / 9}, runs=3, keep=keep)


def test_predictors_in_several_threads():
    net = core.Net("threads")
    net.MaxPool(net.LRN("x", "y", size=3, alpha=1.0, beta=0.75), "z", kernel=2)
    predictors = [workspace.Predictor(core.Net("empty"), net) for _ in range(2)]
    inputs = [randn(2, 8, 9, 9, seed=seed) for seed in range(4)]
    wanted, agreed = [predictors[0](x=x)["z"] for x in inputs], []

    def work(i):
        agreed.extend(
            np.array_equal(predictors[i % 2](x=inputs[i])["z"], wanted[i]) for _ in range(50)
        )

    threads = [threading.Thread(target=work, args=[i]) for i in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert agreed == [True] * 200


@pytest.mark.skipif(not vector.HAS_AVX2, reason="names x86's features")
def test_vectors_of_another_width():
    """Told of AVX-512 and then denied it, LLVM does each vector of 16 lanes in two registers."""
    features = "+avx2,+fma,+f16c" + ",+avx512f,-avx512f" * (vector.LANES == 8)
    environment = os.environ | {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": features}
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        __file__,
        Path(__file__).with_name("test_outliers.py"),
        Path(__file__).with_name("test_products.py"),
        Path(__file__).with_name("test_transposed.py"),
        Path(__file__).with_name("test_few_filters.py"),
        Path(__file__).with_name("test_depthwise.py"),
        Path(__file__).with_name("test_regions.py"),
        "-k",
        "each_function or a_nan_reaches or products or winograd or recurrent or batch_norm"
        " or geometry or bad_ or among_zeros or depthwise_blocks",
    ]
    subprocess.run(command, check=True, timeout=300, env=environment)


SPILLS = r"""
import re, numba
from numba.core.codegen import CPUCodeLibrary
from brew.ops.cpu.machine import launch
from brew.ops.cpu.products import tile
product = launch._routines[tile.panel_product.symbol]
# Generating code changes the module, so only the first text is that of the code that runs.
texts, finalize = [], CPUCodeLibrary._finalize_final_module
CPUCodeLibrary._finalize_final_module = lambda own: (texts.append(own.get_asm_str()), finalize(own))
numba.cfunc(product.signature, **launch._OPTIONS)(product._function)
code = max(texts, key=len)
loops = [body for _, body in re.findall(r"^(\.LBB\w+):\n((?:\t.*\n)*?)\tj\w+\t\1$", code, re.M)]
sums = [body for body in loops if "vfmadd" in body]
assert len(sums) >= tile.ROWS * tile.COLUMNS // tile.LANES
assert not [body for body in sums if re.search(r"[yz]mm.*%rsp|%rsp.*[yz]mm", body)]
"""


@pytest.mark.skipif(sys.platform != "linux" or platform.machine() != "x86_64", reason="reads x86")
@pytest.mark.parametrize(("cpu", "features"), [("znver3", ""), ("znver4", ",+avx512f,+avx512vl")])
def test_the_tile_keeps_its_sums_in_registers(cpu, features):
    """Spilling them makes every product three times as slow, and changes no result."""
    target = {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": "+avx2,+fma" + features}
    subprocess.run([sys.executable, "-c", SPILLS], check=True, timeout=120, env=os.environ | target)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_integers_are_compared_and_cast_natively(dtype):
    net, limits = core.Net("comparisons"), np.iinfo(dtype)
    for name in ("EQ", "NE", "LT", "LE", "GT", "GE"):
        for pair in ("ab", "ac", "ca"):
            getattr(net, name)(list(pair), name + pair)
    net.Cast("a", "narrow", to=core.DataType.INT32)
    net.Cast("a", "wide", to=core.DataType.INT64)
    a = np.array([[limits.min, -1, 0], [1, limits.max - 1, limits.max]], dtype)
    assert_plan_matches_interpreter(net, {"a": a, "b": a[:, ::-1], "c": a[1, 1:2]})
    assert not any(
        step.not_native for step in profile(current_workspace(), net, runs=1, warmup=0).steps
    )
