"""What a predictor runs of a net, which workspace it uses, and its copies."""

import copy
import multiprocessing
import os
import pickle
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from operator import methodcaller
from pathlib import Path

import numpy as np
import pytest

import brew
from brew import core, optimizer, proto, workspace
from brew.proto.caffe2_pb2 import NetDef
from brew.runtime.serving import turns
from caffe2.python.onnx import frontend
from caffe2.python.predictor import mobile_exporter, predictor_exporter
from tests.support.common import assert_matches, feed, randn, run

op = core.CreateOperator
X, W, B = randn(3, 2), randn(4, 2), randn(4)
Y = X @ W.T + B
FC = op("FC", ["x", "w", "b"], "y")
ONE = np.ones(1, np.float32)
BATCH = {"data": randn(4, 1, 6, 6), "label": np.int32([0, 1, 2, 1])}


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def fills(*others, **arrays):
    net = NetDef(op=others)
    for name, array in arrays.items():
        mobile_exporter.add_tensor(net, name, array)
    return net


def loaded(init, predict, **options):
    proto.write_net(init, "init_net.pb")
    proto.write_net(predict, "predict_net.pb")
    return brew.load(".", **options)


@pytest.fixture(params=[loaded, workspace.Predictor])
def opened(request):
    return request.param


def test_inner_input_is_the_value_after_what_edits_it_in_place(opened):
    net = NetDef(op=[FC, op("Negative", "y", "y"), op("Scale", "y", "z", scale=2.0)])
    init = fills(w=W, b=B)
    body, head = opened(init, net, outputs="y"), opened(init, net, inputs="y")
    assert (head.inputs, head.outputs) == (["y"], ["z"])
    assert_matches(head.run(body.run([X]))[0], -2 * Y)
    with pytest.raises(brew.BlobError, match=r"computes that blob.*inputs="):
        opened(init, net)(x=X, y=Y)
    with pytest.raises(brew.BlobError, match=r"no blob 'yy' to be an input"):
        opened(init, net, inputs="yy")


@pytest.mark.parametrize(
    ("operators", "want"),
    [
        ([op("Split", "x", ["a", "c"], axis=1), op("Add", ["a", "c"], "z")], 1 + X[:, 1:]),
        (
            [
                op("Negative", "x", "a"),
                op("Sqr", "a", "skip"),
                op("Relu", "a", "a"),
                op("Add", ["skip", "a"], "z"),
            ],
            1 + X**2,
        ),
        ([op("Relu", "x", "a"), op("Sqr", "a", "z"), op("Copy", "x", "a")], np.ones_like(X)),
    ],
    ids=["two outputs", "earlier value", "name used again"],
)
def test_inner_input_is_never_overwritten(operators, want):
    model = brew.ModelHelper()
    model.net.extend_ops(operators)
    brew.export(model, "cut", ["x", "a"], "z")
    cut_here = workspace.Predictor(b"", model.net, inputs=["x", "a"], outputs="z")
    for predictor in (cut_here, brew.load("cut")):
        assert_matches(predictor(x=X, a=np.ones_like(want))["z"], want)


@pytest.mark.parametrize("shape", [[1, 1], [3, 2]])
def test_placeholder_does_not_stand_in_for_an_input_before_the_cut(shape, opened):
    net = NetDef(op=[op("Relu", "x", "a"), op("Add", ["x", "a"], "z")])
    predictor = opened(fills(op("ConstantFill", [], "x", shape=shape)), net, inputs="a")
    with pytest.raises(brew.BlobError, match=r"needs \['x'\]"):
        predictor(a=X)


def test_what_lies_beyond_the_outputs_is_not_needed(opened):
    where = {"db": "absent", "db_type": "minidb"}
    init = fills(op("CreateDB", [], "reader", **where), w=W, b=B)
    init.op.add(type="MysteryFill", output=["table"])
    net = NetDef(
        op=[
            op("TensorProtosDBInput", "reader", ["x", "label"]),
            FC,
            op("SoftmaxWithLoss", ["y", "label"], ["prob", "loss"], scale=0.5),
            op("FC", ["y", "lost_w", "lost_b"], "other"),
            op("Save", "w", [], **where),
        ]
    )
    net.op.add(type="Mystery", input=["y", "table"], output=["boxes"])
    got = opened(init, net, inputs="x", outputs="prob")(x=X)["prob"]
    assert_matches(got, np.exp(Y) / np.exp(Y).sum(1, keepdims=True))
    assert not Path("absent").exists()


