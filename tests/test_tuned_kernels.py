"""The plan's kernels against the plain interpreter, at sizes that reach all of their paths."""

import itertools
import os
import subprocess
import sys
import threading

import numpy as np
import pytest
import torch
from support import assert_matches, assert_plan_matches_interpreter, randn, run

import brew
from brew import core, optimizer, rnn_cell, workspace
from brew.ops.cpu import pool
from brew.ops.cpu.gemm import matmul
from brew.ops.window import Window


def differentiated(op_type, outputs, **arguments):
    net = core.Net("tuned")
    getattr(net, op_type)("x", outputs, **arguments)
    net.AddGradientOperators([net.SumSqrElements("y", "loss")])
    return net


POOLS = {
    "_gather_single": {"kernel": 2, "stride": 2},
    "_gather_stride_1": {"kernel": 3, "stride": 1, "pad": 1, "dilation": 2},
    "_gather_stride_2": {"kernel": 3, "stride": 2, "pad": 1},
    "_gather_any": {"kernel": 5, "stride": 2, "pad": 2},
}


@pytest.mark.parametrize("path", POOLS)
@pytest.mark.parametrize("op_type", ["MaxPool", "MaxPoolWithIndex"])
@pytest.mark.parametrize("order", ["NCHW", "NHWC"])
def test_each_gather_through_the_mask(path, op_type, order, monkeypatch):
    calls, gather = [], getattr(pool, path)
    monkeypatch.setattr(pool, path, lambda *arguments: calls.append(gather(*arguments)))
    net = differentiated(op_type, "y", order=order, **POOLS[path])
    assert_plan_matches_interpreter(net, {"x": randn(2, 19, 11, 19).round()})
    assert calls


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
    rows, _ = pool.covering_windows(window)
    assert np.count_nonzero(rows[..., 1], axis=1).tolist() == [1, 2, 1, 2, 1, 2, 1]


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


SIZES = [(1, 1, 1), (7, 3, 17), (5, 600, 1100), (130, 257, 65), (600, 70, 130), (20, 4200, 70)]


@pytest.mark.parametrize(("m", "k", "n"), SIZES)
def test_matrix_product(m, k, n):
    a, b, row = (torch.from_numpy(randn(*shape)) for shape in [(m, k), (k, n), (n,)])
    layouts = [
        lambda x: x,
        lambda x: x.T.contiguous().T,
        lambda x: x.repeat_interleave(2, 1)[:, ::2],
    ]
    want = (a.double() @ b.double()).float()
    for left, right in itertools.product(layouts, layouts):
        border = torch.full((m + 2, n + 2), 7.0)
        out = border[1:-1, 1:-1]
        torch.testing.assert_close(matmul(left(a), right(b), out), want, atol=1e-3, rtol=1e-4)
        torch.testing.assert_close(
            matmul(left(a), right(b), out, out), 2 * want, atol=2e-3, rtol=1e-4
        )
        torch.testing.assert_close(
            matmul(left(a), right(b), out, row), want + row, atol=1e-3, rtol=1e-4
        )
        out.fill_(7)
        assert (border == 7).all()


@pytest.mark.parametrize(("units", "batch"), [([5], 1), ([70, 21], 19), ([300], 7)])
@pytest.mark.parametrize("drop_states", [False, True])
def test_lstm_is_fused_and_agrees(units, batch, drop_states):
    model = brew.ModelHelper()
    outputs = rnn_cell.LSTM(
        model, "x", "lengths", None, 3, units, "lstm", forget_bias=0.5, drop_states=drop_states
    )
    model.AddGradientOperators([model.net.SumSqrElements(output) for output in outputs])
    workspace.RunNetOnce(model.param_init_net)
    blobs = {"x": randn(6, batch, 3), "lengths": (6 - np.arange(batch, dtype=np.int32)) % 7}
    assert_plan_matches_interpreter(model.net, blobs)
    assert b"FusedLstm" in workspace.FetchBlob("lstm/step_workspaces")


@pytest.mark.parametrize("build", ["sgd", "momentum", "adam", "adagrad", "rms_prop"])
def test_updates(build):
    model = brew.ModelHelper()
    model.AddGradientOperators([model.net.SumSqrElements(brew.fc(model, "x", "y", 37, 11))])
    settings = {"momentum": 0.9} if build in ("momentum", "rms_prop") else {}
    getattr(optimizer, f"build_{build}", optimizer.build_sgd)(model, 0.01, **settings)
    workspace.RunNetOnce(model.param_init_net)
    assert_plan_matches_interpreter(model.net, {"x": randn(5, 37)}, runs=3)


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


FORKING = """
import os, numpy as np, torch
from brew import core, workspace
net = core.Net("forked")
net.Dropout("x", "y", ratio=0.0, is_test=0)
workspace.FeedBlob("x", np.ones(100, np.float32))
workspace.CreateNet(net)
threads = torch.get_num_threads()
workspace.RunNet(net)
assert torch.get_num_threads() == threads
if not (child := os.fork()):
    workspace.FeedBlob("x", np.full(100, 2, np.float32))
    workspace.RunNet(net)
    os._exit(int(workspace.FetchBlob("y").sum()))
assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 200
"""


@pytest.mark.parametrize("layer", ["default", "workqueue"])
def test_kernels_run_in_a_forked_child(layer):
    environment = os.environ | {"NUMBA_THREADING_LAYER": layer}
    subprocess.run([sys.executable, "-c", FORKING], check=True, timeout=120, env=environment)


def test_vectors_of_another_width(tmp_path):
    """Whatever this machine has, the kernels are also compiled for one with no wide vectors."""
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-k", "matrix_product or lstm"]
    subprocess.run(command, check=True, timeout=300, env=environment)
