"""`brew.load` on other people's files, and Caffe2's two exporters."""

import collections
import gzip
import pickle
import shutil

import numpy as np
import pytest
import torch

import brew
from brew import core, optimizer, proto, rnn_cell, workspace
from brew.plan.devices import warn_no_cuda
from brew.proto.caffe2_pb2 import PROTO_CUDA, NetDef
from brew.proto.files import parse_net
from caffe2.python.predictor import mobile_exporter, predictor_exporter, predictor_py_utils
from caffe2.python.predictor_constants import predictor_constants
from tests.support.common import Case, assert_matches, feed, randn, run
from tests.support.files import BATCH, FILES, PREDICT, B, W, X, Y, fills, loaded, op, trained

MOBILE = Case(FILES / "mobile_export" / "expected.npz")


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def assert_gives(predictor, case=MOBILE):
    assert (predictor.inputs, predictor.outputs) == (["data"], list(case.group("out")))
    for name, got in predictor(case.group("in")).items():
        case.check(got, case.group("out")[name], name)


@pytest.mark.parametrize(
    "path", ["mobile_export", "onnx_export", "predictor_export", "predictor_export/model.minidb"]
)
def test_files_that_caffe2_wrote(path):
    assert_gives(brew.load(FILES / path), Case(FILES / path.split("/")[0] / "expected.npz"))


def test_folder_with_other_file_names(tmp_path):
    shutil.copy(FILES / "mobile_export" / "init_net.pb", "cnn_init_net.model")
    proto.write_net(proto.read_net(PREDICT), "deploy.prototxt")
    (tmp_path / "__init__.py").touch()
    assert_gives(brew.load("."))
    shutil.copy("cnn_init_net.model", "old_init_net.model")
    with pytest.raises(brew.FileFormatError, match="several files"):
        brew.load(".")


@pytest.mark.parametrize(
    "declared", [[], ["0", "w", "b", "0"], ["w", "b", "0"], ["unread", "w", "0", "b"]], ids=str
)
@pytest.mark.parametrize(
    "dummy",
    [
        [],
        [op("ConstantFill", [], "0", shape=[1])],
        [op("ConstantFill", [], "0", shape=[3, 2])],
        [op("GivenTensorFill", [], "0", shape=[1, 1], values=[0.0])],
        [op("GaussianFill", [], "0", shape=[1, 2])],
    ],
    ids=range(5),
)
def test_inputs_and_outputs_of_odd_nets(declared, dummy):
    layers = [op("FC", ["0", "w", "b"], "1"), op("Dropout", "1", ["1", "mask"], is_test=1)]
    predictor = loaded(fills(*dummy, w=W, b=B), NetDef(op=layers, external_input=declared))
    assert (predictor.inputs, predictor.outputs) == (["0"], ["1"])
    assert_matches(predictor.run([X])[0], Y)
    if "unread" in declared:
        assert_matches(predictor({"0": X, "unread": X})["1"], Y)


def test_two_inputs_with_placeholders():
    net = NetDef(op=[op("Add", ["a", "b"], "c"), op("Split", "c", ["d", "e"], axis=1)])
    predictor = workspace.Predictor(*mobile_exporter.Export(workspace, net, []))
    assert_matches(np.hstack(predictor.run([X, X])), 2 * X)
    with pytest.raises(brew.BlobError, match=r"needs \['b'\]"):
        predictor(a=X)
    assert workspace.Predictor(b"", net.SerializeToString()).outputs == ["d", "e"]


