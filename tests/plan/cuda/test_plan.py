"""A GPU's path through the executor, on the stand-in."""

import contextlib

import numpy as np
import pytest
import torch

import brew
from brew import core, optimizer, workspace
from brew.errors import BrewWarning, OperatorError
from brew.plan.precision import exact_float32
from brew.proto import caffe2_pb2
from brew.runtime.current import current_workspace
from tests.long import gpu_check
from tests.support import gpu
from tests.support import gpu_models as models
from tests.support.common import ROOT, feed, randn, run
from tests.support.gpu.graphs import Graph


def test_reference_cases():
    with gpu.stand_in():
        gpu_check.reference_cases(runs=1)
        gpu_check.fused_conv_cases()


def assert_trains_like_the_interpreter(model, batches, between=lambda step: None, keep=("loss",)):
    wanted = models.train(model, model.net, batches, between, interpret=True)
    with gpu.stand_in() as log:
        got = models.train(model, gpu.on_gpu(model.net), batches, between, keep=keep)
    models.assert_close(got, wanted, model.storage)
    return log


@pytest.mark.parametrize(
    ("build", "storage", "order", "keep"),
    [
        (models.alexnet_block, "float32", "NCHW", None),
        (models.alexnet_block, "float16", "NHWC", ["loss"]),
        (models.resnet_block, "float32", "NHWC", ["loss"]),
        (models.resnet_block, "float16", "NCHW", ["loss"]),
        (models.lstm_block, "float16", "NCHW", ["loss"]),
    ],
)
def test_captured_steps_train_like_the_interpreter(build, storage, order, keep):
    batches = [models.batch(step, order) for step in range(4)]
    log = assert_trains_like_the_interpreter(build(storage, order=order), batches, keep=keep)
    assert (log.captures, log.replays) == (1, 2)


@pytest.mark.parametrize("update", models.OPTIMIZERS)
def test_each_optimizer_skips_a_replayed_step_that_overflows(update):
    batches = [models.batch(step) for step in range(5)]
    batches[3]["data"] *= 1e6
    build = (
        models.dense if update == "rms_prop" else models.embedding_block
    )  # It has no sparse form.
    log = assert_trains_like_the_interpreter(build("float16", update), batches)
    assert log.replays == 3
    assert workspace.FetchBlob("loss_scale") == 512
    assert workspace.FetchBlob("optimizer_iteration") == 4


def test_a_parameter_that_is_fed_between_replays_counts():
    def between(step):
        if step == 3:
            feed({"logits_w": randn(3, 192) / 10, "wd_0_0": np.float32([0.5])})

    batches = [models.batch(step) for step in range(7)]
    log = assert_trains_like_the_interpreter(models.dense("float16"), batches, between)
    assert log.captures == 2


def test_a_captured_test_net_follows_a_captured_training_net():
    model, tester = models.dense("float16"), brew.ModelHelper(init_params=False, storage="float16")
    brew.fc(tester, "data", "logits", dim_in=192, dim_out=3)
    workspace.RunNetOnce(model.param_init_net)
    with gpu.stand_in() as log:
        nets = [gpu.on_gpu(each.net) for each in (model, tester)]
        for net in nets:
            workspace.CreateNet(net)
        for step in range(7):
            feed(models.batch(step))
            for net in nets:
                workspace.RunNet(net)
            data, w, b, got = workspace.FetchBlobs(["data", "logits_w", "logits_b", "logits"])
            np.testing.assert_allclose(got, data.reshape(4, -1) @ w.T + b, rtol=2e-3, atol=4e-3)
    assert log.captures == 2


