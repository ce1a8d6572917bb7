"""An ONNX model becomes an ordinary net, with the right parameters."""

import copy

import numpy as np
import onnx
import pytest
import torch

import brew
from brew import optimizer, workspace
from caffe2.python.onnx import backend
from caffe2.python.predictor import mobile_exporter
from tests.support.common import assert_matches, numeric_gradient, planned_steps, randn, run
from tests.support.onnx_cases import difference, in_runtime
from tests.support.onnx_models import exported, parsed, saved
from tests.support.torch_modules import FAMILIES, images, train_both


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_takes_the_same_steps_as_in_torch(family):
    torch.manual_seed(0)
    make, draw = FAMILIES[family]
    axes = {0: "batch"} if draw is images else {0: "batch", 1: "time"}
    source = exported(module := make(), draw(2), axes, opset_version=14)
    model = brew.from_onnx(source)
    trained = train_both(model, module, [draw(3, 7) for _ in range(3)])
    workspace.FeedBlob("x", x := draw(4, 5))
    workspace.RunNetOnce(model.net.ClonePartial("test", model.inputs, model.outputs)[0])
    assert_matches(
        workspace.FetchBlob(f"test/{model.outputs[0]}"), trained(x).detach().numpy(), atol=1e-4
    )


def test_what_is_trained_and_what_is_not():
    model = parsed(
        """g (float[n, 2, 4, 4] x) => (float[] y) {
        a = Sub(x, centre)  c = Conv(a, w, one_bias)
        d = BatchNormalization(c, scale, shift, mean, var)
        gain = Constant<value = float[4] {1, 2, 3, 4}>()  half = Constant<value = float {0.5}>()
        e = Mul(d, gain)  f = Mul(e, half)  h = Add(f, mask)  i = Add(h, epsilon)
        twin = Identity(offset)  j = Add(i, offset)  k = Add(j, twin)
        y = Resize(k, , factors) }""",
        centre=randn(1, 2, 1, 1),
        w=randn(1, 2, 1, 1),
        **{name: [1.0] for name in ("one_bias", "scale", "shift", "mean", "var")},
        mask=np.triu(np.full((4, 4), -1e9), 1),
        epsilon=[1e-5],
        offset=np.zeros(4),
        factors=[1, 1, 2, 2.0],
    )
    model = brew.from_onnx(model)
    assert (model.weights, model.computed_params) == (["w", "scale", "gain"], ["mean", "var"])
    assert model.biases == ["one_bias", "shift", "offset", "twin"]
    assert (model.inputs, model.outputs) == (["x"], ["y"])


CONTROL = {
    "If": """y = If(flag) <
        then_branch = a () => (float[] z) { z = MatMul(x, w) },
        else_branch = b () => (float[] z) { t = Tanh(x)  z = Mul(t, t) }>""",
    "Loop": """n = Constant<value = int64 {5}>()  yes = Constant<value = bool {1}>()
        p, q, rows = Loop(n, yes, x, x) <body = b (int64 i, bool c, float[] u, float[] v)
            => (bool d, float[] v2, float[] u2, float[] row) {
            two = Constant<value = int64 {2}>()  d = Less(i, two)
            m = MatMul(u, w)  u2 = Tanh(m)  v2 = Identity(v)  row = Mul(u, v) }>
        s = Add(p, q)  y = Add(rows, s)""",
    "Scan": """h = ReduceMean<axes=[0], keepdims=0>(x)
        last, y = Scan(h, x) <num_scan_inputs=1, scan_input_directions=[1],
            scan_output_axes=[1], body = b
            (float[3] u, float[3] row) => (float[3] v, float[3] out) {
            m = MatMul(u, w)  s = Add(m, row)  v = Tanh(s)  out = Neg(v) }>""",
}


@pytest.mark.parametrize("flag", [True, False])
@pytest.mark.parametrize("kind", CONTROL)
def test_control_flow_runs_trains_its_captured_weights_and_is_written_back(kind, flag, tmp_path):
    text = f"g (float[n, 3] x, bool flag) => (float[] y) {{ {CONTROL[kind]} }}"
    source, feeds = parsed(text, 17, w=randn(3, 3)), {"x": randn(4, 3), "flag": np.array(flag)}
    predictor, expected = brew.load(saved(source, tmp_path)), in_runtime(source, feeds)
    assert not difference(predictor.run(feeds), expected)
    written = predictor.to_onnx(None, {name: feeds[name] for name in predictor.inputs})
    assert not difference(in_runtime(written, {n: feeds[n] for n in predictor.inputs}), expected)

    model = brew.from_onnx(source)
    model.net.SumSqrElements("y", "loss")
    forward = model.net.Clone("forward")
    model.AddGradientOperators(["loss"])
    workspace.RunNetOnce(model.param_init_net)
    run(model.net, feeds)
    found, blobs = (
        workspace.FetchBlob(model.param_to_grad["w"]),
        feeds | {"w": workspace.FetchBlob("w")},
    )
    expected = numeric_gradient(forward, blobs, "loss", "w", step=1e-2)
    assert model.params == ["w"]
    assert_matches(found, expected, rtol=2e-2, atol=2e-2)


def small():
    return parsed(
        """g (float[1, 3] x) => (float[] y) {
        a = MatMul(x, w)  hidden = Add(a, b)  features = Relu(hidden)
        y = Gemm<transB=1>(features, v) }""",
        w=randn(3, 4),
        b=randn(4),
        v=randn(2, 4),
    )


