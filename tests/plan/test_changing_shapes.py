"""Shapes that are computed, or that change from run to run."""

import numpy as np
import pytest

from brew import core, workspace
from brew.errors import OperatorError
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
