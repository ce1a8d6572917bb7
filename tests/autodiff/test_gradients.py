"""Gradient generation, against finite differences in float64."""

import numpy as np
import pytest

import brew
from brew import core, ops, workspace
from brew.graph.gradient_registry import GradientRegistry
from brew.proto import caffe2_pb2
from tests.support.common import assert_matches, randn, run
from tests.support.derivatives import check_derivatives, doubles


def test_chain_of_in_place_operators(interpret):
    net = core.Net("chain")
    y = net.FC(["x", "w", "b"], "y")
    net.Tanh(y, y)
    net.Mul([y, y], y)
    net.Sigmoid(y, y)
    net.FC([y, "w2", "b"], y)
    net.Exp(y, y)
    check_derivatives(net, [y], doubles(x=(2, 4), w=(3, 4), b=(3,), w2=(3, 3)), interpret)


def test_input_overwritten_in_place(interpret):
    net = core.Net("overwritten")
    net.Tanh(net.Sqr("x", "x"), "x")
    check_derivatives(net, ["x"], doubles(x=(5,)), interpret)


@pytest.mark.parametrize("op_type", ["Sqr", "Sqrt"])
def test_shared_gradient_is_not_corrupted(op_type, interpret):
    net = core.Net("shared")
    y = net.Sum([getattr(net, op_type)("x", "f"), "x"], "y")
    check_derivatives(net, [y], {"x": np.array([0.5, 2.0, 3.0])}, interpret)


def test_split_with_an_unused_output(interpret):
    net = core.Net("split")
    _, used = net.Split("x", ["a", "b"], axis=1)
    check_derivatives(net, [used], doubles(x=(2, 4)), interpret)


def test_sparse_and_dense_gradients_of_one_blob(interpret):
    net = core.Net("mixed")
    losses = [net.Gather(["table", "rows"], "picked"), net.Tanh("table", "all")]
    check_derivatives(net, losses, doubles(table=(4, 2)) | {"rows": np.array([3, 0, 3])}, interpret)


def test_relu_then_dropout_in_place(interpret):
    model = brew.ModelHelper()
    y = brew.fc(model, "x", "y", 6, 50)
    brew.relu(model, y, y)
    brew.dropout(model, y, y, ratio=0.25, is_test=False)
    model.AddGradientOperators([model.net.SumElements(y, "loss")])
    workspace.RunNetOnce(model.param_init_net)
    run(model.net, {"x": (x := randn(8, 6))}, interpret=interpret)
    passed = (workspace.FetchBlob(y) > 0) / np.float32(0.75)
    assert 0.2 < passed.astype(bool).mean() < 0.55
    assert_matches(workspace.FetchBlob("y_w_grad"), passed.T @ x)


@pytest.mark.parametrize(
    ("op_type", "arguments"),
    [
        ("LRN", {"size": 3, "alpha": 0.5, "beta": 0.75}),
        ("Dropout", {"ratio": 0.5, "is_test": 0}),
        ("MaxPoolWithIndex", {"kernel": 2}),
    ],
)
@pytest.mark.filterwarnings("ignore:CUDA was asked for")
def test_second_output_device_and_engine_change_nothing(op_type, arguments, interpret):
    cuda = {"engine": "CUDNN", "device_option": core.DeviceOption(caffe2_pb2.PROTO_CUDA)}
    results = []
    for outputs, placement in [(["y", "side"], {}), (["y"], {}), (["y"], cuda)]:
        brew.seed(1)
        net = core.Net("variant")
        getattr(net, op_type)("x", outputs, **arguments, **placement)
        net.AddGradientOperators({"y": "y_grad"})
        shape = (2, 4, 2, 2) if op_type == "MaxPoolWithIndex" else (2, 4, 3, 3)
        run(net, {"x": randn(2, 4, 3, 3), "y_grad": randn(*shape, seed=1)}, interpret=interpret)
        results.append(workspace.FetchBlob("x_grad"))
    assert results[0].any()
    for result in results[1:]:
        assert_matches(result, results[0])


def test_operator_of_a_user_needs_no_written_gradient(interpret):
    @ops.register("X -> Y")
    class ScaledSwish(ops.Operator):
        beta: float = 1.0

        def run(self, x):
            return x * (self.beta * x).sigmoid()

    net = core.Net("own")
    check_derivatives(net, [net.ScaledSwish("x", "y", beta=2.0)], doubles(x=(5,)), interpret)


def test_any_step_net_is_differentiated(interpret):
    step, net = core.Net("step"), core.Net("outer")
    mixed = step.FC(["h_prev", "w", "b"], "mixed", axis=2)
    step.Tanh(step.Add([mixed, "x_t"], mixed), mixed)
    step.Mul([mixed, step.Sigmoid("h_prev", "gate")], "h")
    outputs = brew.recurrent.recurrent_net(
        net, step, [("x_t", "x")], [("h_prev", "h0")], {"h_prev": "h"}
    )
    check_derivatives(net, outputs, doubles(x=(3, 2, 2), h0=(1, 2, 2), w=(2, 2), b=(2,)), interpret)


