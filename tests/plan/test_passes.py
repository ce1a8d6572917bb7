"""Each pass fires where it should and nowhere else, and the plan's memory keeps its promises."""

import gc
import tracemalloc
import weakref

import numpy as np
import pytest
import torch

import brew
from brew import core, gru_cell, optimizer, rnn_cell, workspace
from brew.ops.cpu.convolutions import winograd
from brew.plan import keeping
from brew.plan.cpu.memory import Memory, Space, share_by_lifetime
from brew.runtime.current import current_workspace
from brew.runtime.profiling import profile
from tests.support.common import (
    assert_matches,
    assert_plan_matches_interpreter,
    feed,
    planned_steps,
    randn,
    run,
)


def steps_of(model, blobs, keep, runs=1):
    workspace.RunNetOnce(model.param_init_net)
    for param in model.GetAllParams():
        value = workspace.FetchBlob(param)
        workspace.FeedBlob(param, value + np.abs(randn(*value.shape, seed=len(str(param)))) / 9)
    assert_plan_matches_interpreter(model.net, blobs, runs, keep)
    return planned_steps(model.net)


def residual_block(order, is_test):
    model = brew.ModelHelper(arg_scope={"order": order})
    y = brew.conv(model, "x", "conv", 8, 8, 3, pad=1)
    y = brew.spatial_bn(model, y, "norm", 8, is_test=is_test)
    return model, brew.relu(model, brew.sum(model, ["x", y], "sum"), "y")


@pytest.mark.parametrize("order", ["NCHW", "NHWC"])
@pytest.mark.parametrize(
    ("keep", "steps"),
    [
        (["y"], ["FoldAffine", "ScaledConv"]),
        (["y", "conv"], ["Conv", "FoldAffine", "ChannelAffine"]),
        (["y", "norm"], ["FoldAffine", "ScaledConv", "ActivatedSum"]),
        (["conv"], ["Conv"]),
        (None, ["Conv", "FoldAffine", "ChannelAffine", "Sum", "Relu"]),
    ],
)
def test_block_is_fused_as_far_as_keep_allows(order, keep, steps):
    model, _ = residual_block(order, is_test=True)
    assert steps_of(model, {"x": randn(2, 8, 8, 8)}, keep) == steps


def test_convolution_takes_bias_residual_and_activation():
    model = brew.ModelHelper()
    y = brew.conv(model, "x", "y", 8, 8, 1)
    model.net.Clip(model.net.Add([y, "x"], y), y, min=-1.0)
    assert steps_of(model, {"x": randn(2, 8, 3, 3)}, None) == ["FusedConv"]


@pytest.mark.parametrize(("axis", "fused"), [(1, True), (2, False)])
def test_scale_layer_of_a_caffe_net_is_folded(axis, fused):
    model = brew.ModelHelper()
    y = brew.spatial_bn(
        model, brew.conv(model, "x", "conv", 4, 4, 1, no_bias=True), "y", 4, is_test=True
    )
    model.net.Add(
        [model.net.Mul([y, "gain"], y, broadcast=1, axis=axis), "shift"], y, broadcast=1, axis=axis
    )
    steps = steps_of(
        model, {"x": randn(2, 4, 4, 4), "gain": randn(4), "shift": randn(4, seed=0)}, ["y"]
    )
    assert [step for step in steps if step != "FoldAffine"] == ["ScaledConv"] + ["Region"] * (
        not fused
    )


def test_training_step_is_fused():
    model = brew.ModelHelper()
    y = brew.relu(model, brew.spatial_bn(model, "x", "norm", 4, is_test=False), "relu")
    y = brew.relu(model, brew.fc(model, y, "hidden", 36, 6), "hidden_relu")
    rows, _ = model.net.Reshape(brew.softmax(model, y, "p"), ["rows", "old"], shape=[-1, 6])
    loss = model.net.AveragedLoss(model.net.LabelCrossEntropy([rows, "label"], "xent"), "loss")
    model.AddGradientOperators([loss])
    optimizer.add_weight_decay(model, 0.1)
    optimizer.build_sgd(model, 0.1, momentum=0.9)
    blobs = {"x": randn(5, 4, 3, 3), "label": np.arange(5)}
    steps = set(steps_of(model, blobs, ["loss"], runs=2))
    assert steps >= {
        "ActivatedBatchNorm",
        "ActivatedFC",
        "BatchNormReluGradient",
        "FusedStep",
        "SoftmaxCrossEntropyGradient",
    }
    assert steps.isdisjoint({"ConstantFill", "WeightedSum", "SoftmaxGradient"})
    with pytest.raises(
        brew.OperatorError, match=r"'label' holds 6 at position 3(.|\n)*test_passes"
    ):
        run(model.net, {"label": np.int64([0, 0, 0, 6, 0])}, keep=["loss"])


