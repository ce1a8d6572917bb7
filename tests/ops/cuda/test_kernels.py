"""Each Triton kernel, reached through a plan, against the plain interpreter."""

import importlib
import itertools
import json
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from triton.runtime.interpreter import InterpretedFunction, interpreter_builder

import brew
from brew import core, rnn_cell, workspace
from brew.ops.base.window import Window
from brew.ops.cuda import launch, pool, tail
from brew.plan.cuda import plan  # noqa: F401 (it imports every kernel)
from tests.support import gpu
from tests.support.common import ROOT, feed, randn

STORAGES = [torch.float32, torch.float16, torch.bfloat16]
each_storage = pytest.mark.parametrize("dtype", STORAGES, ids=str)


def in_turn(cases):
    """Each case with one of the storages."""
    return list(zip(cases, itertools.cycle(STORAGES), strict=False))


def compare(net, blobs, dtype, kernels, ulps=1):
    """Blobs given as arrays are stored as `dtype`. Tensors are fed as they are."""
    blobs = {
        name: torch.from_numpy(x).to(dtype) if isinstance(x, np.ndarray) else x
        for name, x in blobs.items()
    }

    def results(net, **options):
        workspace.ResetWorkspace()
        brew.seed(3)
        feed(blobs)
        workspace.CreateNet(net, **options)
        workspace.RunNet(net)
        fetched = {name: workspace.FetchBlob(name) for name in workspace.Blobs()}
        return {name: x for name, x in fetched.items() if isinstance(x, np.ndarray)}

    wanted = results(net, interpret=True)
    with gpu.stand_in() as log:
        got = results(gpu.on_gpu(net))
    assert log.kernels >= set(kernels)
    precision = 1e-5 if dtype == torch.float32 else ulps * torch.finfo(dtype).eps
    for name, want in wanted.items():
        assert (got[name].shape, got[name].dtype) == (want.shape, want.dtype), name
        if want.dtype.kind == "f":
            largest = float(np.abs(want[np.isfinite(want)]).max(initial=0))
            spread = largest * (1e-6 if ulps == 1 else precision)
            np.testing.assert_allclose(got[name], want, precision, spread, err_msg=name)
        else:
            np.testing.assert_array_equal(got[name], want, err_msg=name)
    return log


def with_gradient(op_type, inputs, outputs, **arguments):
    """The gradient of the first output is random."""
    net = core.Net("net")
    getattr(net, op_type)(inputs, outputs, **arguments)
    net.GaussianFill(outputs[0], "dy")
    net.AddGradientOperators({outputs[0]: "dy"})
    return net


POOLS = [
    {"kernel": 2, "stride": 2},
    {"kernel": 3, "stride": 2, "pad": 1},
    {"kernel": 3, "stride": 1, "order": "NHWC"},
    {"kernel": 2, "stride": 3},
    {"kernels": [2, 3], "strides": [2, 1], "dilations": [3, 2], "pads": [1, 0, 2, 1]},
    {"kernels": [4, 8], "strides": [3, 4], "pads": [0, 2, 0, 2], "order": "NHWC"},
    {"kernel": 3, "stride": 2, "legacy_pad": 3},
    {"kernel": 1, "stride": 4, "legacy_pad": 2},
]


@pytest.mark.parametrize("op_type", ["MaxPool", "MaxPoolWithIndex"])
@pytest.mark.parametrize(("arguments", "dtype"), in_turn(POOLS), ids=str)
def test_max_pooling_with_ties_and_without_numbers(op_type, arguments, dtype):
    x = randn(2, 3, 8, 7).round()
    x[0, 0, 2, 2:4], x[0, 1], x[1, 2, 4, 4] = np.nan, -np.inf, np.inf
    x = x.transpose(0, 2, 3, 1).copy() if "order" in arguments else x
    net = with_gradient(op_type, "x", ["y", "index"][: 1 + ("Index" in op_type)], **arguments)
    compare(net, {"x": x}, dtype, ["_max_pool", "_max_pool_gradient"])


