"""`brew.fit` and `brew.evaluate`."""

import functools
import random
import shutil
import signal
import sys

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.utils.data import DataLoader, Dataset, DistributedSampler, TensorDataset

import brew
from brew import optimizer, workspace
from brew.proto.caffe2_pb2 import TensorProtos
from brew.proto.tensors import array_to_tensor_proto
from tests.support.common import ROOT, feed
from tests.support.training import (
    INPUTS,
    assert_close,
    assert_same_bits,
    classifier,
    examples,
    parameters,
)

fit = functools.partial(brew.fit, inputs=INPUTS, progress=False)
BATCHES = [examples(8, seed) for seed in range(5)]
DATASET = TensorDataset(*map(torch.from_numpy, examples(36)))


def restart(seed=0):
    workspace.ResetWorkspace()
    for set_seed in (brew.seed, random.seed, np.random.seed, torch.manual_seed):
        set_seed(seed)


def test_fit_is_the_plain_loop():
    model, losses = classifier(dropout=True), []
    workspace.RunNetOnce(model.param_init_net)
    workspace.CreateNet(model.net, keep=["loss"])
    for batch in BATCHES * 2:
        feed(dict(zip(INPUTS, batch, strict=True)))
        workspace.RunNet(model.net)
        losses.append(float(workspace.FetchBlob("loss")))
    want = parameters(model)
    restart()
    history = fit(model, BATCHES, epochs=2, log_every=4)
    assert_same_bits(parameters(model), want)
    assert (history.step, history.epoch) == (10, 2)
    means = {4: np.mean(losses[:4]), 8: np.mean(losses[4:8]), 10: np.mean(losses[8:])}
    assert history.train == {"loss": pytest.approx(means)}


class Noisy(Dataset):
    def __len__(self):
        return len(DATASET)

    def __getitem__(self, index):
        data, label = DATASET[index]
        return data + torch.randn(4) * random.random() * np.random.rand(), label


class Reshuffled:
    """Each epoch depends on those before it."""

    def __init__(self):
        self.random = np.random.default_rng(1)

    def __iter__(self):
        return (BATCHES[at] for at in self.random.permutation(5))


SOURCES = {
    "list": lambda: BATCHES,
    "function": lambda: lambda step: examples(8, step + np.random.randint(100)),
    "generator": lambda: (examples(8, seed) for seed in range(100)),
    "reshuffled": Reshuffled,
    "loader": lambda: DataLoader(Noisy(), 8, shuffle=True),
    "own generator": lambda: DataLoader(DATASET, 8, True, generator=torch.Generator()),
    "set_epoch": lambda: DataLoader(DATASET, 4, sampler=DistributedSampler(DATASET, 2, 0)),
    "workers": lambda: DataLoader(Noisy(), 8, shuffle=True, num_workers=1),
}


@pytest.mark.parametrize("source", SOURCES)
def test_resuming_gives_the_bits_of_never_stopping(source, tmp_path):
    restart()
    model = classifier(dropout=True, batch_norm=True)
    fit(model, SOURCES[source](), steps=13)
    want = parameters(model)
    # Within an epoch, at the end of one, and in a later one. Validation must change nothing.
    for attempt, steps in enumerate([3, 5, 7, 13]):
        restart(attempt)
        validation = DataLoader(Noisy(), 12, shuffle=True)
        options = {"checkpoint": tmp_path / "run", "validation": validation, "validate_every": 2}
        history = fit(model, SOURCES[source](), steps=steps, **options)
    assert history.step == 13
    assert list(history.validation["loss"]) == [2, 3, 4, 5, 6, 7, 8, 10, 12, 13]
    assert_same_bits(parameters(model), want)


def test_each_epoch_of_a_distributed_sampler_has_its_own_order():
    labels = []
    fit(
        classifier(),
        SOURCES["set_epoch"](),
        epochs=2,
        callback=lambda _: labels.append(workspace.FetchBlob("label").tolist()),
    )
    assert labels[:5] != labels[5:]


def test_a_crash_resumes_from_the_last_periodic_checkpoint(tmp_path):
    model = classifier(dropout=True)
    fit(model, BATCHES, epochs=3)
    want, options = parameters(model), {"epochs": 3, "checkpoint": tmp_path / "run"}
    restart()
    with pytest.raises(ZeroDivisionError):
        fit(model, BATCHES, checkpoint_every=4, callback=lambda h: 1 / (h.step - 11) > 1, **options)
    restart(1)
    assert list(fit(model, BATCHES, log_every=1, **options).train["loss"]) == [*range(9, 16)]
    assert_same_bits(parameters(model), want)
    saved = options["checkpoint"].read_bytes()
    assert fit(model, BATCHES, **options).train == {}
    assert options["checkpoint"].read_bytes() == saved
    assert min(fit(model, BATCHES, resume=False, log_every=1, **options).train["loss"]) == 1


