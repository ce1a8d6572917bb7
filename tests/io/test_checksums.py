"""Exported weights that were damaged or changed, and exports that lost their end."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import brew
from brew import proto, workspace
from brew.cli import main
from brew.io import pair
from brew.proto.caffe2_pb2 import NetDef
from caffe2.python.predictor import mobile_exporter, predictor_exporter
from tests.support.common import ROOT, assert_matches, feed, randn

SAMPLES = ROOT / "tests" / "formats" / "checksums"
X, W, B = randn(3, 2), randn(4, 2), randn(4)
Y = X @ W.T + B
REFUSED = r"(?s)'y_w'.* does not match its checksum.*remove_checksums"


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def model():
    model = brew.ModelHelper("layer")
    brew.softmax(model, brew.fc(model, "x", "y", 2, 4), "prob")
    feed({"y_w": W, "y_b": B})
    return model


def flip_a_bit(path, value=W[1, 1]):
    data = bytearray(Path(path).read_bytes())
    data[data.index(value.tobytes())] ^= 1
    Path(path).write_bytes(data)


def by_export(model):
    brew.export(model, "saved", "x", "y")


def by_mobile_exporter(model):
    nets = mobile_exporter.Export(workspace, model.net, model.params)
    for name, net in zip(("init", "predict"), nets, strict=True):
        proto.write_net(net, f"saved/{name}_net.pb")


def by_single_device(model):
    brew.save_weights(model, "weights")
    brew.export_single_device("weights", model.net, "saved")


def by_command(model):
    brew.save_weights(model, "weights")
    proto.write_net(model.Proto(), "net")
    assert main(["convert", "weights", "net", "--to", "text.pbtxt"]) == 0
    assert main(["convert", "text_init.pbtxt", "text.pbtxt", "--to", "saved/"]) == 0


@pytest.mark.parametrize("write", [by_export, by_mobile_exporter, by_single_device, by_command])
def test_damaged_weight_is_refused_by_every_reader(write, model):
    write(model)
    assert_matches(brew.load("saved", outputs="y")(x=X)["y"], Y)
    flip_a_bit("saved/init_net.pb")
    init = proto.read_net("saved/init_net.pb")
    for read in (
        lambda: brew.load("saved"),
        lambda: brew.read_weights("saved/init_net.pb"),
        lambda: workspace.Predictor(init, model.net),
        lambda: workspace.RunNetOnce(init),
        lambda: workspace.CreateNet(init) and workspace.RunNet(init),
    ):
        with pytest.raises(brew.BrewError, match=REFUSED):
            read()
    proto.remove_checksums(init)
    workspace.RunNetOnce(init)
    assert np.count_nonzero(workspace.FetchBlob("y_w") != W) == 1


def test_damaged_database_of_a_large_export(model, monkeypatch):
    monkeypatch.setattr(pair, "LARGEST_MESSAGE", 0)
    by_export(model)
    flip_a_bit("saved/init_net.weights.minidb")
    with pytest.raises(brew.BrewError, match=REFUSED):
        brew.load("saved")
    proto.remove_checksums(init := proto.read_net("saved/init_net.pb"))
    proto.write_net(init, "saved/init_net.pb")
    assert_matches(brew.load("saved")(x=X)["y"], Y)


def test_damaged_predictor_file(model):
    meta = predictor_exporter.PredictorExportMeta(model.net, model.params, ["x"], ["y"])
    predictor_exporter.save_to_db("minidb", "model", meta)
    flip_a_bit("model")
    prepare = predictor_exporter.prepare_prediction_net
    for read in (brew.load, brew.read_weights, lambda path: prepare(path, "minidb")):
        with pytest.raises(brew.BrewError, match=REFUSED):
            read("model")


def test_other_edits_do_not_disturb_checksums(model):
    by_export(model)
    init = proto.read_net("saved/init_net.pb")
    init.op[0].output[0], init.op[0].device_option.random_seed = "renamed", 1
    init.op[0].arg[0].ints[:] = [4, 2, 1, 1]
    del init.op[1]
    workspace.RunNetOnce(init)
    assert_matches(workspace.FetchBlob("renamed"), W.reshape(4, 2, 1, 1))


ODD = [np.nan, -np.nan, np.inf, -0.0, 1e-45, 1 / 3]
ARRAYS = [
    *(np.array(ODD, dtype) for dtype in ("float16", "float32", "float64")),
    *(np.array([1, 0, 100], dtype) for dtype in ("bool", "uint8", "int16", "int32", "int64")),
    np.array([b"a\0", b"", b"\xff"], object),
]


@pytest.mark.parametrize("array", ARRAYS, ids=lambda array: array.dtype.name)
def test_checksum_of_each_type_survives_text_and_notices_a_change(array):
    mobile_exporter.add_tensor(init := NetDef(), "w", array)
    proto.write_net(init, "init.pbtxt")
    init = proto.read_net("init.pbtxt")
    workspace.RunNetOnce(init)
    assert_matches(workspace.FetchBlob("w"), array, rtol=0, atol=0)
    values = init.op[0].arg[1]
    (values.floats or values.ints or values.strings)[0] = b"a" if values.strings else 0
    with pytest.raises(brew.OperatorError, match="checksum"):
        workspace.RunNetOnce(init)
    proto.remove_checksums(init)
    workspace.RunNetOnce(init)
    assert workspace.FetchBlob("w")[0] in (0, b"a")


def test_export_that_lost_a_last_operator_without_weights(model):
    brew.export(model, "saved", "x", "prob")
    whole = proto.read_net("saved/predict_net.pb")
    proto.write_net(NetDef(name=whole.name, op=whole.op[:1]), "saved/predict_net.pb")
    with pytest.raises(brew.FileFormatError, match="may be cut short"):
        brew.load("saved")


@pytest.mark.parametrize(
    ("name", "weights"),
    [("pair", "init_net.pb"), ("large", "init_net.weights.minidb"), ("file", "model.minidb")],
)
def test_stored_samples_open_and_are_checked(name, weights):
    expected = json.loads((SAMPLES / "expected.json").read_text())
    shutil.copytree(SAMPLES / name, name)
    assert_matches(brew.load(name).run([np.float32(expected["x"])])[0], np.float32(expected["y"]))
    flip_a_bit(Path(name, weights), np.float32(expected["a_weight"]))
    with pytest.raises(brew.BrewError, match=REFUSED):
        brew.load(name)
