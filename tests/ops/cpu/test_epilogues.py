"""The element-wise region after a layer runs within the layer's kernel."""

import pytest

import brew
from brew import workspace
from tests.support.common import assert_plan_matches_interpreter, planned_steps, randn


def conv(*sizes, **options):
    return lambda model: brew.conv(model, "x", "layer", *sizes, **options)


def fc(*sizes):
    return lambda model: brew.fc(model, "x", "layer", *sizes)


LAYERS = {
    "pointwise": (conv(5, 37, 1), (2, 5, 9, 7)),
    "groups": (conv(6, 18, 3, group=2, stride=2), (2, 6, 9, 7)),
    "winograd": (conv(32, 70, 3, pad=1), (1, 32, 14, 13)),
    "depthwise": (conv(20, 20, 3, group=20, pad=1), (2, 20, 9, 13)),
    "dilated depthwise": (conv(5, 5, 3, group=5, dilation=2), (2, 5, 9, 13)),
    "few filters": (conv(24, 2, 7), (1, 24, 12, 60)),
    "transposed": (
        lambda m: brew.conv_transpose(m, "x", "layer", 9, 11, 4, stride=2),
        (2, 9, 4, 5),
    ),
    "batch norm": (lambda m: brew.spatial_bn(m, "x", "layer", 19, is_test=False), (3, 19, 5, 4)),
    "folded norm": (lambda m: brew.spatial_bn(m, "x", "layer", 19, is_test=True), (3, 19, 5, 4)),
    "fc": (fc(300, 530), (200, 300)),
    "dots": (fc(30, 41), (2, 30)),
    "one row": (fc(2100, 1030), (1, 2100)),
}


@pytest.mark.parametrize("keep", [None, ["y"], ["y", "layer", "gated"]])
@pytest.mark.parametrize("name", LAYERS)
def test_with_operands_of_each_kind(name, keep):
    model, (layer, shape) = brew.ModelHelper(), LAYERS[name]
    x, net = layer(model), model.net
    workspace.RunNetOnce(model.param_init_net)
    gain = randn(len(workspace.FetchBlob(model.biases[0])))
    gated = net.Mul([net.Swish(x, "swish"), "gain"], "gated", broadcast=1, axis=1)
    net.Scale(gated, "y", scale=0.5) if keep is None else net.Sub([gated, "one"], "y")
    blobs = {"x": randn(*shape), "gain": gain, "one": randn(1)}
    assert_plan_matches_interpreter(net, blobs, keep=keep)
    assert "Region" not in planned_steps(net)


def test_it_writes_over_no_input_that_the_layer_is_still_reading():
    model = brew.ModelHelper()
    x = brew.conv(model, "data", "x", 8, 8, 1)
    model.net.Mul([model.net.Sin(brew.conv(model, x, "layer", 8, 8, 3, pad=1)), x], "y")
    workspace.RunNetOnce(model.param_init_net)
    assert_plan_matches_interpreter(model.net, {"data": randn(2, 8, 40, 40)}, keep=["y"])
    assert planned_steps(model.net) == ["Conv", "Conv"]


@pytest.mark.parametrize("other", [(3, 1), (4, 3)], ids=["by row", "transposed"])
def test_a_region_that_does_not_go_along_with_the_result_runs_by_itself(other):
    model = brew.ModelHelper()
    z = model.net.Transpose("z", "turned") if other == (4, 3) else "z"
    model.net.Mul([brew.fc(model, "x", "layer", 5, 4), z], "y")
    workspace.RunNetOnce(model.param_init_net)
    assert_plan_matches_interpreter(model.net, {"x": randn(3, 5), "z": randn(*other)}, keep=["y"])
    assert planned_steps(model.net)[-1] == "Region"


@pytest.mark.parametrize("width", [40, 3000], ids=["whole", "summed in parts"])
def test_after_the_gradient_of_an_input(width):
    model = brew.ModelHelper()
    y = brew.fc(model, model.net.Gelu("x", "h"), "y", 20, width)
    grads = model.AddGradientOperators({y: "dy"})
    workspace.RunNetOnce(model.param_init_net)
    blobs = {"x": randn(30, 20), "dy": randn(30, width)}
    assert_plan_matches_interpreter(model.net, blobs, keep=list(grads.values())[::-1])
    assert planned_steps(model.net)[-1] == "FCGradient"
