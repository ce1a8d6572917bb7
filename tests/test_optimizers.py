"""What the recorded training runs do not cover: clipping, sparse steps and combinations."""

import numpy as np
import pytest
from support import assert_matches, randn, run

import brew
from brew import optimizer, workspace
from brew.initializers import Initializer


def linear(*names):
    """A model whose parameters start at 1, and each have the gradient `g`."""
    model = brew.ModelHelper()
    for name in names:
        model.create_param(
            name, [2], Initializer("ConstantFill", value=1.0), brew.ParameterTags.WEIGHT
        )
    model.AddGradientOperators([model.net.Mul([name, "g"]) for name in names])
    return model


def step(model, **options):
    workspace.RunNetOnce(model.param_init_net)
    run(model.net, {"g": np.float32([3, 4])}, **options)


@pytest.mark.parametrize(("limit", "taken"), [(1.0, [0.6, 0.8]), (10.0, [3, 4])])
def test_clipping(limit, taken, interpret):
    model = linear("w")
    optimizer.build_sgd(model, 1.0, max_gradient_norm=limit)
    step(model, interpret=interpret)
    assert_matches(workspace.FetchBlob("w"), 1 - np.float32(taken))


def test_injected_rate():
    model = linear("w")
    optimizer.build_sgd(model, 1.0, allow_lr_injection=True)
    step(model)
    run(model.net, {"lr_injection": np.float32([0.5])})
    assert_matches(workspace.FetchBlob("w"), np.float32([-3.5, -5]))


def test_two_optimizers_count_one_iteration():
    model = linear("a", "b")
    model.get_param_info("b").optimizer = optimizer.SgdOptimizer(0.5)
    optimizer.build_sgd(model, 1.0)
    step(model)
    assert [x.tolist() for x in workspace.FetchBlobs(["a", "b", "optimizer_iteration"])] == [
        [-2, -3],
        [-0.5, -1],
        [1],
    ]


def test_two_rates_of_weight_decay_add_up():
    model = linear("w")
    optimizer.add_weight_decay(model, 1.0)
    optimizer.add_weight_decay(model, 10.0)
    optimizer.build_sgd(model, 1.0)
    step(model)
    assert workspace.FetchBlob("w").tolist() == [-13, -14]


def test_weight_decay_after_the_optimizer_warns():
    model = linear("w")
    optimizer.build_sgd(model, 1.0)
    with pytest.warns(brew.BrewWarning, match="before the optimizer"):
        brew.add_weight_decay(model, 0.1)


@pytest.mark.parametrize(
    ("build", "settings"), [("sgd", {}), ("sgd", {"momentum": 0.9}), ("adam", {}), ("adagrad", {})]
)
def test_sparse_steps_match_dense_ones(build, settings, interpret):
    tables = []
    for dense in (False, True):
        model = brew.ModelHelper()
        table = model.create_param(
            "table", [5, 3], Initializer("GivenTensorFill", values=randn(5, 3))
        )
        rows = model.net.Gather([table, "rows"], "picked", dense_gradient=dense)
        model.AddGradientOperators([model.net.SumSqrElements(rows, "loss")])
        getattr(optimizer, f"build_{build}")(model, 0.1, **settings)
        workspace.RunNetOnce(model.param_init_net)
        run(model.net, {"rows": np.int32([[4, 0, 1]])}, interpret=interpret)
        workspace.RunNet(model.net, 2)
        tables.append(workspace.FetchBlob(table))
    assert_matches(*tables)
    assert (tables[0] != randn(5, 3)).all(1).tolist() == [True, True, False, False, True]
