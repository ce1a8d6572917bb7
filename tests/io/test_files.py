"""Tensors, nets, exports and checkpoints on disk."""

import json
import zipfile

import numpy as np
import pytest

import brew
from brew import core, proto, rnn_cell, workspace
from tests.support.common import assert_matches, feed, run
from tests.support.files import BATCH, DTYPES, FORMATS, extremes, losses, trained


@pytest.mark.parametrize("dtype", DTYPES)
def test_tensor_round_trip(dtype):
    for array in (extremes(dtype), extremes(dtype)[0, 0], np.zeros((0, 2), dtype)):
        data = proto.array_to_tensor_proto(array).SerializeToString()
        back = proto.tensor_proto_to_array(proto.caffe2_pb2.TensorProto.FromString(data))
        assert_matches(back, np.asarray(array), rtol=0, atol=0)


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text,
        lambda text: b"\xef\xbb\xbf" + text,
        lambda text: text.replace(b"\n", b"\r\n"),
        lambda text: text.decode().encode("utf-16"),
        lambda text: text.decode().encode("utf-16-be"),
        lambda text: "# café\n".encode("cp1252") + text,
    ],
)
def test_text_net_as_people_save_it(resave, tmp_path):
    net = trained().Proto()
    proto.write_net(net, tmp_path / "net.pbtxt")
    (tmp_path / "net.pb").write_bytes(resave((tmp_path / "net.pbtxt").read_bytes()))
    assert proto.read_net(tmp_path / "net.pb") == net


def test_name_in_another_encoding_is_not_guessed(tmp_path):
    (tmp_path / "net.txt").write_bytes('\nop { type: "Relu" input: "café" }'.encode("cp1252"))
    with pytest.raises(brew.FileFormatError, match=r"fails at 2:.*utf-8"):
        proto.read_net(tmp_path / "net.txt")


@pytest.mark.parametrize(
    "data", [b"", b"hello", b"\x89PNG\r\n\x1a\n\xff", b"op { arg { n {" * 5000], ids=range(4)
)
def test_file_that_is_no_net(data, tmp_path):
    (tmp_path / "net.pb").write_bytes(data)
    with pytest.raises(brew.FileFormatError, match=r"net\.pb"):
        proto.read_net(tmp_path / "net.pb")


def test_export_is_pruned_and_in_test_mode(tmp_path):
    model = trained()
    before = model.Proto().SerializeToString()
    brew.export(model, tmp_path, inputs=["data"], outputs=["logits"])
    assert model.Proto().SerializeToString() == before
    test = brew.ModelHelper(init_params=False)
    x = brew.spatial_bn(test, brew.conv(test, "data", "conv", 1, 2, 3), "bn", 2, is_test=True)
    brew.fc(test, brew.relu(test, x, x), "logits", 32, 3)
    run(test.net)
    want = workspace.FetchBlob("logits")
    workspace.ResetWorkspace()
    for predictor in (
        brew.load(tmp_path),
        brew.load(tmp_path / "init_net.pb", tmp_path / "predict_net.pb"),
    ):
        assert (predictor.inputs, predictor.outputs) == (["data"], ["logits"])
        assert_matches(predictor(data=BATCH["data"])["logits"], want)
        assert_matches(predictor.run([BATCH["data"][:1]])[0], want[:1])
    assert not workspace.Blobs()
    filled = {op.output[0] for op in proto.read_net(tmp_path / "init_net.pb").op}
    assert filled == set(model.GetAllParams())


def test_export_of_an_lstm_from_an_inner_blob(tmp_path):
    model = brew.ModelHelper()
    x = model.net.Scale(model.net.Cast("raw", "x", to=core.DataType.FLOAT), "x", scale=0.5)
    y, *_ = rnn_cell.LSTM(model, x, None, None, 2, [3, 4], scope="lstm")
    model.AddGradientOperators([y])
    workspace.RunNetOnce(model.param_init_net)
    run(model.net, {"raw": np.arange(12).reshape(3, 2, 2)})
    brew.export(model, tmp_path, inputs=x, outputs=y)
    assert_matches(brew.load(tmp_path)({x: workspace.FetchBlob(x)})[y], workspace.FetchBlob(y))


def test_export_keeps_every_type(tmp_path):
    model, values = brew.ModelHelper(), {dtype: extremes(dtype) for dtype in DTYPES}
    values |= {"strings": np.array([b"\xff", b""], object), "empty": np.zeros((0, 3), np.float32)}
    feed(values)
    model.computed_params.extend(values)
    brew.export(model, tmp_path, [], [model.net.Copy(name, f"{name}_out") for name in values])
    for got, want in zip(brew.load(tmp_path)().values(), values.values(), strict=True):
        assert_matches(got, want, rtol=0, atol=0)


def test_export_names_a_missing_input(tmp_path):
    with pytest.raises(brew.BlobError, match=r"also depend on \['label'\]"):
        brew.export(trained(), tmp_path, ["data"], ["loss"])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("reset", [True, False])
def test_training_resumes_bit_for_bit(reset, tmp_path):
    model = trained()
    brew.save_checkpoint(model, tmp_path / "run.ckpt")
    want = losses(model)
    if reset:
        workspace.ResetWorkspace()
    brew.seed(99)
    loaded = brew.load_checkpoint(tmp_path / "run.ckpt")
    workspace.CreateNet(loaded.net)
    assert losses(loaded) == want
    for role in ("params", "weights", "biases", "computed_params", "param_to_grad"):
        assert getattr(loaded, role) == getattr(model, role)
    assert (loaded.Proto(), loaded.InitProto()) == (model.Proto(), model.InitProto())


def test_damaged_checkpoint_changes_nothing(tmp_path):
    path = tmp_path / "run.ckpt"
    brew.save_checkpoint(trained(), path)
    whole = path.read_bytes()
    at = whole.index(workspace.FetchBlob("logits_w").tobytes())
    workspace.ResetWorkspace()
    for data in (b"", whole[: len(whole) // 2], whole[:at] + b"oops" + whole[at + 4 :]):
        path.write_bytes(data)
        with pytest.raises(brew.FileFormatError, match=r"run\.ckpt is damaged"):
            brew.load_checkpoint(path)
        assert not workspace.Blobs()


def test_failed_save_keeps_the_old_checkpoint(tmp_path, monkeypatch):
    model, path = trained(), tmp_path / "run.ckpt"
    brew.save_checkpoint(model, path)
    old = path.read_bytes()

    def full_disk(*_, **__):
        raise OSError("No space left on device")

    monkeypatch.setattr(np.lib.format, "write_array", full_disk)
    with pytest.raises(OSError, match="No space"):
        brew.save_checkpoint(model, path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [old]


@pytest.mark.parametrize(("version", "message"), [(999, "999.*Upgrade"), (1, r"1, .* reads 2\.$")])
def test_checkpoint_of_another_version(tmp_path, version, message):
    manifest = {"format": "brewnet checkpoint", "version": version}
    with zipfile.ZipFile(tmp_path / "run.ckpt", "w") as file:
        file.writestr("manifest.json", json.dumps(manifest))
    with pytest.raises(brew.FileFormatError, match=f"version {message}"):
        brew.load_checkpoint(tmp_path / "run.ckpt")


def test_oldest_exported_pair_still_opens():
    expected = json.loads((FORMATS / "1" / "expected.json").read_text())
    logits = brew.load(FORMATS / "1")(data=BATCH["data"])["logits"]
    assert_matches(logits, np.float32(expected["logits"]))
