"""A CNNModelHelper subclass under scopes, with a loader thread and a net that is edited."""

import json
import queue
import threading

import numpy as np

from caffe2.proto import caffe2_pb2
from caffe2.python import cnn, core, dyndep, memonger, scope, utils, workspace
from caffe2.python.modeling import initializers
from caffe2.python.modeling.parameter_info import ParameterTags

dyndep.InitOpsLibrary("@/caffe2/caffe2/contrib/nccl:nccl_ops")
random = np.random.RandomState(1)


class Builder(cnn.CNNModelHelper):
    def __init__(self, **kwargs):
        self.train = kwargs.pop("train")
        super().__init__(order="NCHW", ws_nbytes_limit=1 << 20, **kwargs)
        self.net.Proto().type = "dag"
        self.net.Proto().num_workers = 1

    def ConvBlock(self, x, name, dim_in, dim_out):
        x = self.Conv(x, name, dim_in, dim_out, 3, pad=1, no_bias=1, weight_init=self.MSRAInit)
        x = self.SpatialBN(x, name + "_bn", dim_out, epsilon=1e-3, is_test=not self.train)
        return self.Relu(x, x)

    def Gain(self, x, name):
        fill = initializers.Initializer("ConstantFill", value=1.0)
        gain = self.create_param(
            name + "_g", shape=[1], initializer=fill, tags=ParameterTags.WEIGHT
        )
        shift = self.param_init_net.ConstantFill([], name + "_shift", shape=[1], value=0.0)
        self.params.append(shift)
        self.biases.append(shift)
        return x.Mul([gain], name + "_scaled", broadcast=1).Add([shift], name, broadcast=1)


model = Builder(name="builder", train=True)
with core.NameScope("gpu_0"), core.DeviceScope(core.DeviceOption(caffe2_pb2.CPU, 0)):
    x = model.Gain(model.ConvBlock("data", "stem", 3, 4), "gain")
    x = model.AveragePool(model.MaxPool(x, "pool", kernel=2, stride=2), "mean", kernel=3)
    x = model.FC(x, "logits", 4, 3, bias_init=model.ConstantInit(0.1))
    _, loss = model.SoftmaxWithLoss([x, "label"], ["prob", "loss"], scale=0.5)
    model.AddGradientOperators([loss])
    rate = model.param_init_net.ConstantFill([], "lr", shape=[1], value=0.0)
    for param in model.GetParams():
        momentum = model.param_init_net.ConstantFill([param], param + "_momentum", value=0.0)
        grad = model.param_to_grad[param]
        model.net.MomentumSGDUpdate([grad, momentum, rate, param], [grad, momentum, param])
for op in model.net.Proto().op:
    if op.type == "MomentumSGDUpdate":
        op.arg.extend([utils.MakeArgument("momentum", 0.9)])
model.net._net = memonger.share_grad_blobs(
    model.net, [loss], set(model.param_to_grad.values()), "gpu_0/"
)

workspace.RunNetOnce(model.param_init_net)
for name in ("gpu_0/stem_w", "gpu_0/logits_w"):
    workspace.FeedBlob(name, random.randn(*workspace.FetchBlob(name).shape).astype(np.float32))
workspace.FeedBlob("gpu_0/lr", np.array([0.1], np.float32))
for name in ("data", "label"):
    workspace.CreateBlob("gpu_0/" + name)
workspace.CreateNet(model.net)
ready = queue.Queue()


def load():
    for step in range(6):
        workspace.FeedBlob(f"data_{step}", random.randn(4, 3, 6, 6).astype(np.float32))
        labels = random.randint(0, 3, 4)
        fill = core.CreateOperator(
            "GivenTensorIntFill", [], f"label_{step}", shape=[4], values=labels
        )
        workspace.RunOperatorOnce(fill.SerializeToString())
        ready.put(step)


threading.Thread(target=load).start()
losses = []
for _ in range(6):
    step = ready.get(timeout=60)
    for name in ("data", "label"):
        workspace.RunOperatorOnce(core.CreateOperator("Copy", f"{name}_{step}", "gpu_0/" + name))
    workspace.RunNet(model.net.Name())
    losses.append(float(workspace.FetchBlob(loss)))
names = [str(param).split(scope._NAMESCOPE_SEPARATOR)[-1] for param in model.GetAllParams()]
mean = workspace.FetchBlob("gpu_0/stem_bn_rm").tolist()
print(json.dumps({"losses": losses, "names": names, "mean": mean}))
