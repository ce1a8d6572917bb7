"""`fit` trains the model that it is given, whatever else the workspace has seen."""

import functools

import numpy as np
import pytest

import brew
from brew import optimizer, rnn_cell, workspace
from tests.support.common import feed, randn
from tests.support.training import INPUTS, assert_same_bits, classifier, examples, parameters

fit = functools.partial(brew.fit, progress=False)
BATCHES = [dict(zip(INPUTS, examples(8, seed), strict=True)) for seed in range(4)]


def built(classes=3, decay=0.01, limit=5.0, storage=None, extra=()):
    model = brew.ModelHelper("m", storage=storage)
    brew.fc(model, brew.fc(model, "data", "body", 4, 5), "head", 5, classes)
    model.net.SoftmaxWithLoss(["head", "label", *extra], ["prob", "loss"])
    model.AddGradientOperators(["loss"])
    optimizer.add_weight_decay(model, decay)
    optimizer.build_adam(
        model, 0.05, policy="poly", power=1.0, max_iter=20, max_gradient_norm=limit
    )
    return model


def count():
    return int(workspace.FetchBlob("optimizer_iteration")[0])


def own_loop(model):
    workspace.RunNetOnce(model.param_init_net)
    workspace.CreateNet(model.net)
    for batch in BATCHES:
        feed(batch)
        workspace.RunNet(model.net)


def through_a_checkpoint(model, path):
    fit(model, BATCHES, checkpoint=path)
    workspace.ResetWorkspace()
    return brew.load_checkpoint(path)


EARLIER = {
    "fit": lambda model, path: fit(model, BATCHES) and model,
    "own loop": lambda model, path: own_loop(model) or model,
    "checkpoint": through_a_checkpoint,
}


@pytest.mark.parametrize("earlier", EARLIER)
@pytest.mark.parametrize("settings", [{}, {"decay": 0.5, "limit": 0.01}])
def test_a_new_model_keeps_the_weights_and_nothing_else(earlier, settings, tmp_path):
    weights = parameters(EARLIER[earlier](built(), tmp_path / "run"))
    model = built(**settings)
    fit(model, BATCHES)
    got = parameters(model)
    workspace.ResetWorkspace()
    feed(weights)
    fit(model, BATCHES)
    assert_same_bits(got, parameters(model))


@pytest.mark.parametrize("earlier", EARLIER)
def test_the_same_model_goes_on(earlier, tmp_path):
    brew.seed(0)
    model = EARLIER[earlier](built(), tmp_path / "run")
    fit(model, BATCHES)
    got = parameters(model)
    workspace.ResetWorkspace()
    brew.seed(0)
    fit(model, BATCHES, epochs=2)
    for name, want in parameters(model).items():
        np.testing.assert_allclose(got[name], want, atol=1e-6)


def test_a_checkpoint_that_is_loaded_for_a_built_model_is_its_state(tmp_path):
    fit(built(), BATCHES, checkpoint=tmp_path / "run")
    workspace.ResetWorkspace()
    model = built()
    brew.load_checkpoint(tmp_path / "run")
    fit(model, BATCHES)
    assert count() == 8


def test_models_that_take_turns_each_keep_their_own_state():
    first, second = built(), built(decay=0.5)
    fit(first, BATCHES)
    moment = workspace.FetchBlob("head_w_first_moment")
    fit(second, BATCHES[:1])
    seen = []
    fit(
        first,
        lambda _: seen.append(workspace.FetchBlob("head_w_first_moment")) or BATCHES[0],
        steps=1,
    )
    np.testing.assert_array_equal(seen[0], moment)
    assert count() == 5
    fit(second, BATCHES[:1])
    assert count() == 2


def test_a_new_model_has_its_own_loss_scale():
    fit(built(storage="float16"), BATCHES, callback=lambda _: feed({"loss_scale": np.float32([2])}))
    fit(built(storage="float16"), BATCHES[:1])
    assert workspace.FetchBlob("loss_scale") == 1024


def test_state_that_the_script_feeds_for_the_model_is_kept():
    fit(built(), BATCHES)
    model = built()
    workspace.FeedBlob("optimizer_iteration", np.int64([10]))
    fit(model, BATCHES)
    assert count() == 14


def test_an_old_head_is_refused_and_kept():
    fit(built(classes=9), BATCHES)
    model, before = built(), workspace.FetchBlob("body_w")
    with pytest.raises(
        brew.BlobError, match=r"\(9,\), not \(3,\).*del workspace.blobs\['head_b'\]"
    ):
        fit(model, BATCHES)
    assert workspace.FetchBlob("head_w").shape == (9, 5)
    np.testing.assert_array_equal(workspace.FetchBlob("body_w"), before)
    with pytest.raises(brew.BlobError, match="the model's shape is"):
        brew.load_weights(model, parameters(model))
    del workspace.blobs["head_w"], workspace.blobs["head_b"]
    fit(model, BATCHES)
    assert workspace.FetchBlob("head_w_first_moment").shape == (3, 5)


def test_a_parameter_of_another_type_is_refused():
    workspace.FeedBlob("head_b", np.zeros(3, np.float16))
    with pytest.raises(brew.BlobError, match="'head_b' is float16"):
        fit(built(), BATCHES)


WEIGHTED = [batch | {"weight": np.arange(8, dtype=np.float32)} for batch in BATCHES]


