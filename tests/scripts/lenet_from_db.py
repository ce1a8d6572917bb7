"""LeNet from a database, with hand-written updates, a test net and a deployed copy."""

import json
import os
import sys

import numpy as np

from caffe2.proto import caffe2_pb2
from caffe2.python import brew, core, model_helper, utils, workspace

core.GlobalInit(["caffe2", "--caffe2_log_level=0"])
db_type = sys.argv[1] if len(sys.argv) > 1 else "minidb"
random = np.random.RandomState(0)
workspace.ResetWorkspace("run")
path = os.path.abspath("digits")

db = core.C.create_db(db_type, path, core.C.Mode.write)
transaction = db.new_transaction()
for index in range(24):
    image = random.randint(0, 128, (1, 12, 12)).astype(np.uint8)
    image[0, 3 * (index % 4)] += 127
    record = caffe2_pb2.TensorProtos()
    record.protos.extend(
        [
            utils.NumpyArrayToCaffe2Tensor(image),
            utils.NumpyArrayToCaffe2Tensor(np.array(index % 4, np.int32)),
        ]
    )
    transaction.put(f"{index:03}", record.SerializeToString())
del transaction
del db


def add_input(model):
    pixels, label = model.TensorProtosDBInput(
        [], ["pixels", "label"], batch_size=8, db=path, db_type=db_type
    )
    data = model.Cast(pixels, "data", to=core.DataType.FLOAT)
    data = model.Scale(data, data, scale=1.0 / 256)
    return model.StopGradient(data, data), label


def add_layers(model, data):
    x = brew.conv(model, data, "conv", dim_in=1, dim_out=4, kernel=5)
    x = brew.max_pool(model, x, "pool", kernel=2, stride=2)
    x = brew.fc(model, x, "hidden", dim_in=64, dim_out=16)
    x = brew.fc(model, brew.relu(model, x, x), "logits", 16, 4)
    return brew.softmax(model, x, "softmax")


train = model_helper.ModelHelper(name="train", arg_scope={"order": "NCHW"})
data, label = add_input(train)
loss = train.AveragedLoss(train.LabelCrossEntropy([add_layers(train, data), label], "xent"), "loss")
train.AddGradientOperators([loss])
rate = train.LearningRate(
    brew.iter(train, "iter"), "rate", base_lr=-0.1, policy="step", stepsize=1, gamma=0.99
)
one = train.param_init_net.ConstantFill([], "ONE", shape=[1], value=1.0)
for param in train.params:
    train.WeightedSum([param, one, train.param_to_grad[param], rate], param)

test = model_helper.ModelHelper(name="test", init_params=False)
data, label = add_input(test)
brew.accuracy(test, [add_layers(test, data), label], "accuracy")

workspace.RunNetOnce(train.param_init_net)
for param in train.GetParams():
    workspace.blobs[param] = random.normal(0, 0.2, workspace.blobs[param].shape).astype(np.float32)
workspace.CreateNet(train.net, overwrite=True)
losses = []
for _ in range(4):
    workspace.RunNet(train.net.Proto().name, 5)
    losses.append(float(workspace.FetchBlob("loss")))
workspace.RunNetOnce(test.param_init_net)
workspace.RunNetOnce(test.net)

deploy, parameters = model_helper.ExtractPredictorNet(
    test.Proto(), ["data"], ["softmax"], renames={"data": "image"}
)
workspace.FeedBlob("image", random.rand(1, 1, 12, 12).astype(np.float32))
workspace.RunNetOnce(deploy)
shapes, _ = workspace.InferShapesAndTypes([deploy])
result = {
    "losses": losses,
    "accuracy": float(workspace.FetchBlob("accuracy")),
    "softmax": workspace.FetchBlob("softmax")[0].tolist(),
    "parameters": sorted(parameters),
    "pool": shapes["pool"],
}
print(json.dumps(result))