def test_constants_are_folded_and_cannot_be_spoilt():
    net, other = core.Net("constants"), core.Net("spoiler")
    net.Exp(net.ConstantFill("x", "ones", value=1.0), "y")
    other.Tanh("y", "y")
    run(net, {"x": randn(3)})
    run(other)
    workspace.RunNet(net)
    assert set(planned_steps(net)) == {"Constant"}
    assert_matches(workspace.FetchBlob("y"), np.full(3, np.e, np.float32))


@pytest.mark.parametrize("change", ["feed", "in place", "copied"])
def test_packed_weights_follow_their_parameter(change):
    model, trainer = brew.ModelHelper(), core.Net("trainer")
    brew.conv(model, "x", "y", 32, 32, 3, no_bias=True)
    trainer.WeightedSum(["y_w", "one", "old" if change == "in place" else "y_w", "one"], "y_w")
    workspace.RunNetOnce(model.param_init_net)
    feed({"one": np.ones(1, np.float32), "old": workspace.FetchBlob("y_w")})
    run(model.net, {"x": randn(2, 32, 14, 14)})
    first = workspace.FetchBlob("y")
    if change == "feed":
        workspace.FeedBlob("y_w", 2 * workspace.FetchBlob("y_w"))
    else:
        run(trainer)
    workspace.RunNet(model.net)
    assert_matches(workspace.FetchBlob("y"), 2 * first)


def test_plan_runs_under_inference_mode():
    model = brew.ModelHelper()
    brew.relu(model, brew.conv(model, "x", "y", 2, 2, 1, no_bias=True), "y")
    with torch.inference_mode():
        run(
            model.net,
            {"x": np.ones((1, 2, 1, 1), np.float32), "y_w": np.ones((2, 2, 1, 1), np.float32)},
        )
        workspace.FeedBlob("y_w", np.full((2, 2, 1, 1), 3, np.float32))
        workspace.RunNet(model.net)
    assert workspace.FetchBlob("y").ravel().tolist() == [6, 6]


KINKED = {"Elu": {"alpha": 0.5}, "LpNorm": {"p": 1}}


@pytest.mark.parametrize("after", ["pool", "Relu", "Selu", "Elu", "LpNorm"])
def test_flat_background_keeps_its_ties_and_zeros(after, monkeypatch):
    monkeypatch.setattr(winograd, "best_variant", lambda *_: 0)
    model = brew.ModelHelper()
    y = brew.conv(model, "x", "conv", 16, 16, 3)
    y = (
        brew.max_pool(model, y, "y", kernel=2, stride=2)
        if after == "pool"
        else getattr(model.net, after)(y, "y", **KINKED.get(after, {}))
    )
    model.AddGradientOperators([model.net.SumElements(y, "loss")])
    x = np.full((2, 16, 18, 18), after == "pool", np.float32)
    x[:, :, 5:7, 6:9] = randn(2, 16, 2, 3)
    workspace.RunNetOnce(model.param_init_net)
    assert_plan_matches_interpreter(model.net, {"x": x})


@pytest.mark.parametrize("seed", range(5))
def test_pieces_in_use_together_never_overlap(seed):
    random = np.random.default_rng(seed)
    pieces = [
        Memory(int(random.integers(1, 5000)), first_use=start, last_use=start + random.integers(9))
        for start in random.integers(60, size=100)
    ]
    starts, size = share_by_lifetime(pieces)
    for moment in range(70):
        spans = sorted(
            (starts[p], starts[p] + p.size) for p in pieces if p.first_use <= moment <= p.last_use
        )
        assert sorted(edges := [edge for span in spans for edge in span]) == edges
        assert max(edges, default=0) <= size
    assert size < sum(piece.size for piece in pieces) / 3


def test_long_chain_needs_two_buffers_and_no_recursion():
    net, y = core.Net("long"), "x"
    for _ in range(3000):
        y = net.AveragePool(y, kernel=1)
    run(net, {"x": randn(1, 16, 32, 32)}, keep=[y])
    assert_matches(workspace.FetchBlob(y), randn(1, 16, 32, 32))
    assert profile(current_workspace(), net, 1).working_bytes < 4 * randn(1, 16, 32, 32).nbytes


def test_rearranged_filters_are_let_go_one_by_one(monkeypatch):
    model, x = brew.ModelHelper(), "x"
    for layer in range(3):
        x = brew.conv(model, x, f"conv{layer}", 16, 16, 3, pad=1)
    model.AddGradientOperators([model.net.AveragedLoss(x, "loss")])
    optimizer.build_sgd(model, 0.1)
    workspace.RunNetOnce(model.param_init_net)
    workspace.FeedBlob("x", randn(2, 16, 8, 8))
    workspace.CreateNet(model.net, keep=["loss"])
    filters = [weakref.ref(current_workspace().blobs[str(name)]) for name in model.weights]
    held, empty_strided = [], torch.empty_strided

    def counting(shape, *args, **keywords):
        if shape == (16, 16, 3, 3):
            held.append(sum(each() is not None for each in filters))
        return empty_strided(shape, *args, **keywords)

    monkeypatch.setattr(torch, "empty_strided", counting)
    workspace.RunNet(model.net)
    assert held == [3, 2, 1]