def test_a_batch_never_reads_what_a_training_batch_left(tmp_path):
    model = built(extra=["weight"])
    with pytest.raises(brew.BlobError, match=r"validation batch .* also reads 'weight'"):
        fit(model, WEIGHTED, validation=BATCHES, checkpoint=tmp_path / "run")
    with pytest.raises(brew.BlobError, match=r"training batch .* also reads 'weight'"):
        fit(model, [WEIGHTED[0], BATCHES[1]])
    workspace.ResetWorkspace()
    with pytest.raises(brew.BrewError, match="SoftmaxWithLoss: blob 'weight' is not in the"):
        brew.evaluate(brew.load_checkpoint(tmp_path / "run"), BATCHES)
    assert count() == 4
    feed(WEIGHTED[0])
    workspace.RunNetOnce(model.net)
    with pytest.raises(brew.BlobError, match="also reads 'weight'"):
        brew.evaluate(model, BATCHES)
    workspace.FeedBlob("weight", WEIGHTED[0]["weight"])
    assert brew.evaluate(model, BATCHES) == brew.evaluate(model, WEIGHTED)
    assert fit(model, BATCHES, validation=BATCHES).validation


def test_validation_carries_recurrent_states_of_its_own_from_the_start():
    model = brew.ModelHelper("recurrent")
    states = [model.param_init_net.ConstantFill([], name, shape=[1, 2, 3]) for name in "hc"]
    y, hidden, _, cell = rnn_cell.LSTM(model, "x", None, states, 4, 3, scope="lstm")
    model.AddGradientOperators([model.net.AveragedLoss(model.net.Sqr(y), "loss")])
    optimizer.build_sgd(model, 0.1)
    for last, state in zip((hidden, cell), states, strict=True):
        model.net.Copy(last, state)
    x = randn(6, 2, 4)
    fit(model, [{"x": x * 3}])
    left = workspace.FetchBlob("c")
    halves = brew.evaluate(model, [{"x": x[:3]}, {"x": x[3:]}])
    np.testing.assert_array_equal(workspace.FetchBlob("c"), left)
    zeros = np.zeros_like(left)
    assert halves == pytest.approx(brew.evaluate(model, [{"x": x, "h": zeros, "c": zeros}]))


def test_validation_starts_a_state_afresh_and_keeps_a_statistic():
    model = brew.ModelHelper("unrolled")
    for name in ("state", "total"):
        model.param_init_net.ConstantFill([], name, shape=[1, 1], value=1.0)
    y = model.net.Sum([brew.fc(model, "x", "fc", 1, 1), "state", "total"], "y")
    model.AddGradientOperators([model.net.SumElements(y, "loss")])
    optimizer.build_sgd(model, 0.1)
    model.net.Copy(y, "state")
    model.net.Add(["total", "x"], "total")
    fit(model, [{"x": np.float32([[5]])}])
    step = workspace.FetchBlob("fc_b").item() + 6
    got = brew.evaluate(model, [{"x": np.float32([[0]])}] * 2)
    assert got["loss"] == pytest.approx(np.mean([1 + step, 1 + 2 * step]))


@pytest.mark.parametrize(
    ("batches", "options", "calls", "validated"),
    [
        (BATCHES, {"epochs": 2}, [*range(1, 9)], [4, 8]),
        (BATCHES, {"steps": 5, "validate_every": 3}, [*range(1, 6)], [3, 5]),
        (BATCHES, {"validate_every": 3}, [1, 2, 3, 4, 4], [3, 4]),
        (iter(BATCHES), {}, [1, 2, 3, 4, 4], [4]),
    ],
)
def test_the_callback_sees_each_validation_before_the_next_step(batches, options, calls, validated):
    seen = []

    def callback(history):
        seen.append((count(), history.step in history.validation.get("loss", ())))

    fit(built(), batches, validation=BATCHES, callback=callback, **options)
    assert [step for step, _ in seen] == calls
    assert [step for step, is_validated in seen if is_validated] == validated


def test_the_callback_stops_the_run_at_the_validation_that_it_saw():
    history = fit(
        built(), BATCHES, epochs=3, validation=BATCHES, callback=lambda h: bool(h.validation)
    )
    assert history.step == count() == 4


@pytest.mark.parametrize("name", ["normal_riv", "logits_b_momentum", "logits_b"])
def test_state_that_is_not_finite_never_replaces_a_good_checkpoint(name, tmp_path):
    model, path = classifier(batch_norm=True), tmp_path / "run"

    def spoil(history):
        if history.step == 4:
            workspace.FeedBlob(name, workspace.FetchBlob(name) + np.inf)

    with pytest.raises(brew.BrewError, match=f"{name}' holds infinity"):
        fit(model, BATCHES, checkpoint=path, checkpoint_every=2, callback=spoil)
    with pytest.raises(brew.BrewError, match=f"{name}' holds infinity"):
        brew.save_checkpoint(model, path)
    brew.save_checkpoint(model, tmp_path / "to look at")
    brew.load_checkpoint(path)
    assert count() == 2


def test_infinities_by_design_are_saved(tmp_path):
    model = built()
    model.param_init_net.ConstantFill([], "least", shape=[2], value=np.inf)
    model.computed_params.append("mask")
    for name in ("least", "fed"):
        model.net.Min([name, "mask"], name)
    feed({"mask": np.float32([0, np.inf]), "fed": np.float32([np.inf, np.inf])})
    fit(model, BATCHES, checkpoint=tmp_path / "run", checkpoint_every=1)
    brew.save_checkpoint(model, tmp_path / "run")
    brew.load_checkpoint(tmp_path / "run")
    assert (count(), workspace.FetchBlob("least").tolist()) == (4, [0, np.inf])
