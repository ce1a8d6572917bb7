"""The parameter table, sharing, scopes and users' own helpers."""

import copy
import inspect

import numpy as np
import pytest

import brew
from brew import core, optimizer, workspace
from brew.initializers import Initializer
from tests.support.common import assert_matches, randn, run


def normalised():
    model = brew.ModelHelper()
    brew.spatial_bn(model, brew.fc(model, "x", "fc", 3, 2), "bn", 2, is_test=False)
    return model


def test_lists_write_through_to_the_table():
    model = normalised()
    params = model.params
    extra = model.param_init_net.ConstantFill([], "extra", shape=[2])
    model.params.append(extra)
    model.params += [extra]
    model.weights.extend([extra, "other"])
    model.computed_params.append("fc_b")
    assert params == model.GetParams() == ["fc_w", "bn_s", "bn_b", "extra", "other"]
    assert model.get_param_info("extra").tags == {"WEIGHT"}
    assert model.GetComputedParams() == ["bn_rm", "bn_riv", "fc_b"]
    del model.weights[0]
    model.params = [param for param in model.params if param != "bn_s"][::-1]
    assert model.params == ["other", "extra", "bn_b", "fc_w"]
    assert model.weights == ["bn_s", "extra", "other"]


def test_copies_are_independent():
    model = normalised()
    clone = copy.deepcopy(model)
    clone.params.append("more")
    for detached in (copy.copy(model.params), model.GetParams(), model.params[:]):
        detached.clear()
    assert clone.GetParams() == [*model.params, "more"]
    assert len(model.params) == 4


def test_computed_and_removed_parameters_are_not_trained():
    model = normalised()
    model.params.append("bn_rm")
    model.weights.append("bn_rm")
    model.params.remove("fc_w")
    shifted = model.net.Add(["bn", "bn_rm"], "shifted")
    model.AddGradientOperators([model.net.SumSqrElements(shifted, "loss")])
    first = len(model.Proto().op)
    brew.add_weight_decay(model, 0.1)
    optimizer.build_adam(model, 0.1)
    touched = {name for op in model.Proto().op[first:] for name in op.input}
    assert touched & set(map(str, ["fc_w", *model.GetAllParams()])) == {"fc_b", "bn_s", "bn_b"}


def test_parameters_by_name_scope():
    model = brew.ModelHelper()
    for scope in ("a", "ab"):
        with core.NameScope(scope):
            brew.fc(model, "x", "y", 2, 2)
            assert model.GetParams() == [f"{scope}/y_w", f"{scope}/y_b"]
    assert model.GetAllParams("a") == ["a/y_w", "a/y_b"]
    assert len(model.GetParams()) == 4


def test_shared_parameter_sums_its_gradients():
    model = brew.ModelHelper()
    with core.NameScope("net"), brew.ParameterSharing({"right": "left"}):
        for side in ("left", "right"):
            with core.NameScope(side), core.NameScope("tower"):
                brew.fc(model, core.BlobReference(side), "y", 3, 2)
    assert model.params == ["net/left/tower/y_w", "net/left/tower/y_b"]
    assert len(model.InitProto().op) == 2
    model.AddGradientOperators(["net/left/tower/y", "net/right/tower/y"])
    workspace.RunNetOnce(model.param_init_net)
    run(model.net, blobs := {"left": randn(1, 3), "right": randn(1, 3, seed=9)})
    grad = workspace.FetchBlob(model.param_to_grad["net/left/tower/y_w"])
    assert_matches(grad, np.repeat(sum(blobs.values()), 2, 0))


def test_sharing_needs_one_shape():
    model = brew.ModelHelper()
    model.create_param("w", [2, 3], Initializer("XavierFill"))
    with pytest.raises(brew.BlobError, match=r"'w' already exists with shape \(2, 3\)"):
        model.create_param("w", [3, 2], Initializer("XavierFill"))


def test_no_helper_adds_a_fill_without_init_params():
    model = brew.ModelHelper(init_params=False)
    brew.conv_transpose(model, "x", "a", 2, 2, 3)
    brew.prelu(model, "a", "b")
    brew.spatial_bn(model, "b", "c", 2, ScaleInitializer=Initializer("GaussianFill"))
    brew.rnn_cell.LSTM(model, "c", None, None, 2, [2, 2])
    assert len(model.GetAllParams()) == 19
    assert not model.InitProto().op


def test_prelu_follows_the_order():
    model = brew.ModelHelper(arg_scope={"order": "NHWC"})
    brew.prelu(model, "x", "y", num_channels=2)
    run(model.net, {"x": -np.ones((1, 2, 2, 2), np.float32), "y_slope": np.float32([1, 2])})
    assert workspace.FetchBlob("y")[0, 0, 0].tolist() == [-1, -2]


def test_accuracy_takes_top_k():
    model = brew.ModelHelper()
    brew.accuracy(model, ["p", "label"], "top2", top_k=2)
    run(model.net, {"p": np.float32([[3, 2, 1], [3, 2, 1]]), "label": np.int32([1, 2])})
    assert workspace.FetchBlob("top2") == 0.5


def test_registered_helper_gets_scoped_arguments():
    def scaled_twice(model, blob, scale=1.0, order=None):
        return blob, scale, order

    brew.Register(scaled_twice)
    model = brew.ModelHelper(arg_scope={"order": "NHWC"})
    with brew.arg_scope([brew.scaled_twice], scale=2.0) as scope:
        assert brew.scaled_twice(model, "x") == ("x", 2.0, "NHWC")
        assert brew.scaled_twice(model, "x", 3.0, order="NCHW") == ("x", 3.0, "NCHW")
    assert brew.scaled_twice(model, "x")[1] == 1.0
    with brew.arg_scope(scope):
        assert brew.scaled_twice(model=model, blob="x")[1] == 2.0
    with pytest.raises(AttributeError, match="already"):
        brew.Register(scaled_twice)


def test_helpers_show_their_signatures():
    assert list(inspect.signature(brew.conv).parameters)[:6] == [
        "model",
        "blob_in",
        "blob_out",
        "dim_in",
        "dim_out",
        "kernel",
    ]
    assert all(inspect.getdoc(getattr(brew, name)) for name in brew.__all__)
