"""An argument is applied or refused when its operator is added. A loaded net stays as it was."""

import numpy as np
import pytest

import brew
from brew import core, gru_cell, workspace
from brew.proto.arguments import set_arguments
from brew.proto.caffe2_pb2 import NetDef, OperatorDef
from tests.support.common import assert_matches, feed, randn, run

X = randn(1, 1, 6, 6)
BLOBS = {"x": X, "w": randn(1, 1, 2, 2)}
INPUTS = {"Conv": ["x", "w"], "ConvTranspose": ["x", "w"]}


def as_loaded(op_type, output="y", **arguments):
    definition = OperatorDef(type=op_type, input=INPUTS.get(op_type, ["x"]), output=[output])
    set_arguments(definition, **arguments)
    return definition


def result(*definitions):
    run(NetDef(name="loaded", op=definitions), BLOBS)
    return workspace.FetchBlob("y")


@pytest.mark.parametrize(
    ("op_type", "given", "meant"),
    [
        ("MaxPool", {"stride_h": 2}, {"strides": [2, 1]}),
        ("MaxPool", {"stride": 2, "stride_w": 1}, {"strides": [2, 1]}),
        ("MaxPool", {"kernel_w": 3}, {"kernels": [2, 3]}),
        ("AveragePool", {"pad_t": 1}, {"pads": [1, 0, 0, 0]}),
        ("Conv", {"dilation_w": 2}, {"dilations": [1, 2]}),
        ("ConvTranspose", {"stride": 2, "adj_h": 1}, {"stride": 2, "adjs": [1, 0]}),
        ("PadImage", {"pad": 1, "pad_b": 2}, {"pads": [1, 1, 2, 1]}),
    ],
)
def test_an_argument_for_one_axis_is_applied_and_stays_so_when_saved(op_type, given, meant):
    added = core.CreateOperator(op_type, INPUTS.get(op_type, "x"), "y", kernel=2, **given)
    got = result(OperatorDef.FromString(added.SerializeToString()))
    assert_matches(got, result(as_loaded(op_type, kernel=2, **meant)))


LOST = [
    ("Conv", {"kernel": 2}, {"strid": 2}),
    ("Conv", {"kernel": 2}, {"padding": 1}),
    ("Conv", {"kernel": 2}, {"pda": 1}),
    ("Conv", {"kernel": 2, "pads": [1, 1, 1, 1]}, {"padding": 0}),
    ("Conv", {"kernel": 2, "strides": [1, 1]}, {"stride_h": 2}),
    ("ConvTranspose", {"kernel": 2}, {"dilation": 2}),
    ("Im2Col", {"kernel": 2}, {"pad_t": 1}),
    ("ReduceSum", {}, {"axis": 2}),
    ("ConstantFill", {}, {"values": 1.0}),
]


@pytest.mark.parametrize(("op_type", "needed", "lost"), LOST)
def test_a_setting_that_would_be_lost_is_refused(op_type, needed, lost):
    net = core.Net("net")
    with pytest.raises(brew.OperatorError, match=f"(?s){next(iter(lost))}.*test_settings.py"):
        getattr(net, op_type)(INPUTS.get(op_type, "x"), "y", **needed, **lost)
    assert not net.Proto().op


@pytest.mark.parametrize(
    ("op_type", "needed", "lost"), [*LOST, ("MaxPool", {"kernel": 2}, {"stride_h": 2})]
)
def test_a_loaded_net_keeps_caffe2s_numbers_with_one_warning(op_type, needed, lost):
    want = result(as_loaded(op_type, **needed))
    with pytest.warns(brew.BrewWarning, match=f"(?s)Caffe2.*{next(iter(lost))}") as caught:
        got = result(*(as_loaded(op_type, name, **needed, **lost) for name in "yz"))
    assert len(caught) == 1
    assert_matches(got, want)


def test_unequal_dimensions_of_a_split_are_refused():
    with pytest.raises(brew.OperatorError, match="Did you mean 'split'"):
        core.Net("net").DepthSplit("x", 2, dimensions=[1, 3])


def test_names_that_resemble_nothing_still_run():
    model = brew.ModelHelper(arg_scope={"cudnn_exhaustice_search": True})
    with pytest.warns(brew.BrewWarning, match="It is ignored") as caught:
        y = brew.fc(model, brew.conv(model, "x", "conv", 1, 1, 6), "fc", 1, 2, max_num_tasks=4)
        model.net.Sum([y, y], "y", axis=1)
    assert {each.filename for each in caught} == {__file__}
    workspace.RunNetOnce(model.param_init_net)
    feed(BLOBS)
    workspace.RunNetOnce(model.net)
    assert np.array_equal(workspace.FetchBlob("y"), 2 * workspace.FetchBlob("fc"))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda m: brew.spatial_bn(m, "x", "y", 3, init_scal=0.0), "Did you mean 'init_scale'"),
        (lambda m: brew.prelu(m, "x", "y", num_channel=3), "Did you mean 'num_channels'"),
        (lambda m: brew.dropout(m, "x", "y", is_test=0, keep_prob=0.9), "Did you mean 'ratio'"),
        (lambda m: brew.dropout(m, "x", "y", is_test=0, ratio=0.9, keep_prob=0.9), "keep_prob"),
        (lambda m: brew.conv(m, "x", "y", 2, 2, 3, kernel_shape=[3, 3]), "mean 'kernels'"),
        (lambda m: brew.conv(m, "x", "y", 2, 2, 3, bias=False), "no_bias=True"),
        (lambda m: brew.fc(m, "x", "y", 2, 2, bias=False), "no argument 'bias'"),
        (lambda m: brew.conv(m, "x", "y", 2, 2, 3, groups=2), "Did you mean 'group'"),
        (lambda m: brew.fc(m, "x", "y", 2, 2, ("GaussianFill", {"stddev": 2})), "mean 'std'"),
        (lambda m: gru_cell.GRU(m, "x", None, None, 2, 2, forget_bias=1), "no forget gate"),
    ],
)
def test_a_helper_swallows_no_keyword(build, message):
    with pytest.raises(brew.BrewError, match=message):
        build(brew.ModelHelper())


@pytest.mark.parametrize("slip", [{"padding": 0}, {"bias": 1}, {"bias": 0, "no_bias": True}])
def test_a_near_miss_that_asks_for_what_happens_anyway_only_warns(slip):
    with pytest.warns(brew.BrewWarning, match="It is ignored"):
        brew.conv(brew.ModelHelper(), "x", "y", 2, 2, 3, **slip)


def test_freeze_bias_is_applied_by_each_layer_that_has_a_bias():
    model = brew.ModelHelper(arg_scope={"freeze_bias": True})
    brew.conv(model, "x", "conv", 1, 1, 3)
    brew.elementwise_linear(model, "x", "scale", 1)
    brew.spatial_bn(model, "x", "bn", 1)
    assert model.params == ["conv_w", "scale_w", "bn_s"]
