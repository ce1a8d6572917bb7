"""`to_onnx`, against the ONNX checker and ONNX Runtime."""

import runpy
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

import brew
import brew.onnx
from brew import core, ops, rnn_cell, workspace
from brew.onnx import registry, writing
from brew.proto import caffe2_pb2
from caffe2.python.onnx import frontend
from tests.support.common import ROOT, assert_matches, cases, randn
from tests.support.conversions import RANDOM, check_onnx, few_cases, session_of


@pytest.mark.parametrize("case", few_cases(), ids=repr)
def test_recorded_case(case):
    check_onnx(case)


def exported(model, tmp_path, inputs, outputs):
    workspace.RunNetOnce(model.param_init_net)
    brew.export(model, tmp_path / "model", inputs=inputs, outputs=outputs)
    return brew.load(tmp_path / "model")


def of_net(net, **blobs):
    return workspace.Predictor(b"", net, blobs=blobs)


def assert_agree(session, predictor, **inputs):
    want = predictor(inputs)
    assert [each.name for each in session.get_outputs()] == predictor.outputs
    for name, got in zip(predictor.outputs, session.run(None, inputs), strict=True):
        assert_matches(got, want[name], name)


def shapes(values):
    return {each.name: each.shape for each in values}


def convnet(order):
    model = brew.ModelHelper(arg_scope={"order": order})
    x = brew.conv(model, "data", "conv", 3, 4, kernel=3, stride=2, legacy_pad=2)
    x = brew.relu(model, brew.spatial_bn(model, x, "bn", 4, is_test=False), "bn")
    x = brew.max_pool(model, x, "pool", kernel=3, stride=2, legacy_pad=3)
    x = brew.dropout(model, brew.fc(model, x, "fc", 4 * 3 * 3, 5), "fc", is_test=False)
    brew.softmax(model, x, "prob")
    return model


@pytest.mark.parametrize("order", ["NCHW", "NHWC"])
@pytest.mark.parametrize("batch", [1, 3])
def test_convnet_has_a_dynamic_batch(order, batch, tmp_path):
    shape = [3, 12, 12] if order == "NCHW" else [12, 12, 3]
    predictor = exported(convnet(order), tmp_path, "data", "prob")
    predictor.to_onnx(tmp_path / "m.onnx", {"data": randn(batch, *shape)})
    session = session_of(tmp_path / "m.onnx")
    assert shapes(session.get_inputs()) == {"data": ["batch", *shape]}
    assert shapes(session.get_outputs()) == {"prob": ["batch", 5]}
    for size in (1, 7):
        assert_agree(session, predictor, data=randn(size, *shape))


def test_graph_is_as_plain_as_the_net(tmp_path):
    model = exported(convnet("NCHW"), tmp_path, "data", "prob").to_onnx(
        None, {"data": randn(2, 3, 12, 12)}
    )
    assert [node.op_type for node in model.graph.node] == [
        *("Conv", "BatchNormalization", "Relu", "MaxPool", "Reshape", "Gemm", "Softmax")
    ]
    assert {"conv_w", "bn_riv", "fc_b"} <= {each.name for each in model.graph.initializer}


@pytest.mark.parametrize("steps, batch", [(1, 1), (4, 4), (5, 2)])
def test_character_model_varies_in_time_and_batch(steps, batch, tmp_path):
    example = runpy.run_path(str(ROOT / "examples" / "char_rnn.py"))
    model = brew.ModelHelper()
    example["add_network"](model, {"alphabet": "abcdefg", "units": 4})
    outputs = ["logits", "loss", "lstm/hidden_state_last"]
    predictor = exported(model, tmp_path, ["chars", "targets", "hidden", "cell"], outputs)

    def inputs(steps, batch):
        chars = np.random.default_rng(steps).integers(7, size=(2, steps, batch), dtype=np.int32)
        hidden, cell = randn(2, 1, batch, 4)
        return {"chars": chars[0], "targets": chars[1], "hidden": hidden, "cell": cell}

    session = session_of(predictor.to_onnx(None, inputs(steps, batch)))
    assert shapes(session.get_outputs())["logits"] == ["time", "batch", 7]
    assert_agree(session, predictor, **inputs(9, 3))