def test_swapped_pair():
    init = FILES / "mobile_export" / "init_net.pb"
    with pytest.raises(brew.FileFormatError, match=r"predict_net\.pb looks like a predict net"):
        brew.load(PREDICT, init)
    with pytest.raises(brew.FileFormatError, match="pass the init net first"):
        workspace.Predictor(PREDICT.read_bytes(), init.read_bytes())


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (PREDICT.read_bytes()[:300], "cut short"),
        (str(proto.read_net(PREDICT)).encode()[:300], "cut short"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "Git LFS pointer"),
        (b"\n\n<!DOCTYPE html>\n<html>", "HTML"),
        (b"\x08\x07\x12\x07pytorch\x1a\x031.9:\x00", "ONNX"),
        (gzip.compress(PREDICT.read_bytes()), "compressed"),
        (b'name: "LeNet"\nlayer {\n}\n', "for Caffe,"),
        (pickle.dumps({"w": W})[:-30], "cut short"),
        (pickle.dumps([W]), "no dictionary"),
    ],
    ids=range(9),
)
def test_wrong_file_is_named_for_what_it_is(data, message, tmp_path):
    (tmp_path / "model.pb").write_bytes(data)
    for others in ([], [PREDICT]):
        with pytest.raises(brew.FileFormatError, match=rf"model\.pb .*{message}"):
            brew.load("model.pb", *others)


def test_old_name_of_the_device_id_in_text():
    net = parse_net(
        b"""name: "cuda_gpu_id: \\" cuda_gpu_id"  # don't
        device_option { cuda_gpu_id: 2 } external_input: 'cuda_gpu_id'"""
    )
    assert net.device_option.device_id == 2
    assert (net.name, net.external_input) == ('cuda_gpu_id: " cuda_gpu_id', ["cuda_gpu_id"])


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without CUDA")
def test_cuda_nets_run_on_the_cpu_with_one_warning():
    with core.DeviceScope(core.DeviceOption(PROTO_CUDA, 1)):
        init = fills(op("ConstantFill", [], "b", shape=[4]), w=W)
        predict = NetDef(op=[op("FC", ["x", "w", "b"], "y"), op("Relu", "y", "y")])
    warn_no_cuda.cache_clear()
    want = np.maximum(X @ W.T, 0)
    assert_matches(workspace.Predictor(init, predict, device="cpu")(x=X)["y"], want)
    with pytest.warns(brew.BrewWarning, match="CUDA") as caught:
        assert_matches(loaded(init, predict)(x=X)["y"], want)
    assert len(caught) == 1


def test_untrusted_net_is_refused_before_anything_runs(tmp_path):
    save = op("Save", "w", [], db="written", db_type="minidb")
    init = fills(w=W, b=B)
    init.op.append(save)
    predict = NetDef(op=[op("FC", ["x", "w", "b"], "y")])
    holder = NetDef(op=[*predict.op, op("Relu", "y", "y")])
    nested = op("Load", "!!PREDICTOR_DBREADER", "z")
    holder.op[1].arg.add(name="inner").nets.add().op.append(nested)
    with pytest.raises(brew.BrewError, match=r"(?s)Save\(w\).*Load\(.*trusted=True"):
        loaded(init, holder)
    assert not (tmp_path / "written").exists()
    assert_matches(loaded(init, predict, trusted=True)(x=X)["y"], Y)
    assert (tmp_path / "written").exists()


def test_predictor_file_cannot_reach_other_files():
    path = str(FILES / "dataset" / "dataset.minidb")
    opens = NetDef(op=[op("CreateDB", [], "reader", db=path, db_type="minidb")])
    workspace.RunNetOnce(opens)
    net = NetDef(op=[op("TensorProtosDBInput", "reader", ["x", "y"])])
    for stored, init in ((["reader"], None), ([], opens)):
        meta = predictor_exporter.PredictorExportMeta(net, stored, [], ["y"], global_init_net=init)
        predictor_exporter.save_to_db("minidb", "model", meta)
        with pytest.raises(brew.BrewError, match="trusted=True"):
            brew.load("model")
        assert brew.load("model", trusted=True)()["y"] == 8


