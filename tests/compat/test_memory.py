"""`memonger` and the like are a script's way to say what it will not fetch."""

import numpy as np
import pytest

import brew
from brew import optimizer, workspace
from brew.plan.cpu.stock import aligned_bytes
from brew.runtime.current import current_workspace
from caffe2.python import data_parallel_model, memonger
from tests.support.common import assert_matches, feed, randn, run

BATCH = {"cpu_0/data": randn(256, 8), "cpu_0/label": np.zeros(256, np.int32)}


def layers(model, scale):
    x = "data"
    for depth in range(6):
        x = model.Tanh(brew.fc(model, x, f"fc{depth}", 8, 8), f"tanh{depth}")
    return [model.SoftmaxWithLoss([x, "label"], ["softmax", "loss"])[1]]


def trained(edit=None, **options):
    """The bytes that a step works in, and the blobs that can be fetched after it."""
    workspace.ResetWorkspace()
    brew.seed(0)
    model = brew.ModelHelper()
    data_parallel_model.Parallelize_CPU(
        model,
        lambda _: None,
        layers,
        optimizer_builder_fun=lambda model: optimizer.build_sgd(model, 0.1),
        devices=[0],
        **options,
    )
    if edit:
        model.net._net = edit(model)
    workspace.RunNetOnce(model.param_init_net)
    run(model.net, BATCH)
    store = current_workspace()
    names = filter(store.has_value, workspace.Blobs())
    blobs = {name.removeprefix("cpu_0/"): store.fetch(name) for name in names}
    return store.created_net(model.net).working_bytes, blobs


def sharing(model):
    grads, spared = set(model.param_to_grad.values()), ["cpu_0/fc3_grad"]
    return memonger.share_grad_blobs(model.net, ["cpu_0/loss"], grads, "cpu_0", spared, True)


@pytest.mark.parametrize(
    ("options", "kept", "gone"),
    [
        ({"optimize_gradient_memory": True}, "fc2 tanh2 fc2_w_grad softmax", "fc2_grad tanh2_grad"),
        ({"edit": sharing}, "fc2 fc2_w_grad fc3_grad", "fc2_grad"),
        (
            {"dynamic_memory_management": True, "blobs_to_keep": ["tanh1"]},
            "tanh1",
            "tanh2 fc2_grad",
        ),
        ({"edit": lambda m: memonger.optimize_interference(m.net, ["cpu_0/loss"]).net}, "", "fc2"),
    ],
)
def test_less_memory_and_the_same_numbers(options, kept, gone):
    (plain, want), (lean, got) = trained(), trained(**options)
    assert lean < 0.7 * plain
    assert got.keys().isdisjoint(gone.split()) and want.keys() >= set(gone.split())
    for name in ["loss", "fc0_w", *kept.split()]:
        assert_matches(got[name], want[name], name)


def test_a_net_that_predicts_keeps_its_result_and_what_keep_lists():
    model = brew.ModelHelper()
    model.Relu(model.Tanh("x", "inner"), "y")
    net = memonger.optimize_inference_for_dag(model.net, ["x"])
    run(net, {"x": randn(3)})
    assert memonger.collect_blob_sizes(net) == {"x": 12, "inner": 0, "y": 12}
    with pytest.raises(brew.BlobError, match=r"keep=.*memonger"):
        workspace.FetchBlob("inner")
    assert workspace.Blobs() == ["x", "y"]
    feed({"x": randn(2)})
    run(net, keep=["inner"])
    assert_matches(workspace.FetchBlob("inner"), np.tanh(randn(2)))


def test_running_out_of_memory_gives_a_size_that_can_be_read(monkeypatch):
    def refuse(*_):
        raise MemoryError

    monkeypatch.setattr(np, "empty", refuse)
    with pytest.raises(brew.BrewError, match="a further 24 MiB"):
        aligned_bytes(24 << 20)
