"""Kernels that are generated from operators' `run`s, against those `run`s."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

import brew
from brew import core, ops, optimizer, workspace
from brew.ops.cpu.regions.emitting import emitted
from brew.runtime.current import current_workspace
from brew.runtime.profiling import profile
from tests.support.common import (
    assert_matches,
    assert_plan_matches_interpreter,
    cases,
    inputs_and_seeds,
    planned_steps,
    randn,
    run,
)
from tests.support.regions import FUNCTIONS, all_of_float32, masking_net


@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_function_over_all_of_float32(name):
    x = all_of_float32(20_000)
    net = core.Net("apply")
    net.Apply("x", "y", function=name)
    run(net, {"x": x})
    assert planned_steps(net) == ["Region"]
    want = FUNCTIONS[name](torch.from_numpy(x).double()).float().numpy()
    tolerance = 2e-38 if name == "sigmoid" else 3e-45
    np.testing.assert_allclose(workspace.FetchBlob("y"), want, rtol=1e-6, atol=tolerance)


def steps_of(net, blobs, keep=None, runs=1):
    assert_plan_matches_interpreter(net, blobs, runs, keep)
    return planned_steps(net)


@pytest.mark.parametrize("keep", [None, ["y"], ["y", "gate"]])
def test_neighbours_share_a_region_whatever_is_kept(keep):
    net = core.Net("swish")
    gate = net.Sigmoid(net.Scale("x", "scaled", scale=1.7), "gate")
    net.Relu(net.Add([net.Mul(["x", gate], "gated"), "bias"], "sum", broadcast=1), "y")
    assert steps_of(net, {"x": randn(37, 70), "bias": randn(70)}, keep) == ["Region"]


def test_layers_share_a_trace_only_if_they_are_alike():
    net = core.Net("layers")
    for at, (scale, order) in enumerate([(2.0, 1), (2.0, 1), (3.0, 1), (2.0, -1)]):
        pair = [net.Scale(f"x{at}", f"scaled{at}", scale=scale), f"x{at}"][::order]
        net.Sub(pair, f"y{at}")
    blobs = {f"x{at}": randn(3, 5, seed=at) for at in range(4)}
    assert steps_of(net, blobs, [f"y{at}" for at in range(4)]) == ["Region"] * 4


def test_a_value_that_another_operator_needs_first_is_not_put_off():
    net = core.Net("detour")
    y = net.Sqr("x", "y")
    net.Mul([net.Atan(y, "detour"), y], "z")
    assert steps_of(net, {"x": randn(5, 7)}, ["z"]) == ["Region", "Atan", "Region"]


@pytest.mark.parametrize("shape", [(1, 1), (5, 3), (37, 70), (300, 129)])
def test_truth_values_are_loaded_and_stored(shape):
    assert set(steps_of(*masking_net(shape))) == {"Region", "Atan"}


SHAPES = [
    (1, 1, 1, 1),
    (2, 3, 1, 5),
    (3, 40, 9, 7),
    (2, 6, 70, 130),
    (300, 2, 33, 1),
    (1, 1, 9000, 3),
]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("op_type", ["ReduceMean", "ReduceMax", "ReduceL2"])
def test_reductions_over_any_axes_of_any_layout(op_type, shape):
    random, net = np.random.default_rng(sum(shape)), core.Net("reductions")
    for at in range(8):
        x = net.Transpose("x", f"x{at}", axes=random.permutation(4).tolist())
        axes = random.permutation(4)[: 1 + at % 4].tolist()
        net.Sub([x, getattr(net, op_type)(x, f"y{at}", axes=axes)], f"z{at}")
    assert set(steps_of(net, {"x": randn(*shape) + 1})) == {"Transpose", "Region"}


@pytest.mark.parametrize("seed", range(25))
def test_operands_that_broadcast_and_lie_in_any_order(seed):
    random, net, blobs = np.random.default_rng(seed), core.Net("broadcast"), {}
    shape = random.choice([1, 2, 5, 17, 40], 4)
    for name in "abc":
        own, order = np.where(random.random(4) < 0.3, 1, shape), random.permutation(4)
        blobs[name] = randn(*own[order], seed=seed + ord(name))
        net.Transpose(name, f"{name}_t", axes=np.argsort(order).tolist())
    y = net.Mul([net.Sub(["a_t", net.Exp("b_t", "e")], "d"), "c_t"], "y")
    grads = net.AddGradientOperators([net.SumSqrElements(y, "loss")])
    keep = [None, ["loss", *(grads[name] for name in "abc")]][seed % 2]
    assert set(steps_of(net, blobs, keep)) <= {"Transpose", "Region", "Constant"}


def test_a_long_sum_is_precise_and_the_same_on_any_number_of_threads():
    net, x, results = core.Net("long"), randn(200_000, 3) + 100, []
    net.ReduceMean("x", "columns", axes=[0])
    net.ReduceMean("x", "all", axes=[0, 1])
    before = torch.get_num_threads()
    try:
        for threads in 1, 2:
            torch.set_num_threads(threads)
            run(net, {"x": x})
            results.append(workspace.FetchBlobs(["columns", "all"]))
    finally:
        torch.set_num_threads(before)
    np.testing.assert_allclose(results[0][0][0], x.mean(0, np.float64), rtol=1e-6)
    np.testing.assert_allclose(results[0][1], x.mean(dtype=np.float64), rtol=1e-6)
    assert all(map(np.array_equal, *results))


def test_a_nan_reaches_the_maximum_of_its_own_row_and_column():
    net, x = core.Net("nan"), randn(300, 50)
    x[170, 21] = np.nan
    net.ReduceMax("x", "rows", axes=[1])
    net.ReduceMin("x", "columns", axes=[0])
    run(net, {"x": x})
    assert_matches(workspace.FetchBlob("rows"), x.max(1, keepdims=True))
    assert_matches(workspace.FetchBlob("columns"), x.min(0, keepdims=True))


NORMS = {
    "instance": lambda model, x: brew.instance_norm(model, x, "y", 12),
    "group": lambda model, x: brew.spatial_gn(model, x, "y", 12, group=3),
    "layer": lambda model, x: brew.layer_norm(model, x, "y", [13], axis=3)[0],
    "prelu": lambda model, x: brew.prelu(model, x, "y", num_channels=12),
    "gelu": lambda model, x: model.net.Gelu(x, "y"),
    "fast gelu": lambda model, x: model.net.Gelu(x, "y", fast_gelu=True),
    "swish": lambda model, x: model.net.Swish(x, "y"),
    "mish": lambda model, x: model.net.Mish(x, "y"),
    "upsampled": lambda model, x: model.net.ReduceMean(
        model.net.ResizeNearest(x, "large", height_scale=2.0, width_scale=3.0), "y", axes=[2, 3]
    ),
    "automatic": lambda model, x: model.net.Apply(x, "y", function="erf"),
}


@pytest.mark.parametrize("keep", [None, ["loss"]])
@pytest.mark.parametrize("name", NORMS)
def test_training_a_layer_after_a_convolution(name, keep):
    model = brew.ModelHelper()
    y = NORMS[name](model, brew.conv(model, "x", "conv", 3, 12, 1))
    model.AddGradientOperators([model.net.AveragedLoss(model.net.Mul(["t", y], "z"), "loss")])
    optimizer.build_adadelta(model, 0.1, epsilon=0.1)
    workspace.RunNetOnce(model.param_init_net)
    blobs = {"x": randn(2, 3, 21, 13), "t": randn(2, 12, 21, 13) + 1}
    assert_plan_matches_interpreter(model.net, blobs, 3, keep)
    native = {"Region", "Conv", "ConvGradient", "Constant", "AtomicIter", "LearningRate", "Sum"}
    assert {step for step in planned_steps(model.net) if "Loss" not in step} <= native


@pytest.mark.parametrize("op_type", ["MaxPool", "AveragePool"])
@pytest.mark.parametrize(
    ("shape", "window"),
    [
        ((2, 20, 4, 6, 8), {"kernels": [2, 3, 2], "strides": [2, 3, 2]}),
        ((3, 5, 70), {"global_pooling": 1}),
    ],
)
def test_pooling_whose_windows_tile_the_image(op_type, shape, window):
    net = core.Net("tiles")
    net.AddGradientOperators({getattr(net, op_type)("x", "y", **window): "dy"})
    pooled = [n // k for n, k in zip(shape[2:], window.get("kernels", shape[2:]), strict=True)]
    # Whole numbers, so that maxima tie.
    blobs = {"x": randn(*shape).round(), "dy": randn(*shape[:2], *pooled)}
    assert set(steps_of(net, blobs)) == {"Region"}


@pytest.mark.parametrize("order", ["NCHW", "NHWC"])
@pytest.mark.parametrize("mode", ["constant", "reflect", "edge"])
def test_padding_between_regions(mode, order):
    net = core.Net("padded")
    net.Sqr(net.PadImage("x", "y", mode=mode, value=2.0, pads=[2, 0, 1, 3], order=order), "z")
    steps_of(net, {"x": randn(2, 5, 4, 19)})


def test_a_result_goes_over_no_input_that_is_read_in_another_order():
    net = core.Net("overwriting")
    x = net.Relu("in", "x")
    net.Mul([x, net.Transpose(x, "turned")], "product")
    net.Sub([net.Relu("product", "y"), net.ReduceMean("y", "mean", axes=[0])], "y")
    net.Mul(["state", "y"], "state")
    steps_of(net, {"in": randn(90, 90), "state": randn(90, 90, seed=1)}, ["y"], runs=2)


def test_no_new_shape_or_argument_compiles_anything():
    def compiled(size, scale):
        net = core.Net("scaled")
        net.Scale(net.Swish("x", "y"), "y", scale=scale)
        run(net, {"x": randn(size, 3)})
        return emitted.cache_info().misses

    assert compiled(5, 2.0) == compiled(5000, 3.0)


@ops.register("X -> Y")
class Awkward(ops.Operator):
    pure = True
    how: str

    def run(self, x):
        if self.how == "regroups":
            return x.T.reshape(x.shape).exp()
        if self.how == "looks":
            return x if x.sum() > 0 else -x
        return x * torch.arange(x.shape[1]) if self.how == "makes" else x.double().exp()


@pytest.mark.parametrize("how", ["regroups", "looks", "makes", "widens"])
def test_what_the_primitives_cannot_say_runs_as_it_is(how):
    net = core.Net("awkward")
    net.Sqr(net.Awkward("x", "y", how=how), "z")
    for sign in 1, -1:
        x = sign * (randn(6, 4) + 1)
        run(net, {"x": x}, keep=["z"])
        want = Awkward.run.__wrapped__(SimpleNamespace(how=how), torch.from_numpy(x)) ** 2
        assert_matches(workspace.FetchBlob("z"), want.float().numpy())


# Among the recorded cases, these are traced. A change to a `run` must not lose one unnoticed.
TRACED = """
    Abs Adadelta AffineChannel AffineChannelGradient ChannelShuffle Div DivGradient
    Elu EluGradient Erf Exp Gelu GeluGradient GroupNorm GroupNormGradient InstanceNorm
    InstanceNormGradient LayerNorm LayerNormGradient Log Mish MishGradient Mul MulGradient
    Normalize PRelu PReluGradient RMSNorm RMSNormGradient ReduceMax ReduceMean ReduceMeanGradient
    ReduceSum ReluN ReluNGradient Rsqrt Scale Selu SigmoidCrossEntropyWithLogits Softplus Sqr Sqrt
    SquaredL2Distance Sub SubGradient SumSqrElements Swish SwishGradient
"""


def test_the_common_operators_are_traced():
    wanted, traced = set(TRACED.split()), set()
    for case in cases("ops/*", "drawn/*"):
        if case.net().op[0].type in wanted:
            workspace.ResetWorkspace()
            net, seeds = core.Net(case.net()), {y: f"{y}_grad" for y in case.group("gout")}
            if seeds:
                net.AddGradientOperators(seeds)
            run(net, inputs_and_seeds(case))
            steps = profile(current_workspace(), net, runs=1, warmup=0).steps
            traced |= {name for step in steps if step.kind == "Region" for name in step.operators}
    assert sorted(wanted - traced) == []


def test_an_operator_that_is_not_pure_is_not_traced():
    @ops.register("X -> Y")
    class Jitter(ops.Operator):
        def run(self, x):
            return x + np.random.default_rng().random()

    net = core.Net("jitter")
    net.Jitter("x", "y")
    run(net, {"x": randn(3)})
    first = workspace.FetchBlob("y")
    workspace.RunNet(net)
    assert (workspace.FetchBlob("y") != first).all()
