"""Declared inputs, the shapes that follow from them, and arithmetic on blobs."""

import copy
import inspect
import pydoc

import numpy as np
import onnxruntime
import pytest
import torch

import brew
from brew import core, optimizer, rnn_cell, workspace
from brew.graph.shaped import shapes
from tests.support.common import assert_matches, randn, run


def test_shapes_follow_from_named_sizes():
    model = brew.ModelHelper("named")
    tokens = model.input("tokens", ["batch", "time"], "int64")
    x = brew.embedding(model, tokens, "words", count=65, dim_out=128)
    x = x + brew.attention(model, x, "attend", heads=4, causal=True)
    assert (x.shape, x.dtype, tokens.dtype) == (("batch", "time", 128), "float32", "int64")
    assert brew.fc(model, 0.5 * x, "logits", dim_out=65, axis=-1).shape == ("batch", "time", 65)
    assert model.net.Flatten(x, axis=2).shape == ("batch*time", 128)
    assert x[:, ::2].shape == ("batch", None, 128)
    assert (model.params[0].shape, model.inputs) == ((65, 128), ["tokens"])
    turned = model.net.Transpose(x, axes=[1, 0, 2])
    assert rnn_cell.LSTM(model, turned, None, None, dim_out=7)[0].shape == ("time", "batch", 7)
    assert model.net.Cast(x, x, to="double").dtype == "float64"


def layers(model, x, order, given):
    def dim(size):
        return {"dim_in": size} if given else {}

    x = brew.conv(model, x, "a", dim_out=8, kernel=3, pad=1, **dim(3))
    x = brew.spatial_bn(model, x, "b", **dim(8))
    x = brew.group_conv(model, x, "c", dim_out=6, kernel=3, group=2, **dim(8))
    x = brew.spatial_gn(model, brew.instance_norm(model, x, "d", **dim(6)), "e", group=2, **dim(6))
    x = brew.conv_transpose(model, x, "f", dim_out=4, kernel=2, stride=2, **dim(6))
    x = brew.conv_nd(model, x, "g", dim_out=5, kernel=[3, 3], **dim(4))
    x = brew.layer_norm(model, x, "h", **dim([5, 10, 10] if order == "NCHW" else [10, 10, 5]))[0]
    return brew.fc(model, x, "i", dim_out=2, **dim(500))


@pytest.mark.parametrize(("order", "shape"), [("NCHW", [3, 8, 8]), ("NHWC", [8, 8, 3])])
def test_helpers_add_the_same_without_dim_in(order, shape):
    told, untold = (brew.ModelHelper(arg_scope={"order": order}) for _ in range(2))
    layers(told, "x", order, given=True)
    assert layers(untold, untold.input("x", ["batch", *shape]), order, False).shape == ("batch", 2)
    assert told.Proto().op == untold.Proto().op
    assert told.InitProto().op == untold.InitProto().op


def test_sizes_that_must_be_even_or_small_are_no_mismatch():
    model = brew.ModelHelper()
    x = model.input("x", ["batch", 3, "height", "width"])
    coarse = brew.max_pool(model, x, None, kernel=8, stride=8)
    joined = brew.concat(model, [x, brew.upsample(model, coarse, scale=8)], None)
    assert joined.shape == ("batch", 6, "height", "width")
    table = model.param_init_net.GaussianFill([], "table", shape=[16, 1, 1, 1])
    assert (x + table[: x.shape[0]]).shape == x.shape


def test_a_mismatch_is_refused_on_its_line_and_adds_nothing():
    model = brew.ModelHelper()
    x, y = model.input("x", ["batch", "time", 8]), model.input("y", ["time", "batch", 8])
    with pytest.raises(brew.OperatorError, match=r"(?s)\(time, batch, 8\).*test_shapes.*x \+ y"):
        x + y
    with pytest.raises(brew.OperatorError, match="should dim_in be 8"):
        brew.fc(model, x, "fc", 7, 3, axis=-1)
    with pytest.raises(brew.BrewError, match="pass axis=-1"):
        brew.fc(model, x, "other", dim_out=3)
    with pytest.raises(brew.BrewError, match="dim_out is missing"):
        brew.fc(model, x, "other", 8)
    with pytest.raises(brew.BlobError, match=r"'data' is not known.*dim_in"):
        brew.fc(model, "data", "other", dim_out=3)
    assert not model.Proto().op
    assert not hasattr(model.net.Relu("data"), "shape")


@pytest.mark.parametrize("shape", [[None, 3], [-1, 3], "batch", [2.0], ["two words"]])
def test_a_bad_declaration_is_refused(shape):
    with pytest.raises(brew.BlobError, match="list of numbers and names"):
        brew.ModelHelper().input("x", shape)