def test_checks_stay_in_a_net_that_is_not_cut_by_hand(opened):
    operators = [FC, op("Accuracy", ["y", "label"], "accuracy"), op("EnforceFinite", "y", [])]
    predictor = opened(fills(w=W, b=B), NetDef(op=operators, external_output=["y"]))
    assert_matches(predictor.run([X])[0], Y)
    with pytest.raises(brew.OperatorError, match="EnforceFinite"):
        predictor.run([X * np.nan])


def training_model(build, **options):
    model = brew.ModelHelper(name="trains")
    x = brew.spatial_bn(model, brew.conv(model, "data", "conv", 1, 2, 3), "bn", 2, is_test=False)
    x = brew.dropout(model, brew.relu(model, x, x), x, is_test=False)
    logits = brew.fc(model, x, "logits", 32, 3)
    model.AddGradientOperators([model.net.SoftmaxWithLoss([logits, "label"], ["prob", "loss"])[1]])
    build(model, 0.1, **options)
    workspace.RunNetOnce(model.param_init_net)
    run(model.net, BATCH)
    return model


@pytest.mark.parametrize(
    ("build", "options"),
    [
        (optimizer.build_sgd, {}),
        (optimizer.build_sgd, {"momentum": 0.9}),
        (optimizer.build_adam, {}),
    ],
)
def test_training_net_is_served_in_test_mode_and_never_updates(build, options):
    model = training_model(build, **options)
    brew.export(model, "exported", list(BATCH), ["prob", "loss"])
    want = brew.load("exported")(BATCH)
    before = {str(name): workspace.FetchBlob(name) for name in model.GetAllParams()}
    meta = predictor_exporter.PredictorExportMeta(model.net, model.params, ["data"], ["prob"])
    predictor_exporter.save_to_db("minidb", "model", meta)
    for predictor in (
        workspace.Predictor(b"", model.net),
        loaded(*mobile_exporter.Export(workspace, model.net, list(before))),
        brew.load("model", outputs=["prob", "loss"]),
    ):
        assert (predictor.inputs[:1], predictor.outputs) == (["data"], ["prob", "loss"])
        for _ in range(2):
            for name, got in predictor(BATCH).items():
                assert_matches(got, want[name])
    for name, value in before.items():
        assert_matches(workspace.FetchBlob(name), value, rtol=0, atol=0)
    assert_matches(brew.load("model").run([BATCH["data"][:1]])[0], want["prob"][:1])
    assert_matches(brew.load("model", outputs="logits_w")()["logits_w"], before["logits_w"])
    # The file holds the last batch's labels.
    with pytest.raises(brew.BlobError, match=r"needs \['label'\]"):
        brew.load("model", outputs="loss")(data=BATCH["data"])


def test_gradient_may_be_an_output_but_an_update_may_not():
    model = brew.ModelHelper()
    model.AddGradientOperators([brew.fc(model, "x", "y", 2, 4).SumElements([], "loss")])
    optimizer.build_sgd(model, 0.1, momentum=0.9)
    workspace.RunNetOnce(model.param_init_net)
    feed({"y_w": W})
    predictor = workspace.Predictor(b"", model.net, outputs="x_grad")
    for _ in range(2):
        assert_matches(predictor.run([X])[0], np.ones((3, 4), np.float32) @ W)
    with pytest.raises(brew.BrewError, match="MomentumSGDUpdate, which updates the model"):
        workspace.Predictor(b"", model.net, outputs="y_w_grad")


