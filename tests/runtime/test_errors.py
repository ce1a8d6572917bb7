"""A mistake is reported with its operator, blob, shape, expectation and line."""

import inspect

import numpy as np
import pytest

import brew
from brew import core, optimizer, rnn_cell, workspace
from tests.support.common import feed, randn, run


def here():
    return f"{__file__}:{inspect.currentframe().f_back.f_lineno}"


def classifier():
    model, lines = brew.ModelHelper(), {}
    _, lines["conv"] = brew.conv(model, "data", "conv", 3, 4, 3), here()
    _, lines["fc"] = brew.fc(model, "conv", "fc", 144, 5), here()
    _, lines["loss"] = model.net.SoftmaxWithLoss(["fc", "label"], ["prob", "loss"]), here()
    model.AddGradientOperators(["loss"])
    optimizer.build_sgd(model, 0.1)
    workspace.RunNetOnce(model.param_init_net)
    return model, lines


GOOD = {"data": randn(2, 3, 8, 8), "label": np.array([0, 4], np.int32)}


@pytest.mark.parametrize(
    ("bad", "layer", "words"),
    [
        ({"data": randn(3, 8, 8)}, "conv", ["Conv", "'data'", "(3, 8, 8)", "4 axes", "batch axis"]),
        ({"data": randn(2, 8, 8, 3)}, "conv", ["'data'", "3 channels, not 8", "order"]),
        ({"data": randn(2, 3, 2, 2)}, "conv", ["(2, 3, 2, 2)", "no smaller than the window"]),
        ({"data": np.ones((2, 3, 8, 8))}, "conv", ["'data'", "float64", "float32"]),
        ({"data": np.ones((2, 3, 8, 8), np.uint8)}, "conv", ["'data'", "uint8", "float32"]),
        ({"data": randn(2, 3, 9, 9)}, "fc", ["FC", "'conv'", "144 features", "196"]),
        (
            {"label": np.zeros(2, np.float32)},
            "loss",
            ["SoftmaxWithLoss", "'label'", "float32", "int32"],
        ),
        ({"label": np.zeros(3, np.int32)}, "loss", ["'label'", "(3,)", "2 elements"]),
        ({"label": np.array([0, 5], np.int32)}, "loss", ["'label'", "holds 5", "0 to 4"]),
    ],
)
def test_bad_data(bad, layer, words, interpret):
    model, lines = classifier()
    before = workspace.FetchBlob("fc_w")
    with pytest.raises(brew.OperatorError) as error:
        run(model.net, GOOD | bad, interpret=interpret)
    for word in [*words, lines[layer]]:
        assert word in str(error.value)
    np.testing.assert_array_equal(workspace.FetchBlob("fc_w"), before)
    feed(GOOD)
    workspace.RunNet(model.net)
    assert np.isfinite(workspace.FetchBlob("loss"))


def test_blob_that_nobody_fed(interpret):
    model, lines = classifier()
    with pytest.raises(
        brew.OperatorError, match=r"'label' is not in.*Did you mean 'labels'"
    ) as error:
        run(model.net, {"data": GOOD["data"], "labels": GOOD["label"]}, interpret=interpret)
    assert lines["loss"] in str(error.value)


def test_lines_are_not_saved_but_follow_the_proto():
    model, lines = classifier()
    assert b"test_errors" not in model.Proto().SerializeToString()
    with pytest.raises(brew.OperatorError) as error:
        workspace.RunNetOnce(model.net.Proto())
    assert lines["conv"] in str(error.value)


def test_mistake_inside_a_step_net():
    model = brew.ModelHelper()
    _, line = rnn_cell.LSTM(model, "x", "lengths", None, 2, 3, scope="lstm"), here()
    workspace.RunNetOnce(model.param_init_net)
    with pytest.raises(brew.OperatorError, match="one length per sequence") as error:
        run(model.net, {"x": randn(4, 2, 2), "lengths": np.ones(3, np.int32)})
    assert line in str(error.value)


def test_misspelt_names():
    model = brew.ModelHelper()
    for holder in (model, model.net):
        with pytest.raises(AttributeError, match="Did you mean 'Relu'"):
            holder.ReLU("x", "y")
    with pytest.raises(AttributeError, match="Did you mean 'max_pool'"):
        brew.maxpool(model, "x", "y")
    with pytest.raises(brew.OperatorError, match="Did you mean 'Softmax'"):
        workspace.RunOperatorOnce(core.CreateOperator("Sofmax", "x", "y"))
    with pytest.raises(brew.OperatorError, match=r"(?s)'strid'.*mean 'stride'.*test_errors"):
        brew.conv(model, "x", "y", 1, 1, 3, strid=2)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda m: brew.conv(m, "x", "y", 3, 4, 3, group=2), "group=2 must divide"),
        (lambda m: brew.conv(m, "x", "y", 3, 4, 3, order="NWHC"), "one of NCHW, NHWC"),
        (lambda m: brew.conv(m, "x", "y", 3, 4, 3, stride=0), "stride"),
        (lambda m: brew.fc(m, "x", "y", 2.5, 4), "dim_in is 2.5"),
        (lambda m: brew.dropout(m, "x", "y"), "needs is_test"),
        (lambda m: brew.dropout(m, "x", "y", ratio=1, is_test=0), "ratio"),
        (lambda m: m.net.FC(["x", "w"], "y"), r"2 inputs, but expected 3 \(X, W, b\)"),
        (lambda m: optimizer.build_sgd(m, 0.1), "AddGradientOperators"),
        (lambda m: m.AddGradientOperators([m.Relu("x", "loss") + "s"]), "Did you mean 'loss'"),
        (lambda m: m.AddGradientOperators([m.Accuracy(["p", "l"], "a")]), "has no gradient"),
        (lambda m: workspace.RunNet(m.net), "call workspace.CreateNet first"),
        (lambda m: workspace.CreateNet(m.net, keep="loss"), "keep lists 'loss'"),
        (lambda m: workspace.FeedBlob("x", np.ones(2, complex)), "Cannot feed 'x'.*complex128"),
    ],
)
def test_bad_call(build, message):
    with pytest.raises(brew.BrewError, match=message):
        build(brew.ModelHelper())


def cell(model):
    return model.SoftmaxWithLoss([brew.fc(model, "x", "y", 3, 2), "label"], ["prob", "loss"])[1]


def test_cell_run_twice_names_both_lines():
    model = brew.ModelHelper()
    _, first = model.AddGradientOperators([cell(model)]), here()
    with pytest.raises(brew.BrewError, match="notebook") as error:
        model.AddGradientOperators([cell(model)])
    assert f"first added at {first}" in str(error.value)
    assert f"added again at {__file__}:{error.tb.tb_lineno}" in str(error.value)


def test_gradients_added_twice_to_a_net_work():
    model, grads = brew.ModelHelper(), []
    for _ in range(2):
        grads.append(model.net.AddGradientOperators([cell(model)])["y_w"])
    workspace.RunNetOnce(model.param_init_net)
    run(model.net, {"x": randn(2, 3), "label": np.int32([0, 1])})
    np.testing.assert_array_equal(*workspace.FetchBlobs(grads))


def test_layer_added_again_in_another_shape_names_both_lines():
    model = brew.ModelHelper()
    _, first = brew.fc(model, "x", "y", 3, 2), here()
    with pytest.raises(brew.BlobError, match=r"added again at.*3, 4\)") as error:
        brew.fc(model, "x", "y", 3, 4)
    assert f"first added at {first}" in str(error.value)
