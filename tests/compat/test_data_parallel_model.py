"""`data_parallel_model` in one process. `scripts/data_parallel.py` compares it with Caffe2."""

import numpy as np
import pytest
import torch

import brew
from brew import core, optimizer, workspace
from brew.proto import caffe2_pb2
from brew.proto.arguments import listed_strings
from caffe2.python import data_parallel_model as dpm
from tests.support.common import randn
from tests.support.training import assert_close, old_style


@pytest.mark.filterwarnings("ignore:CUDA was asked for")
@pytest.mark.parametrize(
    "options", [{}, {"cpu_device": False}, {"cpu_device": False, "use_nccl": True}], ids=str
)
def test_devices_match_one_on_the_joined_batch(options, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    want = old_style(1)
    workspace.ResetWorkspace()
    brew.seed(0)
    assert_close(old_style(4, **options), want)


def squares(model, loss_scale):
    return [model.net.SumSqrElements(brew.fc(model, "data", "y", 2, 2), "loss")]


def parallelized(parallelize=dpm.Parallelize_CPU, forward=squares, **options):
    model = brew.ModelHelper("model")
    update = {"optimizer_builder_fun": lambda model: optimizer.build_sgd(model, 0.1)}
    parallelize(model, lambda model: None, forward, **{"devices": [0, 1]} | update | options)
    return model


def test_each_copy_lies_on_its_gpu():
    model = parallelized(dpm.Parallelize_GPU, use_nccl=True)
    operators = [*model.Proto().op, *model.InitProto().op]
    assert [op.type for op in operators].count("NCCLAllreduce") == 2
    for op in operators:
        if op.output[0].startswith("gpu_"):
            assert op.device_option == core.DeviceOption(caffe2_pb2.CUDA, int(op.output[0][4]))
    assert [name[-7:] for name in dpm.GetLearningRateBlobNames(model)] == ["lr_gpu0", "lr_gpu1"]


def test_ideep_copies_lie_in_scopes_of_their_own():
    model = parallelized(dpm.Parallelize_iDeep, devices=[0, 2])
    assert model.GetDevices() == [0, 2]
    assert {str(param).split("/")[0] for param in model.GetParams()} == {"ideep_0", "ideep_2"}


def test_optimizing_gradient_memory_leaves_the_operators_as_they_are():
    model = parallelized()
    before = str(model.Proto().op)
    dpm.OptimizeGradientMemory(model, {"data": [1, 2]}, ["y_grad"], recycle_activations=True)
    assert str(model.Proto().op) == before
    unfetched = listed_strings(model.Proto(), "unfetched_blobs")
    assert "cpu_1/loss_autogen_grad" in unfetched
    assert not [name for name in unfetched if name.endswith(("/y_grad", "/y_w_grad"))]


def test_a_shared_model_has_one_set_of_parameters_to_save(tmp_path):
    model = parallelized(shared_model=True)
    assert dpm.GetCheckpointParams(model) == {"cpu_0/y_w", "cpu_0/y_b", "optimizer_iteration"}
    batch = {"cpu_0/data": randn(1, 2), "cpu_1/data": randn(3, 2)}
    brew.fit(model, [batch], metrics="cpu_1/loss", checkpoint=tmp_path / "run", progress=False)
    assert not workspace.HasBlob("cpu_1/y_w")


def test_blob_sync_and_the_builders_that_are_called_in_between():
    calls = []
    model = parallelized(
        pre_grad_net_transformer_fun=lambda model: calls.append(model.gradient_ops_added),
        net_transformer_fun=lambda model, *rest: calls.append((model.gradient_ops_added, *rest)),
        post_sync_builder_fun=lambda model: calls.append(brew.scope.CurrentNameScope()),
    )
    assert calls == [False, (True, 2, "cpu", caffe2_pb2.CPU), "cpu_0/", "cpu_1/"]
    dpm.AddBlobSync(model, ["loss"])
    dpm.RunInitNet(model)
    workspace.FeedBlob("cpu_0/data", randn(1, 2))
    workspace.FeedBlob("cpu_1/data", randn(3, 2))
    dpm.RunNet(model, 1)
    np.testing.assert_array_equal(*workspace.FetchBlobs(["cpu_0/loss", "cpu_1/loss"]))


def test_a_net_is_converted_for_a_device():
    net, device = core.Net("plain"), core.DeviceOption(caffe2_pb2.CUDA, 3)
    net.Relu("a", "b")
    [op] = dpm.ConvertNetForDevice(net, device).Proto().op
    assert (op.input, op.output, op.device_option) == (["gpu_3/a"], ["gpu_3/b"], device)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: parallelized(param_update_builder_fun=print), "but not both"),
        (lambda: parallelized(devices=[0, 0]), "different numbers"),
        (lambda: brew.ModelHelper("plain").GetDevices(), "has not been spread"),
        (lambda: parallelized(forward=lambda model, scale: None), "returned no losses"),
        (lambda: dpm.FinalizeAfterCheckpoint(parallelized()), "load the checkpoint first"),
        (lambda: dpm.GetCheckpointParams(brew.ModelHelper()), "not been through Parallelize"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(brew.BrewError, match=message):
        mistake()