@pytest.mark.parametrize("shape", [(70_000, 1, 1, 2), (1, 70_000, 1, 2)])
def test_max_pooling_of_more_images_or_channels_than_a_grid_axis_has(shape, monkeypatch):
    # Fewer and larger tiles, since the interpreter's time goes by programs.
    columns = min(2**15, 2 ** (shape[1].bit_length() - 1))
    tiling = lambda pixels, channels: launch.Tiling(  # noqa: E731
        2**15 // columns, columns, -(-pixels * columns // 2**15), -(-channels // columns)
    )
    monkeypatch.setattr(launch.Tiling, "of", tiling)
    net = with_gradient("MaxPool", "x", ["y"], kernels=[1, 2])
    compare(net, {"x": randn(*shape)}, torch.float16, ["_max_pool_gradient"])


def test_max_pooling_past_two_to_the_31_elements(monkeypatch):
    """Only the programs of the last image run, so the rest of the memory is never touched."""
    images, shape = 2**21 + 3, (4, 4, 64)
    window = Window((4, 4), (2, 2), (2, 2), (1, 1), (0, 0), (0, 0))
    x, y = (torch.empty(images, *size, dtype=torch.float16) for size in (shape, (2, 2, 64)))
    mask = torch.empty_like(y, dtype=torch.uint8)
    assert x[:-1].numel() > 2**31
    x[-1] = last = torch.randperm(1024).reshape(shape).half()

    def start_last(kernel, programs, arguments, constants):
        select = type(interpreter_builder).set_grid_idx

        def select_last(builder, *_):
            builder.grid_dim = (programs, 1, 1)
            select(builder, programs - 1, 0, 0)

        with monkeypatch.context() as patch:
            patch.setattr(type(interpreter_builder), "set_grid_idx", select_last)
            kernel[(1,)](*arguments, **constants)

    monkeypatch.setattr(launch, "start", start_last)
    pool._launch(pool._max_pool, window, y, x, y, mask, None, FIRST_ONLY=False)
    maxima = last.reshape(2, 2, 2, 2, 64).amax((1, 3))
    assert torch.equal(y[-1], maxima)
    pool._launch(pool._max_pool_gradient, window, x, y, mask, x)
    spread = maxima.repeat_interleave(2, 0).repeat_interleave(2, 1)
    assert torch.equal(x[-1], torch.where(last == spread, last, 0))


@each_storage
@pytest.mark.parametrize(("size", "beta", "order"), [(5, 0.75, "NCHW"), (2, 0.6, "NHWC")])
def test_lrn_where_squares_overflow_float16(dtype, size, beta, order):
    arguments = {"size": size, "alpha": 1e-4, "beta": beta, "bias": 2.0, "order": order}
    net = with_gradient("LRN", "x", ["y", "scale"], **arguments)
    compare(net, {"x": 1000 * randn(2, 7, 3, 4)}, dtype, ["_lrn", "_lrn_gradient"])
    assert np.isfinite(workspace.FetchBlob("x_grad")).all()


@each_storage
def test_dropout_draws_the_masks_of_the_cpu_in_either_layout(dtype):
    net = core.Net("net")
    net.Dropout("x", ["a", "mask_a"], ratio=0.3)
    net.Dropout(net.MaxPool("a", "channels_last", kernel=1), ["b", "mask_b"], ratio=0.5)
    net.AddGradientOperators({"b": "db"})
    blobs = {"x": randn(3, 5, 9, 8, seed=1), "db": randn(3, 5, 9, 8, seed=2)}
    log = compare(net, blobs, dtype, ["_dropout", "_dropout_gradient"])
    assert [each["CHANNELS"] for name, each in log.launches if name == "_dropout"] == [1, 5]


@each_storage
@pytest.mark.parametrize("op_type", ["Conv", "ConvTranspose"])
def test_a_convolution_takes_in_its_residual_and_relu(op_type, dtype):
    net = core.Net("net")
    getattr(net, op_type)(["x", "w", "b"], "y", kernel=3, pads=[1, 2, 1, 0])
    net.Relu(net.Sum(["y", "z"], "y"), "y")
    net.AddGradientOperators({"y": "dy"})
    # Whole numbers, so that both sides agree on which sums are positive.
    blobs = {name: randn(2, 3, 4, 5, seed=i).round() for i, name in enumerate(["x", "z", "dy"])}
    blobs |= {"w": randn(3, 3, 3, 3).round(), "b": randn(3).round()}
    log = compare(net, blobs, dtype, ["_tail", "_tail_gradient"])
    assert log.launches[0][1]["ACTIVATION"] == "Relu"


