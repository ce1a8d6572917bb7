"""A small model and its data, for the tests of training."""

import numpy as np

import brew
from brew import optimizer, workspace
from brew.initializers import Initializer
from caffe2.python import data_parallel_model
from tests.support.common import randn

INPUTS = ["data", "label"]


def classifier(dropout=False, batch_norm=False, hidden=6, rate=0.1, storage=None):
    model = brew.ModelHelper("classifier", storage=storage)
    x = brew.fc(model, "data", "hidden", 4, hidden)
    if batch_norm:
        x = brew.spatial_bn(model, x, "normal", hidden, is_test=False)
    x = brew.tanh(model, x, "bent")
    if dropout:
        x = brew.dropout(model, x, "dropped", is_test=False)
    logits = brew.fc(model, x, "logits", hidden, 3)
    _, loss = model.net.SoftmaxWithLoss([logits, "label"], ["probabilities", "loss"])
    model.AddGradientOperators([loss])
    brew.accuracy(model, [logits, "label"], "accuracy")
    optimizer.add_weight_decay(model, 0.01)
    optimizer.build_sgd(model, rate, momentum=0.9, policy="step", stepsize=3, gamma=0.9)
    return model


def old_style(devices, **options):
    """A model with an embedding and batch norm, trained through `data_parallel_model`.

    Its devices share the batches equally with those of the other `shards`. Returns its last copy.
    """

    def forward(model, loss_scale):
        table = model.create_param("table", [5, 4], Initializer("GaussianFill"))
        x = model.net.Add([model.net.Gather([table, "label"], "rows"), "data"], "mixed")
        x = brew.spatial_bn(model, brew.fc(model, x, "hidden", 4, 3), "normal", 3, is_test=False)
        return [model.net.SoftmaxWithLoss([x, "label"], ["p", "loss"], scale=loss_scale)[1]]

    shard, shards = options.pop("shards", (0, 1))
    model = brew.ModelHelper("old")
    data_parallel_model.Parallelize(
        model,
        lambda model: None,
        forward,
        optimizer_builder_fun=lambda model: optimizer.build_sgd(model, 0.1),
        devices=range(devices),
        **{"cpu_device": True, "combine_spatial_bn": True} | options,
    )
    data_parallel_model.RunInitNet(model)
    scopes = [f"{model._device_prefix}_{device}/" for device in range(devices)]
    for step in range(3):
        for device, scope in enumerate(scopes):
            own = slice(shard * devices + device, None, shards * devices)
            for name, part in zip(INPUTS, examples(8, step), strict=True):
                workspace.FeedBlob(scope + name, part[own])
        data_parallel_model.RunNet(model, 1)
    data_parallel_model.Synchronize(model)
    last = model.GetAllParams(scopes[-1])
    return {data_parallel_model.stripBlobName(name): workspace.FetchBlob(name) for name in last}


def assert_close(got, want):
    assert got.keys() == want.keys()
    for name in want:
        np.testing.assert_allclose(got[name], want[name], rtol=1e-4, atol=1e-6, err_msg=name)


def examples(count, seed=0):
    data = randn(count, 4, seed=seed)
    return data, data[:, :3].argmax(1).astype(np.int32)


def parameters(model):
    return {str(name): workspace.FetchBlob(name) for name in model.GetAllParams()}


def assert_same_bits(got, want):
    assert got.keys() == want.keys()
    for name in want:
        np.testing.assert_array_equal(got[name], want[name], err_msg=name)
