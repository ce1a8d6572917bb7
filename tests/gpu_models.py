"""Small models that between them reach every CUDA kernel."""

import numpy as np
from support import randn

import brew
from brew import optimizer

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


ALL = (alexnet_block, resnet_block)
