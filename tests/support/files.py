"""Arrays, models and nets for the tests of saving and loading."""

import numpy as np

import brew
from brew import core, optimizer, proto, workspace
from brew.proto.caffe2_pb2 import NetDef
from caffe2.python.predictor import mobile_exporter
from tests.support.common import REFERENCE, ROOT, feed, randn, run

FORMATS = ROOT / "tests" / "formats"
DTYPES = "float16 float32 float64 bool uint8 int8 uint16 int16 int32 int64".split()  # noqa: SIM905
BATCH = {"data": randn(4, 1, 6, 6), "label": np.int32([0, 1, 2, 1])}
FILES = REFERENCE / "files"
PREDICT = FILES / "mobile_export" / "predict_net.pb"
X, W, B = randn(3, 2), randn(4, 2), randn(4)
Y = X @ W.T + B


def trained(steps=2):
    model = brew.ModelHelper(name="saved")
    x = brew.spatial_bn(model, brew.conv(model, "data", "conv", 1, 2, 3), "bn", 2, is_test=False)
    x = brew.dropout(model, brew.relu(model, x, x), x, is_test=False)
    x = brew.dropout(model, x, "seeded", ratio=0.1, is_test=False, random_seed=5)
    logits = brew.fc(model, x, "logits", 32, 3)
    model.AddGradientOperators([model.net.SoftmaxWithLoss([logits, "label"], ["prob", "loss"])[1]])
    optimizer.build_adam(model, 0.05, policy="step", stepsize=1, gamma=0.9)
    workspace.RunNetOnce(model.param_init_net)
    run(model.net, BATCH)
    workspace.RunNet(model.net, steps - 1)
    return model


def losses(model, steps=3):
    workspace.CreateNet(model.net, overwrite=True)
    feed(BATCH)
    return [
        workspace.RunNet(model.net) and float(workspace.FetchBlob("loss")) for _ in range(steps)
    ]


def extremes(dtype):
    if dtype == "bool":
        return np.array([[True, False]])
    limits = np.finfo(dtype) if "float" in dtype else np.iinfo(dtype)
    return np.array([[limits.min, 1, limits.max]], dtype)


def op(*args, **kwargs):
    return core.CreateOperator(*args, **kwargs)


def fills(*others, **arrays):
    net = NetDef(op=others)
    for name, array in arrays.items():
        mobile_exporter.add_tensor(net, name, array)
    return net


def loaded(init, predict, **options):
    proto.write_net(init, "first.bin")
    proto.write_net(predict, "second.txt")
    return brew.load("first.bin", "second.txt", **options)
