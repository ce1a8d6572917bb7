"""What the recorded training runs do not cover: clipping, sparse steps and combinations."""

from types import SimpleNamespace

import numpy as np
import optimizer_runs
import pytest
from support import assert_matches, randn, run

import brew
from brew import core, initializers, optimizer, regularizer, workspace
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


@pytest.mark.parametrize("name", [*optimizer_runs.OPTIMIZERS, *optimizer_runs.REGULARIZERS])
def test_trains_as_caffe2_does(name):
    api = SimpleNamespace(**vars(brew) | {"regularizer": regularizer})
    got = optimizer_runs.run(api, name)
    with np.load(optimizer_runs.RECORD) as file:
        want = {key.split("/")[1]: file[key] for key in file if key.startswith(name + "/")}
    assert got.keys() == want.keys()
    for blob in want:
        assert_matches(got[blob], want[blob], blob)


def test_lr_injection_by_its_functions():
    model = linear("w")
    optimizer.build_sgd(model, 1.0, allow_lr_injection=True)
    workspace.RunNetOnce(model.param_init_net)
    assert optimizer.get_lr_injection().tolist() == [1]
    optimizer.set_lr_injection(2)
    run(model.net, {"g": np.float32([3, 4])})
    assert workspace.FetchBlob("w").tolist() == [-5, -7]


def test_a_rate_of_zero_freezes_a_parameter():
    model = linear("a", "b")
    model.get_param_info("b").optimizer = optimizer.FtrlOptimizer(0)
    optimizer.build_sgd(model, 1.0)
    step(model)
    assert [x.tolist() for x in workspace.FetchBlobs(["a", "b"])] == [[-2, -3], [1, 1]]


def typed(initializer, dtype, gradient):
    model = brew.ModelHelper()
    model.create_param("w", [1], initializer("ConstantFill", value=1.0))
    model.AddGradientOperators([model.net.Mul(["w", "g"])])
    workspace.FeedBlob("g", np.array([gradient], dtype))
    return model


def test_multi_precision_adds_up_steps_too_small_for_float16(interpret):
    model = typed(initializers.pFP16Initializer, np.float16, 2**-14)
    optimizer.build_multi_precision_sgd(model, 1.0)
    workspace.RunNetOnce(model.param_init_net)
    workspace.CreateNet(model.net, interpret=interpret)
    workspace.RunNet(model.net, 16)
    assert_matches(workspace.FetchBlob("w"), np.float16([1 - 2**-10]), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("initializer", "dtype", "half"),
    [
        (initializers.PseudoFP16Initializer, np.float16, "w"),
        (initializers.ReversePseudoFP16Initializer, np.float32, "w_fp16"),
    ],
)
def test_fp16_sgd(initializer, dtype, half, interpret):
    model = typed(initializer, dtype, 1)
    optimizer.build_fp16_sgd(model, 0.25, momentum=0.5, nesterov=False, weight_decay=1)
    workspace.RunNetOnce(model.param_init_net)
    workspace.CreateNet(model.net, interpret=interpret)
    workspace.RunNet(model.net, 2)
    # The steps are 0.25 * (1 + 1), and then half of that plus 0.25 * (1 + 0.5).
    assert_matches(workspace.FetchBlob("w"), dtype([-0.125]))
    assert_matches(workspace.FetchBlob(half), np.float16([-0.125]))


def embedding():
    """A model with a table whose shape only its fill knows."""
    model = brew.ModelHelper()
    model.params.append(model.param_init_net.ConstantFill([], "table", shape=[3, 2], value=1.0))
    model.AddGradientOperators([model.net.Gather(["table", "rows"], "picked")])
    return model


def test_row_wise_state_of_a_table_that_was_appended_to_params():
    model = embedding()
    optimizer.build_adagrad(model, 0.1, rowWise=True, weight_decay=1)
    workspace.RunNetOnce(model.param_init_net)
    run(model.net, {"rows": np.int32([2])})
    assert workspace.FetchBlob("table_avg_squared_sum").tolist() == [0, 0, 4]


