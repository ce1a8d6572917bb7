"""Every side of the benchmark runs the same net."""

import importlib
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from brew import workspace
from tests.support.common import ROOT

# Smaller inputs, where the net takes any size.
SHAPES = {
    "mobile-1": (1, 3, 32, 32),
    "excited-1": (1, 3, 32, 32),
    "dense-1": (1, 3, 32, 32),
    "restyle-1": (1, 3, 16, 16),
    "encoder-1": (1, 128),
    "sampling": (1, -1),
    "mobile": (4, 3, 64, 64),
    "unet": (2, 3, 8, 8),
    "gpt": (1, 128),
    "recommender": (8, 13),
    "dilated": (2, 1, 160),
    "volumes": (1, 1, 32, 32, 32),
    "mlp": (4, 32),
    "rnn": (5, 2, 65),
    "lstm-varying": (-1, 2, 65),
    "own-operator": (4, 64),
}


@pytest.fixture
def benchmark(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    names = ["cases", "families", "speed", "with_brew", "with_torch"]
    modules = SimpleNamespace(**{name: importlib.import_module(name) for name in names})
    monkeypatch.setattr(modules.families, "TABLE_ROWS", 50)
    monkeypatch.setattr(modules.cases.batches, "TABLE_ROWS", 50)
    return modules


def test_every_further_net_is_compared(benchmark):
    assert list(SHAPES) == list(benchmark.cases.GROUPS["families"])


@pytest.mark.parametrize("name", SHAPES)
def test_brew_and_torch_agree_from_the_same_weights(benchmark, name):
    case = benchmark.cases.CASES[name]
    case = case._replace(shape=SHAPES[name], lengths=case.lengths[1:3])
    torch.manual_seed(0)
    module = benchmark.with_torch.build(case)
    model, feeds, result = benchmark.with_brew.build(case)
    # torch's recurrent layers list both weights before both biases.
    ours = sorted(model.params, key=lambda blob: workspace.FetchBlob(blob).ndim)
    theirs = sorted(module.parameters(), key=lambda parameter: parameter.ndim)
    assert [workspace.FetchBlob(blob).shape for blob in ours] == [p.shape for p in theirs]
    for blob, parameter in zip(ours, theirs, strict=True):
        weights = parameter.detach()
        if weights.ndim == 1:
            weights += 0.1 * torch.randn_like(weights)
        if name == "lstm-varying" and len(weights) == 4 * 128:
            # Caffe2 has the output gate before the candidate.
            weights = weights.unflatten(0, (4, -1))[[0, 1, 3, 2]].flatten(0, 1)
        workspace.FeedBlob(blob, weights.numpy().copy())
    if case.update == "adam":
        # Caffe2 corrects the bias of its first step as if it were the second.
        workspace.FeedBlob("optimizer_iteration", np.int64([-1]))
    with_brew = benchmark.with_brew.stepper(model, feeds, result, keep=True)
    with_torch = benchmark.with_torch.stepper(module, case, tuned=True)
    # The second step has another length, or shows the update.
    for _ in range(2):
        np.testing.assert_allclose(with_brew(), with_torch(), rtol=1e-3, atol=1e-4)


def test_no_side_has_earlier_turns_than_another(benchmark):
    orders = list(benchmark.speed.orders(list("abcde"), 4))
    assert {sum(order.index(side) for order in orders) for side in "abcde"} == {8}
    assert len({tuple(order) for order in orders}) == 4


def test_each_whole_group_has_its_mean_and_its_lowest(benchmark, capsys):
    times = {name: {"eager": 4.0, "jax": 2.0, "keep": 1.0} for name in SHAPES}
    times["mlp"]["keep"] = 4.0
    benchmark.speed.print_ratios(times | {"lenet": {"eager": 1.0, "keep": 100.0}})
    assert capsys.readouterr().out.splitlines()[-2:] == [
        "| Geometric mean, families | **1.83** |  |  |",
        "| Lowest, families | **0.50** |  |  |",
    ]


@pytest.mark.parametrize("name", ["encoder-1", "gpt", "mlp", "rnn", "own-operator"])
def test_jax_and_torch_agree_from_the_same_weights(benchmark, name):
    jax = pytest.importorskip("jax", reason="JAX is an optional peer")
    with_jax = importlib.import_module("with_jax")
    case = benchmark.cases.CASES[name]._replace(shape=SHAPES[name])
    torch.manual_seed(0)
    module = benchmark.with_torch.build(case)
    weights = [
        parameter.t() if isinstance(layer, torch.nn.Linear | torch.nn.RNN) else parameter
        for layer in module.modules()
        for parameter in layer.parameters(recurse=False)
    ]
    if name == "rnn":
        weights[1:3] = weights[2], weights[1]
    parameters = [jax.numpy.array(each.detach().numpy().copy()) for each in weights]
    assert [each.shape for each in parameters] == [each.shape for each in with_jax.build(case)]
    steps = with_jax.stepper(parameters, case), benchmark.with_torch.stepper(module, case)
    for _ in range(2):
        np.testing.assert_allclose(*(step() for step in steps), rtol=1e-3, atol=1e-4)
