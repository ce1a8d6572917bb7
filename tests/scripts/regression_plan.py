"""Regression on bare nets, with a Python operator in the loss, run as a plan."""

import json

import numpy as np

from caffe2.python import core, gradient_checker, workspace

random = np.random.RandomState(2)


def batch(inputs, outputs):
    x = random.randn(16, 2).astype(np.float32)
    outputs[0].feed(x)
    outputs[1].reshape((16, 1))
    outputs[1].data[...] = x.dot([[2.0], [1.5]]) + 0.5


def huber(inputs, outputs):
    error = np.abs(inputs[0].data - inputs[1].data)
    outputs[0].reshape(inputs[0].shape)
    outputs[0].data[...] = np.where(error < 1, error**2 / 2, error - 0.5)


def huber_gradient(inputs, outputs):
    guess, target, _, grad = (tensor.data for tensor in inputs)
    outputs[0].feed(np.clip(guess - target, -1, 1) * grad)


workspace.SwitchWorkspace("regression", True)
init = core.Net("init")
w, b = init.Const([[0.1, -0.3]], "w"), init.Const([0.0], "b")
one, rate = init.Const([1.0]), init.Const([-0.3])
count = init.ConstantFill([], "count", shape=[1], value=0, dtype=core.DataType.INT64)
limit = init.Const(np.array([25], np.int64), init.NextScopedBlob("limit"))

train = core.Net("train")
x, y = train.Python(batch)([], ["x", "y"])
guess = train.StopGradient(x, x).FC([w, b], "guess")
each = train.Python(huber, huber_gradient, grad_input_indices=[0])([guess, y], "each")
gradients = train.AddGradientOperators([each.AveragedLoss([], ["loss"])])
for param in (w, b):
    train.WeightedSum([param, one, gradients[param], rate], param)
check = core.Net("check")
stop = check.GE([check.Iter(count, count), limit], "stop")

plan = core.Plan("fit")
plan.AddStep(core.to_execution_step(init))
epoch = core.execution_step("epoch", train, num_iter=2)
plan.AddStep(core.execution_step("loop", [epoch, check], should_stop_blob=stop))
workspace.RunPlan(plan)

predict, (answer,) = train.ClonePartial("predict", {"x": "query"}, ["guess"])
workspace.FeedBlob("query", np.array([[1, 1]], np.float32))
workspace.RunNetOnce(predict)
result = {
    name: workspace.FetchBlob(name).ravel().tolist() for name in ("w", "b", "count", str(answer))
}

operator = core.CreatePythonOperator(
    huber, ["p", "q"], ["r"], grad_f=huber_gradient, grad_input_indices=[0]
)
pair = [np.array([0.2, 3], np.float32), np.zeros(2, np.float32)]
agree, gradient, _ = gradient_checker.GradientChecker(0.01, 0.01).CheckSimple(
    operator, pair, 0, [0]
)
result.update(agree=int(agree), gradient=gradient.tolist(), workspace=workspace.CurrentWorkspace())
workspace.SwitchWorkspace("default")
print(json.dumps(result))
