"""Multi-device training with `data_parallel_model`, through a checkpoint and a test model."""

import json

import numpy as np

from caffe2.proto import caffe2_pb2
from caffe2.python import brew, core, data_parallel_model, model_helper, optimizer, workspace
from caffe2.python.predictor import predictor_exporter, predictor_py_utils
from caffe2.python.predictor_constants import predictor_constants

dpm = data_parallel_model


def forward(model, loss_scale, is_test=False):
    x = brew.conv(model, "data", "conv", 2, 3, 2, no_bias=True)
    x = brew.spatial_bn(model, x, "bn", 3, is_test=is_test)
    x = brew.relu(model, x, x)
    x = model.net.Add([brew.spatial_bn(model, x, "bn2", 3, is_test=is_test), x], "joined")
    x = brew.fc(model, x, "fc", 12, 4)
    softmax, loss = model.SoftmaxWithLoss([x, "label"], ["softmax", "loss"])
    brew.accuracy(model, [softmax, "label"], "accuracy")
    return [model.Scale(loss, "scaled_loss", scale=loss_scale)]


def update(model):
    brew.add_weight_decay(model, 0.01)
    step = brew.iter(model, "ITER")
    lr = model.net.LearningRate(step, "lr", base_lr=0.1, policy="step", stepsize=2, gamma=0.5)
    for param in model.GetParams():
        grad = model.param_to_grad[param]
        moment = model.param_init_net.ConstantFill([param], param + "_momentum", value=0.0)
        model.net.MomentumSGDUpdate([grad, moment, lr, param], [grad, moment, param], momentum=0.9)


def sgd(model):
    optimizer.add_weight_decay(model, 0.01)
    return optimizer.build_sgd(model, 0.1, momentum=0.9, policy="step", stepsize=2, gamma=0.5)


def adam(model):
    return optimizer.build_adam(model, 0.01)


def feed(model, step):
    for device in model._devices:
        random, scope = np.random.RandomState(10 * step + device), f"cpu_{device}/"
        workspace.FeedBlob(scope + "data", random.randn(4, 2, 3, 3).astype(np.float32))
        workspace.FeedBlob(scope + "label", random.randint(4, size=4).astype(np.int32))


def build(options):
    workspace.ResetWorkspace()
    model = model_helper.ModelHelper("train")
    dpm.Parallelize_CPU(model, lambda model: None, forward, **options)
    feed(model, 0)
    dpm.RunInitNet(model)
    return model


def train(model, steps):
    losses = []
    for step in steps:
        feed(model, step)
        dpm.RunNet(model, 1)
        scopes = [f"{model._device_prefix}_{device}/" for device in model._devices]
        losses += [float(workspace.FetchBlob(scope + "scaled_loss")) for scope in scopes]
    return losses


def save_and_load(model, options, path):
    meta = predictor_exporter.PredictorExportMeta(
        core.Net("nothing").Proto(), dpm.GetCheckpointParams(model), [], []
    )
    predictor_exporter.save_to_db("minidb", path, meta)
    model = build(options)
    saved = predictor_exporter.load_from_db(path, "minidb")
    workspace.RunNetOnce(predictor_py_utils.GetNet(saved, predictor_constants.GLOBAL_INIT_NET_TYPE))
    dpm.FinalizeAfterCheckpoint(model)
    return model


def predict(devices):
    model = model_helper.ModelHelper("test", init_params=False)
    dpm.Parallelize_CPU(
        model, lambda model: None, lambda model, scale: forward(model, scale, True), devices=devices
    )
    feed(model, 9)
    workspace.RunNetOnce(model.net)
    losses = [float(workspace.FetchBlob(f"cpu_{device}/scaled_loss")) for device in devices]
    net, weights = dpm.ExtractPredictorNet(
        model, ["data"], ["fc"], core.DeviceOption(caffe2_pb2.CPU)
    )
    workspace.FeedBlob("data", np.ones((1, 2, 3, 3), np.float32))
    workspace.RunNetOnce(net)
    return losses + workspace.FetchBlob("fc")[0].tolist() + [len(weights)]


RUNS = {
    "update": {"param_update_builder_fun": update, "devices": [1, 2, 3]},
    "sgd": {"optimizer_builder_fun": sgd, "optimize_gradient_memory": True},
    "one": {"optimizer_builder_fun": sgd, "devices": [0]},
    "adam": {"optimizer_builder_fun": adam, "broadcast_computed_params": False},
    "combined": {"optimizer_builder_fun": sgd, "combine_spatial_bn": True},
    "shared": {"optimizer_builder_fun": sgd, "shared_model": True},
}
result = {}
for name, options in RUNS.items():
    options.setdefault("devices", [0, 1])
    model = build(options)
    first, last = (f"cpu_{model._devices[at]}/" for at in (0, -1))
    for blob in ("conv_w", "fc_w"):
        shape = workspace.FetchBlob(first + blob).shape
        workspace.FeedBlob(first + blob, np.random.RandomState(0).randn(*shape).astype("f") / 2)
    if name != "shared":
        dpm.FinalizeAfterCheckpoint(model, [first + "conv_w", first + "fc_w"])
    result[f"{name} losses"] = train(model, range(3))
    result[f"{name} statistics"] = workspace.FetchBlob(last + "bn_riv").tolist()
    result[f"{name} parameters"] = sorted(map(str, model.GetAllParams()))
    # Caffe2 leaves the parameters of a shared model out of its checkpoint.
    if name != "shared":
        result[f"{name} saved"] = sorted(map(str, dpm.GetCheckpointParams(model)))
        model = save_and_load(model, options, f"{name}.mdl")
        result[f"{name} resumed"] = train(model, range(3, 5))
        result[f"{name} predictions"] = predict(model._devices)
print(json.dumps(result))