def test_each_operator_is_inferred_once_and_again_after_an_edit(monkeypatch):
    calls, infer = [], shapes.infer_outputs
    monkeypatch.setattr(shapes, "infer_outputs", lambda *given: calls.append(infer(*given)))
    model = brew.ModelHelper()
    x = model.input("x", [2, 3])
    for _ in range(50):
        x = model.net.Tile(x, axis=0, tiles=1)
        assert x.shape == (2, 3)
        model.Proto()
    assert len(calls) == 50
    next(each for each in model.Proto().op[0].arg if each.name == "tiles").i = 4
    assert x.shape == copy.deepcopy(model).net.GetBlobRef(x).shape == (8, 3)


def test_what_is_fed_is_checked():
    model = brew.ModelHelper()
    model.input("x", ["batch", 3]) + model.input("y", ["batch", 3])
    for y, message in [
        (randn(3), r"the shape \(batch, 3\)"),
        (randn(1, 3), "batch to be 2, as it is in 'x'"),
        (np.zeros((2, 3)), "expected float32"),
    ]:
        with pytest.raises(brew.BlobError, match=rf"(?s){message}.*declared at .*test_shapes"):
            run(model.net, {"x": randn(2, 3), "y": y})


def test_declarations_serve_fit_summary_export_and_onnx(tmp_path):
    model = brew.ModelHelper()
    x = brew.embedding(model, model.input("ids", ["n", "length"], "int64"), "x", 9, 8)
    x = x + brew.embedding(model, brew.positions(model, "ids"), "places", 64, 8)
    x = brew.attention(model, x, "attend", 2, causal=True, rotary=True)
    logits = brew.fc(model, brew.rms_norm(model, x, "norm"), "logits", tied_to="x_w", axis=-1)
    brew.cross_entropy(model, logits, model.input("next", ["n", "length"], "int64"))
    model.AddGradientOperators(["loss"])
    optimizer.build_adamw(model, 0.01, accumulate=2)
    ids = np.arange(15).reshape(3, 5) % 9
    options = {"validation": [(ids[:1], ids[:1])], "checkpoint": tmp_path / "run.ckpt"}
    brew.fit(model, [(ids, ids)] * 2, progress=False, **options)
    assert model.summary(n=7, length=2).inputs["next"].shape == (7, 2)
    assert model.summary(ids=(4, 3)).inputs["next"].shape == (4, 3)
    brew.export(model, tmp_path / "pair", outputs=logits)
    predictor = brew.load(tmp_path / "pair")
    assert predictor.inputs == ["ids"]
    written = predictor.to_onnx(None, {"ids": ids})
    sizes = written.graph.input[0].type.tensor_type.shape.dim
    assert [size.dim_param for size in sizes] == ["n", "length"]
    session, other = onnxruntime.InferenceSession(written.SerializeToString()), ids.T.copy()
    want = predictor(ids=other)["logits"]
    assert_matches(session.run(None, {"ids": other})[0], want)
    loaded = brew.load_checkpoint(tmp_path / "run.ckpt")
    assert [blob.shape for blob in loaded.inputs] == [("n", "length")] * 2
    assert_matches(brew.Decoder(loaded, "logits", 3)(other), want)


def test_an_imported_model_knows_its_shapes():
    model = brew.from_torch(torch.nn.Linear(3, 5), {"input": torch.zeros(2, 3)})
    logits = brew.fc(model, model.outputs[0], "logits", dim_out=4)
    brew.cross_entropy(model, logits, model.input("label", ["examples"], "int64"))
    assert model.get_param_info("logits_w").shape == [4, 5]


ARRAYS = {"a": randn(4, 3) ** 2 + 1, "b": randn(3), "m": randn(2, 3, 5), "i": np.array([3, 0, 2])}
OF_FLOATS = [
    *("a + b", "b - a", "a * b", "b / a", "a ** b", "-a", "a @ m", "a @ b", "b @ m"),
    *("a + 1", "2 - a", "a * 3", "0.5 * a", "a / 4", "1 / a", "a ** 2", "a ** -0.5", "2 ** a"),
    *("np.float32(2) * a", "np.float32([1, 2, 3]) - a", "sum([a, a, b])", "a[[2, 0]]", "a[i]"),
    *("m[1]", "m[-1, 1:]", "m[..., -2]", "m[:, None, ::2, :-1]", "m[None, ..., 0, None]"),
    *("m[::-1, -9:9, 3:0:-2]", "m[1, 2, 3]", "m[:]", "m[0, None, ..., 1:3]", "m[:, 2:1]"),
]
NEED_TYPES = ["i + 1", "i * i", "i / 2", "i / (i + 1)", "i * 0.5", "i ** 2", "a * i", "b @ b"]
NEED_TYPES += ["i > 0", "2 <= i", "a * (b < 0.5)", "1 - (i >= 2)", "(i > 0)[..., None]"]