def test_weights_that_another_graph_computes_are_cast_afresh():
    maker, user = core.Net("maker"), core.Net("user")
    maker.Tanh("raw", "w")
    user.FC(["x", "w", "b"], "y")
    x = randn(2, 3).astype(np.float16)
    feed({"x": x, "b": np.zeros(4, np.float32)})
    with gpu.stand_in() as log:
        nets = [gpu.on_gpu(maker), gpu.on_gpu(user)]
        for net in nets:
            workspace.CreateNet(net)
        for step in range(8):
            feed({"raw": (raw := randn(4, 3, seed=step))})
            workspace.RunNet(nets[0])
            if step >= 3:
                workspace.RunNet(nets[1])
                np.testing.assert_allclose(workspace.FetchBlob("y"), x @ np.tanh(raw).T, atol=3e-3)
    assert log.captures == 2


@pytest.mark.parametrize(("storage", "order"), [("float32", "NCHW"), ("float16", "NHWC")])
def test_a_batch_norm_in_test_mode_is_folded(storage, order):
    def feed_statistics(step):
        feed({name: np.abs(randn(3, seed=step + at)) + 0.5 for at, name in enumerate(vectors)})

    model = models.inference_block(storage, order)
    vectors = [str(name) for name in model.GetAllParams() if name != "conv_w"]
    batches = [models.batch(step, order) for step in range(5)]
    assert_trains_like_the_interpreter(model, batches, feed_statistics)
    with gpu.stand_in():
        run(net := gpu.on_gpu(model.net), keep=["loss"], blobs=batches[0])
        kinds = [type(node.operator).__name__ for node in gpu.nodes_of(gpu.plans_of(net)[0])]
    assert kinds == ["FoldAffine", "ChannelAffine", "FoldAffine", "ScaledConv"]


def test_a_constant_is_folded():
    net = core.Net("net")
    net.Add(["x", net.Exp(net.ConstantFill("x", "ones", value=1.0))], "y")
    with gpu.stand_in():
        run(net := gpu.on_gpu(net), {"x": randn(3)}, keep=["y"])
        np.testing.assert_allclose(workspace.FetchBlob("y"), randn(3) + np.e, rtol=1e-6)
        kinds = [type(node.operator).__name__ for node in gpu.nodes_of(gpu.plans_of(net)[0])]
    assert kinds == ["Constant", "Region"]


def test_the_update_does_all_of_its_work_in_one_kernel():
    def launched(kernel, grid, arguments, constants):
        given = dict(zip(kernel.arg_names, arguments, strict=False))
        if kernel.fn.__name__ == "_update" and given["param"].shape == (4, 3, 3, 3):
            updates.append(given)

    model, updates = models.alexnet_block("float16"), []
    workspace.RunNetOnce(model.param_init_net)
    _, (plan,) = gpu.run_until_replayed(
        model.net, models.batch(), keep=["loss"], computes=False, launched=launched
    )
    types = {node.definition.type for node in gpu.nodes_of(plan)}
    assert types.isdisjoint({"Unscale", "WeightedSum", "Relu", "ReluGradient"})
    # The filters' one launch in each run before the replays.
    assert len(updates) == 3
    fused = ("overflow", "loss_scale", "grad_weight", "decay")
    assert all(updates[-1][name] is not None for name in fused)
    assert updates[-1]["grads"].dtype == torch.float16


@pytest.mark.parametrize("storage", models.TOLERANCE)
@pytest.mark.parametrize("build", models.ALL)
def test_a_step_never_waits_for_the_device(build, storage):
    model = build(storage, "adam")
    workspace.RunNetOnce(model.param_init_net)
    log, (plan,) = gpu.run_until_replayed(model.net, models.batch(), computes=False)
    assert (log.waits, plan.capture.obstacle, log.replays) == ([], None, 2)
    # Only what was fed has crossed over.
    assert len(log.uploads) == 3 * len(models.batch())
    # Without computing, this is where the stand-in keeps a GPU's tensors.
    assert current_workspace().read("optimizer_iteration").is_meta


