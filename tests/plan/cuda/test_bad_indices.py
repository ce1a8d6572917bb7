"""A label or an index out of range on a GPU updates nothing, and is never lost."""

from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
import torch

import brew
from brew import core, workspace
from brew.errors import OperatorError
from brew.ops.base.operator import instantiate
from brew.ops.devices import faults
from brew.ops.training.world import World
from brew.plan.devices import moved
from tests.long import gpu_check
from tests.support import gpu
from tests.support import gpu_models as models
from tests.support.common import randn, run

BAD = models.batch() | {"label": np.int32([0, 3, 1, 2])}


@pytest.mark.parametrize(
    "build, storage, update, good_steps",
    [
        (models.resnet_block, "float32", "adam", 4),
        (models.resnet_block, "float16", "momentum", 3),
        (models.dense, "float32", "rms_prop", 4),
        (models.dense, "bfloat16", "sgd", 1),
        (models.embedding_block, "float32", "adam", 2),
    ],
)
def test_no_step_updates_anything_until_the_report(build, storage, update, good_steps):
    with gpu.stand_in() as log:
        gpu_check.bad_label(build, storage, update, good_steps)
    assert log.captures == 1


def state_of(model):
    names = {name for op in model.param_init_net.Proto().op for name in op.output}
    return {name: workspace.FetchBlob(name) for name in names if "mutex" not in name}


def assert_is_spared(model, steps):
    with gpu.stand_in():
        workspace.RunNetOnce(model.param_init_net)
        before = state_of(model)
        with pytest.raises(OperatorError, match=r"held 3.*updated nothing"):
            steps()
            workspace.FetchBlob("loss")
    np.testing.assert_equal(state_of(model), before)


def test_statistics_of_a_stage_before_the_one_that_finds_the_label():
    model = brew.ModelHelper()
    x = brew.spatial_bn(model, "data", "bn", 3, is_test=False)
    model.net.CreateScope([], "cuts_the_plan")
    models.finish(model, x, 192, "momentum")
    assert_is_spared(model, lambda: run(gpu.on_gpu(model.net), BAD))


@pytest.mark.parametrize("run_updates", [run, workspace.RunNetOnce])
def test_updates_in_a_net_of_their_own(run_updates):
    def steps():
        run(gpu.on_gpu(model.net), BAD)
        run_updates(gpu.on_gpu(updates))

    model, updates = brew.ModelHelper(), core.Net("updates")
    logits = brew.fc(model, "data", "logits", 192, 3)
    model.AddGradientOperators([model.SoftmaxWithLoss([logits, "label"], ["p", "loss"])[1]])
    one = model.param_init_net.ConstantFill([], "one", shape=[1], value=1.0)
    updates.WeightedSum(["logits_w", one, "logits_w_grad", one], "logits_w")
    updates.Sub(["logits_b", "logits_b_grad"], "logits_b")
    assert_is_spared(model, steps)


def test_an_update_that_comes_before_the_one_with_the_bad_index():
    model = brew.ModelHelper()
    one = model.param_init_net.ConstantFill([], "one", shape=[1], value=1.0)
    for name in ("dense", "table"):
        model.param_init_net.XavierFill([], name, shape=[3, 2])
    model.net.WeightedSum(["dense", one, "step", one], "dense")
    model.net.ScatterWeightedSum(["table", one, "rows", "step", one], "table")
    model.net.Copy(one, "loss")
    blobs = {"rows": np.int32([0, 3, 1]), "step": randn(3, 2)}
    assert_is_spared(model, lambda: run(gpu.on_gpu(model.net), blobs))


def test_large_state_that_plain_kernels_update():
    model = brew.ModelHelper()
    models.finish(model, brew.fc(model, "data", "wide", 192, 100), 100, "sgd")
    model.net.Clip("wide_w", "wide_w", min=0.0)
    assert_is_spared(model, lambda: run(gpu.on_gpu(model.net), BAD))


def test_weights_that_an_operator_on_the_host_updates():
    model = brew.ModelHelper()
    with core.DeviceScope(gpu.CUDA):
        logits = brew.fc(model, brew.spatial_bn(model, "data", "bn", 3, is_test=False), "y", 192, 3)
        model.AddGradientOperators([model.SoftmaxWithLoss([logits, "label"], ["p", "loss"])[1]])
    model.net.Sub(["y_b", "y_b_grad"], "y_b")
    assert_is_spared(model, lambda: run(model.net, BAD))


@pytest.mark.parametrize(
    "save",
    [
        brew.save_checkpoint,
        lambda model, path: brew.export(model, path, "data", "logits"),
        lambda model, path: workspace.RunOperatorOnce(
            core.CreateOperator(
                "Save", model.params, [], db=path, db_type="minidb", absolute_path=1
            )
        ),
    ],
)
def test_a_script_that_never_fetches_is_told_when_it_saves(save, tmp_path):
    model = models.dense()
    workspace.RunNetOnce(model.param_init_net)
    with gpu.stand_in(), pytest.raises(OperatorError, match="label held 3"):
        run(gpu.on_gpu(model.net), BAD)
        save(model, str(tmp_path / "saved"))
    assert not list(tmp_path.iterdir())


def test_a_report_that_another_thread_takes_still_reaches_the_one_that_ran():
    model = models.dense()
    workspace.RunNetOnce(model.param_init_net)
    with gpu.stand_in(), ThreadPoolExecutor(1) as pool:
        run(gpu.on_gpu(model.net), BAD)
        assert "label held 3" in str(pool.submit(workspace.FetchBlob, "loss").exception())
        with pytest.raises(OperatorError, match="label held 3"):
            workspace.FetchBlob("loss")
        workspace.FetchBlob("loss")


@pytest.mark.parametrize("others", [0, 1])
def test_all_processes_skip_together(others):
    def allreduce(tensors):
        tensors[0][-1] += others

    world = World(mock.Mock(size=lambda: 2, allreduce=allreduce))
    start = instantiate(core.CreateOperator("Allreduce", ["world", "grad"], "sent", bucket=1))
    wait = instantiate(core.CreateOperator("WaitAllreduce", ["sent", "grad"], "grad"))
    start.device = torch.device("cuda", 0)
    with gpu.stand_in():
        grad = torch.ones(3, device=start.device)
        assert wait.run(start.run(world, grad), grad)[0].tolist() == [1, 1, 1]
        assert start.run(World(), grad).faulty == others
        if others:
            with pytest.raises(OperatorError, match="Another process"):
                faults.raise_pending(grad.device)


def test_the_word_goes_with_data_from_one_gpu_to_another():
    first, second = torch.device("cuda", 0), torch.device("cuda", 1)
    with gpu.stand_in():
        faults.raise_later_if(torch.tensor(True, device=first), "bad")
        assert moved(torch.ones(1, device=first), second).device == second
        with pytest.raises(OperatorError, match="bad"):
            faults.raise_pending(second)
        faults.raise_pending(first)
