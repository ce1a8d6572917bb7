"""`FusedConv` against results recorded from ONNX Runtime."""

import numpy as np
import pytest

import brew
from brew import core, workspace
from brew.ops.cpu.convolutions import winograd
from brew.ops.nn.with_activation import ACTIVATIONS
from tests.support.common import (
    assert_matches,
    assert_plan_matches_interpreter,
    cases,
    planned_steps,
    randn,
    run,
)

PARAMS = {"LeakyRelu": [0.3], "Clip": [-0.5, 0.25], "HardSigmoid": [0.7, 0.4]}


@pytest.mark.parametrize("case", cases("fused_conv/*"), ids=repr)
@pytest.mark.parametrize("order", ["NCHW", "NHWC"])
def test_recorded_case(case, order, interpret):
    arrays = {
        name: np.moveaxis(array, 1, -1) if order == "NHWC" and array.ndim > 1 else array
        for name, array in case.arrays.items()
    }
    given = [name for name in "XWBZ" if name in arrays]
    inputs = ["X", "W", "", "Z"] if given == ["X", "W", "Z"] else given
    net = core.Net("fused")
    net.FusedConv(inputs, "Y", order=order, **case.meta["args"])
    grads = net.AddGradientOperators({"Y": "Y_grad"})
    run(net, {name: arrays[name] for name in [*given, "Y_grad"]}, interpret=interpret)
    for name, blob in [("Y", "Y"), *((f"{each}_grad", grads[each]) for each in given)]:
        assert_matches(workspace.FetchBlob(blob), arrays[name], name, **case.meta["tolerances"])


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("order", ["NCHW", "NHWC"])
@pytest.mark.parametrize("path", ["direct", "winograd", "depthwise", "torch"])
def test_activation_reaches_every_kernel(activation, order, path, monkeypatch):
    monkeypatch.setattr(winograd, "best_variant", lambda *_: 0 if path == "winograd" else None)
    model, params = brew.ModelHelper(arg_scope={"order": order}), PARAMS.get(activation)
    group = {"depthwise": 20, "torch": 5}.get(path, 1)
    brew.conv(
        model, "x", "y", 20, 20, 3, group=group, activation=activation, activation_params=params
    )
    model.net.Conv(["x", "y_w", "y_b"], "plain", kernel=3, group=group, order=order)
    getattr(model.net, activation)(
        "plain", "want", **dict(zip(ACTIVATIONS[activation], params or [], strict=True))
    )
    workspace.RunNetOnce(model.param_init_net)
    run(model.net, {"x": randn(2, 20, 20, 20), "y_b": randn(20)})
    alone = {"Relu": ["Relu"], "Clip": ["Clip"]}.get(activation, [])
    native = ["FusedConv", "Conv", *alone]
    around_torch = ["FusedConv", *["Region"] * (not alone), "Conv", *(alone or ["Region"])]
    assert planned_steps(model.net) == (around_torch if path == "torch" else native)
    y, want, plain = workspace.FetchBlobs(["y", "want", "plain"])
    assert_matches(y, want)
    assert not np.allclose(y, plain)


def test_slope_of_zero_passes_no_gradient_below_zero(interpret):
    net = core.Net("flat")
    net.FusedConv(["x", "w"], "y", kernel=1, activation="LeakyRelu", activation_params=[0.0])
    net.AddGradientOperators({"y": "dy"})
    x, one = np.float32([[[[-2, 3]]]]), np.ones((1, 1, 1, 1), np.float32)
    run(net, {"x": x, "w": one, "dy": np.ones_like(x)}, interpret=interpret)
    assert workspace.FetchBlob("x_grad").ravel().tolist() == [0, 1]


def test_net_without_a_bias_is_exported_and_loaded(tmp_path):
    model = brew.ModelHelper()
    z = brew.conv(model, "x", "z", 2, 2, 1)
    model.net.FusedConv(["x", "z_w", "", z], "y", kernel=1, activation="Relu")
    workspace.RunNetOnce(model.param_init_net)
    assert_plan_matches_interpreter(model.net, {"x": randn(1, 2, 3, 3)})
    brew.export(model, tmp_path, inputs=["x"], outputs=["y"])
    predictor = brew.load(tmp_path)
    assert predictor.inputs == ["x"]
    assert_matches(predictor(x=randn(1, 2, 3, 3))["y"], workspace.FetchBlob("y"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"activation": "relu"}, "Did you mean 'Relu'"),
        ({"activation": ""}, "expected one of Relu"),
        ({"activation": "Gelu"}, "expected one of Relu"),
        ({"activation": "Clip"}, r"expected \[min, max\] with Clip"),
        ({"activation": "LeakyRelu", "activation_params": [1.0, 2.0]}, r"\[alpha\]"),
        ({"activation": "Relu", "activation_params": [1.0]}, "none with Relu"),
        ({"auto_pad": "SAME"}, "SAME_UPPER"),
        ({"auto_pad": "SAME_UPPER", "dilation": 2}, "dilation"),
        ({"auto_pad": "VALID", "pad": 1}, "give no pad"),
    ],
)
def test_wrong_arguments_are_refused(arguments, message):
    with pytest.raises(brew.OperatorError, match=message):
        core.Net("wrong").FusedConv(["x", "w"], "y", kernel_shape=[3, 3], **arguments)


def test_residual_does_not_broadcast():
    net = core.Net("wrong")
    net.FusedConv(["x", "w", "", "z"], "y", kernel=1)
    with pytest.raises(brew.OperatorError, match=r"input Z 'z' .* does not broadcast"):
        run(net, {"x": randn(2, 3, 4, 4), "w": randn(3, 3, 1, 1), "z": randn(1, 3, 4, 4)})