def test_a_net_that_reads_its_own_data_resumes_at_its_record(tmp_path):
    db = brew.core.C.create_db("minidb", str(tmp_path / "db"), brew.core.C.Mode.write)
    transaction = db.new_transaction()
    for number in range(7):
        record = TensorProtos(protos=[array_to_tensor_proto(np.float32([number]))])
        transaction.put(str(number), record.SerializeToString())
    del transaction
    db.close()
    model = brew.ModelHelper("reads")
    model.TensorProtosDBInput([], ["x"], 1, tmp_path / "db", "minidb")
    model.AddGradientOperators([model.net.SumElements(brew.fc(model, "x", "y", 1, 1), "loss")])
    optimizer.build_sgd(model, 0.1)
    options = {"metrics": "x", "log_every": 1, "checkpoint": tmp_path / "run", "progress": False}
    brew.fit(model, steps=5, **options)
    restart()
    assert brew.fit(model, steps=9, **options).train["x"] == {6: 5, 7: 6, 8: 0, 9: 1}


def test_ctrl_c_saves_and_then_interrupts(tmp_path):
    model, options = classifier(), {"steps": 4, "checkpoint": tmp_path / "run", "log_every": 1}
    with pytest.raises(KeyboardInterrupt):
        fit(model, BATCHES, callback=lambda _: signal.raise_signal(signal.SIGINT), **options)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert list(fit(model, BATCHES, **options).train["loss"]) == [2, 3, 4]


@pytest.mark.parametrize(
    ("kind", "end"), [(bool, 7), (np.bool_, 7), (torch.tensor, 7), (int, 10), (str, 10)]
)
def test_only_true_from_a_callback_ends_the_run(kind, end):
    assert fit(classifier(), BATCHES, epochs=2, callback=lambda h: kind(h.step == 7)).step == end


def test_a_diverged_run_leaves_its_good_checkpoint(tmp_path):
    model, path = classifier(), tmp_path / "run"
    batches = [*BATCHES[:3], (BATCHES[3][0] * np.nan, BATCHES[3][1])]
    with pytest.raises(brew.BrewError, match=r"diverged: at step 4, .* holds NaN"):
        fit(model, batches, checkpoint=path, checkpoint_every=2)
    brew.load_checkpoint(path)
    assert workspace.FetchBlob("optimizer_iteration") == 2


def test_other_batches_are_noticed_on_resuming(tmp_path):
    fit(classifier(), iter(BATCHES), steps=2, checkpoint=tmp_path / "run")
    with pytest.warns(brew.BrewWarning, match="not those that the checkpoint was trained on"):
        fit(classifier(), reversed(BATCHES), steps=3, checkpoint=tmp_path / "run")


@pytest.mark.parametrize(
    ("other", "message"),
    [({"hidden": 7}, r"shape \(6,\), not \(7,\)"), ({"batch_norm": True}, "lacks .*'normal_b'")],
)
def test_another_models_checkpoint_is_refused_and_kept(other, message, tmp_path):
    fit(classifier(), BATCHES, checkpoint=tmp_path / "run")
    saved = (tmp_path / "run").read_bytes()
    restart()
    with pytest.raises(brew.FileFormatError, match=message):
        fit(classifier(**other), BATCHES, epochs=2, checkpoint=tmp_path / "run")
    assert (tmp_path / "run").read_bytes() == saved


def test_a_checkpoint_from_a_plain_loop_resumes_at_its_iteration(tmp_path):
    model = classifier()
    fit(model, BATCHES, steps=3)
    brew.save_checkpoint(model, tmp_path / "run")
    fit(model, BATCHES[3:])
    want = parameters(model)
    restart()
    fit(model, lambda step: BATCHES[step], steps=5, checkpoint=tmp_path / "run")
    assert_same_bits(parameters(model), want)


def test_a_stored_run_resumes(tmp_path):
    """The file holds 7 of these steps, taken after `restart()`."""
    model = classifier(dropout=True)
    restart()
    fit(model, SOURCES["loader"](), steps=9)
    want, stored = parameters(model), ROOT / "tests" / "formats" / "2" / "fit.ckpt"
    restart(1)
    fit(model, SOURCES["loader"](), steps=9, checkpoint=shutil.copy(stored, tmp_path))
    assert_close(parameters(model), want)