def test_lstm_with_lengths_and_its_own_initial_states(tmp_path):
    model = brew.ModelHelper()
    output, *_ = rnn_cell.LSTM(model, "x", "lengths", None, 3, [4, 2], "lstm")
    predictor = exported(model, tmp_path, ["lengths", "x"], output)
    session = session_of(predictor.to_onnx(None, {"x": randn(3, 1, 3), "lengths": np.int32([2])}))
    assert_agree(session, predictor, x=randn(5, 3, 3), lengths=np.int32([5, 0, 2]))


@pytest.mark.parametrize("batch", [1, 2])
def test_sequences_that_come_batch_first(batch, tmp_path):
    model = brew.ModelHelper()
    turned = model.net.Transpose("x", "turned", axes=[1, 0, 2])
    output, *_ = rnn_cell.LSTM(model, turned, "lengths", None, 3, 4, "lstm")
    predictor = exported(model, tmp_path, ["x", "lengths"], output)
    example = {"x": randn(batch, 2, 3), "lengths": np.int32([2] * batch)}
    session = session_of(predictor.to_onnx(None, example))
    assert shapes(session.get_inputs()) == {"x": ["batch", "time", 3], "lengths": ["batch"]}
    assert_agree(session, predictor, x=randn(3, 5, 3), lengths=np.int32([5, 1, 2]))


@pytest.mark.parametrize("case", cases("fused_conv/*"), ids=repr)
def test_fused_conv_in_every_conversion(case):
    arrays, tolerances = case.arrays, case.meta["tolerances"]
    net = core.Net("fused")
    names = ["X", "W", *(name * (name in arrays) for name in "BZ")]
    net.FusedConv(names[: 4 if "Z" in arrays else 2 + ("B" in arrays)], "Y", **case.meta["args"])
    predictor = of_net(net, **{name: arrays[name] for name in "WB" if name in arrays})
    inputs = {name: arrays[name] for name in predictor.inputs}
    session = session_of(predictor.to_onnx(None, {name: x[:1] for name, x in inputs.items()}))
    module = predictor.to_torch()
    for got in (session.run(None, inputs)[0], module(*map(torch.tensor, inputs.values())).detach()):
        assert_matches(np.asarray(got), arrays["Y"], **tolerances)
    assert predictor.summary(inputs).flops == 2 * arrays["Y"].size * arrays["W"][0].size


def test_lists_of_ids_have_a_length_of_their_own():
    net = core.Net("bags")
    net.SparseLengthsMean(["table", "ids", "lengths"], "bags").Relu([], "y")
    predictor = of_net(net, table=randn(9, 3))
    example = {"ids": np.int64([1, 2, 3]), "lengths": np.int32([1, 2])}
    session = session_of(predictor.to_onnx(None, example))
    assert_agree(session, predictor, ids=np.int64([8, 0, 0, 4, 2]), lengths=np.int32([0, 4, 1, 0]))


def test_sizes_that_follow_the_data_are_not_taken_from_the_example():
    net = core.Net("packed")
    net.PackSegments(["lengths", "x"], "packed").Softmax([], "y")
    predictor = of_net(net)
    session = session_of(predictor.to_onnx(None, {"lengths": np.int32([1, 2]), "x": randn(3, 2)}))
    assert_agree(session, predictor, lengths=np.int32([4, 1, 0]), x=randn(5, 2))