@pytest.mark.parametrize("protocol", range(6))
@pytest.mark.parametrize("scope", ["", "gpu_0/"])
def test_pickled_weights(protocol, scope, tmp_path):
    weights = {scope + name: np.asfortranarray(w) for name, w in MOBILE.group("blob").items()}
    weights |= {"gpu_1/pred_b": B, "lr": np.float32(0.1), "none": np.zeros(0, ">i4")}
    for content in (weights, {"blobs": collections.OrderedDict(weights), "cfg": "text"}):
        (tmp_path / "weights").write_bytes(pickle.dumps(content, protocol))
        assert_gives(brew.load("weights", PREDICT))
    assert_matches(brew.read_weights("weights")["lr"], np.array(0.1, np.float32))


def test_pickle_from_python_2(tmp_path):
    (tmp_path / "weights").write_bytes(
        b"(dp1\nS'blobs'\np2\n(dp3\nS'w'\ncnumpy.core.multiarray\n_reconstruct\np4\n(cnumpy\n"
        b"ndarray\np5\n(I0\ntS'b'\ntRp6\n(I1\n(I2\ntcnumpy\ndtype\np7\n(S'f4'\nI0\nI1\ntRp8\n(I3\n"
        b"S'<'\nNNNI-1\nI-1\nI0\ntbI00\nS'\\x00\\x00\\x80?\\x00\\x00\\x00\\xc0'\ntbss."
    )
    assert_matches(brew.read_weights("weights")["w"], np.float32([1, -2]))
    with pytest.raises(brew.BlobError, match=r"lacks 8 of the net's parameters: \['conv1_w'"):
        brew.load("weights", PREDICT)


def test_pickle_runs_nothing(tmp_path):
    class MakesFile:
        def __reduce__(self):
            return open, ("made", "w")

    (tmp_path / "weights").write_bytes(pickle.dumps({"w": W, "other": MakesFile()}))
    with pytest.raises(brew.FileFormatError, match=r"would run _?io\.open"):
        brew.load("weights", PREDICT)
    assert not (tmp_path / "made").exists()


def through_mobile_exporter(model, inputs, output):
    init, predict = mobile_exporter.Export(workspace, model.net, model.params)
    workspace.ResetWorkspace()
    workspace.RunNetOnce(init)
    return predict, loaded(init, predict)


def through_predictor_exporter(model, inputs, output):
    meta = predictor_exporter.PredictorExportMeta(model.net.Proto(), model.params, inputs, [output])
    predictor_exporter.save_to_db("minidb", "model", meta)
    workspace.ResetWorkspace()
    return predictor_exporter.prepare_prediction_net("model", "minidb"), brew.load("model")


def batch_norm():
    trained()
    model = brew.ModelHelper(init_params=False)
    x = brew.conv(model, "data", "conv", 1, 2, 3)
    return model, {"data": BATCH["data"]}, brew.spatial_bn(model, x, "bn", 2, is_test=True)


def lstm():
    model = brew.ModelHelper()
    y, *_ = rnn_cell.LSTM(model, "x", "lengths", ("h", "c"), 2, 3, scope="lstm")
    states = {"h": randn(1, 2, 3), "c": randn(1, 2, 3, seed=0)}
    return model, {"x": randn(2, 2, 2), "lengths": np.int32([2, 1]), **states}, y


def doubles():
    model = brew.ModelHelper()
    feed({"w": np.array([np.pi, 1e300])})
    model.params.append("w")
    return model, {"x": np.ones(2)}, model.net.Mul(["x", "w"], "y")


@pytest.mark.parametrize("export", [through_mobile_exporter, through_predictor_exporter])
@pytest.mark.parametrize("build", [batch_norm, lstm, doubles])
def test_exporters_round_trip(export, build):
    model, feeds, output = build()
    workspace.RunNetOnce(model.param_init_net)
    run(model.net, feeds)
    want = workspace.FetchBlob(output)
    net, predictor = export(model, list(feeds), output)
    run(net, feeds)
    assert_matches(workspace.FetchBlob(output), want, rtol=0, atol=0)
    assert sorted(predictor.inputs) == sorted(feeds)
    assert_matches(predictor(feeds)[output], want)