def counting():
    init = fills(op("CreateCounter", [], "counter"), total=0 * ONE, step=ONE, w=W, b=B)
    operators = [
        op("Add", ["x0", "total"], "sum"),
        op("RetrieveCount", "counter", "count"),
        op("Add", ["sum", "step"], "total"),
        op("Scale", "step", "step", scale=2.0),
        op("CountUp", "counter", "unread"),
    ]
    return init, NetDef(op=operators)


def test_state_is_carried_from_beyond_the_outputs(opened):
    predictor = opened(*counting(), outputs=["sum", "count"])
    got = [[each.item() for each in predictor.run([ONE])] for _ in range(3)]
    assert got == [[1, 0], [3, 1], [6, 2]]


def test_weights_are_no_state(opened):
    net = NetDef(op=[FC, op("Scale", "w", "w", scale=0.5)])
    predictor = opened(fills(w=W, b=B), net, outputs="y")
    for _ in range(2):
        assert_matches(predictor.run([X])[0], Y)


def test_predictor_is_a_child_of_the_current_workspace():
    feed({"x": X, "w": W, "y": ONE, "calls": ONE})
    later = [op("Relu", "y", "z"), op("Scale", "calls", "calls", scale=2.0)]
    net = NetDef(op=[FC, *later], external_input=["x", "w", "b"], external_output=["z"])
    predictor = workspace.Predictor(fills(b=B), net)
    assert_matches(predictor.run([])[0], np.maximum(Y, 0))
    assert_matches(workspace.FetchBlob("y"), Y)
    assert workspace.FetchBlob("calls") == 2
    assert workspace.Blobs() == ["calls", "w", "x", "y"]
    feed({"w": -W, "z": ONE})
    assert_matches(predictor.run([2 * X])[0], np.maximum(B - 2 * X @ W.T, 0))
    assert_matches(workspace.FetchBlob("x"), 2 * X)
    assert workspace.FetchBlob("z") == 1


def test_input_that_is_fed_to_the_workspace_later():
    init = fills(x=np.zeros((1, 1), np.float32), w=W, b=B)
    own = workspace.Predictor(init, NetDef(op=[FC]))
    own.run([-X])
    feed({"x": X})
    assert_matches(own.run([])[0], Y)
    sharing = workspace.Predictor(init, NetDef(op=[FC]))
    with pytest.raises(brew.BlobError, match=r"needs \['x'\]"):
        sharing()
    feed({"x": X})
    assert_matches(sharing.run([])[0], Y)


def test_load_and_blobs_leave_the_workspace_alone():
    feed({"x": ONE, "w": ONE, "y": ONE})
    predictor = loaded(fills(w=W, b=B), NetDef(op=[FC]))
    assert_matches(predictor(x=X)["y"], Y)
    with pytest.raises(brew.BlobError, match=r"needs \['x'\]"):
        predictor()
    workspace.Predictor(b"", NetDef(op=[FC]), blobs={"w": W, "b": B})
    assert [each.tolist() for each in workspace.FetchBlobs("xwy")] == [[1]] * 3


def test_predictors_that_share_blobs_in_several_threads():
    feed({"x": X, "y": Y})

    def work(scale):
        predictor = workspace.Predictor(fills(w=W, b=B), NetDef(op=[FC]))
        results = [predictor.run([scale * X])[0] for _ in range(100)]
        return np.allclose(results, scale * X @ W.T + B, atol=1e-5)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(4)))


def as_file(init, net, **options):
    meta = predictor_exporter.PredictorExportMeta(net, [], ["x"], ["y"], extra_init_net=init)
    predictor_exporter.save_to_db("minidb", "model", meta)
    return predictor_exporter.prepare_prediction_net("model", "minidb", **options)


def as_onnx(init, net, **options):
    return frontend.caffe2_net_to_onnx_model(net, init, {"x": (1, X.shape)}, **options)


def as_initializers(init, net, **options):
    return frontend.caffe2_init_net_to_initializer(init, **options)