def test_chosen_axes():
    net = core.Net("pool")
    net.MaxPool("x", "y", kernel=2, stride=2)
    axes = {"x": {0: "n", 2: "height", -1: "width"}}
    session = session_of(of_net(net).to_onnx(None, {"x": randn(1, 2, 4, 6)}, dynamic_axes=axes))
    assert shapes(session.get_inputs()) == {"x": ["n", 2, "height", "width"]}
    assert_agree(session, of_net(net), x=randn(3, 2, 9, 5))

    net.MaxPool("y", "z", kernel=2, stride=2, legacy_pad=3)
    session = session_of(of_net(net).to_onnx(None, {"x": randn(1, 2, 4, 6)}, dynamic_axes=axes))
    assert_agree(session, of_net(net), x=randn(3, 2, 11, 6))

    net.MaxPool("z", "w", kernel=1, stride=2, legacy_pad=3)
    with pytest.raises(brew.OperatorError, match="'w' needs a fixed size along axis 2"):
        of_net(net).to_onnx(None, {"x": randn(1, 2, 4, 6)}, dynamic_axes=axes)
    with pytest.raises(brew.BlobError, match="dynamic_axes lists 'X'"):
        of_net(net).to_onnx(None, {"x": randn(1, 2, 4, 6)}, dynamic_axes={"X": [0]})


def test_row_that_is_broadcast_is_no_batch():
    (net := core.Net("net")).Mul(["scale", "x"], "y")
    predictor, scale = of_net(net), randn(1)
    session = session_of(predictor.to_onnx(None, {"scale": scale, "x": randn(2)}))
    assert session.get_inputs()[0].shape == [1]
    assert_agree(session, predictor, scale=scale, x=randn(5))


@pytest.mark.parametrize(
    ("op_type", "example", "larger"),
    [("LengthsSum", [3], [2, 0, 3]), ("SortedSegmentSum", [0, 0, 1], [0, 1, 2, 2, 3])],
)
def test_segments_vary_in_number(op_type, example, larger):
    getattr(net := core.Net("net"), op_type)(["x", "segments"], "y")
    predictor = of_net(net)
    session = session_of(predictor.to_onnx(None, {"x": randn(3, 2), "segments": np.int32(example)}))
    assert_agree(session, predictor, x=randn(5, 2), segments=np.int32(larger))


def test_net_with_a_fixed_batch_says_so():
    net = core.Net("fixed")
    net.Reshape("x", ["y", "old"], shape=[2, 3])
    with pytest.warns(brew.BrewWarning, match="only the example's shapes.*Reshape"):
        session = session_of(of_net(net).to_onnx(None, {"x": randn(2, 3, 1)}))
    assert_agree(session, of_net(net), x=randn(2, 3, 1))


def test_unnamed_net_with_awkward_outputs():
    net = caffe2_pb2.NetDef(external_output=["copy", "gpu_0/y", "again", "w", "ones"])
    net.op.extend(
        [
            core.CreateOperator("Copy", "x", "copy"),
            core.CreateOperator("Add", ["x", "w"], "gpu_0/y"),
            core.CreateOperator("Relu", "gpu_0/y", "gpu_0/y"),
            core.CreateOperator("Alias", "gpu_0/y", "again"),
            core.CreateOperator("Print", "again", []),
            core.CreateOperator("ConstantFill", [], "ones", shape=[2], value=1.0),
        ]
    )
    predictor = of_net(net, w=randn(3))
    assert_agree(session_of(predictor.to_onnx(None, {"x": randn(2, 3)})), predictor, x=randn(4, 3))


def test_export_leaves_the_predictor_as_it_was():
    net = core.Net("count")
    net.Add(["total", "x"], "total").Copy([], "y")
    predictor = of_net(net, total=np.ones(1, np.float32))
    predictor.to_onnx(None, {"x": randn(2)})
    assert predictor(x=np.float32([2]))["y"] == 3


def test_state_goes_in_and_comes_out():
    net = core.Net("count")
    net.Add(["total", "x"], "total").Sqr([], "y")
    total, x = np.ones(2, np.float32), randn(2)
    predictor = of_net(net, total=total)
    session = session_of(predictor.to_onnx(None, {"x": x}))
    for _ in range(3):
        y, total = session.run(["y", "total_next"], {"x": x, "total": total})
        assert np.allclose(y, predictor(x=x)["y"])