def test_predictor_file_step_by_step():
    meta = predictor_exporter.load_from_db(FILES / "predictor_export" / "model.minidb", "minidb")
    keys = predictor_constants
    for key in (keys.GLOBAL_INIT_NET_TYPE, keys.PREDICT_INIT_NET_TYPE):
        workspace.RunNetOnce(predictor_py_utils.GetNet(meta, key))
    case = Case(FILES / "predictor_export" / "expected.npz")
    run(predictor_py_utils.GetNet(meta, keys.PREDICT_NET_TYPE), case.group("in"))
    (output,) = predictor_py_utils.GetBlobs(meta, keys.OUTPUTS_BLOB_TYPE)
    case.check(workspace.FetchBlob(output), case.group("out")[output], output)


@pytest.mark.parametrize("uses_index", [False, True])
def test_export_of_max_pool_with_index(uses_index):
    model = brew.ModelHelper()
    outputs = model.net.MaxPoolWithIndex("data", ["y", "index"], kernel=2)[: 1 + uses_index]
    run(model.net, BATCH)
    brew.export(model, ".", "data", outputs)
    assert proto.read_net("predict_net.pb").op[0].type == "MaxPool" + "WithIndex" * uses_index
    for name, got in brew.load(".")(data=BATCH["data"]).items():
        assert_matches(got, workspace.FetchBlob(name))


@pytest.mark.parametrize("kind", ["minidb", "pickle", "checkpoint"])
def test_single_device_pair_from_multi_device_training(kind, tmp_path):
    model, losses = brew.ModelHelper(), []
    for scope in ("gpu_0", "gpu_1"):
        with core.NameScope(scope):
            x = brew.conv(model, "data", "conv", 1, 2, 3)
            x = brew.fc(model, brew.spatial_bn(model, x, "bn", 2, is_test=False), "fc", 32, 3)
            losses.append(model.net.SoftmaxWithLoss([x, "label"], ["prob", "loss"])[1])
        feed({f"{scope}/{name}": value for name, value in BATCH.items()})
    model.AddGradientOperators(losses)
    optimizer.build_sgd(model, 0.1)
    workspace.RunNetOnce(model.param_init_net)
    run(model.net)
    names = [str(name) for name in model.GetAllParams("")]
    if kind == "minidb":
        workspace.RunOperatorOnce(op("Save", names, [], db="weights", db_type=kind))
    elif kind == "pickle":
        blobs = {name.removeprefix("gpu_0/"): workspace.FetchBlob(name) for name in names}
        (tmp_path / "weights").write_bytes(pickle.dumps({"blobs": blobs}))
    else:
        brew.save_checkpoint(model, "weights")
    brew.export(model, "scoped", "gpu_0/data", "gpu_0/fc")
    want = brew.load("scoped").run([BATCH["data"]])[0]
    gradients = ["gpu_0/fc_w_grad", "gpu_1/fc_w_grad"]
    model.Proto().op.add(type="NCCLAllreduce", input=gradients, output=gradients)
    model.Proto().device_option.device_type = PROTO_CUDA
    workspace.ResetWorkspace()

    brew.export_single_device("weights", model.net, "single", outputs="fc")
    assert not any(b"gpu_" in file.read_bytes() for file in (tmp_path / "single").iterdir())
    assert_matches(brew.load("single")(data=BATCH["data"])["fc"], want)


def test_a_detector_as_detectron_names_and_fills_it(tmp_path):
    empty = [op("GivenTensorFill", [], name, shape=[0], values=[]) for name in ("data", "im_info")]
    predict = NetDef(op=[op("Relu", "data", "x"), op("Add", ["x", "im_info"], "y")])
    (tmp_path / "model_init.pb").write_bytes(NetDef(op=empty).SerializeToString())
    (tmp_path / "model.pb").write_bytes(predict.SerializeToString())
    assert brew.load(tmp_path).inputs == ["data", "im_info"]