@pytest.mark.parametrize(
    ("sparse", "build", "options", "message"),
    [
        (False, "adagrad", {"rowWise": True}, "rowWise needs sparse gradients.*'w'"),
        (False, "adam", {"rowWise": True}, "rowWise needs sparse"),
        (False, "adagrad", {"swa_options": {"swa_avg_start_it": 1}}, "swa_options"),
        (False, "adagrad", {"engine": "SIMD_Q_FP16"}, "engine"),
        (False, "sgd", {"lars": -1}, "lars is -1"),
        (True, "adam", {"use_smart_decay": True, "rowWise": True}, "use_smart_decay"),
        (True, "sgd", {"sparse_dedup_aggregator": "max"}, "'sum', 'mean' or None"),
        (True, "yellowfin", {}, "YellowFin needs dense"),
    ],
)
def test_options_that_cannot_be_honoured(sparse, build, options, message):
    with pytest.raises(brew.BrewError, match=message):
        getattr(optimizer, f"build_{build}")(embedding() if sparse else linear("w"), 0.1, **options)


@pytest.mark.parametrize(
    ("sparse", "build", "options"),
    [
        (True, "sgd", {"lars": 0.0}),
        (True, "wngrad", {"output_effective_lr": True}),
        (False, "adam", {"enableRAdam": True}),
        (False, "yellowfin", {"policy": "step"}),
    ],
)
def test_options_that_caffe2_drops_in_silence_warn(sparse, build, options):
    with pytest.warns(brew.BrewWarning, match=next(iter(options))):
        getattr(optimizer, f"build_{build}")(embedding() if sparse else linear("w"), 0.1, **options)


def test_a_regularizer_that_nothing_calls_warns():
    model = linear("w")
    model.get_param_info("w").regularizer = regularizer.L1Norm(0.1)
    with pytest.warns(brew.BrewWarning, match="regularizer of 'w'"):
        optimizer.build_sgd(model, 0.1)


def test_two_penalties_on_one_parameter_stay_apart():
    model = linear("w")
    nets = model.net, model.param_init_net
    penalties = [regularizer.L2Norm(rate)(*nets, "w", by="on_loss") for rate in (1, 2)]
    step(model)
    assert [x.item() for x in workspace.FetchBlobs(penalties)] == [2, 4]


def test_misused_regularizers():
    model = linear("w")
    arguments = model.net, model.param_init_net, "w", model.param_to_grad["w"]
    with pytest.raises(brew.BrewError, match="by is None"):
        regularizer.L1Norm(0.1)(*arguments)
    with pytest.raises(brew.BrewError, match="sparse gradient of 'w'"):
        regularizer.MaxNorm()(*arguments, by="after_optimizer")
    with pytest.raises(brew.BrewError, match="ub is 0"):
        regularizer.BoundedGradientProjection(0, 0, left_open=True)


def test_composite_policy_starts_at_zero_and_checks_its_parts():
    net = core.Net("rates")
    settings = {"base_lr": 1.0, "policy": "composite", "sub_policy_num_iters": [2]}
    net.LearningRate("t", "lr", **settings, sub_policy_0_policy="fixed", sub_policy_0_lr_scale=3)
    run(net, {"t": np.int64([0])})
    assert workspace.FetchBlob("lr") == 3
    with pytest.warns(brew.BrewWarning, match="sub_policy_0_gama"):
        net.LearningRate("t", **settings, sub_policy_0_policy="fixed", sub_policy_0_gama=0.5)
    with pytest.raises(brew.OperatorError, match=r"sub_policy_0_.*stepsize"):
        net.LearningRate("t", **settings, sub_policy_0_policy="step")


def test_get_param_device_falls_back_on_the_gradient():
    first, second = (core.DeviceOption(1, number) for number in (1, 2))
    assert optimizer.get_param_device("w", "g", {"w": first, "g": second}) == first
    assert optimizer.get_param_device("w", "g", {"g": second}, first) == second
    with pytest.raises(brew.BrewError, match="'w'"):
        optimizer.get_param_device("w", "g")


def test_cloned_init_net_fills_one_parameter():
    model = linear("a")
    model.create_param("b", [1], initializers.PseudoFP16Initializer("ConstantFill", value=2.0))
    net, blob = model.get_param_info("b").cloned_init_net()
    workspace.RunNetOnce(net)
    assert workspace.FetchBlob(blob).tolist() == [2]
    assert not workspace.HasBlob("a")