def test_half_storage_is_widened():
    net = core.Net("half")
    net.FC(["x", "w", "b"], "y")
    predictor = of_net(net, w=randn(4, 3).astype(np.float16), b=randn(4).astype(np.float16))
    x = randn(2, 3).astype(np.float16)
    assert_agree(session_of(predictor.to_onnx(None, {"x": x})), predictor, x=x)


@pytest.mark.parametrize(
    "op_type, arguments, mean, std",
    [
        ("GaussianFill", {"mean": 2.0, "std": 3.0}, 2, 3),
        ("UniformFill", {"min": 1.0, "max": 7.0}, 4, 3**0.5),
    ],
)
def test_random_fills_stay_random(op_type, arguments, mean, std):
    assert op_type in RANDOM
    net = caffe2_pb2.NetDef(op=[core.CreateOperator(op_type, "x", "y", **arguments)])
    session = session_of(of_net(net).to_onnx(None, {"x": randn(2)}))
    first, second = (session.run(None, {"x": randn(40000)})[0] for _ in range(2))
    assert (first != second).any()
    assert [first.mean(), first.std()] == pytest.approx([mean, std], abs=0.1)


@ops.register("X -> Y")
class CubicBend(ops.Operator):
    slope: float = 1.0

    def run(self, x):
        return x * x * x * self.slope


def test_operators_without_a_form_are_named_and_can_be_given_one(tmp_path, monkeypatch):
    net = core.Net("bent")
    net.CubicBend("x", "bent", slope=2.0)
    net.FloatToFused8BitRowwiseQuantized("bent", "y")
    target = tmp_path / "m.onnx"
    target.write_bytes(b"earlier")
    with pytest.raises(brew.OperatorError, match="CubicBend, FloatToFused8Bit") as caught:
        of_net(net).to_onnx(target, {"x": randn(2, 3)})
    assert "test_onnx.py" in str(caught.value)
    assert target.read_bytes() == b"earlier"

    predictor = workspace.Predictor(b"", net, outputs="bent")
    monkeypatch.setitem(registry.FORMS, "CubicBend", None)
    brew.onnx.form("CubicBend")(lambda graph, op, x: x.sum([1]))
    with pytest.raises(brew.OperatorError, match="form gives 'bent' shape"):
        predictor.to_onnx(None, {"x": randn(2, 3)})
    brew.onnx.form("CubicBend")(lambda graph, op, x: graph.op("Pow", x, 3) * op.slope)
    assert_agree(session_of(predictor.to_onnx(None, {"x": randn(2, 3)})), predictor, x=randn(4, 3))


def test_bad_examples(tmp_path):
    predictor = exported(convnet("NCHW"), tmp_path, "data", "prob")
    with pytest.raises(brew.BlobError, match="no input 'date'"):
        predictor.to_onnx(None, {"date": randn(1, 3, 12, 12)})
    with pytest.raises(brew.OperatorError, match="expected 3 channels"):
        predictor.to_onnx(None, {"data": randn(1, 2, 12, 12)})


def test_large_weights_go_into_a_second_file(tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "MOST_INLINE_BYTES", 4000)
    net = core.Net("wide")
    net.FC(["x", "w", "b"], "y")
    predictor = of_net(net, w=randn(300, 8), b=randn(300))
    predictor.to_onnx(tmp_path / "m.onnx", {"x": randn(2, 8)})
    assert (tmp_path / "m.onnx").stat().st_size < 1000 < (tmp_path / "m.onnx.data").stat().st_size
    assert_agree(session_of(tmp_path / "m.onnx"), predictor, x=randn(3, 8))
    with pytest.raises(brew.BrewError, match="give a path"):
        predictor.to_onnx(None, {"x": randn(2, 8)})


