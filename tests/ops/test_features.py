"""Operators for features, sampling and bookkeeping, where one call of Caffe2 cannot judge them."""

import time

import numpy as np
import pytest

import brew
from brew import core, workspace
from tests.support.common import assert_matches, randn, run
from tests.support.derivatives import check_derivatives
from tests.support.single_operators import doubles, ints, one_operator

X = randn(3, 2)
PIECES = {"bounds": [-1.0, 0.0, 1.0], "slopes": [1.0, 2.0], "intercepts": [0.0, 3.0]}


@pytest.mark.parametrize(
    ("op_type", "inputs", "arguments"),
    [
        ("IntegralImage", [doubles(1, 2, 2, 3)], {}),
        ("PiecewiseLinearTransform", [doubles(4, 2)], {"binary": 1, **PIECES}),
        ("BatchBoxCox", [doubles(3, 2) ** 2, np.array([0.5, 2]), np.ones(2)], {}),
        ("SparseLengthsMax", [doubles(3, 2), ints(0, 2, 2, 1), ints(3, 0, 1)], {}),
        ("GatherByKey", [ints(1, 0, 3), doubles(1, 2), doubles(2, 2)], {}),
        ("Append", [doubles(1, 2), doubles(3, 2)], {}),
        ("ConvRelu", [doubles(1, 2, 3, 3), doubles(3, 2, 2, 2)], {"kernel": 2}),
        ("AliasWithName", [doubles(2)], {}),
    ],
)
def test_gradient_is_the_derivative(op_type, inputs, arguments, interpret):
    net, blobs = one_operator(op_type, inputs, **arguments)
    check_derivatives(net, ["out0"], blobs, interpret)


def test_rows_that_were_replaced_have_no_gradient():
    net, blobs = one_operator("CopyRowsToTensor", [X, ints(1), randn(2)])
    grads = net.AddGradientOperators(["out0"])
    run(net, blobs)
    assert workspace.FetchBlob(grads["in0"]).tolist() == [[1, 1], [0, 0], [1, 1]]


@pytest.mark.parametrize(
    ("op_type", "inputs", "arguments", "message"),
    [
        ("PiecewiseLinearTransform", [X], PIECES, "2 functions needs n \\+ 1"),
        ("PiecewiseLinearTransform", [X, *[np.float32([1, 0])] * 3], {"binary": 1}, "2 bounds"),
        ("StringPrefix", [X], {}, "expected a tensor of strings"),
        ("WeightedSample", [-(X**2)], {}, "'in0' has a negative weight"),
        ("MergeIdLists", [ints(2), ints(1)], {"outputs": 2}, "add up to the 1 of"),
        ("GatherByKey", [ints(0, 0), randn(1), randn(1)], {}, r"call for \[2, 0\]"),
        ("Partition", [ints(0, 1), X], {"outputs": 4}, r"begins with \(2,\)"),
        ("Accumulate", [ints(1)], {}, "expected float32"),
        ("TimerGet", [X], {}, "expected a timer"),
        ("CheckAtomicBool", [X], {}, "expected a flag"),
        ("ThrowException", [], {"outputs": 0, "message": "no more data"}, "no more data"),
        ("Fail", [], {"outputs": 0}, "asked to stop"),
    ],
)
def test_bad_input_is_named(op_type, inputs, arguments, message, interpret):
    with pytest.raises(brew.BrewError, match=message):
        run(*one_operator(op_type, inputs, **arguments), interpret=interpret)


def test_maximum_of_looked_up_rows():
    run(*one_operator("SparseLengthsMax", [X, ints(0, 2, 1), ints(2, 0, 1)]))
    assert_matches(workspace.FetchBlob("out0"), np.stack([X[::2].max(0), 0 * X[0], X[1]]))


def test_position_zero_is_encoded():
    run(*one_operator("SinusoidPositionEncoding", [ints([0])], embedding_size=4))
    assert workspace.FetchBlob("out0").tolist() == [[[0, 1, 0, 1]]]


def test_samples_follow_their_weights():
    weights, net = np.float32([0, 1, 0, 3]), core.Net("net")
    net.WeightedSample("weights", "each")
    net.WeightedMultiSampling("totals", "many", num_samples=4000)
    run(net, {"weights": np.tile(weights, (4000, 1)), "totals": weights.cumsum()})
    for drawn in workspace.FetchBlobs(["each", "many"]):
        np.testing.assert_allclose(np.bincount(drawn.ravel()), 1000 * weights, rtol=0.1)


def test_totals_carry_on_from_run_to_run(interpret):
    net = core.Net("net")
    net.Accumulate("x", "total", gamma=0.5)
    net.AccumulateHistogram("x", ["counts", "all_counts"])
    run(net, {"x": np.float32([0.5, 4])}, interpret=interpret)
    workspace.RunNet(net, 2)
    assert workspace.FetchBlob("total").tolist() == [0.875, 7]
    assert workspace.FetchBlob("counts").tolist() == [0, 1, 1]
    assert workspace.FetchBlob("all_counts").tolist() == [0, 3, 3]


def test_a_flag_stays_set(interpret):
    net = core.Net("net")
    flag = net.CreateAtomicBool([], "flag")
    for name in "abc":
        net.ConditionalSetAtomicBool([flag, name], [])
        net.CheckAtomicBool(flag, f"after_{name}")
    run(net, {name: np.array(name == "b") for name in "abc"}, interpret=interpret)
    assert [workspace.FetchBlob(f"after_{name}").tolist() for name in "abc"] == [[0], [1], [1]]


def test_fetch_and_add(interpret):
    net = core.Net("net")
    net.AtomicFetchAdd([net.CreateMutex([], "mutex"), "count", "step"], ["count", "previous"])
    run(net, {"count": ints(3), "step": ints(4)}, interpret=interpret)
    assert [x.tolist() for x in workspace.FetchBlobs(["count", "previous"])] == [7, 3]


def test_clocks_are_read_on_each_run(monkeypatch, interpret):
    start, read = core.Net("start"), core.Net("read")
    start.TimerBegin([], "timer")
    read.TimerGet("timer", "so_far")
    read.TimerGetAndEnd("timer", "whole")
    read.TimerEnd("timer", [])
    read.WallClockTime([], "now")
    workspace.CreateNet(start, interpret=interpret)
    workspace.FeedBlob("timer", 0)
    workspace.CreateNet(read, interpret=interpret)
    for now, net in [(10, start), (15, read), (17, read)]:
        for clock in ("perf_counter_ns", "time_ns"):
            monkeypatch.setattr(time, clock, lambda now=now: now)
        workspace.RunNet(net)
    assert [x.tolist() for x in workspace.FetchBlobs(["so_far", "whole", "now"])] == [7, [7], 17]


def test_feed_blob():
    run(*one_operator("FeedBlob", [], value=b"\xff"))
    assert workspace.FetchBlob("out0") == b"\xff"