def test_a_net_that_mixes_devices_is_cut_where_they_change():
    net = core.Net("mixed")
    net.Relu("x", "a")
    with core.DeviceScope(gpu.CUDA):
        net.Tanh(net.CopyCPUToGPU("a", "b"), "c")
        net.CopyGPUToCPU(net.Add(["c", "x"], "d"), "e")
    net.Mul(["e", "c"], "f")
    grads = net.AddGradientOperators(["f"])
    x = randn(2, 3)
    with gpu.stand_in():
        run(net, {"x": x})
        assert [name for name in "bcdef" if current_workspace().read(name).is_cuda] == list("bcd")
    c = np.tanh(x.clip(0))
    np.testing.assert_allclose(workspace.FetchBlob("f"), (c + x) * c, rtol=1e-5)
    slope = (2 * c + x) * (1 - c * c) * (x > 0) + c
    np.testing.assert_allclose(workspace.FetchBlob(grads["x"]), slope, rtol=1e-5)


def test_a_model_built_in_a_device_scope_is_one_graph():
    with core.DeviceScope(gpu.CUDA):
        model = models.alexnet_block("float16", "sgd")
    with gpu.stand_in():
        workspace.RunNetOnce(model.param_init_net)
        run(model.net, models.batch())
    assert len(current_workspace().created_net(model.net)._stages) == 1


def test_a_loaded_model_runs_on_the_device(tmp_path):
    model = models.resnet_block()
    workspace.RunNetOnce(model.param_init_net)
    brew.export(model, tmp_path, inputs=["data"], outputs=["logits"])
    with gpu.stand_in() as log:
        plain, half = brew.load(tmp_path), brew.load(tmp_path, device="cuda", storage="float16")
        for step in range(4):
            data = models.batch(step)["data"]
            np.testing.assert_allclose(half.run([data])[0], plain.run([data])[0], atol=3e-3)
    assert log.replays == 2


@pytest.mark.parametrize(
    ("add", "obstacle"),
    [
        (lambda net: net.Add(["x", net.GaussianFill("x")], "y"), "draws its random numbers"),
        (lambda net: net.Add(["x", net.Const([1.0, 2.0])], "y"), None),
        (lambda net: net.ResizeNearest(net.ExpandDims("x", dims=[0, 1]), width_scale=1.5), None),
        (lambda net: net.Bucketize("x", "y", boundaries=[0.5]), "between the host and the device"),
        (lambda net: net.Reshape(net.Concat(["x", "x"], 2)[0], ["y", "old"], shape=[-1]), None),
    ],
)
def test_a_net_that_needs_the_host_runs_uncaptured(add, obstacle):
    add(net := core.Net("net"))
    log, (plan,) = gpu.run_until_replayed(net, {"x": randn(3, 2)})
    assert log.replays == (0 if obstacle else 2)
    assert obstacle is None or obstacle in plan.capture.obstacle


def test_a_failed_capture_warns_and_loses_no_step(monkeypatch):
    def refuse(graph):
        leave(graph)
        raise RuntimeError("operation not permitted when stream is capturing")

    leave = Graph.end_capture
    monkeypatch.setattr(Graph, "end_capture", refuse)
    batches = [models.batch(step) for step in range(4)]
    with pytest.warns(BrewWarning, match="could not be captured.*not permitted"):
        log = assert_trains_like_the_interpreter(models.alexnet_block(), batches)
    assert (log.captures, log.replays) == (1, 0)


def test_capture_can_be_turned_off(monkeypatch):
    monkeypatch.setenv("BREW_CUDA_GRAPHS", "0")
    (net := core.Net("net")).Relu("x", "y")
    assert not gpu.run_until_replayed(net, {"x": randn(3)})[0].captures


@pytest.mark.parametrize("bad", [3, -1])
def test_a_bad_label_is_reported_by_the_next_fetch(bad):
    model = models.dense()
    workspace.RunNetOnce(model.param_init_net)
    with gpu.stand_in():
        run(gpu.on_gpu(model.net), models.batch() | {"label": np.int32([0, bad, 1, 2])})
        message = rf"(?s)label held {bad}, but expected values from 0 to 2.*gpu_models.py"
        with pytest.raises(OperatorError, match=message):
            workspace.FetchBlob("loss")
        assert workspace.FetchBlob("label")[1] == bad