@pytest.mark.parametrize(
    ("formula", "declares"),
    [(each, False) for each in OF_FLOATS] + [(each, True) for each in OF_FLOATS + NEED_TYPES],
)
def test_arithmetic_and_slicing_are_numpys(formula, declares):
    model = brew.ModelHelper()
    blobs = {
        name: model.input(name, x.shape, x.dtype) if declares else model.net.AddExternalInput(name)
        for name, x in ARRAYS.items()
    }
    y, want = (eval(formula, {"np": np} | each) for each in (blobs, ARRAYS))
    want = np.asarray(want, np.float32 if want.dtype.kind == "f" else None)
    # Truth values count in int32.
    want = want.astype(np.int32) if formula.startswith("1 - (") else want
    run(model.net, ARRAYS)
    assert_matches(workspace.FetchBlob(y), want)
    assert not declares or (y.shape, y.dtype) == (want.shape, want.dtype)


def test_doubles_keep_their_digits():
    model = brew.ModelHelper()
    y = model.input("x", [1], "float64") * 0.1 + 0.3
    run(model.net, {"x": np.ones(1)})
    assert workspace.FetchBlob(y) == pytest.approx([0.4], abs=1e-14)


def test_arithmetic_on_a_parameter_is_trained():
    model = brew.ModelHelper()
    w = model.create_param("w", [3], brew.initializers.Initializer("ConstantFill", value=2.0))
    grads = model.AddGradientOperators([model.net.SumElements((3 * w)[1:] ** 2)])
    workspace.RunNetOnce(model.param_init_net)
    run(model.net)
    assert workspace.FetchBlob(grads[w]).tolist() == [0, 36, 36]


def test_no_gradient_goes_into_integers():
    model = brew.ModelHelper()
    x, ids = model.input("x", ["batch", "time"]), model.input("ids", ["batch", "time"], "int64")
    y = x * (1 - (ids < 1)) / (ids.ReduceSum(axes=[1]) + 1) / x.shape[1]
    grads = model.AddGradientOperators([y])
    run(model.net, {"x": randn(2, 2), "ids": np.array([[3, 0], [0, 1]])})
    assert workspace.FetchBlob(grads["x"]).tolist() == [[1 / 8, 0], [0, 1 / 4]]


@pytest.mark.parametrize(
    ("slip", "advice"),
    [
        ("x * (x != 0)", "ids > 0"),
        ("brew.attention(model, x, 'a', 2, mask=x != 0)", "ids > 0"),
        ("x[x > 0]", "A mask is no index"),
        ("x[..., 4]", "Index 4 is out of range"),
        ("x.mean(1)", "use ReduceMean"),
        ("brew.softmax(model, x)", "needs axis: -1"),
        ("brew.fc(model, x, 'f', 4, 3)", "pass axis=-1"),
        ("brew.layer_norm(model, x, 'n', 4)", "pass axis=-1"),
    ],
)
def test_a_torch_users_slip_gets_advice(slip, advice):
    model = brew.ModelHelper()
    with pytest.raises(Exception, match=advice):
        eval(slip, {"brew": brew, "model": model, "x": model.input("x", ["batch", "time", 4])})


def test_a_declared_input_need_not_be_read():
    model = brew.ModelHelper()
    model.net.AveragedLoss(model.input("x", ["batch"]), "loss")
    model.input("spare", ["batch"])
    x = np.float32([1, 3])
    assert brew.evaluate(model, [(x, x), {"x": x, "spare": x}]) == {"loss": 2}


def test_a_blob_stays_a_name():
    x, y = (core.Net("own").AddExternalInput(name) for name in "xy")
    assert (x + "_w", "_" + x, x == "x", x == y) == ("x_w", "_x", True, False)
    with pytest.raises(TypeError):
        list(x)
    with pytest.raises(brew.BlobError, match="needs one net"):
        x + y
    with pytest.raises(brew.BrewError, match="size 1"):
        run(x[7].Net(), {"x": randn(3)})


def test_an_operator_describes_itself_and_answers_to_torchs_name():
    net = core.Net("help")
    assert "normal distribution" in pydoc.render_doc(net.Gelu)
    assert inspect.signature(net.Gelu).parameters["fast_gelu"].default is False
    with pytest.raises(AttributeError, match="use Swish"):
        net.SiLU("x")
    with pytest.raises(AttributeError, match=r"brew\.fc"):
        brew.linear  # noqa: B018
