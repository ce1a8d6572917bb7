"""A second run on one checkpoint goes on rightly, or says why it cannot."""

import numpy as np
import pytest

import brew
from brew import optimizer, workspace
from tests.support.training import INPUTS, assert_same_bits, examples, parameters

BATCHES = [examples(8, seed) for seed in range(4)]


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def built(frozen=(), rate=0.001, decay=0.01, **options):
    workspace.ResetWorkspace()
    brew.seed(0)
    model = brew.ModelHelper("m")
    logits = brew.fc(model, brew.fc(model, "data", "body", 4, 4), "head", 4, 3)
    model.AddGradientOperators([model.net.SoftmaxWithLoss([logits, "label"], ["p", "loss"])[1]])
    model.params = [param for param in model.params if param not in frozen]
    optimizer.build_adam(model, rate, weight_decay=decay, **options)
    return model


def fit(model, batches=BATCHES, checkpoint="run", **options):
    return brew.fit(model, batches, inputs=INPUTS, checkpoint=checkpoint, progress=False, **options)


def test_the_history_has_the_validations_before_resuming():
    want = fit(built(), checkpoint=None, epochs=3, validation=BATCHES).validation
    fit(built(), epochs=2, validation=BATCHES)
    assert fit(built(), epochs=3, validation=BATCHES).validation == want


@pytest.mark.parametrize("change", [{"rate": 0.1}, {"decay": 0.1}, {"frozen": ["body_b"]}])
def test_new_settings_with_no_step_left_are_refused(change):
    fit(built(frozen=["head_b"]))
    model = built(frozen=["head_b"])
    brew.accuracy(model, ["head", "label"], "accuracy")
    assert fit(model).train == {}
    with pytest.raises(brew.BrewError, match="at step 4 already"):
        fit(built(**{"frozen": ["head_b"]} | change))


def test_a_finished_script_of_two_stages_can_be_run_again():
    for trains in (True, False):
        assert bool(fit(built(frozen=["body_w"]), epochs=1).train) == trains
        assert bool(fit(built(rate=0.1), epochs=2).train) == trains


def test_resuming_does_not_replace_other_loaded_weights():
    def script(value, epochs):
        brew.load_weights(model := built(), {"body_w": np.full((4, 4), value)}, strict=False)
        return fit(model, epochs=epochs)

    script(0.5, 1)
    script(0.5, 2)
    with pytest.raises(brew.BrewError, match="would replace the 'body_w'"):
        script(0.25, 3)
    assert (workspace.FetchBlob("body_w") == 0.25).all()
    brew.load_weights(model := built(), "run")
    assert fit(model, epochs=3).step == 12


def test_thawing_on_resuming_is_a_new_adam():
    fit(built(frozen=["body_w"]), steps=40)
    brew.load_weights(model := built(), "run")
    fit(model, checkpoint=None)
    want = parameters(model)
    with pytest.raises(brew.BrewError, match="would restart the schedule"):
        fit(built(policy="step", stepsize=9, gamma=0.5), steps=44)
    fit(model := built(), steps=44)
    assert_same_bits(parameters(model), want)


class Unsized:
    def __iter__(self):
        return iter(BATCHES)


@pytest.mark.parametrize("batches", [BATCHES, Unsized()])
@pytest.mark.parametrize("steps", [4, 6])
def test_a_plain_checkpoints_step_gives_the_place_in_the_batches(batches, steps):
    fit(model := built(), checkpoint=None, epochs=2)
    want = parameters(model)
    fit(model := built(), checkpoint=None, steps=steps)
    brew.save_checkpoint(model, "run")
    model = built()
    assert fit(model, batches, epochs=2).step == 8
    assert_same_bits(parameters(model), want)
