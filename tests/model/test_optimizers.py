"""What the recorded training runs do not cover: clipping, sparse steps and combinations."""

from types import SimpleNamespace

import numpy as np
import pytest

import brew
from brew import core, initializers, optimizer, regularizer, workspace
from brew.initializers import Initializer
from brew.runtime.current import current_workspace
from caffe2.python import data_parallel_model
from tests.support import optimizer_runs
from tests.support.common import assert_matches, feed, randn, run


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


def test_weight_decay_after_the_optimizer_is_refused():
    model = linear("w")
    optimizer.build_sgd(model, 1.0)
    with pytest.raises(brew.BrewError, match="before the optimizer"):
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


def test_a_scaled_rate_is_that_of_later_updates():
    model, sgd = linear("a", "b"), optimizer.SgdOptimizer(1.0)
    for info in model.GetOptimizationParamInfo():
        sgd(model.net, model.param_init_net, info)
        sgd.scale_learning_rate(0.5)
    step(model)
    assert [x.tolist() for x in workspace.FetchBlobs(["a", "b"])] == [[-2, -3], [-0.5, -1]]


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
        (False, "adam", {"use_smart_decay": True}),
        (False, "yellowfin", {"policy": "step"}),
        (False, "adagrad", {"counter_halflife": 3}),
        (False, "decay_adagrad", {"beta2": 0.9}),
        (True, "decay_adagrad", {"weight_decay": 0.1}),
        (False, "adam", {"momentum": 0.9}),
        (False, "sgd", {"momentom": 0.9, "policy": "fixed"}),
        (False, "sgd", {"stepsize": 30, "gamma": 0.1}),
        (False, "adam", {"decay": 0.01}),
        (False, "adam", {"max_iter": 200, "policy": "cosine"}),
        (False, "adam", {"period": 200, "policy": "compositeCosine"}),
        (False, "sgd", {"lr_scale": 2, "policy": "exp", "gamma": 0.9}),
    ],
)
def test_options_that_caffe2_drops_in_silence_are_refused(sparse, build, options):
    with pytest.raises(brew.BrewError, match=next(iter(options))):
        getattr(optimizer, f"build_{build}")(embedding() if sparse else linear("w"), 0.1, **options)


def test_a_regularizer_that_nothing_calls_is_refused():
    model = linear("w")
    model.get_param_info("w").regularizer = regularizer.L1Norm(0.1)
    with pytest.raises(brew.BrewError, match="regularizer of 'w'"):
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
    part = {"sub_policy_0_policy": "exp", "sub_policy_0_gamma": 0.5}
    for unread in "sub_policy_0_gama", "sub_policy_0_power", "sub_policy_1_gamma", "gamma":
        with pytest.raises(brew.OperatorError, match=unread):
            net.LearningRate("t", **settings, **part, **{unread: 0.5})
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


BUILDERS = [name.removeprefix("build_") for name in optimizer.__all__ if name.startswith("build_")]
# These have a weight decay of their own.
OWN_DECAY = ("adamw", "adagrad", "decay_adagrad", "fp16_sgd")
SPARSE_BUILDERS = ["sgd", "adam", "adadelta", "wngrad", "storm", "ftrl"]


def optimize(name, model, **options):
    rate = {"alpha" if "ftrl" in name else "base_learning_rate": 0.1}
    return getattr(optimizer, f"build_{name}")(model, **rate, **options)


def trained(name, gradient, *, decay_first=0, sparse=False, keep=None, **options):
    """`w` and the bias `b` after three steps, whose gradients are `gradient(step)`."""
    workspace.ResetWorkspace()
    model, fill = brew.ModelHelper(), Initializer("ConstantFill", value=1.0)
    model.create_param("w", [3, 2], fill, brew.ParameterTags.WEIGHT)
    model.create_param("b", [2], fill, brew.ParameterTags.BIAS)
    w = model.net.Gather(["w", "rows"], "picked") if sparse else "w"
    model.AddGradientOperators([model.net.Mul([w, "of_w"]), model.net.Mul(["b", "of_b"])])
    optimizer.add_weight_decay(model, decay_first)
    optimize(name, model, **options)
    workspace.RunNetOnce(model.param_init_net)
    workspace.CreateNet(model.net, keep=keep)
    for number in range(3):
        feed(gradient(number))
        workspace.RunNet(model.net)
    return np.vstack(workspace.FetchBlobs(["w", "b"]))


