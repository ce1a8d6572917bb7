"""The passes with no kernel: each operator that they make computes the right thing by its `run`."""

import numpy as np
import pytest

import brew
from brew import gru_cell, rnn_cell, workspace
from brew.ops.fused.planned import Planned, Wrapping
from brew.ops.fused.recurrent_layers import Layer
from tests.support import gpu_models as models
from tests.support import plain_passes
from tests.support.common import assert_plan_matches_interpreter, randn
from tests.support.plain_passes import passes_without_kernels


def kinds_made(model, blobs, keep):
    workspace.RunNetOnce(model.param_init_net)
    for param in model.GetAllParams():
        value = workspace.FetchBlob(param)
        workspace.FeedBlob(param, value + np.abs(randn(*value.shape, seed=len(str(param)))) / 9)
    plain_passes.made.clear()
    with passes_without_kernels():
        assert_plan_matches_interpreter(model.net, blobs, runs=2, keep=keep)
    return {kind.__name__ for kind in plain_passes.made if issubclass(kind, Planned)}


def inference():
    model = brew.ModelHelper()
    y = brew.spatial_bn(model, brew.conv(model, "x", "conv", 4, 4, 1), "y", 4, is_test=True)
    y = model.net.Mul([y, "gain"], y, broadcast=1, axis=1)
    y = brew.tanh(model, brew.sum(model, ["x", y], "sum"), "squashed")
    z = brew.relu(model, brew.spatial_bn(model, "x", "norm", 4, is_test=True), "z")
    z = brew.relu(model, brew.conv_transpose(model, z, "up", 4, 4, 1), "up")
    y = brew.relu(model, brew.sum(model, [y, z, "x"], "three"), "three")
    model.net.Sigmoid(brew.fc(model, y, "fc", 36, 2), "loss")
    return model, {"x": randn(2, 4, 3, 3), "gain": randn(4)}


def classifier():
    model = brew.ModelHelper()
    y = brew.max_pool_with_index(model, brew.conv(model, "data", "conv", 3, 4, 3), "y", kernel=2)
    p = brew.softmax(model, brew.fc(model, y, "fc", 100, 3), "p")
    loss = model.net.AveragedLoss(model.net.LabelCrossEntropy([p, "label"]), "loss")
    model.AddGradientOperators([loss])
    models.OPTIMIZERS["adam"](model)
    return model, models.batch()


def bags():
    model = brew.ModelHelper()
    table = model.create_param("table", [5, 3], brew.initializers.Initializer("GaussianFill"))
    y = model.net.SparseLengthsSum([table, "ids", "lengths"])
    model.AddGradientOperators([model.net.SumSqrElements(y, "loss")])
    brew.optimizer.build_adagrad(model, 0.1)
    return model, {"ids": np.int32([4, 1, 4, 4]), "lengths": np.int32([3, 0, 1])}


def region():
    model = brew.ModelHelper()
    model.net.Tanh(model.net.Swish(model.net.Add(["x", "b"], broadcast=1)), "loss")
    return model, {"x": randn(3, 4), "b": randn(4)}


def attention():
    net = (model := brew.ModelHelper()).net
    scores = net.Scale(net.BatchMatMul(["x", "x"], trans_b=1), scale=0.3)
    net.BatchMatMul([net.Softmax(net.Add([scores, "mask"]), axis=2), "x"], "loss")
    return model, {"x": randn(2, 3, 4), "mask": randn(3, 3)}


def recurrent(cell, **options):
    def build():
        model = brew.ModelHelper()
        y, *_ = cell(model, "x", "lengths", None, 3, 4, "rnn", **options)
        model.AddGradientOperators([model.net.SumSqrElements(y, "loss")])
        models.OPTIMIZERS["sgd"](model)
        return model, {"x": randn(4, 3, 3), "lengths": np.int32([4, 1, 2])}

    return build


def block(build, **options):
    return lambda: (build(**options), models.batch())


CASES = {
    "inference": (
        inference,
        "FoldAffine ScaledConv ChannelAffine ActivatedSum ActivatedFC ActivatedConvTranspose",
    ),
    "classifier": (classifier, "MaskedMaxPoolWithIndex SoftmaxCrossEntropyGradient Constant"),
    "bags": (bags, "BagStep"),
    "region": (region, "Region"),
    "attention": (attention, "Attention"),
    "alexnet": (block(models.alexnet_block), "MaskedMaxPool MaskedMaxPoolGradient FusedStep"),
    "resnet": (
        block(models.resnet_block, order="NCHW"),
        "ActivatedBatchNorm BatchNormReluGradient WithReluGradient",
    ),
    "lstm": (recurrent(rnn_cell.LSTM, forget_bias=0.5), "LSTMLayer LSTMLayerGradient NoGradient"),
    "dropping lstm": (recurrent(rnn_cell.LSTM, drop_states=True), "Steps HistoryGradient"),
    "lstm from a state": (block(models.lstm_block), "LSTMLayer"),
    "gru": (recurrent(gru_cell.GRU), "GRULayer GRULayerGradient"),
    "other gru": (recurrent(gru_cell.GRU, linear_before_reset=True, drop_states=True), "GRULayer"),
}


@pytest.mark.parametrize("name", CASES)
def test_fused_operators_compute_what_they_replace(name):
    build, expected = CASES[name]
    assert kinds_made(*build(), ["loss"]) >= set(expected.split())


def test_the_gradient_of_a_first_state():
    model = models.lstm_block()
    assert "InitialGradient" in kinds_made(model, models.batch(), ["h_grad", "c_grad"])


def test_every_operator_that_a_plan_makes_is_among_those():
    def subclasses(kind):
        return {each for own in kind.__subclasses__() for each in (own, *subclasses(own))}

    covered = {name for _, names in CASES.values() for name in names.split()}
    covered |= {"InitialGradient", "Converted"}
    assert {kind.__name__ for kind in subclasses(Planned) - {Wrapping, Layer}} == covered


@pytest.mark.parametrize("build", [models.dense, models.embedding_block])
@pytest.mark.parametrize("update", ["sgd", "nesterov", "adam"])
def test_a_fused_step_unscales_and_skips_an_overflow(build, update):
    model = build("float16", update)
    batches = [models.batch(step) for step in range(3)]
    batches[1]["data"] *= 1e6
    wanted = models.train(model, model.net, batches, interpret=True)
    plain_passes.made.clear()
    with passes_without_kernels():
        got = models.train(model, model.net, batches, keep=["loss"])
    assert {"FusedStep", "Converted"} <= {kind.__name__ for kind in plain_passes.made}
    assert got["loss_scale"] == 512
    models.assert_close(got, wanted, "float16")
