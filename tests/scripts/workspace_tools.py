"""The less used functions of the workspace, of `utils` and of a `MetaNetDef`."""

import json

import numpy as np

from caffe2.proto import caffe2_pb2, metanet_pb2
from caffe2.python import core, utils, workspace
from caffe2.python.predictor import predictor_exporter, serde
from caffe2.python.predictor import predictor_py_utils as meta_utils


def answers(*values):
    return " ".join(map(str, values))


result = {}
workspace.FeedBlob("x", np.float32([1, 2]))
double = core.CreateOperator("Scale", "x", "x", scale=2.0)
workspace.RunOperatorsOnce([double, core.CreateOperator("Negative", "x", "x")])
workspace.RunOperatorMultiple(double, 3)
result["ran"] = workspace.FetchBlob("x").tolist()
utils.ResetBlobs(["x"])
result["reset"] = answers(workspace.HasBlob("x"), isinstance(workspace.FetchBlob("x"), np.ndarray))
result["state"] = answers(
    "Relu" in workspace.RegisteredOperators(),
    workspace.CurrentWorkspace() in workspace.Workspaces(),
    workspace.IsImmediate(),
    workspace.RootFolder(),
)
own = workspace.C.Workspace()
own.create_blob("y").feed(np.float32([3]))
result["own"] = answers(own.has_blob("y"), own.has_blob("x"), workspace.HasBlob("y"))
own.remove_blob("y")
result["removed"] = answers(own.has_blob("y"))

start, net = core.Net("start"), core.Net("mutex_iter")
counters = [utils.BuildUniqueMutexIter(start, net, iter_val=5) for _ in range(2)]
workspace.RunNetOnce(start)
workspace.RunNetOnce(net)
result["iteration"] = answers(*counters, workspace.FetchBlob(counters[0]))

tensor = utils.NumpyArrayToCaffe2Tensor(np.int32([[1, 2]]))
result["tensor"] = answers(utils.Caffe2TensorToNumpyArray(tensor))
named = core.CreateOperator("Scale", "x", "x", scale=2.0, name="named")
result["equal"] = answers(
    utils.OpAlmostEqual(double, named), utils.OpAlmostEqual(double, named, "name")
)
readers = {caffe2_pb2.NetDef: lambda net: net.name}
data = serde.serialize_protobuf_struct(net.Proto())
result["content"] = answers(
    utils.GetContentFromProto(serde.deserialize_protobuf_struct(data, caffe2_pb2.NetDef), readers),
    utils.GetContentFromProtoString(str(net.Proto()), readers),
    utils.GetContentFromProto(tensor, readers),
)

meta = metanet_pb2.MetaNetDef()
meta_utils.AddBlobs(meta, "in_a", ["x", "y"])
meta_utils.AddBlobs(meta, "in_a", ["z"])
meta_utils.AddBlobs(meta, "in_b", ["old"])
meta_utils.ReplaceBlobs(meta, "in_b", ["w", "x"])
meta_utils.AddBlobs(meta, "out", ["o"])
net.AddArgument("level", 3)
meta_utils.AddNet(meta, "net", net.Proto())
meta_utils.AddPlan(meta, "plan", core.Plan("steps").Proto())
meta_utils.SetBlobsOrder(meta, ["y", "x"])
meta_utils.SetPreLoadBlobs(meta, ["w"])
meta_utils.SetRequestOnlyEmbeddings(meta, ["z"])
meta_utils.SetTensorBoundShapes(meta, caffe2_pb2.TensorBoundShapes(max_batch_size=4))
meta_utils.SetAOTConfig(meta, caffe2_pb2.AOTConfig(max_batch_size=8))
meta.applicationSpecificInfo.add(key="note", value="text")
predictor_exporter.set_model_info(meta, "project", "class", "2")
result["blobs"] = meta_utils.GetBlobsByTypePrefix(meta, "in_")
result["lists"] = [*meta_utils.GetBlobsOrder(meta), *meta.preLoadBlobs, *meta.requestOnlyEmbeddings]
result["meta"] = answers(
    meta_utils.GetPlanOriginal(meta, "plan").name,
    meta_utils.GetArgumentByName(meta_utils.GetNetOriginal(meta, "net"), "level").i,
    meta_utils.GetApplicationSpecificInfo(meta, "note"),
    meta.tensorBoundShapes.max_batch_size,
    meta.aotConfig.max_batch_size,
    meta.modelInfo.project,
    meta.modelInfo.modelClass,
    meta.modelInfo.version,
)
export = predictor_exporter.get_predictor_exporter_helper("part")
kinds = "inputs outputs parameters global_init predict_init predict_net train_init_plan train_plan"
result["keys"] = [getattr(export, f"{kind}_name")() for kind in kinds.split()]
print(json.dumps(result))
