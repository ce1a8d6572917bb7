"""Operators of a user's own that draw random numbers or have two modes."""

import numpy as np
import pytest
import torch

import brew
from brew import core, ops, workspace
from caffe2.python import gradient_checker
from tests.support.common import assert_matches, randn, run

ONES = np.ones((200, 1), np.float32)
OWN_GENERATOR = np.random.default_rng(0)
SOURCES = {
    "torch": lambda op, count: torch.rand(count),
    "numpy": lambda op, count: torch.from_numpy(np.random.rand(count)),
    "own": lambda op, count: torch.from_numpy(OWN_GENERATOR.random(count)),
    "key": lambda op, count: torch.from_numpy(np.random.default_rng(op.random_key()).random(count)),
}


@ops.register("X -> Y")
class DropRows(ops.Operator):
    source: str = "torch"
    is_test: bool = False

    def run(self, x):
        if self.is_test:
            return x
        kept = SOURCES[self.source](self, x.shape[-2]) >= 0.5
        return 2 * x * kept[:, None]


@ops.register("X -> Y")
class Grow(ops.Operator):
    pure = False

    def run(self, x):
        return (x * x).exp()


def assert_gradient_is_of_the_draw(y="y", grad="x_grad"):
    """The input is 1, so the gradient is the output."""
    assert set(np.unique(workspace.FetchBlob(y))) == {0, 2}
    assert_matches(workspace.FetchBlob(grad), workspace.FetchBlob(y))


@pytest.mark.parametrize("source", SOURCES)
def test_the_gradient_is_that_of_the_draw(source, interpret):
    net = core.Net("drop")
    net.AddGradientOperators([net.DropRows("x", "y", source=source)])
    run(net, {"x": ONES}, interpret=interpret, keep=["y", "x_grad"])
    assert_gradient_is_of_the_draw()
    with torch.inference_mode():
        workspace.RunNet(net)
    assert_gradient_is_of_the_draw()


def test_each_step_of_a_recurrence_has_its_own_draw(interpret):
    step, net = core.Net("step"), core.Net("outer")
    step.Add([step.DropRows("x_t", "dropped"), step.Scale("h_prev", "none", scale=0.0)], "h")
    y, *_ = brew.recurrent.recurrent_net(
        net, step, [("x_t", "x")], [("h_prev", "h0")], {"h_prev": "h"}
    )
    net.AddGradientOperators([y])
    run(net, {"x": np.stack([ONES] * 3), "h0": ONES[None]}, interpret=interpret)
    assert_gradient_is_of_the_draw(y)


def test_a_branch_keeps_its_draw():
    then, net = core.Net("then"), core.Net("outer")
    then.DropRows("x", "y")
    net.AddGradientOperators([net.If(["go", "x"], "y", then_net=then.Proto())])
    run(net, {"x": ONES, "go": np.array(True)})
    assert_gradient_is_of_the_draw()


def test_the_tape_outlives_blobs_that_are_overwritten(interpret):
    net, x = core.Net("overwritten"), randn(40) / 2
    y = net.Grow(net.Negative("x", "y"), "y")
    net.AddGradientOperators([net.Scale(y, y, scale=3.0)])
    run(net, {"x": x}, interpret=interpret, keep=["x_grad"])
    assert_matches(workspace.FetchBlob("x_grad"), 6 * x * np.exp(x * x))


def test_the_gradient_checker_takes_it():
    checker = gradient_checker.GradientChecker(1e-3, 1e-2)
    assert checker.CheckSimple(core.CreateOperator("Grow", "x", "y"), [randn(3) / 2], 0, [0])[0]


def test_a_pure_operator_leaves_no_tape():
    @ops.register("X -> Y")
    class PureGrow(ops.Operator):
        pure = True
        run = Grow.run

    net, x = core.Net("pure"), randn(4) / 2
    net.AddGradientOperators([net.PureGrow("x", "y")])
    assert net.Proto().op[0].output == ["y"]
    run(net, {"x": x})
    assert_matches(workspace.FetchBlob("x_grad"), 2 * x * np.exp(x * x))


