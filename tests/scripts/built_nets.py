"""Digests of the nets that `models.resnet` and `CNNModelHelper` build."""

import hashlib
import json

from caffe2.python import cnn, model_helper
from caffe2.python.models import resnet


def digest(model):
    rows = [
        (
            op.type,
            list(op.input),
            list(op.output),
            op.engine,
            sorted(a.SerializeToString().hex() for a in op.arg),
        )
        for op in [*model.InitProto().op, *model.Proto().op]
    ]
    return hashlib.sha1(json.dumps(rows).encode()).hexdigest()[:12]


def built(create, *args, **kwargs):
    model = model_helper.ModelHelper("resnet")
    create(model, "data", 3, *args, **kwargs)
    return digest(model)


result = {
    "cifar": built(resnet.create_resnet_32x32, 1, 10),
    "resnet50": built(resnet.create_resnet50, 10, label="label", conv1_kernel=3),
    "resnext18": built(resnet.create_resnext, 10, 18, 2, 4, is_test=True, bn_epsilon=0.5),
    "resnext34": built(resnet.create_resnext, 10, 34, 1, 8, no_loss=True),
}
for order, use_cudnn in (("NCHW", True), ("NHWC", False)):
    model = cnn.CNNModelHelper(order, use_cudnn=use_cudnn)
    for layer in (model.Conv, model.ConvTranspose, model.GroupConv):
        layer("x", f"y{len(model.params)}", 2, 2, 3)
    for layer in (model.Softmax, model.Relu, model.Transpose, model.Concat, model.Sum):
        layer("x", "y")
    for layer in (model.MaxPool, model.AveragePool):
        layer("x", "y", kernel=2)
    model.FC("x", "fc", 2, 2)
    model.Dropout("x", "y", is_test=0)
    model.LRN("x", "y", size=3)
    model.SpatialBN("x", "bn", 2, is_test=0)
    model.Iter("iter")
    model.Accuracy(["x", "label"], "y")
    result[order] = digest(model)
print(json.dumps(result))
