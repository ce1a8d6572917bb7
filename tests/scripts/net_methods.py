"""The less used methods of nets, blobs, scopes, models and optimizers."""

import json

import numpy as np

from caffe2.proto import caffe2_pb2
from caffe2.python import brew, core, model_helper, muji, optimizer, scope, workspace
from caffe2.python.modeling.parameter_info import ParameterTags
from caffe2.python.modeling.parameter_sharing import ParameterSharing, parameter_sharing_context


def listing(net):
    return [f"{op.type} {','.join(op.input)} {','.join(op.output)}" for op in net.Proto().op]


def answers(*values):
    return " ".join(map(str, values))


def fetch(*blobs):
    return [value for blob in blobs for value in workspace.FetchBlob(blob).ravel().tolist()]


result = {}
net = core.Net("scoped_methods")
with core.NameScope("a"), core.NameScope("b"):
    net.AddScopedExternalInputs("x", "unread")
    y = net.Relu("x", "y")
    net.AddScopedExternalOutputs("y")
    with scope.EmptyNameScope():
        result["no scope"] = answers(core.ScopedName("z"))
with core.DeviceScope(muji.OnGPU(1)), scope.EmptyDeviceScope():
    result["no device"] = answers(scope.CurrentDeviceScope())
result["external"] = [*net.Proto().external_input, "->", *net.Proto().external_output]
result["blob"] = [y.GetNameScope(), y.GetUnscopedName(), str(net.GetBlobRef("a/b/y"))]
result["uses"] = answers(*map(net.UsesBlob, ["a/b/x", "a/b/unread", "a/b/y", "other"]))
result["is input"] = answers(net.is_external_input("a/b/x"), net.is_external_input(y))
result["next"] = [net.NextName(), net.NextName(), net.NextName("p"), net.NextName("p", 1)]
result["known"] = answers(
    core.IsOperator("Relu"), core.IsOperator("Rely"), core.IsOperatorWithEngine("Relu", "DEFAULT")
)
net.insert_op_at_idx(core.CreateOperator("Abs", "a/b/x", "first"), 0)
result["inserted"] = listing(net)
net.AddArgument("level", 3)
result["argument"] = [answers(arg.name, arg.i) for arg in net.Proto().arg]
net.add_attribute("notes", "one")
net.add_attribute("notes", "two")
result["attributes"] = answers(net.get_attributes("notes"), net.get_attributes("none"))
for sequence in (True, False):
    net.set_rand_seed(7, sequence_seed=sequence)
    result[f"seeds {sequence}"] = [op.device_option.random_seed for op in net.Proto().op]
net.LogInfo("message", y)
result["logged"] = [op.type for op in net.Proto().op]

workspace.FeedBlob("rows", np.int32([2, 0, 2]))
workspace.FeedBlob("values", np.float32([[1], [2], [5]]))
for aggregator in ("sum", "mean"):
    net = core.Net(aggregator)
    grad = core.GradientSlice(*map(core.BlobReference, ["rows", "values"]))
    merged = optimizer.Optimizer.dedup(net, aggregator, grad)
    workspace.RunNetOnce(net)
    result[aggregator] = answers(sorted(zip(fetch(merged.indices), fetch(merged.values))))  # noqa: B905

net = core.Net("placed")
with core.DeviceScope(muji.OnGPU(1)):
    net.Relu("x", "y")
with core.DeviceScope(muji.OnCPU()):
    net.Tanh("y", "z")
devices = core.InferBlobDevices(net)
result["devices"] = [
    answers(name, core.IsGPUDeviceType(devices[name].device_type), devices[name].device_id)
    for name in ("y", "z")
]
result["is gpu"] = answers(core.IsGPUDeviceType(caffe2_pb2.HIP))

model = model_helper.ModelHelper("model_methods")
brew.fc(model, "data", "fc", 2, 3)
model.AddParameter(model.param_init_net.ConstantFill([], "own", shape=[1]), ParameterTags.WEIGHT)
model.Validate()
result["parameters"] = [*map(str, model.params), "weights", *map(str, model.weights)]
complete = model.GetCompleteNet()
result["complete"] = [complete.Name(), *listing(complete)]
with ParameterSharing({"copy": "original"}), core.NameScope("copy"):
    result["shared"] = parameter_sharing_context.get_parameter_name("w")

sgd, start, net = optimizer.SgdOptimizer(), core.Net("start"), core.Net("rate")
names = sgd.get_cpu_blob_name("lr"), sgd.get_gpu_blob_name("lr", 1, "node")
# The number between counts the optimizers that the process has made.
result["rate names"] = [answers(*name.split("_", 2)[::2]) for name in names]
rate, iteration = sgd.build_lr(net, start, -0.5, policy="step", stepsize=1, gamma=0.5, iter_val=2)
lars = sgd.create_lars_inputs(start, 0.25, 0.5, 2.0)
workspace.RunNetOnce(start)
workspace.RunNetOnce(net)
result["rate"] = fetch(rate, iteration, *lars)
print(json.dumps(result))
