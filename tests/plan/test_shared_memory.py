"""Blobs that share memory within a plan, pass between Python and native code, or between nets."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import brew
from brew import core, rnn_cell, workspace
from brew.errors import OperatorError
from tests.support.common import assert_matches, assert_plan_matches_interpreter, feed, randn, run


def test_filters_that_python_has_changed_in_the_arena():
    net = core.Net("filters")
    w = net.Tanh("raw", "w")
    net.Conv(["x", net.ScatterAssign([w, "at", "row"], w)], "y", kernel=3)
    blobs = {"raw": randn(4, 2, 3, 3), "row": randn(1, 2, 3, 3), "at": np.int32([1])}
    assert_plan_matches_interpreter(net, blobs | {"x": randn(1, 2, 5, 5)}, runs=2)


def test_steps_that_python_has_changed_within_a_history():
    model = brew.ModelHelper()
    y, *_ = rnn_cell.LSTM(model, "x", None, None, 3, 4, "rnn")
    model.net.Tanh(model.net.ScatterAssign([y, "at", "row"], y), "z")
    workspace.RunNetOnce(model.param_init_net)
    blobs = {"x": randn(5, 2, 3), "row": randn(1, 2, 4), "at": np.int32([1])}
    assert_plan_matches_interpreter(model.net, blobs, keep=["z"])


def test_mask_that_python_has_transposed():
    net = core.Net("mask")
    _, mask = net.Dropout("x", ["y", "mask"], is_test=0)
    net.DropoutGrad(["x", net.Transpose(mask, "turned")], "z")
    assert_plan_matches_interpreter(net, {"x": randn(6, 6)}, keep=["z"])


def test_threads_lose_no_count_of_a_shared_iteration():
    start, net, plan = core.Net("start"), core.Net("count"), core.Plan("plan")
    mutex = start.CreateMutex([], "mutex")
    start.ConstantFill([], "iteration", shape=[1], value=0, dtype=core.DataType.INT64)
    for _ in range(1000):
        net.AtomicIter([mutex, "iteration"], "iteration")
    steps = [core.execution_step(name, net, num_iter=5000) for name in "ab"]
    plan.AddStep(core.execution_step("start", start))
    plan.AddStep(core.execution_step("both", steps, concurrent_substeps=True))
    workspace.RunPlan(plan)
    assert workspace.FetchBlob("iteration") == 2 * 5000 * 1000


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize("other", ["plan", "interpreter", "no input"])
def test_no_way_of_counting_loses_the_counts_of_another(other, dtype):
    workspace.RunOperatorOnce(core.CreateOperator("CreateMutex", [], "mutex"))
    workspace.FeedBlob("count", np.zeros(1, dtype))
    fast, slow = core.Net("fast"), core.Net("slow")
    for _ in range(200):
        fast.AtomicIter(["mutex", "count"], "count")
    slow.AtomicIter([] if other == "no input" else ["mutex", "count"], "count")
    workspace.CreateNet(fast)
    workspace.CreateNet(slow, interpret=other == "interpreter")
    with ThreadPoolExecutor() as pool:
        assert all(pool.map(workspace.RunNet, [fast, slow, slow], [3000, 1000, 1000]))
    assert workspace.FetchBlob("count") == 200 * 3000 + 2000


def test_threads_lose_no_fetch_and_add():
    start, plan = core.Net("start"), core.Plan("plan")
    mutex = start.CreateMutex([], "mutex")
    feed({"total": np.int32(0), "three": np.int32(3)})
    steps = []
    for name in "abcd":
        net = core.Net(name)
        net.AtomicFetchAdd([mutex, "total", "three"], ["total", f"before_{name}"])
        steps.append(core.execution_step(name, net, num_iter=500))
    plan.AddStep(core.execution_step("start", start))
    plan.AddStep(core.execution_step("all", steps, concurrent_substeps=True))
    workspace.RunPlan(plan)
    assert workspace.FetchBlob("total") == 4 * 500 * 3


def test_state_outlives_a_failure_in_a_sparse_stage_that_writes_it():
    model = brew.ModelHelper()
    features = model.net.NanCheck(model.net.Tanh("state", "y"), "checked")
    x = brew.SparseBlob("coords", features, (4, 4))
    model.net.Copy(brew.sparse_max_pool(model, x, "pool", kernel=1).features, "state")
    state = randn(2, 3)
    run(model.net, {"state": state, "coords": np.int32([[0, 0, 0], [0, 1, 1]])})
    workspace.FeedBlob("coords", np.int32([[0, 1, 1], [0, 1, 1]]))
    with pytest.raises(OperatorError, match="again in row 1"):
        workspace.RunNet(model.net)
    assert_matches(workspace.FetchBlob("state"), np.tanh(state))


def test_state_outlives_a_failure_in_the_stage_that_writes_it():
    net = core.Net("carried")
    y = net.NanCheck(net.Tanh("state", "y"), "checked")
    net.Sum([y, y], "twice")
    net.SoftmaxWithLoss(["twice", "label"], ["prob", "loss"])
    net.Copy("twice", "state")
    state = randn(1, 3)
    run(net, {"state": state, "label": np.int32([0])})
    workspace.FeedBlob("label", np.int32([3]))
    with pytest.raises(OperatorError, match="holds 3"):
        workspace.RunNet(net)
    assert_matches(workspace.FetchBlob("state"), 2 * np.tanh(state))
