"""A small model and its data, for the tests of training."""

import numpy as np
from support import randn

import brew
from brew import optimizer, workspace

INPUTS = ["data", "label"]


def classifier(dropout=False, batch_norm=False, hidden=6, rate=0.1):
    model = brew.ModelHelper("classifier")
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


def examples(count, seed=0):
    data = randn(count, 4, seed=seed)
    return data, data[:, :3].argmax(1).astype(np.int32)


def parameters(model):
    return {str(name): workspace.FetchBlob(name) for name in model.GetAllParams()}


def assert_same_bits(got, want):
    assert got.keys() == want.keys()
    for name in want:
        np.testing.assert_array_equal(got[name], want[name], err_msg=name)