def test_changing_shapes_leave_memory_flat(monkeypatch):
    monkeypatch.setattr(keeping, "MOST_PLANS", 8)
    model, _ = residual_block("NCHW", is_test=True)
    workspace.RunNetOnce(model.param_init_net)
    workspace.CreateNet(model.net, keep=["y"])

    def held_after(widths):
        for width in widths:
            workspace.FeedBlob("x", randn(1, 8, 20, width))
            workspace.RunNet(model.net)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    held_after([200])
    tracemalloc.start()
    early, late = held_after(range(190, 200)), held_after(range(140, 190))
    tracemalloc.stop()
    assert late < 1.1 * early


@pytest.mark.parametrize("cell", [rnn_cell.LSTM, gru_cell.GRU])
def test_plans_that_are_dropped_go_without_a_collection(cell, monkeypatch):
    monkeypatch.setattr(keeping, "MOST_PLANS", 5)
    model = brew.ModelHelper()
    y = brew.fc(model, cell(model, "x", "lengths", None, 3, 4, "rnn")[1], "y", 4, 5, axis=2)
    _, loss = model.net.SoftmaxWithLoss([y, "label"], ["prob", "loss"], axis=2)
    model.AddGradientOperators([loss])
    optimizer.build_sgd(model, 0.1, policy="step", stepsize=2, gamma=0.9)
    workspace.RunNetOnce(model.param_init_net)
    feed({"lengths": np.int32([1, 1]), "label": np.int32([0, 1])})

    def spaces():
        return sum(type(each) is Space for each in gc.get_objects())

    gc.collect()
    gc.disable()
    try:
        before = spaces()
        workspace.CreateNet(model.net)
        for steps in range(1, keeping.MOST_PLANS + 3):
            workspace.FeedBlob("x", randn(steps, 2, 3))
            workspace.RunNet(model.net)
        assert spaces() == before + keeping.MOST_PLANS
        workspace.CreateNet(model.net, overwrite=True)
        assert spaces() == before
    finally:
        gc.enable()


@pytest.mark.parametrize("enabled", [True, False])
def test_planning_leaves_the_collector_as_it_was(enabled):
    net = core.Net("unfit")
    net.Sum(["a", "b"], "c")
    (gc.enable if enabled else gc.disable)()
    try:
        with pytest.raises(brew.errors.OperatorError):
            run(net, {"a": randn(2), "b": randn(3)})
        assert gc.isenabled() == enabled
    finally:
        gc.enable()


def test_benchmark_net_reports_each_operator(capsys):
    model, _ = residual_block("NCHW", is_test=True)
    workspace.RunNetOnce(model.param_init_net)
    run(model.net, {"x": randn(2, 8, 8, 8)}, keep=["y"])
    total, *each = workspace.C.benchmark_net(model.net.Proto().name, 1, 3, True)
    assert total > 0 and [time > 0 for time in each] == [True, True, False, False]
    assert "ScaledConv [Conv + SpatialBN + Sum + Relu] -> 'y'" in capsys.readouterr().out
    assert workspace.BenchmarkNet(model.net, 0, 1, False)[1:] == [0] * 4
    assert profile(current_workspace(), model.net).flops == 2 * (2 * 8 * 8 * 8) * (8 * 3 * 3)


@pytest.mark.parametrize("interpret", [False, True])
def test_benchmark_net_finds_the_updates_that_an_overflow_would_skip(interpret):
    model = brew.ModelHelper(storage="float16")
    model.AddGradientOperators([model.net.SumSqrElements(brew.fc(model, "x", "y", 4, 3))])
    optimizer.build_sgd(model, 0.1)
    workspace.RunNetOnce(model.param_init_net)
    run(model.net, {"x": randn(2, 4)}, interpret=interpret)
    _, *each = workspace.BenchmarkNet(model.net, 0, 1, True)
    operators = zip(model.net.Proto().op, each, strict=True)
    assert [time > 0 for op, time in operators if op.type == "WeightedSum"] == [True, True]


def test_a_sound_script_never_pays_for_a_spelling_hint(monkeypatch):
    searches = []
    monkeypatch.setattr("difflib.get_close_matches", lambda *a, **k: searches.append(a[0]) or [])
    model = brew.ModelHelper()
    x = brew.relu(model, x := brew.fc(model, "x", "y", 3, 2), x)
    model.AddGradientOperators([x.AveragedLoss([], "loss")])
    brew.optimizer.build_sgd(model, 0.1)
    workspace.RunNetOnce(model.param_init_net)
    run(model.net, {"x": randn(4, 3)})
    assert searches == []
    assert not hasattr(model.net, "Rellu") and searches == ["rellu"]