def drawn(number):
    # The second step's are far above any limit of the norm, and the others are below.
    size = 100 if number == 1 else 0.1
    return {"of_w": size * randn(3, 2, seed=number), "of_b": size * randn(2, seed=9 + number)}


def within_norm(number):
    gradients = drawn(number)
    norm = np.sqrt(sum((each**2).sum() for each in gradients.values()))
    return {name: each / max(norm, 1) for name, each in gradients.items()}


def in_two_mentions(number):
    """`drawn`, with the last row listed a second time, by its negative index."""
    gradients, part = drawn(number), randn(1, 2, seed=number + 20)
    of_w = np.vstack([gradients["of_w"] - part * np.float32([[0], [0], [1]]), part])
    return gradients | {"of_w": of_w.reshape(2, 2, 2), "rows": np.int32([[0, 1], [2, -1]])}


def in_one_mention(number):
    return drawn(number) | {"rows": np.int32([0, 1, 2])}


@pytest.mark.parametrize("name", [name for name in BUILDERS if name not in OWN_DECAY])
def test_weight_decay_keyword_is_add_weight_decay(name):
    want = trained(name, drawn, decay_first=0.5)
    assert_matches(trained(name, drawn, weight_decay=0.5, keep=[]), want)
    assert_matches(trained(name, drawn, weight_decay=0.5, decay_first=0.5), want)
    assert (want != trained(name, drawn))[:3].any()
    with pytest.raises(brew.BrewError, match="only one of them"):
        trained(name, drawn, weight_decay=0.5, decay_first=0.1)


@pytest.mark.parametrize("name", SPARSE_BUILDERS)
def test_weight_decay_reaches_each_listed_row_once(name):
    got = trained(name, in_two_mentions, sparse=True, weight_decay=0.5)
    assert_matches(got, trained(name, drawn, weight_decay=0.5))


def test_weight_decay_beside_a_fixed_policy_reaches_untagged_parameters():
    model = embedding()
    with pytest.raises(brew.BrewError, match=r"model\.weights.*'table'"):
        optimizer.add_weight_decay(model, 0.5)
    optimizer.build_sgd(model, 1.0, policy="fixed", stepsize=1, gamma=0.1, weight_decay=0.5)
    workspace.RunNetOnce(model.param_init_net)
    run(model.net, {"rows": np.int32([2])})
    assert workspace.FetchBlob("table")[:, 0].tolist() == [1, 1, -0.5]


def test_multi_precision_decays_the_float32_copy():
    model = typed(initializers.pFP16Initializer, np.float16, 1)
    optimizer.build_multi_precision_sgd(model, 1.0, weight_decay=2**-14)
    workspace.RunNetOnce(model.param_init_net)
    run(model.net)
    assert workspace.FetchBlob("w_fp32").tolist() == [-(2**-14)]


@pytest.mark.parametrize(
    ("name", "options"),
    [(name, {}) for name in BUILDERS]
    + [("sgd", {"momentum": 0.9}), ("sgd", {"weight_decay": 0.5}), ("adam", {"weight_decay": 0.5})],
)
def test_max_gradient_norm_clips_the_gradients(name, options):
    got = trained(name, drawn, max_gradient_norm=1.0, keep=[], **options)
    assert_matches(got, trained(name, within_norm, **options))


@pytest.mark.parametrize("name", ["sgd", "adam"])
def test_norm_of_a_sparse_gradient_is_that_of_its_summed_rows(name):
    def halves(number):
        gradients = drawn(number)
        return gradients | {"of_w": np.tile(gradients["of_w"] / 2, [2, 1]), "rows": [0, 1, 2] * 2}

    got = trained(name, halves, sparse=True, max_gradient_norm=1.0)
    assert_matches(got, trained(name, within_norm))


@pytest.mark.parametrize("sparse", [False, True])
def test_parameters_with_one_gradient_are_each_clipped_once(sparse):
    model, fill = brew.ModelHelper(), Initializer("ConstantFill", value=0.0)
    parts = [model.create_param(name, [2], fill) for name in "ab"]
    if sparse:
        parts = [model.net.Gather([part, "rows"]) for part in parts]
    model.AddGradientOperators([model.net.Mul([model.net.Sum(parts), "g"])])
    optimizer.build_adam(model, 0.1, max_gradient_norm=2**0.5)
    workspace.FeedBlob("rows", [0, 1])
    step(model)
    for name in "ab":
        assert_matches(workspace.FetchBlob(name + "_first_moment"), np.float32([0.06, 0.08]))