@each_storage
def test_batch_norm_of_values_far_from_zero_in_several_stripes(dtype, monkeypatch):
    monkeypatch.setattr(tail, "BLOCK", 32)
    monkeypatch.setattr(tail, "MOST_STRIPES", 3)
    names = ["x", "scale", "bias", "mean", "var"]
    net = with_gradient("SpatialBN", names, ["y", "mean", "var", "saved", "inv_std"], momentum=0.5)
    blobs = {name: torch.from_numpy(randn(3, seed=i)).abs() for i, name in enumerate(names)}
    blobs["x"] = 40 + randn(3, 3, 5, 7)
    compare(net, blobs, dtype, ["_stripe_moments", "_statistics", "_input_gradient"], ulps=2)


@pytest.mark.parametrize(
    ("activation", "dtype"),
    in_turn(
        [["Tanh"], ["Sigmoid"], ["LeakyRelu", -0.5], ["Clip", -1, 2], ["HardSigmoid", 0.25, 0.5]]
    ),
    ids=str,
)
def test_fused_conv(activation, dtype):
    name, *params = activation
    arguments = {"activation_params": list(map(float, params))} if params else {}
    inputs = ["x", "w", "b" * bool(params), "z"]
    net = with_gradient(
        "FusedConv", inputs, ["y"], kernel=2, auto_pad="SAME_LOWER", activation=name, **arguments
    )
    blobs = {"x": randn(2, 3, 4, 5), "w": randn(4, 3, 2, 2), "b": randn(4), "z": randn(2, 4, 4, 5)}
    blobs = {name: (2 * x).round() / 4 for name, x in blobs.items()}
    compare(net, blobs, dtype, ["_tail"], ulps=4)


@pytest.mark.parametrize(
    ("dtype", "lengths", "drop_states"),
    [
        (torch.float32, "lengths", False),
        (torch.float32, "lengths", True),
        (torch.float16, None, False),
        (torch.bfloat16, "lengths", False),
    ],
)
def test_two_lstm_layers(dtype, lengths, drop_states):
    model, states = brew.ModelHelper(), ["h0", "c0", "h1", "c1"]
    outputs = rnn_cell.LSTM(
        model, "x", lengths, states, 3, [4, 4], "lstm", forget_bias=0.5, drop_states=drop_states
    )
    model.AddGradientOperators({y: model.GaussianFill(y) for y in outputs})
    workspace.RunNetOnce(model.param_init_net)
    blobs = {str(p): torch.from_numpy(workspace.FetchBlob(p)) for p in model.params}
    blobs |= {name: torch.from_numpy(randn(1, 3, 4, seed=i)) for i, name in enumerate(states)}
    blobs |= {"x": randn(3, 3, 3), "c1": torch.ones(4), "lengths": torch.tensor([3, 0, 2]).int()}
    compare(model.net, blobs, dtype, ["_cell", "_cell_gradient"], ulps=4)


UPDATES = {
    "WeightedSum": (["w", "lr", "g", "lr"], ["w"], {}),
    "MomentumSGDUpdate": (["g", "m", "lr", "w"], ["g", "m", "w"], {"momentum": 0.9, "nesterov": 1}),
    "Adagrad": (["w", "v", "g", "lr"], ["w", "v"], {"decay": 0.9, "weight_decay": 0.1}),
    "Adam": (["w", "m", "v", "g", "lr", "t"], ["new_w", "m", "v"], {}),
}


