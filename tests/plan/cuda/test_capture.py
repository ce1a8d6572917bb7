"""What outlasts a run on a GPU, and the state that torch is in during one."""

import numpy as np
import pytest
import torch

import brew
from brew import core, workspace
from brew.errors import BrewWarning, OperatorError
from brew.ops.math.trigonometry import Atan
from brew.ops.nn.linear import BatchMatMul
from brew.runtime.current import current_workspace
from tests.support import gpu
from tests.support import gpu_models as models
from tests.support.common import feed, randn, run


def test_a_blob_that_gives_only_its_shape_may_change_on_the_host():
    net = core.Net("net")
    net.Add(["x", net.ConstantFill("like", value=1.0)], "y")
    with gpu.stand_in() as log:
        workspace.CreateNet(net := gpu.on_gpu(net))
        for step in range(7):
            feed({"x": randn(3), "like": randn(3, seed=step)})
            workspace.RunNet(net)
    assert (log.captures, log.replays) == (1, 5)


@pytest.mark.parametrize("build", [models.alexnet_block, models.resnet_block])
def test_a_step_that_was_captured_in_inference_mode_replays_outside_it(build):
    model = build("float16")
    batches = [models.batch(step) for step in range(5)]
    wanted = models.train(model, model.net, batches, interpret=True)["loss 4"]
    workspace.ResetWorkspace()
    brew.seed(1)
    with torch.inference_mode():
        workspace.RunNetOnce(model.param_init_net)
    with gpu.stand_in() as log:
        workspace.CreateNet(net := gpu.on_gpu(model.net))
        for step, blobs in enumerate(batches):
            with torch.inference_mode(step < 3):
                feed(blobs)
                workspace.RunNet(net)
        np.testing.assert_allclose(workspace.FetchBlob("loss"), wanted, rtol=4e-3)
        feed({"label": np.int32([0, 1, 2, 9])})
        workspace.RunNet(net)
        with pytest.raises(OperatorError, match="held 9"):
            workspace.FetchBlob("loss")
    assert log.captures == 1


def test_filters_that_arrive_channels_last_get_their_working_copy_later():
    def rearrange(step):
        if step == 0:
            blobs = current_workspace().blobs
            blobs["conv_w"] = blobs["conv_w"].contiguous(memory_format=torch.channels_last)

    model, batches = models.alexnet_block(), [models.batch(step) for step in range(2)]
    wanted = models.train(model, model.net, batches, interpret=True)
    with gpu.stand_in():
        got = models.train(model, gpu.on_gpu(model.net), batches, rearrange)
    models.assert_close(got, wanted, "float32")


def plain_kernel_that_calls(monkeypatch, function):
    def run(_, x):
        # The trace ends at the arctangent.
        y = x.atan()
        return function(x) or y

    monkeypatch.setattr(Atan, "run", run)
    (net := core.Net("net")).Atan("x", "y")
    return net


def test_half_products_add_up_in_float32_and_gradients_stay_in_the_thread(monkeypatch):
    def settings():
        products = torch.backends.cuda.matmul
        return (
            products.allow_fp16_reduced_precision_reduction,
            products.allow_bf16_reduced_precision_reduction,
            torch.autograd.is_multithreading_enabled(),
        )

    seen = []
    net = plain_kernel_that_calls(monkeypatch, lambda x: seen.append(settings()))
    gpu.run_until_replayed(net, {"x": randn(2)})
    assert (seen, settings()) == ([(False,) * 3] * 3, (True,) * 3)


def test_a_wait_is_stopped_before_it_spoils_a_capture(monkeypatch):
    def wait_in_the_third_run(x):
        runs.append(x)
        if len(runs) == 3:
            x.sum().item()

    runs = []
    with pytest.warns(BrewWarning, match="(?s)could not be captured.*waits for the device"):
        log, _ = gpu.run_until_replayed(
            plain_kernel_that_calls(monkeypatch, wait_in_the_third_run), {"x": randn(2)}
        )
    assert (log.waits, log.replays) == ([], 0)


@pytest.mark.parametrize(
    "add",
    [
        lambda net: net.Mul(["x", net.OneHot(["rows", "three"])], "y", broadcast=1, axis=0),
        lambda net: net.BatchPermutation(["x", "rows"], "y"),
        lambda net: net.SpatialSoftmaxWithLoss(["x", "rows"], ["p", "y"]),
        lambda net: net.TopK(net.Flatten("x"), ["y", "places"], k=2),
    ],
)
def test_indices_are_checked_on_the_device(add):
    add(net := core.Net("net"))
    net.AddGradientOperators(["y"])
    feed({"three": np.int64(3)})
    with gpu.stand_in() as log:
        run(gpu.on_gpu(net), {"x": randn(2, 3, 1, 1), "rows": np.int32([1, 0])})
    assert "_confine" in log.kernels


def test_an_automatic_gradient_in_inference_mode(monkeypatch):
    monkeypatch.setattr(BatchMatMul, "gradient", lambda _, backward: backward.emit_automatic())
    (net := core.Net("net")).BatchMatMul(["a", "b"], "y")
    net.AddGradientOperators(["y"])
    blobs = {"a": randn(1, 1, 3), "b": randn(1, 3, 1, seed=1)}
    with torch.inference_mode(), gpu.stand_in():
        for each in (net, gpu.on_gpu(net)):
            run(each, blobs)
            np.testing.assert_allclose(workspace.FetchBlob("a_grad").ravel(), blobs["b"].ravel())
