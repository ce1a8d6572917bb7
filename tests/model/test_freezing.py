"""Frozen parameters, and those of joined nets: never trained, and never lost."""

import copy
import pickle

import numpy as np
import pytest

import brew
from brew import core, optimizer, workspace
from brew.initializers import PseudoFP16Initializer
from tests.support.common import feed
from tests.support.training import INPUTS, examples

BATCH = dict(zip(INPUTS, examples(8), strict=True))
SHAPES = {"body_w": (4, 4), "body_b": (4,), "head_w": (3, 4), "head_b": (3,)}
PRETRAINED = {name: np.full(shape, 0.25, np.float32) for name, shape in SHAPES.items()}


def add_head(model):
    brew.fc(model, "body", "head", 4, 3)
    model.net.SoftmaxWithLoss(["head", "label"], ["prob", "loss"])
    return model


def body():
    model = brew.ModelHelper("m")
    brew.fc(model, "data", "body", 4, 4)
    return model


def differentiated():
    model = add_head(body())
    model.AddGradientOperators(["loss"])
    return model


def moved():
    return {name for name in SHAPES if (workspace.FetchBlob(name) != PRETRAINED[name]).any()}


def train(model):
    brew.load_weights(model, PRETRAINED)
    brew.fit(model, [BATCH] * 2, progress=False)
    return moved()


def without_first(entries):
    return {param: grad for param, grad in entries.items() if param != "body_w"}


WAYS = {
    "assign": lambda m: setattr(m, "params", m.params[1:]),
    "remove": lambda m: m.params.remove("body_w"),
    "pop": lambda m: m.params.pop(0),
    "del slice": lambda m: m.params.__delitem__(slice(1)),
    "computed": lambda m: m.computed_params.append("body_w"),
    "del entry": lambda m: m.param_to_grad.__delitem__("body_w"),
    "pop entry": lambda m: m.param_to_grad.pop("body_w"),
    "None": lambda m: m.param_to_grad.update({"body_w": None}),
    "assign entries": lambda m: setattr(m, "param_to_grad", without_first(m.param_to_grad)),
}


@pytest.mark.parametrize("way", WAYS)
def test_freezing_before_the_optimizer_takes_effect(way, tmp_path):
    model = differentiated()
    optimizer.add_weight_decay(model, 0.1)
    WAYS[way](model)
    optimizer.build_adam(model, 0.1)
    assert train(model) == {"body_b", "head_w", "head_b"}
    brew.save_weights(model, tmp_path / "weights")
    assert brew.read_weights(tmp_path / "weights").keys() == SHAPES.keys()


@pytest.mark.parametrize("way", WAYS)
def test_freezing_after_the_optimizer_is_refused_when_the_net_runs(way):
    model = differentiated()
    optimizer.build_sgd(model, 0.1, momentum=0.9)
    workspace.RunNetOnce(model.param_init_net)
    feed(PRETRAINED | BATCH)
    workspace.CreateNet(model.net)
    WAYS[way](model)
    runs = workspace.RunNet, workspace.RunNetOnce, workspace.RunPlan, lambda net: train(model)
    for run in runs:
        with pytest.raises(brew.BrewError, match=r"'body_w' is frozen(.|\n)*test_freezing.py"):
            run(model.net)
    assert moved() == set()


def test_thawing_a_parameter_that_has_no_update_is_refused():
    model = differentiated()
    model.params.remove("body_w")
    optimizer.build_sgd(model, 0.1)
    train(model)
    model.params.append("body_w")
    with pytest.raises(brew.BrewError, match="'body_w' is no longer frozen"):
        train(model)


def test_a_parameter_that_is_put_back_trains_on():
    model = differentiated()
    optimizer.build_sgd(model, 0.1)
    params, entries = list(model.params), model.param_to_grad
    model.params.clear()
    model.param_to_grad = {}
    with pytest.raises(brew.BrewError, match="is frozen"):
        train(model)
    model.params, model.param_to_grad = params, entries
    assert train(model) == SHAPES.keys()