@each_storage
@pytest.mark.parametrize("op_type", UPDATES)
def test_updates(op_type, dtype):
    inputs, outputs, arguments = UPDATES[op_type]
    net = core.Net("net")
    net.CheckOverflow(["g", "w"], "fine")
    net.CheckOverflow(["g", "bad"], "overflow")
    getattr(net, op_type)(inputs, outputs, **arguments)
    blobs = {name: randn(5, 300, seed=i) for i, name in enumerate(["w", "g", "m", "v", "bad"])}
    blobs["v"], blobs["bad"][4, 299] = abs(blobs["v"]), np.nan if op_type == "Adam" else -np.inf
    blobs |= {"lr": torch.tensor([-0.1]), "t": torch.tensor([7])}
    compare(net, blobs, dtype, ["_update", "_flag_overflow"])
    assert workspace.FetchBlobs(["fine", "overflow"]) == [False, True]


ROW_UPDATES = {
    "ScatterWeightedSum": (["w", "weight", "rows", "g", "lr"], ["w"], {}),
    "SparseMomentumSGDUpdate": (["g", "m", "lr", "w", "rows"], *UPDATES["MomentumSGDUpdate"][1:]),
    "SparseAdagrad": (["w", "v", "rows", "g", "lr"], *UPDATES["Adagrad"][1:]),
    "SparseAdam": (["w", "m", "v", "rows", "g", "lr", "t"], *UPDATES["Adam"][1:]),
}


@each_storage
@pytest.mark.parametrize("op_type", ROW_UPDATES)
def test_a_row_takes_a_step_for_each_time_that_it_is_listed(op_type, dtype):
    inputs, outputs, arguments = ROW_UPDATES[op_type]
    getattr(net := core.Net("net"), op_type)(inputs, outputs, **arguments)
    blobs = {name: randn(5, 2, 70, seed=i) for i, name in enumerate("wmv")}
    blobs |= {"v": abs(blobs["v"]), "g": randn(2, 3, 2, 70, seed=3), "t": torch.tensor([7])}
    blobs |= {"lr": torch.tensor([-0.1]), "weight": torch.tensor([0.5])}
    blobs["rows"] = torch.tensor([[4, 0, -1], [2, 4, 0]]).int()
    compare(net, blobs, dtype, ["_update_rows"])


def test_wide_offsets_give_the_same(monkeypatch):
    monkeypatch.setattr(launch, "MOST_NARROW", 0)
    net = core.Net("net")
    net.LRN(net.Conv(["x", "w", "b"], "a", kernel=1), "c", size=3, alpha=0.1, beta=0.5)
    net.SpatialBN(["c", "b", "b", "mean", "var"], ["d", "mean", "var", "saved", "inv_std"])
    net.Dropout(net.MaxPool("d", "e", kernel=2), ["y", "mask"])
    net.AddGradientOperators(["y"])
    blobs = {name: randn(3, seed=i) for i, name in enumerate(["b", "mean", "var"])}
    blobs |= {"x": randn(2, 3, 3, 3), "w": randn(3, 3, 1, 1)}
    log = compare(net, blobs, torch.float32, ["_lrn_gradient"], ulps=2)
    assert all(constants["WIDE"] for _, constants in log.launches)


def test_every_kernel_compiles_for_sm_80_and_sm_90():
    """Triton keeps what it has compiled, so only the first run of this takes long."""
    command = [sys.executable, "-m", "tests.support.compile_kernels"]
    environment = os.environ | {"TRITON_INTERPRET": "0"}
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-4000:]
    report = json.loads(done.stdout)
    for family in ("conv", "pool"):
        importlib.import_module(f"brew.ops.cuda.sparse_{family}")
    kernels = {
        name
        for module in list(sys.modules.values())
        if module.__name__.startswith("brew.ops.cuda.") and module is not launch
        for name, value in vars(module).items()
        if isinstance(value, InterpretedFunction) and name[0] == "_" and "WIDE" in value.arg_names
    }
    assert "_max_pool_gradient" in kernels
    kernels.add("_region")
    built = {tuple(each) for each in report["built"]}
    assert built == set(itertools.product(kernels, ["float32", "float16", "bfloat16"], [80, 90]))
    assert {"_max_pool", "_max_pool_gradient", "_region"} <= set(report["wide"])
    assert report["atomic"] == ["_confine"]
