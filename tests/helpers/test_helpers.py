"""The helpers' behaviour beyond the nets that they emit."""

import inspect

import numpy as np
import pytest

import brew
from brew import workspace
from tests.support.common import assert_matches, feed, randn, run

# What each helper with a `dim_in` or a `dim` is called with, after the two blobs.
LAYERS = {
    "conv": ((4, 6, 3), {}),
    "conv_nd": ((4, 6, [3, 3]), {}),
    "conv_transpose": ((4, 6, 3), {}),
    "group_conv": ((4, 6, 3), {"group": 2}),
    "group_conv_deprecated": ((4, 6, 3), {"group": 2}),
    "fc": ((36, 5), {}),
    "packed_fc": ((36, 5), {}),
    "elementwise_linear": ((36,), {}),
    "prelu": ((4,), {}),
    "spatial_bn": ((4,), {}),
    "spatial_gn": ((4,), {"group": 2}),
    "instance_norm": ((4,), {}),
    "layer_norm": ((36,), {}),
    "rms_norm": ((36, 1), {}),
    "attention": ((1,), {"dim_in": 9}),
    "moments_with_running_stats": ((4,), {}),
}
SPARSE_LAYERS = ["sparse_conv", "submanifold_conv", "sparse_conv_transpose", "sparse_inverse_conv"]


def build(name, **options):
    model, (args, kwargs) = brew.ModelHelper(**options), LAYERS[name]
    result = getattr(brew, name)(model, "x", "y", *args, **kwargs)
    return model, result[0] if isinstance(result, tuple) else result


def test_every_helper_with_parameters_is_listed():
    helpers = [name for name in brew.__all__ if brew.has_helper(name)]
    sized = {"dim_in", "dim", "num_channels", "args"}
    found = {
        name for name in helpers if sized & {*inspect.signature(getattr(brew, name)).parameters}
    }
    assert found == {*LAYERS, *SPARSE_LAYERS}


@pytest.mark.parametrize("name", SPARSE_LAYERS)
def test_sparse_layer_without_init_params_adds_no_fill(name):
    model, x = brew.ModelHelper(init_params=False), brew.SparseBlob("coords", "x", (4, 4))
    getattr(brew, name)(model, x, "y", 2, 3, 1, **({"onto": x} if "inverse" in name else {}))
    assert not model.param_init_net.Proto().op
    assert (model.weights, model.biases) == (["y_w"], ["y_b"])


@pytest.mark.parametrize("order", ["NCHW", "NHWC"])
@pytest.mark.parametrize("name", LAYERS)
def test_model_without_init_params_adds_no_fill_and_shares(name, order):
    first, y = build(name, arg_scope={"order": order})
    second, _ = build(name, arg_scope={"order": order}, init_params=False)
    assert not second.param_init_net.Proto().op
    assert second.GetAllParams() == first.GetAllParams() != []
    first.AddGradientOperators([y])
    assert set(first.param_to_grad) == set(first.params)
    workspace.RunNetOnce(first.param_init_net)
    is_first = order == "NCHW" or name == "attention"
    run(first.net, {"x": randn(2, 4, 3, 3) if is_first else randn(2, 3, 3, 4)})
    expected = workspace.FetchBlob(y)
    run(second.net, {y: np.float32(0)})
    assert_matches(workspace.FetchBlob(y), expected)


def test_counter_without_init_params_starts_itself_or_goes_on():
    model = brew.ModelHelper(init_params=False)
    brew.iter(model, "step")
    assert not model.param_init_net.Proto().op
    run(model.net)
    assert workspace.FetchBlob("step").tolist() == [1]
    run(model.net, {"step": np.int64([41])})
    assert workspace.FetchBlob("step").tolist() == [42]


def test_weight_decay_without_init_params():
    model, y = build("elementwise_linear", init_params=False)
    model.AddGradientOperators([y])
    brew.add_weight_decay(model, 0.5)
    assert not model.param_init_net.Proto().op
    feed({"y_w": (w := randn(36)), "y_b": randn(36)})
    run(model.net, {"x": (x := randn(2, 36))})
    assert_matches(workspace.FetchBlob("y_w_grad"), x.sum(0) + w / 2)


def test_depth_concat_is_concat():
    model = brew.ModelHelper()
    brew.depth_concat(model, ["a", "b"], "y")
    run(model.net, blobs := {"a": randn(1, 2, 2, 2), "b": randn(1, 3, 2, 2)})
    assert_matches(workspace.FetchBlob("y"), np.concatenate(list(blobs.values()), 1))


@pytest.mark.parametrize("name", ["fc_decomp", "fc_prune", "fc_sparse", "video_input"])
def test_helper_that_is_left_out_says_what_to_use(name):
    with pytest.raises(brew.BrewError, match=f"{name} is not supported.*(brew.fc|FeedBlob)"):
        getattr(brew, name)
    assert not hasattr(brew, name)
