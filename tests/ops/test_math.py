"""What the differential run cannot show: errors, random values, and what Caffe2 lacks."""

import numpy as np
import pytest

import brew
from brew import core, workspace
from brew.errors import BrewError
from tests.support.common import assert_matches, numeric_gradient, randn, run

X = randn(2, 4)
ROWS = np.array([True, False])


def net_of(op_type, inputs, **arguments):
    blobs = {f"in{i}": np.asarray(value) for i, value in enumerate(inputs)}
    net = core.Net("one")
    getattr(net, op_type)(list(blobs), "out", **arguments)
    return net, blobs


def result(op_type, *inputs, **arguments):
    brew.seed(0)
    run(*net_of(op_type, inputs, **arguments))
    return workspace.FetchBlob("out")


@pytest.mark.parametrize(
    ("op_type", "inputs", "arguments"),
    [
        ("Where", [X > 0, X, -X], {}),
        ("Where", [ROWS, X, -X], {"broadcast_on_rows": 1}),
        ("Glu", [X], {}),
        ("SumRelu", [X, X * X], {}),
        ("NormalizeL1", [X], {}),
        ("SumReduceLike", [X, np.int32([0, 0])], {"axis": 0}),
        ("ReduceTailSum", [X], {}),
        ("ReduceFrontWeightedSum", [X, X[:, 0]], {"grad_on_weights": 1}),
        ("ThresholdedRelu", [X], {"alpha": -0.5}),
        ("ReplaceNaN", [X], {}),
        ("CopyCPUToGPU", [X], {}),
        ("CopyGPUToCPU", [X], {}),
    ],
)
def test_gradients_that_caffe2_lacks(op_type, inputs, arguments, interpret):
    inputs = [x.astype(np.float64) if x.dtype.kind == "f" else x for x in inputs]
    net, blobs = net_of(op_type, inputs, **arguments)
    loss = net.SumSqrElements("out", "loss")
    forward = core.Net(net.Proto())
    grads = net.AddGradientOperators([loss])
    run(net, blobs, interpret=interpret)
    got = {name: workspace.FetchBlob(grads[name]) for name in blobs if blobs[name].dtype == float}
    for name, grad in got.items():
        assert_matches(grad, numeric_gradient(forward, blobs, loss, name), name)


def test_mask_from_a_comparison_is_a_constant(interpret):
    net = core.Net("masked")
    mask = net.Cast(net.GT(["x", "zero"], "positive"), "mask", to=core.DataType.FLOAT)
    net.AddGradientOperators([net.Mul(["x", mask], "y")])
    run(net, {"x": X, "zero": np.float32(0)}, interpret=interpret)
    assert_matches(workspace.FetchBlob("x_grad"), np.float32(X > 0))


@pytest.mark.parametrize(("kind", "first"), [("Sum", -4), ("Mean", -2), ("Max", -1)])
def test_what_lies_past_a_length_is_never_read(kind, first):
    x = np.float32([[-1, -3, np.nan], [np.nan, 5, 5]])
    assert result(f"ReduceBack{kind}", x, np.int32([2, 0])).tolist() == [first, 0]


def test_gradient_of_old_nets_takes_a_shape():
    got = result("ReduceFrontMeanGradient", np.float32([2, 4, 6]), np.int64([2, 3]))
    assert_matches(got, np.float32([[1, 2, 3]] * 2))


def test_zeros_and_large_values_stay_finite():
    zeros = np.zeros((1, 2), np.float32)
    assert_matches(result("NormalizeL1", zeros), zeros)
    assert_matches(result("ReduceL2Gradient", zeros[:, :1] + 1, zeros, zeros[:, :1]), zeros)
    assert result("Softplus", np.float32([100])) == 100


