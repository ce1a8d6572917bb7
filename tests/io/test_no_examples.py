"""Checkpoints and exports hold a model, and none of the examples that it has seen."""

import numpy as np
import pytest

import brew
from brew import optimizer, workspace
from caffe2.python.predictor import mobile_exporter, predictor_exporter
from tests.support.common import assert_matches, feed, randn, run
from tests.support.training import INPUTS, classifier, examples


@pytest.mark.parametrize("size", [1, 8])
def test_fits_checkpoint_holds_no_batch(size, tmp_path):
    brew.fit(classifier(), [examples(size)], inputs=INPUTS, checkpoint=tmp_path / "run", progress=0)
    assert not brew.read_weights(tmp_path / "run").keys() & INPUTS


def regression():
    model = brew.ModelHelper("m")
    y = model.net.Mul([brew.fc(model, "data", "raw", 4, 2), "gain"], "y", broadcast=1)
    model.net.AveragedLoss(model.net.SquaredL2Distance([y, "wanted"]), "loss")
    return model


BATCH = {"data": randn(8, 4), "wanted": randn(8, 2)}


@pytest.mark.parametrize("stop", [1, 2])
def test_a_setting_that_only_some_batches_have_is_kept(stop, tmp_path):
    model = regression()
    model.AddGradientOperators(["loss"])
    optimizer.build_sgd(model, 0.1)
    for steps in (stop, 3):
        workspace.ResetWorkspace()
        batches = [BATCH | {"gain": np.float32([0.5])}, BATCH, BATCH]
        brew.fit(model, batches, steps=steps, checkpoint=tmp_path / "run", progress=False)
    assert workspace.FetchBlob("gain") == 0.5
    assert not brew.read_weights(tmp_path / "run").keys() & BATCH


@pytest.mark.parametrize("output", ["y", "loss"])
def test_a_predictor_file_takes_targets_as_inputs(output, tmp_path):
    model, path = regression(), tmp_path / "model"
    workspace.RunNetOnce(model.param_init_net)
    run(model.net, BATCH | {"gain": np.float32([2, 3])})
    want = workspace.FetchBlob(output)
    meta = predictor_exporter.PredictorExportMeta(model.net, model.params, ["data"], [output])
    predictor_exporter.save_to_db("minidb", path, meta)
    assert brew.read_weights(path).keys() == {"raw_w", "raw_b", "gain"}
    given = [BATCH["data"]] if output == "y" else list(BATCH.values())
    assert_matches(brew.load(path).run(given)[0], want)
    with pytest.raises(brew.BrewError, match="wanted"):
        brew.load(path, outputs="loss")(data=BATCH["data"])


def test_labels_are_not_exported_and_the_whole_net_still_runs(tmp_path):
    model, (data, label) = brew.ModelHelper("m"), examples(8)
    model.param_init_net.ConstantFill([], "label", shape=[8], dtype=brew.core.DataType.INT32)
    model.net.SoftmaxWithLoss([brew.fc(model, "data", "y", 4, 3), "label"], ["p", "loss"])
    workspace.RunNetOnce(model.param_init_net)
    feed({"data": data, "label": label})
    init, _ = mobile_exporter.Export(workspace, model.net, model.params)
    meta = predictor_exporter.PredictorExportMeta(model.net, model.params, ["data"], ["p"])
    predictor_exporter.save_to_db("minidb", tmp_path / "model", meta)
    workspace.ResetWorkspace()
    workspace.RunNetOnce(init)
    assert not workspace.FetchBlob("label").any()
    run(predictor_exporter.prepare_prediction_net(tmp_path / "model", "minidb"), {"data": data})
    assert not workspace.FetchBlob("label").any()
    assert_matches(brew.load(tmp_path / "model")(data=data)["p"], workspace.FetchBlob("p"))
