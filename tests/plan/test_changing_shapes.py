"""Shapes that are computed, or that change from run to run."""

import gc
import tracemalloc

import numpy as np
import pytest

import brew
from brew import core, workspace
from brew.errors import OperatorError
from brew.plan import keeping
from brew.plan.cpu import packing, plan
from brew.runtime.current import current_workspace
from tests.support.common import (
    assert_matches,
    assert_plan_matches_interpreter,
    feed,
    planned_steps,
    randn,
    run,
)


def plans_of(net):
    (stage,) = current_workspace().created_net(net)._stages
    return [entry[1] for entry in stage._plans]


def flattening():
    """As an exporter writes it, with its constants in the workspace."""
    net = core.Net("flattening")
    rows = net.Gather([net.Shape("x", "shape"), "axis"], "rows")
    sizes, _ = net.Concat([rows, "rest"], ["sizes", "parts"], axis=0)
    flat, _ = net.Reshape(["x", sizes], ["flat", "old"])
    net.Relu(net.FC([flat, "w", "b"], "fc"), "y")
    return net, {"axis": np.int64([0]), "rest": np.int64([-1]), "w": randn(5, 6), "b": randn(5)}


@pytest.mark.parametrize("keep", [None, ["y"]])
def test_a_computed_shape_leaves_the_rest_planned(keep):
    net, blobs = flattening()
    assert_plan_matches_interpreter(net, blobs | {"x": randn(4, 2, 3)}, keep=keep)
    steps = set(planned_steps(net))
    assert not steps & {"Shape", "Gather", "Concat"}
    assert ("ActivatedFC" in steps) == bool(keep)


def test_a_computed_shape_follows_the_inputs_that_went_into_it():
    net, blobs = flattening()
    x = randn(2, 1, 3)
    run(net, blobs | {"x": randn(6, 2, 3)})
    for axis, rows in [(1, 1), (0, 2)]:
        feed({"x": x, "axis": np.int64([axis]), "w": randn(5, 6 // rows)})
        workspace.RunNet(net)
        assert_matches(workspace.FetchBlob("flat"), x.reshape(rows, -1))
    feed({"axis": np.int64([7])})
    with pytest.raises(OperatorError, match="holds 7"):
        workspace.RunNet(net)


def test_a_range_over_a_shape_is_a_constant():
    net = core.Net("positions")
    positions = net.Range(["start", net.Shape("x", "length", axes=[0])], "positions")
    net.Relu(net.FC([net.Gather(["table", positions], "rows"), "w", "b"], "fc"), "y")
    table, w, b = randn(40, 3), randn(2, 3), randn(2)
    feed({"table": table, "w": w, "b": b})
    workspace.CreateNet(net, keep=["y"])
    for start, length in [(0, 30), (0, 5), (2, 5), (0, 30)]:
        feed({"x": randn(length, 1), "start": np.int64([start])})
        workspace.RunNet(net)
        assert_matches(workspace.FetchBlob("y"), np.maximum(table[start:length] @ w.T + b, 0))
    steps = planned_steps(net)
    assert "Range" not in steps and "ActivatedFC" in steps


def test_a_count_that_the_net_keeps_makes_no_new_plans():
    net = core.Net("counting")
    net.Add(["count", net.Shape("x", "length")], "count")
    net.Range(["count"], "y")
    run(net, {"x": randn(2), "count": np.int64([0])})
    workspace.RunNet(net, 3)
    assert_matches(workspace.FetchBlob("y"), np.arange(8))
    assert len(plans_of(net)) == 1


def image_net():
    model = brew.ModelHelper()
    y = brew.relu(model, brew.conv(model, "x", "first", 8, 32, 3, pad=1), "relu")
    brew.conv(model, model.net.Softsign(y, "soft"), "y", 32, 16, 1)
    workspace.RunNetOnce(model.param_init_net)
    return model.net


def dense_net():
    net = core.Net("dense")
    net.FC([net.Relu(net.FC(["x", "w", "b"], "fc"), "h"), "v", "b"], "y")
    feed({"w": randn(24, 24), "v": randn(24, 24, seed=1), "b": randn(24)})
    return net


def run_and_compare(net, x):
    feed({"x": x})
    workspace.RunNet(net)
    got = workspace.FetchBlob("y")
    workspace.RunNetOnce(net)
    assert_matches(got, workspace.FetchBlob("y"), atol=1e-4)


@pytest.mark.parametrize("keep", [None, ["y"]])
def test_plans_follow_their_buffers_as_those_grow(keep):
    net = image_net()
    workspace.CreateNet(net, keep=keep)
    for at, side in enumerate([6, 20, 6, 70, 20, 6, 71, 70, 6]):
        run_and_compare(net, randn(1, 8, side, side, seed=at))
    assert len(plans_of(net)) == 4


@pytest.mark.parametrize("keep", [None, ["y"]])
def test_four_sizes_take_little_more_memory_than_the_largest(keep):
    net = image_net()

    def held_after(sides):
        workspace.CreateNet(net, overwrite=True, keep=keep)
        tracemalloc.start()
        for side in sides:
            feed({"x": randn(2, 8, side, side)})
            workspace.RunNet(net)
        gc.collect()
        held = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        return held

    held_after([64, 80, 96, 112])
    assert held_after([64, 80, 96, 112] * 2) < 1.3 * held_after([112])


def test_weights_are_packed_once_for_all_shapes_and_again_when_they_change(monkeypatch):
    packed, run_commands = [], packing.Preparation.run_commands
    monkeypatch.setattr(
        packing.Preparation,
        "run_commands",
        lambda *arguments: packed.append(run_commands(*arguments)),
    )
    net, update = dense_net(), core.Net("update")
    update.WeightedSum(["v", "half"], "v")
    workspace.CreateNet(net, keep=["y"])

    def packings_for(batches):
        packed.clear()
        for batch in batches:
            run_and_compare(net, randn(batch, 24))
        return len(packed)

    assert packings_for(range(2, 30)) == 2
    assert len(plans_of(net)) == 28
    old = current_workspace().blobs["w"]
    feed({"w": randn(24, 24, seed=2)})
    assert packings_for([29, 5, 31]) == 1
    current_workspace().blobs["w"] = old
    assert packings_for([7, 29]) == 1
    run(update, {"half": np.float32([0.5])})
    assert packings_for([29, 3]) == 1


def test_plans_are_dropped_when_they_take_too_much(monkeypatch):
    monkeypatch.setattr(plan, "_SPARE_BYTES", 100_000)
    net = dense_net()
    workspace.CreateNet(net)
    for batch in range(2, 60):
        run_and_compare(net, randn(batch, 24))
    assert keeping.FEWEST_PLANS < len(plans_of(net)) < 20


def test_a_failure_with_one_shape_leaves_no_spoilt_result_of_another():
    net = dense_net()
    net.SoftmaxWithLoss(["y", "label"], ["prob", "loss"])
    run(net, {"x": randn(4, 24), "label": np.int32([0, 1, 2, 3])})
    before = workspace.FetchBlob("y")
    feed({"x": randn(2, 23)})
    with pytest.raises(OperatorError):
        workspace.RunNet(net)
    assert np.array_equal(workspace.FetchBlob("y"), before)
    feed({"x": randn(2, 24, seed=1), "label": np.int32([0, 24])})
    with pytest.raises(OperatorError, match="holds 24"):
        workspace.RunNet(net)
    with pytest.raises(brew.errors.BlobError, match="did not finish"):
        workspace.FetchBlob("y")