def test_no_two_blobs_share_memory():
    net = core.Net("net")
    net.Copy("w", "before")
    net.Reshape(net.WeightedSum(["w", "one", "x", "one"], "w"), ["flat", "old"], shape=[-1])
    net.Copy("flat", "again")
    w, x = randn(2, 3, seed=1), randn(2, 3, seed=2)
    with gpu.stand_in():
        feed({"w": w, "x": x, "one": np.float32([1])})
        workspace.CreateNet(net := gpu.on_gpu(net))
        workspace.RunNet(net, 5)
    blobs = current_workspace().blobs
    assert len({blob.data_ptr() for blob in blobs.values()}) == len(blobs)
    np.testing.assert_allclose(workspace.FetchBlob("before"), w + 4 * x, atol=1e-5)
    np.testing.assert_allclose(workspace.FetchBlob("again"), (w + 5 * x).ravel(), atol=1e-5)


def test_caffe2s_explicit_float16():
    model = brew.ModelHelper()
    half = {"WeightInitializer": brew.initializers.PseudoFP16Initializer}
    half["BiasInitializer"] = half["WeightInitializer"]
    x = brew.conv(model, model.FloatToHalf("data", "half"), "conv", 3, 2, kernel=3, **half)
    # These weights are float32.
    x = model.HalfToFloat(brew.fc(model, x, "fc", dim_in=72, dim_out=3), "logits")
    model.AddGradientOperators([model.SoftmaxWithLoss([x, "label"], ["prob", "loss"])[1]])
    optimizer.build_multi_precision_sgd(model, 0.05, momentum=0.9)
    batches = [models.batch(step) for step in range(4)]
    wanted = models.train(model, model.net, batches, interpret=True)
    with gpu.stand_in():
        got = models.train(model, gpu.on_gpu(model.net), batches)
    assert got["conv_w"].dtype == np.float16
    for name, want in wanted.items():
        np.testing.assert_allclose(got[name], want, atol=2e-3, err_msg=name)


def test_cudnn_is_kept_from_tf32_and_then_let_be(monkeypatch):
    seen, before = [], torch.backends.cudnn.conv.fp32_precision
    relu = brew.ops.math.activations.Relu
    monkeypatch.setattr(
        relu, "run", lambda _, x: seen.append(torch.backends.cudnn.conv.fp32_precision) or x + 0
    )
    (net := core.Net("net")).Relu("x", "y", device_option=core.DeviceOption(caffe2_pb2.CUDA))
    with gpu.stand_in():
        run(net, {"x": randn(2)})
        workspace.RunNetOnce(net)
    assert (seen, torch.backends.cudnn.conv.fp32_precision) == (["ieee"] * 2, before)


def test_tf32_stays_off_until_the_last_of_overlapping_steps_ends():
    convolutions = torch.backends.cudnn.conv
    before, first = convolutions.fp32_precision, contextlib.ExitStack()
    first.enter_context(exact_float32)
    with exact_float32:
        first.close()
        assert convolutions.fp32_precision == "ieee"
    assert convolutions.fp32_precision == before != "ieee"


def test_the_benchmark_and_the_memory_that_half_storage_saves(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    from gpu_workloads import LRN, POOL, TRAINING

    with gpu.stand_in(computes=False) as log:
        for workload in (POOL, LRN, TRAINING["Character model"], TRAINING["AlexNet"]):
            workspace.ResetWorkspace()
            step = workload.with_brew(torch.device("cuda"))
            step()
            log.clear()
            step()
            step()
            assert (log.waits, log.uploads) == ([], [])
        assert log.replays == 4
        sizes = []
        for storage in ("float32", "float16"):
            model = TRAINING["AlexNet"].model(storage)
            run(net := gpu.on_gpu(model.net), keep=["loss"])
            sizes.append(gpu.plans_of(net)[0].activation_bytes(map(str, model.params)))
    assert 0.5 <= sizes[1] / sizes[0] <= 0.55