def test_model_and_its_weights_belong_together_after_each_rename(tmp_path, monkeypatch):
    def save(rows):
        predictor = of_net(net, w=randn(rows, 8), b=randn(rows))
        wanted[rows] = predictor(x=x)["y"]
        predictor.to_onnx(tmp_path / "m.onnx", {"x": x})

    def rename_and_run(path, target, rename=Path.replace):
        rename(path, target)
        results.append(session_of(tmp_path / "m.onnx").run(None, {"x": x})[0])

    monkeypatch.setattr(writing, "MOST_INLINE_BYTES", 4000)
    net, x, wanted, results = core.Net("wide"), randn(2, 8), {}, []
    net.FC(["x", "w", "b"], "y")
    save(300)
    monkeypatch.setattr(Path, "replace", rename_and_run)
    save(400)
    assert [got.shape[1] for got in results] == [300, 400, 400, 400]
    assert all(np.allclose(got, wanted[got.shape[1]], atol=1e-5) for got in results)
    assert sorted(each.name for each in tmp_path.iterdir()) == ["m.onnx", "m.onnx.data"]


def test_caffe2s_frontend(tmp_path):
    predictor = exported(convnet("NCHW"), tmp_path, "data", "prob")
    init, net = (
        brew.proto.read_net(tmp_path / "model" / f"{n}_net.pb") for n in ("init", "predict")
    )
    info = {
        "data": (onnx.TensorProto.FLOAT, (1, 3, 12, 12)),
        "prob": (onnx.TensorProto.FLOAT, (1, 5)),
    }
    model = frontend.caffe2_net_to_onnx_model(net, init, info)
    assert_agree(session_of(model), predictor, data=randn(2, 3, 12, 12))
    assert "fc_w" in [each.name for each in frontend.caffe2_init_net_to_initializer(init)]
    with pytest.raises(brew.BlobError, match=r"value_info needs .*\['data'\]"):
        frontend.Caffe2Frontend.caffe2_net_to_onnx_model(net, init)


def test_missing_package_is_reported_with_its_install_command(monkeypatch):
    for name in [name for name in sys.modules if name.startswith("brew.onnx")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "onnx", None)
    net = core.Net("relu")
    net.Relu("x", "y")
    with pytest.raises(ImportError, match=r"pip install 'brewnet\[onnx\]'"):
        of_net(net).to_onnx(None, {"x": randn(2)})


def test_every_form_is_of_an_operator():
    assert set(brew.onnx.exportable_operators()) <= set(ops.registered_operators())


@pytest.mark.parametrize("kind", list(rnn_cell.AttentionType))
def test_a_decoder_varies_in_its_own_time_and_in_the_encoders(kind, tmp_path):
    model, states = brew.ModelHelper(), ["h", "c", "context"]
    output, *_ = rnn_cell.LSTMWithAttention(
        model, "x", None, *states, 3, "memory", "ends", 2, 3, "rnn", kind
    )
    predictor = exported(model, tmp_path, ["x", "memory", "ends", *states], output)

    def inputs(steps, length, batch):
        ends, first = np.int32([length] * batch), dict.fromkeys(states, randn(1, batch, 3))
        return {
            "x": randn(steps, batch, 2),
            "memory": randn(length, batch, 3),
            "ends": ends,
        } | first

    session = session_of(predictor.to_onnx(None, inputs(2, 4, 2)))
    assert shapes(session.get_inputs())["memory"] == ["memory_time", "batch", 3]
    assert_agree(session, predictor, **inputs(5, 3, 4))


def test_an_outputs_axis_is_not_named_by_chance():
    net = core.Net("turned")
    net.Transpose("x", "y")
    axes = {"x": {0: "rows", 1: "columns"}}
    for size, want in [(2, ["columns", "rows"]), (3, [None, None])]:
        model = of_net(net).to_onnx(None, {"x": randn(3, size)}, dynamic_axes=axes)
        assert [
            x.dim_param or None for x in model.graph.output[0].type.tensor_type.shape.dim
        ] == want
