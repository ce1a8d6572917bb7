"""`Alias`: two names for one memory, as in Caffe2."""

import itertools

import numpy as np
import pytest
import torch

import brew
from brew import core, optimizer, workspace
from tests.support.common import assert_matches, feed, numeric_gradient, randn, run

ONES = np.ones(2, np.float32)


def tie(*names):
    init = core.Net("init")
    init.ConstantFill([], names[0], shape=[2], value=1.0)
    for source, name in itertools.pairwise(names):
        init.Alias(source, name)
    workspace.RunNetOnce(init)


def assert_all_hold(value, *names):
    for name in names:
        assert_matches(workspace.FetchBlob(name), value * ONES, name)


@pytest.mark.parametrize("written", "abc")
def test_an_update_in_another_net_shows_under_every_name(written, interpret):
    net = core.Net("step")
    net.Scale(written, written, scale=2.0)
    net.Sum(["a", "b", "c"], "total")
    workspace.CreateNet(net, interpret=interpret, keep=["total"])
    tie("a", "b", "c")
    workspace.RunNet(net, 3)
    assert_all_hold(8, *"abc")
    assert_all_hold(24, "total")


def test_an_update_in_the_same_net_shows_at_once(interpret):
    net = core.Net("step")
    net.Relu(net.Alias(net.Negative("in", "x"), "y"), "y")
    net.Copy("x", "seen")
    for keep in None, ["seen"]:
        run(net, {"in": np.float32([1, -2])}, interpret=interpret, keep=keep)
        workspace.RunNet(net)
        assert workspace.FetchBlob("seen").tolist() == [0, 2]


def test_feeding_shows_unless_the_size_or_type_changes():
    tie("a", "b")
    workspace.FeedBlob("b", 3 * ONES)
    assert_all_hold(3, "a")
    workspace.FeedBlob("b", 4 * ONES[None])
    assert_all_hold(4, "a")
    for other in np.zeros(3, np.float32), np.zeros(2, np.int32), b"text":
        workspace.FeedBlob("b", other)
        assert_all_hold(4, "a")


def test_reshaping_one_name_leaves_the_other_its_shape(interpret):
    net = core.Net("step")
    net.Scale(net.ExpandDims(net.Alias("x", "y"), "y", dims=[0]), "y", scale=2.0)
    run(net, {"x": ONES}, interpret=interpret)
    assert_all_hold(2, "x")
    assert workspace.FetchBlob("y").tolist() == [[2, 2]]


def test_removing_a_blob_or_aliasing_it_anew_ends_the_tie():
    tie("a", "b", "c")
    del workspace.blobs["b"]
    feed({"b": 5 * ONES, "d": 7 * ONES})
    workspace.RunOperatorOnce(core.CreateOperator("Alias", "d", "c"))
    workspace.FeedBlob("d", 9 * ONES)
    assert [workspace.FetchBlob(name)[0] for name in "abcd"] == [1, 5, 9, 9]


def test_an_update_shows_inside_a_loop():
    tie("a", "b")
    body, net = core.Net("body"), core.Net("outer")
    body.Add(["a", "b"], "a")
    body.LT([body.Add(["i", "one"], "i"), "three"], "go")
    net.While(["go"], [], loop_net=body.Proto())
    run(net, {"i": np.int32(0), "one": np.int32(1), "three": np.int32(3), "go": np.array(True)})
    assert_all_hold(8, "a", "b")


def changed_through_an_alias():
    net = core.Net("changed")
    x = net.Sin("in", "x")
    before = net.Sqr(x, "before")
    net.Tanh(net.Alias(x, "y"), "y")
    net.Mul([before, x], "out")
    return net


def test_the_gradient_follows_an_update_through_an_alias(interpret):
    net, blobs = changed_through_an_alias(), {"in": randn(4).astype(np.float64)}
    expected = numeric_gradient(net, blobs, "out", "in")
    grads = net.AddGradientOperators(["out"])
    run(net, blobs, interpret=interpret)
    x = np.sin(blobs["in"])
    assert_matches(workspace.FetchBlob("out"), x**2 * np.tanh(x))
    assert_matches(workspace.FetchBlob(grads["in"]), expected)


def test_exports_and_conversions_follow_it_too(tmp_path):
    import onnxruntime

    model, x = brew.ModelHelper("changed"), randn(3, 4)
    model.net.AppendNet(changed_through_an_alias())
    brew.export(model, tmp_path, inputs=["in"], outputs=["out"])
    predictor, expected = brew.load(tmp_path), np.sin(x) ** 2 * np.tanh(np.sin(x))
    assert_matches(predictor.run([x])[0], expected)
    assert_matches(predictor.to_torch()(torch.from_numpy(x)).numpy(), expected)
    converted = predictor.to_onnx(None, {"in": x[:2]}).SerializeToString()
    assert_matches(onnxruntime.InferenceSession(converted).run(None, {"in": x})[0], expected)


def test_a_tied_weight_stays_tied_through_a_checkpoint(tmp_path):
    model = brew.ModelHelper("tied")
    model.AddGradientOperators([model.net.SumElements(brew.fc(model, "x", "y", 2, 2), "loss")])
    model.param_init_net.Alias("y_w", "tied")
    optimizer.build_sgd(model, 0.1)
    workspace.RunNetOnce(model.param_init_net)
    first = workspace.FetchBlob("y_w")
    brew.save_checkpoint(model, tmp_path / "run.ckpt")
    workspace.ResetWorkspace()
    run(brew.load_checkpoint(tmp_path / "run.ckpt").net, {"x": ONES[None]})
    assert_matches(workspace.FetchBlob("tied"), first - 0.1)