def test_a_loop_over_params_can_remove_entries():
    model = differentiated()
    for param in model.params:
        if str(param).startswith("body"):
            del model.param_to_grad[param]
    assert model.params == list(SHAPES)
    for clone in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        clone.param_to_grad.popitem()
        assert [info.name for info in clone.GetOptimizationParamInfo()] == ["head_w"]
    assert [info.name for info in model.GetOptimizationParamInfo()] == ["head_w", "head_b"]


def test_groups_may_take_turns_for_optimizers_of_their_own():
    model = differentiated()
    entries = list(model.param_to_grad.items())
    for group, build in ((entries[:2], optimizer.build_sgd), (entries[2:], optimizer.build_adam)):
        model.param_to_grad = dict(group)
        build(model, 0.1)
    assert train(model) == SHAPES.keys()


def test_a_frozen_parameter_may_follow_another():
    model = differentiated()
    model.params.remove("body_b")
    optimizer.build_sgd(model, 0.1)
    model.net.ReduceFrontMax("head_w", "body_b")
    assert train(model) == SHAPES.keys()


def test_a_checkpoint_keeps_what_is_frozen(tmp_path):
    model = differentiated()
    model.params.remove("body_w")
    del model.param_to_grad["body_b"]
    brew.load_weights(model, PRETRAINED)
    brew.save_checkpoint(model, tmp_path / "run")
    loaded = brew.load_checkpoint(tmp_path / "run")
    optimizer.build_sgd(loaded, 0.1)
    assert train(loaded) == {"head_w", "head_b"}


def joined(kind, folder):
    other, model = body(), brew.ModelHelper("joined")
    nets = other.param_init_net, other.net
    if kind != "model":
        workspace.RunNetOnce(other.param_init_net)
        brew.export(other, folder, "data", "body")
        workspace.ResetWorkspace()
        files = (folder / f"{name}_net.pb" for name in ("init", "predict"))
        nets = [core.Net(brew.proto.caffe2_pb2.NetDef.FromString(f.read_bytes())) for f in files]
    if kind == "assigned":
        model.param_init_net, model.net = nets
    else:
        model.net.AppendNet(nets[1])
        if kind != "net alone":
            model.param_init_net.AppendNet(nets[0])
    add_head(model).AddGradientOperators(["loss"])
    optimizer.build_sgd(model, 0.1)
    return model


@pytest.mark.parametrize("kind", ["model", "files", "net alone", "assigned"])
def test_a_joined_nets_parameters_are_loaded_saved_and_exported(kind, tmp_path):
    model = joined(kind, tmp_path)
    assert model.GetAllParams() == ["head_w", "head_b"]
    assert train(model) == {"head_w", "head_b"}
    brew.save_weights(model, tmp_path / "weights")
    assert brew.read_weights(tmp_path / "weights").keys() == SHAPES.keys()
    assert model.summary().parameters.keys() == SHAPES.keys()
    brew.export(model, tmp_path / "whole", "data", "head")
    assert brew.read_weights(tmp_path / "whole" / "init_net.pb").keys() == SHAPES.keys()
    for steps in (1, 2):
        brew.fit(model, lambda _: BATCH, steps=steps, checkpoint=tmp_path / "run", progress=False)
        workspace.ResetWorkspace()
    brew.load_checkpoint(tmp_path / "run")
    assert moved() == {"head_w", "head_b"}


def test_frozen_parameters_are_counted_as_what_they_are():
    model = differentiated()
    want = model.summary().parameters
    model.params = model.params[2:]
    assert model.summary().parameters == want


def test_loaded_weights_reach_the_float32_copy_that_is_trained():
    model = brew.ModelHelper("half")
    weight = model.create_param("w", [2], PseudoFP16Initializer("GaussianFill"))
    model.AddGradientOperators([model.net.SumElements(model.net.HalfToFloat(weight), "loss")])
    optimizer.build_multi_precision_sgd(model, 0.25)
    brew.load_weights(model, {"w": np.float32([7, 9])})
    brew.fit(model, steps=1, progress=False)
    assert workspace.FetchBlob("w").tolist() == [6.75, 8.75]