@pytest.mark.parametrize("way", [workspace.Predictor, as_file, as_onnx, as_initializers])
def test_caffe2s_ways_to_open_a_model_write_nothing_unless_trusted(way):
    Path("notes").write_text("mine")
    init, net = fills(w=W, b=B), NetDef(op=[FC])
    for risk in (op("Python", "w", "w", token="other"), op("Print", "w", [], to_file=1)):
        with pytest.raises(brew.BrewError, match=rf"(?s){risk.type}\(w\).*trusted=True"):
            way(NetDef(op=[*init.op, risk]), net)
    init.op.append(op("Save", "w", [], db="notes", db_type="minidb"))
    with pytest.raises(brew.BrewError, match=r"(?s)Save\(w\).*trusted=True"):
        way(init, net)
    assert Path("notes").read_text() == "mine" and not Path("w.log").exists()
    way(init, net, trusted=True)
    assert_matches(brew.read_weights("notes")["w"], W)


def test_script_may_load_weights_and_call_its_own_functions():
    feed({"w": W, "b": B})
    workspace.RunOperatorOnce(op("Save", ["w", "b"], [], db="weights", db_type="minidb"))
    workspace.ResetWorkspace()
    init, net = (
        NetDef(op=[op("Load", [], ["w", "b"], db="weights", db_type="minidb")]),
        core.Net("n"),
    )
    net.extend_ops([FC]).Python(lambda given, made: made[0].feed(-given[0].data))("y", "z")
    assert_matches(workspace.Predictor(init, net.Proto().SerializeToString()).run([X])[0], -Y)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda p: pickle.loads(pickle.dumps(p))])
def test_copy_goes_on_from_the_same_state_by_itself(duplicate, opened):
    feed({"total": ONE})
    predictor = opened(*counting(), outputs=["sum", "count"])
    predictor.run([ONE])
    for each in (duplicate(predictor), predictor):
        assert (each.inputs, each.outputs) == (["x0"], ["sum", "count"])
        assert [[x.item() for x in each.run([ONE])] for _ in range(2)] == [[3, 1], [6, 2]]


def test_what_one_call_passes_in_reaches_no_other():
    predictor = loaded(fills(w=W, b=B), NetDef(op=[FC]))
    assert_matches(predictor(x=X, b=0 * B)["y"], Y - B)
    assert_matches(copy.deepcopy(predictor)(x=X)["y"], Y)
    assert_matches(predictor(x=X)["y"], Y)


def test_pickle_holds_no_request():
    predictor = loaded(fills(w=W, b=B), NetDef(op=[FC]))
    predictor.run([X])
    data = pickle.dumps(predictor)
    assert W.tobytes() in data and X.tobytes() not in data


def test_spawned_worker_gets_the_storage_and_the_trust():
    net = NetDef(op=[FC, op("Save", "y", [], db="seen", db_type="minidb")], external_output=["y"])
    predictor = loaded(fills(w=W, b=B), net, storage="float16", trusted=True, device="cpu")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        (got,) = pool.submit(methodcaller("run", [X]), predictor).result()
    assert Path("seen").exists()
    assert_matches(got, Y.astype(np.float16), rtol=1e-2, atol=1e-2)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("call_ends", [True, False])
def test_fork_while_another_thread_is_in_a_call(call_ends, monkeypatch):
    inside, go_on, parent = threading.Event(), threading.Event(), os.getpid()

    def pause(given, made):
        if os.getpid() == parent:
            inside.set()
            go_on.wait(0.2 if call_ends else 60)

    def work():
        assert predictor.run([X])[0].item() == 1 + call_ends

    monkeypatch.setattr(turns, "_PATIENCE_SECONDS", 60 if call_ends else 0)
    net = core.Net("pauses")
    net.Python(pause)("x", "x")
    net.Iter("calls", "calls")
    predictor = workspace.Predictor(fills(calls=np.int64([0])), net, outputs=["calls", "x"])
    (thread := threading.Thread(target=predictor.run, args=[[X]])).start()
    inside.wait()
    (child := multiprocessing.get_context("fork").Process(target=work)).start()
    child.join(30)
    child.kill()
    go_on.set()
    thread.join()
    assert child.exitcode == 0