@pytest.mark.parametrize("devices", [[0], [0, 1]])
@pytest.mark.parametrize("storage", [None, "float16"])
def test_norm_depends_on_neither_devices_nor_loss_scale(devices, storage):
    def forward(model, scale):
        w = model.create_param("w", [2], Initializer("ConstantFill", value=0.0))
        return [model.net.Scale(model.net.Mul([w, core.BlobReference("g")]), scale=scale)]

    model = brew.ModelHelper(storage=storage)
    data_parallel_model.Parallelize_CPU(
        model,
        lambda model: None,
        forward,
        optimizer_builder_fun=lambda model: optimize("adam", model, max_gradient_norm=1.0),
        devices=devices,
    )
    step(model)
    for device in devices:
        moment = workspace.FetchBlob(f"cpu_{device}/w_first_moment")
        assert_matches(moment, np.float32([0.06, 0.08]))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("sgd", {"momentum": 0.9}),
        ("adam", {}),
        ("adam", {"use_smart_decay": True}),
        ("storm", {}),
        ("adagrad", {"sparse_dedup_aggregator": "sum", "decay": 0.5}),
    ],
)
def test_a_row_takes_one_step_however_often_it_is_listed(name, options):
    want = trained(name, in_one_mention, sparse=True, **options)
    assert_matches(trained(name, in_two_mentions, sparse=True, **options), want)


@pytest.mark.parametrize(
    "options", [{}, {"sparse_dedup_aggregator": "mean", "weight_decay": 1, "max_gradient_norm": 1}]
)
def test_merging_mentions_leaves_the_table_where_it_is(options):
    model = embedding()
    optimizer.build_adam(model, 0.1, **options)
    workspace.RunNetOnce(model.param_init_net)
    run(model.net, {"rows": np.int32([2, 2])})
    before = current_workspace().read("table")
    workspace.RunNet(model.net)
    assert current_workspace().read("table").data_ptr() == before.data_ptr()


@pytest.mark.parametrize(
    ("rows", "arguments", "want"),
    [
        ([2, 0, -1, 2], {}, [8, 2, 0, 0]),
        ([1, 0, 0, 1], {"average": True, "weight_decay": 0.5}, [12.5, 7.5, 0, 0]),
        ([], {}, []),
    ],
)
def test_merge_repeats(rows, arguments, want, interpret):
    net = core.Net("merge")
    net.MergeRepeats(["table", "rows", "grad"], "merged", **arguments)
    grad = np.float32([1, 2, 3, 4])[: len(rows)]
    blobs = {"table": np.float32([10, 20, 30]), "rows": np.int32(rows), "grad": grad}
    run(net, blobs, interpret=interpret)
    assert workspace.FetchBlob("merged").tolist() == want


def test_an_optimizer_with_nothing_to_update_is_refused():
    model = linear("w")
    optimizer.build_adagrad(model, 0.1, parameters=[])
    model.params.clear()
    with pytest.raises(brew.BrewError, match="nothing to update"):
        optimizer.build_sgd(model, 0.1)


@pytest.mark.parametrize(
    ("settings", "last"),
    [
        ({"policy": "poly", "max_iter": 5, "power": 1.0}, 0),
        ({"policy": "poly", "max_iter": 5, "power": 0.5}, 0),
        ({"policy": "poly", "max_iter": 5, "power": 2.0}, 0),
        ({"policy": "cosine", "period": 4, "t_mult": 0.5}, 0),
        ({"policy": "cosine", "period": 4, "t_mult": 0.5, "lr_shrink": 1, "min_lr": 0.25}, 0.25),
        ({"policy": "cyclical", "stepsize": 1, "max_lr": 0.5, "decay": 2}, 0),
        (
            {"policy": "composite", "sub_policy_num_iters": [20], "sub_policy_0_policy": "poly"}
            | {"sub_policy_0_max_iter": 5, "sub_policy_0_power": 1.0},
            0,
        ),
    ],
)
def test_no_schedule_runs_past_its_end(settings, last):
    net, rates = core.Net("rates"), []
    net.LearningRate("t", "lr", base_lr=1.0, **settings)
    workspace.CreateNet(net)
    for t in range(12):
        workspace.FeedBlob("t", np.int64([t]))
        workspace.RunNet(net)
        rates.append(workspace.FetchBlob("lr").item())
    assert all(rate >= 0 for rate in rates) and rates[-1] == last
