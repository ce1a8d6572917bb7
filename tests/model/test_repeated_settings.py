"""What is added to a model twice, or too late, is refused and leaves the net as it was."""

import numpy as np
import pytest

import brew
from brew import optimizer, regularizer, workspace
from brew.initializers import Initializer
from tests.support.common import run
from tests.support.training import INPUTS, examples

BATCH = dict(zip(INPUTS, examples(8), strict=True))
BOTH_LINES = r"(?s)first was added at .*test_repeated_settings.*second at .*test_repeated_settings"


def differentiated():
    model = brew.ModelHelper("m")
    logits = brew.fc(model, brew.fc(model, "data", "body", 4, 4), "head", 4, 3)
    model.AddGradientOperators([model.net.SoftmaxWithLoss([logits, "label"], ["p", "loss"])[1]])
    return model


def table():
    model = brew.ModelHelper("table")
    blob = model.create_param("e", [2, 1], Initializer("ConstantFill"))
    rows = model.net.Gather([blob, "ids"], "rows")
    model.AddGradientOperators([model.net.SumElements(model.net.Mul([rows, "g"]), "loss")])
    return model


def fit(model):
    return brew.fit(model, [BATCH], progress=False)


def by_hand(model):
    sgd = optimizer.SgdOptimizer(0.1)
    for info in model.GetOptimizationParamInfo():
        sgd(model.net, model.param_init_net, info)
    return sgd


def adam(model):
    return optimizer.build_adam(model, 0.1, max_gradient_norm=1)


def decay(model):
    optimizer.add_weight_decay(model, 0.1)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (adam, adam),
        (adam, by_hand),
        (by_hand, adam),
        (adam, decay),
        (decay, decay),
        (decay, lambda model: brew.add_weight_decay(model, 0.2)),
    ],
)
def test_a_second_update_or_decay_is_refused(first, second):
    model = differentiated()
    first(model)
    before = str(model.Proto())
    with pytest.raises(brew.BrewError, match=BOTH_LINES):
        second(model)
    assert str(model.Proto()) == before


def test_a_checkpoints_model_has_its_optimizer_already(tmp_path):
    model = differentiated()
    adam(model)
    brew.fit(model, [BATCH], checkpoint=tmp_path / "run", progress=False)
    with pytest.raises(brew.BrewError, match="already updates 'body_w'"):
        adam(brew.load_checkpoint(tmp_path / "run"))


def test_a_thawed_parameter_may_get_an_optimizer_of_its_own():
    model = differentiated()
    model.params.remove("body_w")
    adam(model)
    fit(model)
    model.params.append("body_w")
    with pytest.raises(brew.BrewError, match="already updates"):
        adam(model)
    optimizer.build_adagrad(model, 0.1, parameters=["body_w"])
    before = workspace.FetchBlob("body_w")
    fit(model)
    assert (workspace.FetchBlob("body_w") != before).all()


def test_a_regularizer_is_no_update():
    model = table()
    nets, after = (model.net, model.param_init_net), regularizer.RegularizationBy.AFTER_OPTIMIZER
    regularizer.MaxNorm(1.0)(*nets, "e", model.param_to_grad["e"], by=after)
    optimizer.build_sgd(model, 1.0)
    brew.fit(model, [{"ids": np.int32([1]), "g": np.float32([[2]])}], progress=False)
    assert workspace.FetchBlob("e").tolist() == [[0], [-2]]


@pytest.mark.parametrize("name", ["params", "param_to_grad"])
def test_only_fit_refuses_a_parameter_that_was_thawed_before_any_run(name):
    model = differentiated()
    whole = getattr(model, name).copy()
    setattr(model, name, whole[1:] if name == "params" else dict(list(whole.items())[1:]))
    adam(model)
    setattr(model, name, whole)
    workspace.RunNetOnce(model.param_init_net)
    before = workspace.FetchBlob("body_w")
    run(model.net, BATCH)
    np.testing.assert_array_equal(workspace.FetchBlob("body_w"), before)
    with pytest.raises(brew.BrewError, match="'body_w' is no longer frozen"):
        fit(model)


@pytest.mark.parametrize(("build", "trains"), [(adam, False), (by_hand, True)])
def test_a_rate_cannot_be_scaled_once_no_update_follows(build, trains):
    model = differentiated()
    built = build(model)
    if trains:
        fit(model)
    with pytest.raises(brew.BrewError, match="set_lr_injection"):
        built.scale_learning_rate(0.1)


@pytest.mark.parametrize(
    ("name", "options"), [("adadelta", {}), ("decay_adagrad", {}), ("adagrad", {"decay": 0.5})]
)
def test_state_that_decays_takes_a_rows_mentions_together(name, options):
    def stepped(ids, gradients):
        workspace.ResetWorkspace()
        getattr(optimizer, f"build_{name}")(model := table(), 0.1, **options)
        batch = {"ids": np.int32(ids), "g": np.float32(gradients)[:, None]}
        brew.fit(model, [batch] * 2, progress=False)
        return workspace.FetchBlob("e")

    np.testing.assert_allclose(stepped([0, 0], [1, -3]), stepped([0], [-2]), rtol=1e-6)