def test_several_losses_are_summed(interpret):
    net = core.Net("losses")
    y = net.Scale("x", "y", scale=3.0)
    net.AddGradientOperators([net.SumElements(y, "first"), net.SumSqrElements(y, "second")])
    run(net, {"x": (x := randn(4))}, interpret=interpret)
    assert_matches(workspace.FetchBlob("x_grad"), 3 + 18 * x)


def test_depth_meets_no_recursion_limit():
    net = core.Net("deep")
    y = "x"
    for index in range(3000):
        y = net.Negative(y, f"y{index}")
    net.AddGradientOperators([y])
    run(net, {"x": randn(2)})
    assert workspace.FetchBlob("x_grad").tolist() == [1, 1]


def add_cell(net, update):
    loss = net.SumSqrElements(net.FC(["x", "w", "b"], "y"), "loss")
    grads = net.AddGradientOperators([loss])
    if update:
        net.Sub(["w", grads["w"]], "w")
    return grads


def test_the_same_layers_and_gradients_twice(interpret):
    net, blobs = core.Net("notebook"), doubles(x=(2, 3), w=(4, 3), b=(4,))
    both = [add_cell(net, update=False) for _ in range(2)]
    run(net, blobs, interpret=interpret)
    want = 2 * (blobs["x"] @ blobs["w"].T + blobs["b"]).T @ blobs["x"]
    for grads in both:
        assert_matches(workspace.FetchBlob(grads["w"]), want)


def test_a_repeat_that_depends_on_the_first_gradients_names_both_lines():
    net = core.Net("notebook")
    add_cell(net, update=True)
    net.SumSqrElements(net.FC(["x", "w", "b"], "y"), "loss")
    before = net.Proto().SerializeToString()
    with pytest.raises(brew.BlobError, match=r"(?s)twice.*first:.*: loss = net.*again:.*: net.Sum"):
        net.AddGradientOperators(["loss"])
    assert net.Proto().SerializeToString() == before


def test_a_repeat_never_takes_an_overwritten_gradient_as_its_seed():
    net = core.Net("notebook")
    net.Tanh(net.Exp("x", "y"), "y")
    net.AddGradientOperators({"y": "y_grad"})
    net.Tanh(net.Exp("x", "y"), "y")
    with pytest.raises(brew.BlobError, match="computes 'y' twice"):
        net.AddGradientOperators({"y": "y_grad"})


@pytest.fixture
def registry():
    before = dict(GradientRegistry.gradient_registry_)
    yield GradientRegistry
    GradientRegistry.gradient_registry_.clear()
    GradientRegistry.gradient_registry_.update(before)


def test_registered_gradient_joins_the_walk(registry, interpret):
    @registry.RegisterGradient("Exp")
    def tripled(op, g_output):
        grad = op.input[0] + "_grad"
        return [
            core.CreateOperator("Mul", [g_output[0], op.output[0]], grad),
            core.CreateOperator("Scale", grad, grad, scale=3.0),
        ], [grad]

    net = core.Net("own")
    net.Sum([net.Exp("x", "y"), net.Exp("x", "z"), "x"], "y")
    grads = net.AddGradientOperators(["y"])
    run(net, {"x": (x := randn(4))}, interpret=interpret)
    assert_matches(workspace.FetchBlob(grads["x"]), 6 * np.exp(x) + 1)


def test_registered_gradient_may_be_sparse_but_not_incomplete(registry):
    op = core.CreateOperator("Gather", ["table", "rows"], "y", dense_gradient=True)
    registry.RegisterGradient("Gather")(lambda op, g: ([], [core.GradientSlice("rows", *g), None]))
    assert registry.GetBackwardPass([op], {"y": "g"})[1]["table"] == ("rows", "g")
    registry.RegisterGradient("Gather")(lambda op, g: ([], g))
    with pytest.raises(brew.OperatorError, match="each of its 2 inputs"):
        registry.GetBackwardPass([op], ["y"])


def test_gradient_of_one_operator():
    dense = core.CreateOperator("FC", ["x", "w", "b"], "y")
    (op,), grads = GradientRegistry.GetGradientForOp(dense, ["g"])
    assert (op.type, op.input) == ("FCGradient", ["x", "w", "g"])
    assert grads == ["x_grad", "w_grad", "b_grad"]
    sparse = core.CreateOperator("Gather", ["x", "rows"], "y")
    operators, (grad, none) = GradientRegistry.GetGradientForOp(sparse, ["g"])
    assert (operators, grad, none) == ([], ("rows", "g"), None)
    assert isinstance(grad, core.GradientSlice)


def test_backward_pass_keeps_what_is_overwritten():
    net = core.Net("loose")
    net.Sqr(net.Exp("x", "y"), "y")
    backward, grads = GradientRegistry.GetBackwardPass(net.Proto().op, ["y"])
    run(net.extend_ops(backward), {"x": (x := randn(3))})
    assert_matches(workspace.FetchBlob(grads["x"]), 2 * np.exp(2 * x))
