"""Keeping the best weights, stopping early, and stopping at a loss that is not finite."""

import numpy as np
import pytest

import brew
from brew import optimizer, workspace
from tests.support.common import randn, run

GOOD = randn(4, 3) ** 2 + 1


def new_model(first=lambda x: x, last=lambda y: y):
    workspace.ResetWorkspace()
    brew.seed(0)
    model = brew.ModelHelper()
    x = brew.spatial_bn(model, first(model.input("x", ["batch", 3])), "bn")
    # An infinity that is meant.
    masked = model.net.Softmax(x + np.float32([0, 0, -np.inf]))
    y = last(brew.fc(model, masked, "y", dim_out=2))
    model.AddGradientOperators([model.net.AveragedLoss(y, "loss")])
    optimizer.build_sgd(model, 0.1)
    return model


def fit(scores, **options):
    model, weights = new_model(), {}

    def validation():
        step = int(workspace.FetchBlob("optimizer_iteration")[0])
        weights[step] = workspace.FetchBlobs(["y_w", "bn_rm"])
        return {"score": scores[step - 1]}

    options |= {"validation": validation, "validate_every": 1, "progress": False}
    return brew.fit(model, lambda step: GOOD, **options), weights


def holds(weights):
    return all(map(np.array_equal, workspace.FetchBlobs(["y_w", "bn_rm"]), weights))


@pytest.mark.parametrize(("goal", "best", "last"), [("minimize", 3, 6), ("maximize", 2, 5)])
def test_the_best_weights_are_kept_and_patience_runs_out(goal, best, last):
    history, weights = fit([2, 5, 1, 4, 1, 3, 0], steps=7, patience=3, **{goal: "score"})
    assert (history.best_step, history.step) == (best, last)
    assert holds(weights[best])
    assert not holds(weights[last])


def test_resuming_goes_on_from_the_last_weights_and_remembers_the_best(tmp_path):
    scores, options = [3, 1, 2, 2, 2, 0], {"minimize": "score", "patience": 3}
    _, want = fit(scores, steps=6, **options)
    fit(scores, steps=3, checkpoint=tmp_path / "run", **options)
    for new_steps in ([4, 5], []):
        history, weights = fit(scores, steps=6, checkpoint=tmp_path / "run", **options)
        assert (history.best_step, history.step) == (2, 5)
        assert holds(want[2])
        assert all(np.array_equal(weights[step][0], want[step][0]) for step in new_steps)


def test_the_best_weights_need_their_metric():
    with pytest.raises(brew.BrewError, match="Did you mean 'score'"):
        fit([1], steps=1, minimize="scores")
    with pytest.raises(brew.BrewError, match="'score' is NaN at step 2"):
        fit([1, np.nan], steps=2, minimize="score")
    with pytest.raises(ValueError, match="must be given"):
        brew.fit(new_model(), [GOOD], patience=2)


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (-GOOD, r"Log: its inputs are finite.*holds NaN.*x\.Log\(\)"),
        (0 * GOOD, r"Log: its inputs are finite.*holds infinity.*x\.Log\(\)"),
        (np.nan * GOOD, r"'x' holds NaN before the run.*Log reads it.*x\.Log\(\)"),
    ],
)
def test_fit_stops_before_the_update_and_names_the_cause(bad, cause):
    brew.fit(new_model(lambda x: x.Log()), [GOOD] * 2, progress=False)
    want = workspace.FetchBlob("y_w")
    model = new_model(lambda x: x.Log())
    with pytest.raises(brew.BrewError, match=rf"(?s)diverged: at step 3, .*{cause}"):
        brew.fit(model, [GOOD, GOOD, bad, GOOD], progress=False)
    assert np.array_equal(workspace.FetchBlob("y_w"), want)


def test_a_gradient_that_spoils_the_weights_is_named():
    model = new_model(last=lambda y: y + (0 * y).Sqrt())
    with pytest.raises(brew.BrewError, match=r"(?s)step 2, .*inputs are finite.*\.Sqrt\(\)"):
        brew.fit(model, [GOOD] * 3, progress=False)


def test_the_search_serves_a_plain_loop():
    model = new_model(lambda x: x.Log())
    workspace.RunNetOnce(model.param_init_net)
    run(model.net, {"x": GOOD})
    assert brew.find_not_finite(model) is None
    with pytest.raises(brew.BrewError, match=r"nothing was updated\. Log: its inputs are finite"):
        run(model.net, {"x": -GOOD}, finite="loss")
    run(model.net, {"x": -GOOD})
    assert np.isnan(workspace.FetchBlob("y_w")).all()
    assert "Log: its inputs are finite" in brew.find_not_finite(model)
    workspace.FeedBlob("x", GOOD)
    assert "another batch did" in brew.find_not_finite(model)
    assert np.isnan(workspace.FetchBlob("y_w")).all()
