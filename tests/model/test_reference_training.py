"""Twenty steps of training against Caffe2's losses and final parameters."""

import numpy as np
import pytest

import brew
from brew import core, optimizer, workspace
from tests.support.common import cases, feed

CASES = cases("training/*")


def replay(case, init_net, net, mode, names):
    workspace.RunNetOnce(init_net)
    feed(case.group("in"))
    carry, losses = case.meta["carry"], []
    keep = [case.meta["loss"], *carry.values()] if mode == "keep" else None
    workspace.CreateNet(net, interpret=mode == "interpreter", keep=keep)
    for step in range(case.meta["steps"]):
        feed({name: values[step] for name, values in case.group("feed").items()})
        workspace.RunNet(net)
        losses.append(workspace.FetchBlob(case.meta["loss"]))
        feed({to: workspace.FetchBlob(source) for to, source in carry.items()})
    case.check(np.array(losses), case.arrays["loss"], "loss")
    for name in names:
        case.check(workspace.FetchBlob(name), case.group("out")[name], name)


@pytest.mark.parametrize("case", CASES, ids=repr)
@pytest.mark.parametrize("mode", ["interpreter", "plan", "keep"])
def test_net_that_caffe2_differentiated(case, mode):
    names = [name for name in case.group("out") if mode != "keep" or not name.endswith("_grad_o")]
    replay(case, case.net("init_net"), case.net(), mode, names)


def add_optimizer(model, kind, weight_decay=0, **settings):
    if kind == "manual WeightedSum":
        lr = model.LearningRate(brew.iter(model, "iter"), "LR", **settings)
        one = model.param_init_net.ConstantFill([], "ONE", shape=[1], value=1.0)
        for param in model.params:
            model.WeightedSum([param, one, model.param_to_grad[param], lr], param)
        return
    if weight_decay:
        optimizer.add_weight_decay(model, weight_decay)
    getattr(optimizer, kind)(model, **settings)


@pytest.mark.parametrize("case", CASES, ids=repr)
@pytest.mark.parametrize("mode", ["interpreter", "plan", "keep"])
def test_our_gradients_and_optimizer(case, mode):
    model = brew.ModelHelper()
    model.net = core.Net(case.net("forward_net"))
    model.params.extend(case.meta["params"])
    model.weights.extend(name for name in case.meta["params"] if name.endswith(("_w", "_s")))
    model.computed_params.extend(case.meta["computed_params"])
    model.AddGradientOperators([case.meta["loss"]])
    add_optimizer(model, **case.meta["optimizer"])
    feed(case.group("in"))
    names = [name for name in case.group("out") if mode != "keep" or not name.endswith("_grad_o")]
    replay(case, model.param_init_net, model.net, mode, names)
