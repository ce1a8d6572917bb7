"""Calls that the programs for detection, translation and recommendation make."""

import hashlib
import json

import numpy as np

from caffe2.proto import caffe2_pb2
from caffe2.python import _import_c_extension as C
from caffe2.python import brew, core, model_helper, rnn_cell, scope, workspace
from caffe2.python.modeling.gradient_clipping import GradientClipping
from caffe2.python.models import shufflenet
from caffe2.python.net_builder import NetBuilder, ops

result, random = {}, np.random.RandomState(0)


def feed(**shapes):
    for name, shape in shapes.items():
        workspace.FeedBlob(name, random.randn(*shape).astype(np.float32))


def fetch(*names):
    return np.concatenate([workspace.FetchBlob(name).ravel() for name in names]).tolist()


def listed(net):
    return [" ".join([op.type, *op.input, *op.output]) for op in net.Proto().op]


net = core.Net("raw")
net.Add([net.AddExternalInputs("x"), "x"], "y")
C.feed_blob("x", np.float32([1, 2]), None)
C.run_net_once(workspace.StringifyProto(net))
C.create_net(net.Proto().SerializeToString(), True)
C.run_net(workspace.GetNetName(net.Proto()), 1, False)
workspace.FetchTorch("y")[0] = 7
other = C.Workspace()
blob = other.create_blob("copy")
blob.deserialize(workspace.SerializeBlob("y"))
result["raw"] = [
    *C.fetch_blob("y").tolist(),
    *blob.fetch().tolist(),
    workspace.GetBlobSizeBytes("y"),
]
core.SetEnginePref({}, {})

feed(x=(2, 3), w=(4, 3), b=(4,), image=(1, 3, 5, 5), filters=(4, 3, 2, 2))
for op in [
    core.CreateOperator("FC", ["x", "w", "b"], "y"),
    core.CreateOperator("Conv", ["image", "filters", "b"], "y", kernel=2),
    core.CreateOperator("Sum", ["x", "x", "x"], "y"),
    core.CreateOperator("Relu", "x", "y"),
]:
    result[f"cost of {op.type}"] = list(workspace.GetOperatorCost(op.SerializeToString(), op.input))

with core.DeviceScope(
    core.DeviceOption(workspace.caffe2_pb2.CPU, node_name="node", extra_info=["b:1"])
):
    with core.DeviceScope(core.DeviceOption(caffe2_pb2.CUDA, 1, extra_info=["c:1", "a:2"])):
        option, op = scope.CurrentDeviceScope(), core.CreateOperator("CopyCPUToGPU", "x", "y")
    result["scopes"] = [option.node_name, *option.extra_info]
sides = core.InferOpBlobDevicesAsDict(op)
result["devices"] = [f"{name} {each.device_type}" for side in sides for name, each in side.items()]

for op_type in ("Add", "Sub", "Div"):
    feed(a=(2,), b=(2,), seed=(2,))
    op = core.CreateOperator(op_type, ["a", "b"], "a")
    backward, grads = core.GradientRegistry.GetGradientForOp(op, ["seed"])
    workspace.RunOperatorsOnce([op, *backward])
    result[f"{op_type} in place"] = fetch(*grads)

model = model_helper.ModelHelper("rnn")
rnn_cell.LSTM(model, "x", None, ["h", "c"], 2, 2, "lstm")
feed(x=(2, 1, 2), h=(1, 1, 2), c=(1, 1, 2), seed0=(2, 1, 2))
feed(**{"lstm/i2h_w": (8, 2), "lstm/i2h_b": (8,), "lstm/gates_t_w": (8, 2), "lstm/gates_t_b": (8,)})
op = model.Proto().op[-1]
backward, grads = core.GradientRegistry.GetGradientForOp(op, [f"seed{at}" for at in range(5)])
workspace.RunOperatorsOnce([*model.Proto().op, *backward])
result["declared outputs"] = fetch(*grads[:3])
cells = [rnn_cell.LSTMCell(2, 2, 0.0, False) for _ in range(3)]
result["outputs"] = rnn_cell.MultiRNNCell(cells, residual_output_layers=[2]).output_indices

for number, options in enumerate(
    [
        {"grad_clip_method": "by_value", "clip_max": 0.5, "blobs_to_exclude": ["y_b"]},
        {"grad_clip_method": "by_norm", "clip_norm_type": "l1_norm", "blobs_to_include": ["y_b"]},
        {"grad_clip_method": "by_norm", "use_parameter_norm": True, "compute_norm_ratio": True},
    ]
):
    model = model_helper.ModelHelper(f"clipped{number}")
    model.AddGradientOperators([brew.fc(model, "x", "y", 3, 2)])
    GradientClipping(**options)(model.net, grad_map=model.param_to_grad)
    feed(x=(2, 3), y_w=(2, 3), y_b=(2,))
    workspace.RunNetOnce(model.net)
    result[f"clipping {number}"] = fetch(
        "y_w_grad", "y_b_grad", *["y_w_norm_ratio"] * (number == 2)
    )

model, again = model_helper.ModelHelper("whole"), model_helper.ModelHelper("parts")
brew.fc(model, "x", "y", 3, 2)
again.ConstructInitTrainNetfromNet(model.GetCompleteNet())
result["parts"] = [*listed(again.param_init_net), "and", *listed(again.net)]

with NetBuilder(_use_control_ops=True, initial_scope=["x"]) as builder:
    ops.Const(3.0, blob_out="y")
    ops.Const(0.0, blob_out="z")
    with ops.IfNet(ops.GT(["x", ops.Const(0.0)])):
        ops.Pow("y", "z", exponent=2.0)
    with ops.Else():
        ops.Pow("y", "z", exponent=3.0)
(net,) = builder.get()
net.AddGradientOperators(["z"])
for x in (1, -1):
    workspace.FeedBlob("x", np.array(x, np.float32))
    workspace.RunNetOnce(net)
    result[f"branch {x}"] = fetch("z", "y_grad")

model = model_helper.ModelHelper("shuffle")
shufflenet.create_shufflenet(model, "data", 3, 10, "label")
shufflenet.ShuffleNetV2Builder(model, "data", 3, 2, 4, "0.5x", True, True).add_spatial_ds_unit(
    "u", 3, 8
)
for key, net in (("shufflenet", model.net), ("its fills", model.param_init_net)):
    settings = [
        sorted(f"{x.name} {x.i} {x.f} {list(x.ints)}" for x in op.arg) for op in net.Proto().op
    ]
    result[key] = hashlib.sha256(repr([listed(net), settings]).encode()).hexdigest()

print(json.dumps(result))
