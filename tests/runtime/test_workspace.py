"""What feeding, running and fetching promise."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

import brew
from brew import core, workspace
from brew.ops.base.provenance import Origins
from brew.plan.devices import warn_no_cuda
from brew.proto import caffe2_pb2
from brew.runtime.executor import Executor
from tests.support.common import assert_matches, cases, randn, run


def two_layers():
    model = brew.ModelHelper()
    brew.fc(model, brew.relu(model, brew.fc(model, "x", "h", 4, 5), "h"), "y", 5, 2)
    workspace.RunNetOnce(model.param_init_net)
    return model.net


def test_arrays_are_copied_in_and_out():
    net, x = two_layers(), randn(3, 4)
    run(net, {"x": x})
    first = workspace.FetchBlob("y")
    snapshot = first.copy()
    x += 1
    workspace.RunNet(net)
    assert_matches(workspace.FetchBlob("y"), snapshot, rtol=0, atol=0)
    workspace.FeedBlob("x", x)
    workspace.RunNet(net)
    assert_matches(first, snapshot, rtol=0, atol=0)
    assert not np.array_equal(workspace.FetchBlob("y"), snapshot)


def test_a_copy_outlives_the_next_run_of_its_source():
    net, saver = two_layers(), core.Net("saver")
    saver.Copy("y", "saved")
    run(net, {"x": randn(3, 4)})
    run(saver)
    first = workspace.FetchBlob("y")
    workspace.FeedBlob("x", randn(3, 4, seed=1))
    workspace.RunNet(net)
    assert_matches(workspace.FetchBlob("saved"), first)


def test_dropped_blob_is_never_stale():
    net = two_layers()
    run(net, {"x": randn(3, 4)})
    run(net, keep=["y"])
    assert workspace.FetchBlob("y").shape == (3, 2)
    with pytest.raises(brew.BlobError, match=r"'h' was not kept.*keep="):
        workspace.FetchBlob("h")


def test_input_shapes_may_change():
    net = two_layers()
    workspace.CreateNet(net)
    x = randn(9, 4)
    for rows in [9, 1, 2, 0, 3, 4, 5, 9]:
        workspace.FeedBlob("x", x[:rows])
        workspace.RunNet(net)
        w, v = workspace.FetchBlobs(["h_w", "y_w"])
        assert_matches(workspace.FetchBlob("y"), np.maximum(x[:rows] @ w.T, 0) @ v.T)


def test_shape_that_depends_on_data():
    net = core.Net("reshape")
    net.Relu(net.Reshape(["x", "shape"], ["y", "old"])[0], "z")
    workspace.CreateNet(net)
    workspace.FeedBlob("x", randn(12))
    for shape in [(3, 4), (2, 6), (3, 4)]:
        workspace.FeedBlob("shape", np.array(shape))
        workspace.RunNet(net)
        assert workspace.FetchBlob("z").shape == shape


@pytest.mark.parametrize(
    "value",
    [
        b"bytes",
        np.array([b"a", b"bc"], object),
        np.float16(2),
        np.arange(6)[::-2],
        np.ones(2, ">f4"),
    ],
)
def test_what_is_fed_comes_back(value):
    workspace.FeedBlob("x", value)
    np.testing.assert_array_equal(workspace.FetchBlob("x"), value)


def test_random_seed_of_a_net_repeats_its_fills():
    net = core.Net("seeded")
    net.Proto().device_option.random_seed = 7
    net.GaussianFill([], "a", shape=[5])
    net.GaussianFill([], "b", shape=[5])
    draws = [workspace.RunNetOnce(net) and workspace.FetchBlobs(["a", "b"]) for _ in range(2)]
    np.testing.assert_array_equal(*draws)
    assert not np.array_equal(*draws[0])


@pytest.mark.parametrize(
    ("fill", "arguments", "mean", "std"),
    [
        ("XavierFill", {}, 0, (1 / 450) ** 0.5),
        ("MSRAFill", {}, 0, (2 / 1800) ** 0.5),
        ("GaussianFill", {"mean": 1.0, "std": 2.0}, 1, 2),
        ("UniformFill", {"min": 1.0, "max": 4.0}, 2.5, 0.75**0.5),
    ],
)
def test_random_fills(fill, arguments, mean, std):
    workspace.RunOperatorOnce(
        core.CreateOperator(fill, [], "w", shape=[200, 50, 3, 3], **arguments)
    )
    w = workspace.FetchBlob("w")
    assert (w.mean(), w.std()) == pytest.approx((mean, std), abs=0.02 * std)


def test_cuda_net_without_cuda_warns_and_runs(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    warn_no_cuda.cache_clear()
    with (
        pytest.warns(brew.BrewWarning, match="runs on the CPU") as warnings,
        core.DeviceScope(core.DeviceOption(caffe2_pb2.PROTO_CUDA)),
    ):
        run(two_layers(), {"x": randn(3, 4)})
    assert [warning.filename for warning in warnings] == [__file__]
    assert workspace.FetchBlob("y").shape == (3, 2)


class OneDevice(TorchDispatchMode):
    """Refuses what CUDA refuses, and torch's `meta` device lets through: mixed operands.

    Each `meta` tensor is given values too, for the kernels whose work depends on them.
    """

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = [leaf for leaf in tree_leaves([args, kwargs]) if isinstance(leaf, torch.Tensor)]
        devices = {tensor.device for tensor in tensors if tensor.ndim}
        assert len(devices) < 2 or function is torch.ops.aten.copy_.default, function
        target = kwargs.get("device")
        remote = target.type == "meta" if target else any(tensor.is_meta for tensor in tensors)
        kwargs = kwargs | {"device": torch.device("cpu")} if target else kwargs
        args, kwargs = tree_map_only(torch.Tensor, self.values_of, (args, kwargs))
        result = function(*args, **kwargs)
        return tree_map_only(torch.Tensor, self.stand_in, result) if remote else result

    @staticmethod
    def values_of(tensor):
        # What torch makes on `meta` straight from Python data has lost them.
        lost = torch.zeros_like(tensor, device="cpu") if tensor.is_meta else tensor
        return getattr(tensor, "held", lost)

    @staticmethod
    def stand_in(values):
        tensor = torch.empty_strided(
            values.shape, values.stride(), dtype=values.dtype, device="meta"
        )
        tensor.held = values
        return tensor


@pytest.mark.parametrize("case", cases("ops/*", "graphs/*"), ids=repr)
def test_plain_kernels_stay_on_their_device(case):
    net, seeds = (
        core.Net(case.net()),
        {f"{name}_grad": grad for name, grad in case.group("gout").items()},
    )
    if seeds:
        net.AddGradientOperators({name: f"{name}_grad" for name in case.group("gout")})
    blobs = {name: torch.from_numpy(array) for name, array in (case.group("in") | seeds).items()}
    with OneDevice():
        Executor(net.Proto(), Origins(), {}, planned=False, device=torch.device("meta")).run(blobs)
    for name, want in case.group("out").items():
        assert blobs[name].shape == want.shape
        assert blobs[name].is_meta or want.dtype.kind == "i"


def test_named_workspaces_are_apart():
    workspace.blobs["x"] = np.float32(1)
    with workspace.WorkspaceGuard("other"):
        assert (workspace.CurrentWorkspace(), "x" in workspace.blobs) == ("other", False)
        workspace.ResetWorkspace()
    assert workspace.C.Workspace.current.blobs["x"].fetch() == 1
    with pytest.raises(brew.BrewError, match="Did you mean 'other'"):
        workspace.SwitchWorkspace("othre")


def test_immediate_mode_runs_operators_as_they_are_made():
    workspace.StartImmediate(i_know=True)
    try:
        workspace.FeedImmediate("x", np.float32([-1, 2]))
        core.CreateOperator("Relu", "x", "y")
        core.Net("eager").Add(["x", "y"], "z")
        assert workspace.FetchImmediate("z").tolist() == [-1, 4]
    finally:
        workspace.StopImmediate()
    core.CreateOperator("Relu", "unfed", "y")
    assert workspace.Blobs() == workspace.ImmediateBlobs() == []


def test_shapes_are_inferred_without_running():
    model = brew.ModelHelper()
    model.SoftmaxWithLoss([brew.fc(model, "x", "y", 4, 3), "label"], ["prob", "loss"])
    model.Relu("unknown", "left_out")
    model.AddGradientOperators(["loss"])
    nets = [model.param_init_net, model.net]
    shapes, types = workspace.InferShapesAndTypes(nets, {"x": [2, 4], "label": [2]})
    assert (shapes["loss"], shapes["y_w_grad"], "left_out" in shapes) == ([], [3, 4], False)
    assert (types["label"], types["prob"]) == (core.DataType.INT32, core.DataType.FLOAT)
    with pytest.warns(brew.BrewWarning, match="4 features"):
        assert "y" not in workspace.InferShapesAndTypes(nets, {"x": [2, 5]})[0]
    assert not workspace.Blobs()


@pytest.mark.parametrize("value", [b"text", np.arange(4, dtype=np.int16).reshape(2, 2)])
def test_serialized_blob_comes_back(value):
    workspace.FeedBlob("x", value)
    workspace.DeserializeBlob("y", workspace.SerializeBlob("x"))
    np.testing.assert_array_equal(workspace.FetchBlob("y"), value, strict=True)


def test_loader_threads_feed_while_a_net_runs():
    def load(thread):
        for step in range(50):
            workspace.FeedBlob(name := f"{thread}/{step}", np.float32([step]))
            workspace.RunOperatorOnce(core.CreateOperator("Add", [name, name], name + "/twice"))

    net = two_layers()
    run(net, {"x": randn(3, 4)})
    want = workspace.FetchBlob("y")
    with ThreadPoolExecutor(3) as pool:
        loaders = [pool.submit(load, thread) for thread in range(3)]
        while not all(loader.done() for loader in loaders):
            workspace.RunNet(net)
            assert_matches(workspace.FetchBlob("y"), want)
            with pytest.raises(brew.BlobError):
                workspace.FetchBlob("missing")
    assert [loader.exception() for loader in loaders] == [None] * 3
    assert workspace.FetchBlob("2/49/twice") == 98


def test_model_moved_to_a_missing_gpu_warns_once(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    warn_no_cuda.cache_clear()
    model = brew.ModelHelper()
    brew.fc(model, "x", "y", 4, 2, weight_init=("ConstantFill", {"value": 1.0}))
    model.RunAllOnGPU(gpu_id=3, use_cudnn=True)
    x = np.ones((1, 4), np.float32)
    with pytest.warns(brew.BrewWarning, match="runs on the CPU") as warnings:
        workspace.RunNetOnce(model.param_init_net)
        workspace.FeedBlob("x", x, core.DeviceOption(workspace.GpuDeviceType, 3))
        run(model.net)
    assert len(warnings) == 1
    warn_no_cuda.cache_clear()
    predictor = workspace.Predictor(model.InitProto(), model.Proto(), device="cpu")
    assert predictor.run([x])[0].tolist() == workspace.FetchBlob("y").tolist() == [[4, 4]]


def test_cast_to_float16_on_the_cpu(interpret):
    net, x = core.Net("half"), randn(5)
    net.Cast("x", "half", to=core.DataType.FLOAT16).Cast([], "back", to=core.DataType.FLOAT)
    run(net, {"x": x}, interpret=interpret)
    assert_matches(workspace.FetchBlob("half"), x.astype(np.float16), rtol=0, atol=0)
    assert_matches(workspace.FetchBlob("back"), np.float32(np.float16(x)), rtol=0, atol=0)


def test_an_array_with_masked_elements_is_refused():
    masked = np.ma.masked_equal(np.float32([1, -9999]), -9999)
    for value in (masked, [masked, masked]):
        with pytest.raises(brew.BlobError, match=r"'x'.*masked"):
            workspace.FeedBlob("x", value)
    workspace.FeedBlob("x", masked[:1])
    assert workspace.FetchBlob("x").tolist() == [1]


def test_a_small_net_that_is_run_once_again_starts_afresh():
    net = core.Net("again")
    net.GaussianFill([], "seeded", shape=[2], random_seed=1)
    other = core.Net("other")
    scale = other.Scale(other.GaussianFill([], "drawn", shape=[2]), "scaled", scale=1.0)
    seen = []
    for factor in (1.0, 1.0, 3.0):
        other.Proto().op[-1].arg[0].f = factor
        workspace.RunNetOnce(net)
        workspace.RunNetOnce(other)
        seen.append(workspace.FetchBlobs(["seeded", "drawn"]))
        assert_matches(workspace.FetchBlob(scale), factor * seen[-1][1])
    assert (seen[0][0] == seen[1][0]).all() and (seen[0][1] != seen[1][1]).all()