def test_it_is_cut_extended_checkpointed_and_exported(tmp_path):
    model = brew.from_onnx(small(), outputs="features")
    assert model.params == ["w", "b"]
    logits = brew.fc(model, model.outputs[0], "logits", 4, 3)
    model.net.SoftmaxWithLoss([logits, "label"], ["p", "loss"])
    model.AddGradientOperators(["loss"])
    optimizer.build_adam(model, 0.05)
    batch = {"x": np.eye(3, dtype=np.float32), "label": np.arange(3)}
    brew.fit(model, [batch], epochs=80, checkpoint=tmp_path / "run.ckpt", progress=False)
    brew.export(brew.load_checkpoint(tmp_path / "run.ckpt"), tmp_path / "pair", "x", "logits")
    assert brew.load(tmp_path / "pair")(x=batch["x"])["logits"].argmax(1).tolist() == [0, 1, 2]


def test_it_is_cut_at_the_start_too():
    model = brew.from_onnx(small(), inputs="hidden")
    assert (model.inputs, model.params) == (["hidden"], ["v"])


def test_the_tutorials_way_from_the_backend_to_a_pair():
    prepared, x = backend.prepare(source := small()), randn(1, 3)
    (y,) = prepared.run({"x": x})
    net = prepared.predict_net
    for pair in (
        mobile_exporter.Export(prepared.workspace, net, net.external_input),
        backend.Caffe2Backend.onnx_graph_to_caffe2_net(source),
    ):
        assert_matches(workspace.Predictor(*pair).run([x])[0], y)


@pytest.mark.parametrize("spelling", [-1, 0, "?", "", "2*n + 1", None])
def test_an_axis_varies_however_it_is_spelt(spelling):
    model = parsed("g (float[2, 3] x) => (float[1, 1] y) { y = Neg(x) }", imports=', "unused" : 1')
    model.graph.input[0].CopyFrom(onnx.helper.make_tensor_value_info("x", 1, [2, spelling]))
    assert backend.prepare(model).run(randn(2, 5))[0].shape == (2, 5)


def test_sizes_that_the_model_counts_on_are_checked():
    model = parsed("g (float[1, 4] x) => (float[] y) { y = Reshape(x, s) }", s=[1, -1, 2])
    with pytest.raises(brew.OperatorError, match=r"'x' is float32 of shape \(3, 4\).*\(1, 4\)"):
        backend.prepare(model).run(randn(3, 4))
    with pytest.raises(brew.OperatorError, match=r"astype\(np.float32\)"):
        backend.prepare(model).run(np.ones((1, 4)))
    freed = brew.from_onnx(model, dynamic_axes={"x": [1]})
    run(freed.net, {"x": randn(1, 6)})
    assert workspace.FetchBlob("y").shape == (1, 3, 2)


def test_layers_get_their_kernels_and_shape_arithmetic_costs_nothing():
    make, draw = FAMILIES["recurrent"]
    model = brew.from_onnx(exported(make(), draw(2), {0: "batch", 1: "time"}))
    workspace.RunNetOnce(model.param_init_net)
    workspace.FeedBlob("x", draw(3))
    workspace.CreateNet(model.net, keep=model.outputs)
    steps = planned_steps(model.net)
    assert (steps.count("LSTMLayer"), steps.count("GRULayer")) == (4, 2)
    assert not {"Shape", "Gather", "RecurrentNetwork", "Copy"}.intersection(steps)


def test_a_convolution_after_a_shape_that_depends_on_data_is_planned(tmp_path):
    source = parsed(
        """g (float[n, 8, 5, 5] x, bool[n] chosen) => (float[] y) {
        a = Compress<axis=0>(x, chosen)  b = Conv(a, w)  c = Relu(b)  y = Resize(c, , s) }""",
        w=randn(8, 8, 3, 3),
        s=[1, 1, 2, 2.0],
    )
    predictor = brew.load(saved(source, tmp_path))
    for chosen in ([1, 0, 1], [1, 1, 1], [0, 0, 1], [1, 0, 1]):
        feeds = {"x": randn(3, 8, 5, 5), "chosen": np.bool_(chosen)}
        assert not difference(
            copy.copy(predictor).run(feeds), expected := in_runtime(source, feeds)
        )
        assert not difference(predictor.run(feeds), expected)
    model = brew.from_onnx(source)
    workspace.RunNetOnce(model.param_init_net)
    run(model.net, feeds, keep=["y"])
    assert planned_steps(model.net)[-2:] == ["FusedConv", "Region"]


def test_its_own_functions_are_written_out():
    source = parsed(
        """g (float[n] x) => (float[] y) { a = mine.Twice<by=3.0>(x)  y = mine.Twice<by=0.5>(a) }
        <domain: "mine", opset_import: ["" : 18]>
        Twice<by> (x) => (y) { c = Constant<value_float: float = @by>()
        s = Add(x, x)  y = Mul(s, c) }""",
        imports=', "mine" : 1',
    )
    assert backend.prepare(source).run(np.float32([1, 2]))[0].tolist() == [6, 12]


def test_a_norm_without_weights_gains_none():
    norms = torch.nn.LayerNorm(8, elementwise_affine=False), torch.nn.InstanceNorm2d(4)
    module = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 1), *norms)
    model = brew.from_onnx(exported(module, images(2), {0: "batch"}, opset_version=17))
    assert model.params == ["0.weight", "0.bias"]


def test_losing_a_dynamic_axis_on_the_way_back_is_said():
    source = parsed("g (float[n, t] x) => (float[] y) { y = Add(x, w) }", w=randn(3))
    with pytest.warns(brew.BrewWarning, match=r"only {'x': {0: 'n'}} vary"):
        backend.prepare(source)._predictor.to_onnx(None, {"x": randn(2, 3)})
