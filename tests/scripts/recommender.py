"""Embeddings with hand-written sparse updates, logged and saved under a root folder."""

import json
import os

import numpy as np

from caffe2.python import brew, core, model_helper, workspace

random = np.random.RandomState(0)
workspace.ResetWorkspace("run")
shapes = {"users": (10, 4), "items": (10, 4), "x": (3, 4), "top_w": (1, 7), "top_b": (1,)}
for name, shape in shapes.items():
    workspace.FeedBlob(name, random.normal(0, 0.5, shape).astype(np.float32))
workspace.FeedBlob("ids", np.int32([1, 2, 2, 7, 3]))
workspace.FeedBlob("lengths", np.int32([2, 1, 2]))
workspace.FeedBlob("pairs", np.int64([3, 6, 7]))
workspace.FeedBlob("clicks", np.float32([[0], [1], [1]]))
workspace.CreateBlob("not_fed")

model = model_helper.ModelHelper("recommender")
net, init = model.net, model.param_init_net
net.Proto().type, net.Proto().num_workers = "async_scheduling", 2
bags = [net.SparseLengthsSum([t, "ids", "lengths"], t + "_bag") for t in ("users", "items")]
stacked, _ = net.Concat(["x", *bags], ["stacked", "stacked_split"], axis=1, add_axis=1)
products = net.BatchMatMul([stacked, stacked], "products", trans_b=1).Flatten([], "flat", axis=1)
joined, _ = net.Concat(["x", products.BatchGather("pairs", "dots")], ["joined", "split"], axis=1)
guess = joined.FC(["top_w", "top_b"], "logit").Sigmoid([], "guess")
loss = model.AveragedLoss(model.SquaredL2Distance([guess, "clicks"], "errors"), "loss")
grads = model.AddGradientOperators([loss])

one = init.ConstantFill([], "one", shape=[1], value=1.0, run_once=0)
step = brew.iter(model, "step")
rate = model.LearningRate(step, "rate", base_lr=-0.1, policy="fixed")
model.WeightedSum(["top_w", one, grads["top_w"], rate], "top_w")
model.ScatterWeightedSum(
    ["users", one, grads["users"].indices, grads["users"].values, rate], "users"
)
rows, segments = model.Unique(grads["items"].indices, ["rows", "segments"])
summed = model.UnsortedSegmentSum([grads["items"].values, segments], "summed")
squares = init.ConstantFill([], "squares", shape=[10], value=0.0)
model.RowWiseSparseAdagrad(["items", squares, rows, summed, rate], ["items", squares], epsilon=1e-3)
model.Print(loss, [], to_file=1)
model.Summarize("top_w", [], to_file=1)
model.Checkpoint([step, "items"], [], db="at_%02d.minidb", db_type="minidb", every=2)

workspace.RunNetOnce(init)
workspace.CreateNet(net)
result = {"knows_loss": int(workspace.HasBlob("loss")), "losses": []}
for _ in range(5):
    workspace.RunNet(net)
    result["losses"].append(float(workspace.FetchBlob("loss")))
everything = {name: workspace.FetchBlob(name) for name in workspace.Blobs()}
result["no_arrays"] = sorted(name for name in everything if isinstance(everything[name], bytes))

workspace.ResetWorkspace("run")
for op in (
    core.CreateOperator("Load", [], "items", db="at_04.minidb", db_type="minidb"),
    core.CreateOperator("Save", "items", [], db="here.minidb", db_type="minidb", absolute_path=1),
):
    workspace.RunOperatorOnce(op)
result["item"] = workspace.FetchBlob("items")[2].tolist()
print(json.dumps(dict(result, here=sorted(os.listdir(".")), root=sorted(os.listdir("run")))))