def test_weights_that_were_fed_are_not_filled_again():
    workspace.FeedBlob("hidden_w", np.full((6, 4), 7, np.float32))
    fit(classifier(rate=1e-6), BATCHES)
    np.testing.assert_allclose(workspace.FetchBlob("hidden_w"), 7, atol=1e-3)


def test_validation_keeps_half_storage():
    model = classifier(storage="float16")
    fit(model, BATCHES, validation=BATCHES, metrics=["loss", "bent"])
    assert workspace.FetchBlob("validation/bent").dtype == np.float16


def test_validation_is_the_exported_model_on_the_current_weights(tmp_path):
    model, (data, label) = classifier(dropout=True, batch_norm=True), examples(20, 9)
    uneven = [(data[:3], label[:3]), (data[3:], label[3:])]
    rate = next(op.output[0] for op in model.Proto().op if op.type == "LearningRate")
    metrics = ["loss", "accuracy", rate, "logits_b_grad"]
    history = fit(model, BATCHES, epochs=2, validation=uneven, metrics=metrics)
    brew.export(model, tmp_path, inputs=INPUTS, outputs=["loss", "accuracy"])
    want = {name: float(x) for name, x in brew.load(tmp_path)(data=data, label=label).items()}
    assert list(history.train) == metrics
    assert list(history.validation["loss"]) == [5, 10]
    assert {name: at[10] for name, at in history.validation.items()} == pytest.approx(want)
    before = parameters(model)
    assert brew.evaluate(model, uneven, inputs=INPUTS, metrics=metrics) == pytest.approx(want)
    assert_same_bits(parameters(model), before)


def test_progress_bar_and_tensorboard(tmp_path, capsys):
    model = classifier()
    options = {"log_dir": tmp_path, "checkpoint": tmp_path / "run", "checkpoint_every": 4}
    options |= {"epochs": 2, "log_every": 1, "validation": BATCHES}
    with pytest.raises(ZeroDivisionError):
        fit(model, BATCHES, callback=lambda history: 1 / (history.step - 7) > 1, **options)
    history = fit(model, BATCHES, progress=True, **options)
    bar = capsys.readouterr().err
    assert "4/10" in bar and "10/10" in bar and "val_loss=" in bar
    events = EventAccumulator(str(tmp_path)).Reload()
    assert [event.step for event in events.Scalars("loss/train")] == [*range(1, 11)]
    logged = {event.step: event.value for event in events.Scalars("loss/validation")}
    assert logged == pytest.approx(history.validation["loss"])


@pytest.mark.parametrize(
    ("module", "options"),
    [("tqdm.auto", {"progress": True}), ("torch.utils.tensorboard", {"log_dir": "logs"})],
)
def test_a_missing_extra_is_reported_by_its_install_command(module, options, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ModuleNotFoundError, match=r"pip install 'brewnet\[training\]'"):
        fit(classifier(), BATCHES, **options)


def test_a_model_without_an_optimizer_is_refused():
    model = brew.ModelHelper("idle")
    model.AddGradientOperators([model.net.SumElements(brew.fc(model, "data", "y", 4, 1), "loss")])
    with pytest.raises(brew.BrewError, match="updates none of its parameters"):
        fit(model, BATCHES)


DATA, LABEL = BATCHES[0]


@pytest.mark.parametrize(
    ("batches", "options", "message"),
    [
        (BATCHES, {"inputs": None}, r"needs inputs=.* reads \['data', 'label'\]"),
        (BATCHES, {"inputs": ["data", "labels"]}, "Did you mean 'label'"),
        ([{"dat": DATA}], {"inputs": None}, "Did you mean 'data'"),
        ([{"data": DATA}], {}, r"inputs lists \['label'\]"),
        ([(DATA, LABEL, LABEL)], {}, "has 3 parts"),
        (BATCHES, {"metrics": "los"}, "metrics lists 'los'.* Did you mean 'loss'"),
        ([], {}, "Epoch 1 has no batches"),
        ((batch for batch in BATCHES), {"epochs": 2}, "A generator runs out"),
        (BATCHES, {"epochs": 2, "validation": iter(BATCHES)}, "no batches to validate on"),
        (DATA, {}, "expected an iterable of batches"),
        (None, {}, "needs steps"),
        (BATCHES, {"steps": 0}, "steps is 0"),
    ],
)
def test_mistakes_are_named(batches, options, message):
    with pytest.raises((brew.BrewError, TypeError, ValueError), match=message):
        fit(classifier(), batches, **options)
