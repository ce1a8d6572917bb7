"""Files as the Caffe2 of other years, and its trainers, left them."""

from pathlib import Path

import numpy as np
import pytest

import brew
from brew import core, optimizer, proto, rnn_cell, workspace
from brew.proto.caffe2_pb2 import NetDef
from brew.proto.nets import copy_of_net
from caffe2.python import data_parallel_model
from caffe2.python.predictor import mobile_exporter, predictor_exporter
from tests.support.common import assert_matches, feed, randn, run

SEQUENCES = {"x": randn(3, 2, 5), "n": np.int32([3, 2]), "h": randn(1, 2, 4), "c": randn(1, 2, 4)}


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def with_text_steps(net):
    old = copy_of_net(net)
    for argument in (each for op in old.op for each in op.arg if each.HasField("n")):
        argument.s = f"{argument.n}device_option {{ cuda_gpu_id: 0 }}".encode()
        argument.ClearField("n")
    return old


def test_step_nets_that_are_stored_as_text(interpret):
    model = brew.ModelHelper()
    y = str(rnn_cell.LSTM(model, "x", "n", ("h", "c"), 5, 4, scope="rnn")[0])
    model.AddGradientOperators([model.net.SumElements(y, "loss")])
    workspace.RunNetOnce(model.param_init_net)
    run(model.net, SEQUENCES)
    want = {name: workspace.FetchBlob(name) for name in (y, "x_grad")}
    old = with_text_steps(model.Proto())
    feed({name: 0 * value for name, value in want.items()})
    run(old, interpret=interpret)
    for name, value in want.items():
        assert_matches(workspace.FetchBlob(name), value)
    assert_matches(workspace.Predictor(b"", old, outputs=y)(SEQUENCES)[y], want[y])
    assert old == with_text_steps(model.Proto())
    proto.write_net(mobile_exporter.Export(workspace, old, model.params)[0], "init_net.pb")
    proto.write_net(old, "predict_net.pb")
    assert_matches(brew.load(".", outputs=y)(SEQUENCES)[y], want[y])


def holding(text):
    return NetDef(op=[core.CreateOperator("RecurrentNetwork", "x", "y", step_net=text)])


def test_text_hides_nothing_from_the_checks(monkeypatch):
    save = NetDef(op=[core.CreateOperator("Save", "x", [], db="written", db_type="minidb")])
    monkeypatch.setattr(brew.limits, "nesting", 2)
    proto.write_net(NetDef(name="empty"), "init_net.pb")
    for text, message in (
        (str(save), r"(?s)Save\(x\).*trusted=True"),
        (str(holding(str(holding(str(save))))), "more than 2 deep"),
        ("op {", "step_net .*is no net"),
    ):
        proto.write_net(holding(text), "predict_net.pb")
        with pytest.raises(brew.BrewError, match=message):
            brew.load(".")
        with pytest.raises(brew.BrewError, match=message):
            workspace.Predictor(b"", holding(text))


def test_predictor_file_of_a_trainer_on_two_devices():
    def forward(model, scale):
        x = brew.conv(model, "data", "conv", 1, 2, 3)
        x = brew.fc(model, brew.spatial_bn(model, x, "bn", 2, is_test=False), "logits", 8, 3)
        return [model.SoftmaxWithLoss([x, "label"], ["softmax", "loss"], scale=scale)[1]]

    model, image = brew.ModelHelper(), randn(1, 1, 4, 4)
    data_parallel_model.Parallelize_CPU(
        model,
        lambda model: None,
        forward,
        optimizer_builder_fun=lambda model: optimizer.build_sgd(model, 0.1),
        devices=[0, 1],
    )
    batch = {"data": randn(4, 1, 4, 4), "label": np.int32([0, 1, 2, 0])}
    feed({f"cpu_{device}/{name}": batch[name] for name in batch for device in (0, 1)})
    workspace.RunNetOnce(model.param_init_net)
    workspace.RunNetOnce(model.net)
    saved = data_parallel_model.GetCheckpointParams(model)
    meta = predictor_exporter.PredictorExportMeta(model.net, saved, "cpu_0/data", "cpu_0/softmax")
    predictor_exporter.save_to_db("minidb", "epoch.mdl", meta)
    brew.export(model, "scoped", "cpu_0/data", "cpu_0/logits")
    (logits,) = brew.load("scoped").run([image])
    want = np.exp(logits) / np.exp(logits).sum()

    assert_matches(brew.load("epoch.mdl").run([image])[0], want)
    brew.export_single_device("epoch.mdl", "epoch.mdl", "single")
    assert_matches(brew.load("single")(data=image)["softmax"], want)
    # The file holds a batch too, which must not become a weight.
    for net in ("epoch.mdl", model.net):
        brew.export_single_device("epoch.mdl", net, "single", outputs="loss")
        assert brew.load("single").inputs == ["data", "label"]
        assert b"data" not in Path("single/init_net.pb").read_bytes()