def test_cast_to_float16_and_back():
    half = result("Cast", X, to=core.DataType.FLOAT16)
    assert_matches(half, X.astype(np.float16), rtol=0, atol=0)
    assert_matches(result("Cast", half), half.astype(np.float32), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("op_type", "inputs", "arguments", "mean", "std"),
    [
        ("UniformFill", [], {"min": 2.0, "max": 5.0}, 3.5, 0.75**0.5),
        ("UniformFill", [np.float32(2), np.float32(5)], {}, 3.5, 0.75**0.5),
        ("Float16UniformFill", [], {"min": 2.0, "max": 5.0}, 3.5, 0.75**0.5),
        ("UniformIntFill", [], {}, 0.5, 0.5),
        ("UniformIntFill", [np.int32(2), np.int32(4)], {}, 3, (2 / 3) ** 0.5),
        ("GaussianFill", [], {"mean": 3.0, "std": 0.5}, 3, 0.5),
        ("XavierFill", [], {}, 0, 400**-0.5),
        ("MSRAFill", [], {}, 0, (2 / 50) ** 0.5),
    ],
)
def test_distributions(op_type, inputs, arguments, mean, std):
    values = result(op_type, np.int64([50, 400]), *inputs, input_as_shape=1, **arguments)
    assert values.mean(dtype=float) == pytest.approx(mean, abs=0.03 * std)
    assert values.std(dtype=float) == pytest.approx(std, rel=0.03)


def test_unique_values_avoid_those_listed():
    values = result("UniqueUniformFill", np.zeros(4), np.int32([3, 5, 5, 99]), min=1, max=6)
    assert sorted(values) == [1, 2, 4, 6]


def test_range_counts_down_as_numpy_does():
    assert result("Range", 5, 0, -2).tolist() == [5, 3, 1]


def test_range_follows_its_input_from_run_to_run():
    net, _ = net_of("Range", [0])
    net.Negative("out", "negated")
    workspace.CreateNet(net)
    for stop in (2, 4):
        workspace.FeedBlob("in0", np.int32(stop))
        workspace.RunNet(net)
        assert_matches(workspace.FetchBlob("negated"), -np.arange(stop, dtype=np.int32))


def test_freed_blob_cannot_be_read(interpret):
    net = core.Net("freeing")
    net.Negative(net.Negative("x", "y"), "z")
    net.Free("y", "y")
    run(net, {"x": X}, interpret=interpret)
    assert_matches(workspace.FetchBlob("z"), X)
    with pytest.raises(BrewError, match="'y' is a FreedBlob"):
        workspace.RunOperatorOnce(core.CreateOperator("Relu", "y", "w"))


@pytest.mark.parametrize(
    ("op_type", "inputs", "arguments", "message"),
    [
        ("EQ", [X, np.int32([1])], {}, "expected float32, as input A"),
        ("And", [ROWS, X[:, 0]], {}, "input B 'in1'.*expected bool"),
        ("BitwiseOr", [X, X], {}, "expected integers or bool"),
        ("Where", [ROWS, X, X], {}, r"condition 'in0'.*expected shape \(2, 4\)"),
        ("Where", [ROWS, [b"a", b"b"], [1, 2]], {}, "expected the type of input A"),
        ("IsMemberOf", [[1]], {"value": ["a"]}, "expected integers like input X"),
        ("Mod", [[1]], {"divisor": 0}, "divisor is 0"),
        ("Glu", [X[:, :3]], {}, "an even size along axis 1"),
        ("ReduceBackSum", [X, np.int32([1, 5])], {}, "holds 5 at position 1"),
        ("ReduceFrontMax", [X, np.int32([1, 1])], {}, "expected 4 elements"),
        ("ReduceBackMean", [X], {"num_reduce_dim": 3}, "at least 3 axes"),
        ("RowwiseMax", [X], {}, "three axes"),
        ("LpNorm", [X], {"p": 3}, "expected 1 or 2"),
        ("Range", [0, 5, 0], {}, "step 'in2' is 0"),
        ("LengthsRangeFill", [[2, -1]], {}, "holds -1 at position 1"),
        ("DiagonalFill", [], {"shape": [2, 3, 2]}, "a matrix or a cube"),
        ("ConstantFill", [], {"value": "a", "dtype": 1}, "expected a number"),
        ("UniqueUniformFill", [], {"shape": [4], "min": 1, "max": 3}, "needs 4 different values"),
        ("Free", [X], {}, "in place"),
    ],
)
def test_bad_input_is_named(op_type, inputs, arguments, message):
    with pytest.raises(BrewError, match=message):
        result(op_type, *inputs, **arguments)