COUNTS = []


def drawn(self, x):
    return x + torch.rand(())


def counted(self, x):
    return x * len(COUNTS)


def remembered(self, x):
    self.beta += 1
    return x * self.beta


def delegated(self, x):
    return self.sum(x)


def gate(x, slope=1.0):
    return torch.nn.functional.softplus(slope * x).tanh()


def indirect(self, x):
    return gate(drawn(self, x))


def formula(self, x):
    return x * gate(self.beta * x) / max(x.shape[0], 2)


@pytest.mark.parametrize("body", [drawn, counted, remembered, delegated, indirect, formula])
def test_only_a_plain_formula_is_taken_for_pure(body):
    members = {"run": body, "sum": drawn, "beta": 1.0, "__annotations__": {"beta": float}}
    parent = ops.register("X -> Y")(type("Judged", (ops.Operator,), members))
    assert parent.pure == (body is formula)
    assert not ops.register("X -> Y")(type("Heir", (parent,), {"run": drawn})).pure


def test_validation_export_and_torch_switch_its_mode(tmp_path):
    model = brew.ModelHelper("drop")
    loss = model.net.AveragedLoss(model.net.Sqr(model.net.DropRows("x", "y")), "loss")
    model.AddGradientOperators([loss])
    assert brew.evaluate(model, [{"x": ONES}]) == {"loss": 1}
    brew.export(model, tmp_path, inputs=["x"], outputs=["y"])
    predictor = brew.load(tmp_path)
    assert_matches(predictor(x=ONES)["y"], ONES)
    module, x = predictor.to_torch(), torch.from_numpy(ONES)
    assert module(x).unique().tolist() == [1]
    assert module.train()(x).unique().tolist() == [0, 2]
    assert module.eval()(x).unique().tolist() == [1]


def test_its_draws_follow_the_seed_and_checkpoints_and_leave_torchs_alone(tmp_path, interpret):
    def draw():
        run(model.net, {"x": ONES}, interpret=interpret)
        return workspace.FetchBlob("y").tolist()

    model, before = brew.ModelHelper("drop"), torch.get_rng_state()
    model.AddGradientOperators([model.net.DropRows("x", "y")])
    brew.seed(1)
    first = draw()
    brew.save_checkpoint(model, tmp_path / "run")
    second = draw()
    assert first != second and torch.equal(torch.get_rng_state(), before)
    torch.rand(1)
    brew.load_checkpoint(tmp_path / "run")
    assert draw() == second
    brew.seed(1)
    assert draw() == first


def test_onnx_does_not_fold_a_draw_into_a_constant(tmp_path):
    model = brew.ModelHelper("drop")
    model.net.Add(["x", model.net.Grow(brew.fc(model, "x", "unused", 1, 1) + "_w")], "y")
    workspace.RunNetOnce(model.param_init_net)
    brew.export(model, tmp_path, "x", "y")
    with pytest.raises(brew.OperatorError, match="no ONNX form: Grow"):
        brew.load(tmp_path).to_onnx(None, {"x": ONES[:1]})


@ops.register("X -> Y")
class AddOneInPlace(ops.Operator):
    def run(self, x):
        return x.add_(1)


def test_it_may_change_only_an_input_that_is_its_output(interpret):
    net = core.Net("in_place")
    net.AddOneInPlace("x", "x")
    run(net, {"x": ONES}, interpret=interpret)
    assert_matches(workspace.FetchBlob("x"), 2 * ONES)
    for source in ("x", net.Negative("x", "inner")):
        other = net.Clone("other")
        other.AddOneInPlace(source, "y")
        with pytest.raises(brew.OperatorError, match=f"changed the input '{source}' in place"):
            run(other, {"x": ONES}, interpret=interpret)
