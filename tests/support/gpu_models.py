"""Small models that between them reach every CUDA kernel."""

import numpy as np

import brew
from brew import optimizer, rnn_cell, workspace
from tests.support.common import feed, randn

OPTIMIZERS = {
    "sgd": lambda model: optimizer.build_sgd(model, 0.05, policy="step", stepsize=2, gamma=0.5),
    "momentum": lambda model: optimizer.build_sgd(model, 0.05, momentum=0.9, nesterov=False),
    "nesterov": lambda model: optimizer.build_sgd(model, 0.05, momentum=0.9),
    "adam": lambda model: optimizer.build_adam(model, 0.01, epsilon=0.01),
    "adagrad": lambda model: optimizer.build_adagrad(model, 0.01, epsilon=0.1),
    "rms_prop": lambda model: optimizer.build_rms_prop(model, 0.01, epsilon=0.01),
    "clipped": lambda model: optimizer.build_sgd(model, 0.05, momentum=0.9, max_gradient_norm=0.5),
}


def batch(step=0, order="NCHW"):
    data = randn(4, 3, 8, 8, seed=step)
    label = np.array([0, 1, 2, step % 3], np.int32)
    return {"data": data if order == "NCHW" else data.transpose(0, 2, 3, 1), "label": label}


def finish(model, x, features, update):
    logits = brew.fc(model, x, "logits", dim_in=features, dim_out=3)
    _, loss = model.net.SoftmaxWithLoss([logits, "label"], ["prob", "loss"])
    model.AddGradientOperators([loss])
    optimizer.add_weight_decay(model, 0.01)
    OPTIMIZERS[update](model)
    return model


def dense(storage=None, update="momentum"):
    model = brew.ModelHelper("dense", storage=storage)
    return finish(model, "data", 192, update)


def alexnet_block(storage=None, update="momentum", order="NCHW"):
    model = brew.ModelHelper("alexnet", arg_scope={"order": order}, storage=storage)
    x = brew.relu(model, brew.conv(model, "data", "conv", 3, 4, kernel=3), "conv")
    x = brew.lrn(model, x, "norm", size=3, alpha=0.1, beta=0.75)
    x = brew.max_pool(model, x, "pool", kernel=3, stride=2)
    x = brew.dropout(model, x, "dropped", ratio=0.25, is_test=0)
    return finish(model, x, 16, update)


def resnet_block(storage=None, update="momentum", order="NCHW"):
    model = brew.ModelHelper("resnet", arg_scope={"order": order}, storage=storage)
    x = brew.conv(model, "data", "conv1", 3, 4, kernel=3, stride=2, no_bias=True)
    x = brew.relu(model, brew.spatial_bn(model, x, "bn1", 4, is_test=False), "bn1")
    y = brew.conv(model, x, "conv2", 4, 4, kernel=3, pad=1, no_bias=True)
    y = brew.sum(model, [brew.spatial_bn(model, y, "bn2", 4, is_test=False), x], "sum")
    y = brew.average_pool(model, brew.relu(model, y, y), "pool", global_pooling=True)
    return finish(model, y, 4, update)


def inference_block(storage=None, order="NCHW"):
    """One batch norm that a convolution can take in, and one that it cannot."""
    model = brew.ModelHelper("inference", arg_scope={"order": order}, storage=storage)
    x = brew.relu(model, brew.spatial_bn(model, "data", "bn1", 3, is_test=True), "relu")
    y = brew.conv(model, x, "conv", 3, 3, kernel=3, pad=1)
    y = brew.sum(model, [brew.spatial_bn(model, y, "bn2", 3, is_test=True), x], "sum")
    brew.relu(model, y, "loss")
    return model


def lstm_block(storage=None, update="momentum", order="NCHW"):
    """The labels serve as the lengths too."""
    model = brew.ModelHelper("lstm", arg_scope={"order": order}, storage=storage)
    x, _ = model.net.Reshape("data", ["sequence", "old_shape"], shape=[2, 4, 96])
    states = [model.param_init_net.ConstantFill([], name, shape=[5]) for name in "hc"]
    _, last, *_ = rnn_cell.LSTM(model, x, "label", states, 96, 5, scope="lstm")
    return finish(model, model.Squeeze(last, "last", dims=[0]), 5, update)


def embedding_block(storage=None, update="momentum"):
    """The labels serve as the indices too."""
    model = brew.ModelHelper("embedding", storage=storage)
    table = model.create_param("table", [5, 6], brew.initializers.Initializer("XavierFill"))
    x = model.Mul([brew.fc(model, "data", "fc", 192, 6), model.Gather([table, "label"])], "x")
    return finish(model, x, 6, update)


ALL = (alexnet_block, resnet_block, lstm_block, embedding_block)

# What a few steps of training may move a result by, as a share of the blob's largest value.
TOLERANCE = {"float32": 2e-5, "float16": 4e-3, "bfloat16": 6e-2}


def train(model, net, batches, between=lambda step: None, **options):
    """Every step's loss, and then the state."""
    workspace.ResetWorkspace()
    brew.seed(1)
    workspace.RunNetOnce(model.param_init_net)
    state, results = workspace.Blobs(), {}
    workspace.CreateNet(net, **options)
    for step, blobs in enumerate(batches):
        between(step)
        feed(blobs)
        workspace.RunNet(net)
        results[f"loss {step}"] = workspace.FetchBlob("loss")
    return results | {name: workspace.FetchBlob(name) for name in state if "mutex" not in name}


def assert_close(got, wanted, storage):
    for name, want in wanted.items():
        assert got[name].dtype == want.dtype
        limit = TOLERANCE[storage] * max(np.abs(want[np.isfinite(want)]).max(initial=0), 0.05)
        np.testing.assert_allclose(got[name], want, 0, limit, err_msg=name)
