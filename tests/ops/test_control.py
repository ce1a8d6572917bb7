"""`If`, `While` and `Do`, built with the helpers or bare, and their gradients."""

import numpy as np
import pytest

import brew
from brew import core, workspace
from brew.helpers.control import cond, loop
from brew.proto import caffe2_pb2
from tests.support.common import assert_matches, feed, randn, run
from tests.support.derivatives import check_derivatives, doubles


def models(*names):
    return [brew.ModelHelper(name) for name in names]


def flag(value):
    return {"flag": np.array([value])}


def counted(count):
    """A bare test net that lets a loop run `count` times, and the blobs that it needs."""
    test = core.Net("test")
    test.LE([test.Add(["i", "one"], "i"), "count"], "go")
    return test, {"i": np.array([0]), "one": np.array([1]), "count": np.array([count])}


@pytest.mark.parametrize("taken", [True, False])
def test_gradients_of_both_branches(taken, interpret):
    model, then, otherwise = models("outer", "then", "else")
    then.net.Tanh(then.net.Mul(["x", "w"], "t"), "y")
    otherwise.net.Exp(otherwise.net.Add(["x", "v"], "y"), "y")
    cond(model, "flag", ["x", "w", "v", "y"], then, otherwise)
    check_derivatives(model.net, ["y"], doubles(x=(3,), w=(3,), v=(3,)) | flag(taken), interpret)
    assert not workspace.HasBlob("t")


@pytest.mark.parametrize("taken", [True, False])
@pytest.mark.parametrize("bare", [True, False])
def test_branch_not_taken_passes_the_gradient_through(taken, bare, interpret):
    model, then = models("outer", "then")
    model.net.Tanh("x", "y")
    then.net.Mul(["x", "w"], "y")
    if bare:
        model.net.If("flag", [], then_net=then.Proto())
    else:
        cond(model, "flag", ["x", "w", "y"], then)
    check_derivatives(model.net, ["y"], doubles(x=(3,), w=(3,)) | flag(taken), interpret)


@pytest.mark.parametrize("count", [0, 1, 3])
@pytest.mark.parametrize("bare", [True, False])
def test_loop_that_works_in_place_and_carries_a_hidden_state(count, bare, interpret):
    model, body, test = models("outer", "body", "test")
    model.net.Sigmoid("x", "y")
    model.net.Copy("x", "carry")
    body.net.Tanh(body.net.Mul(["y", "carry"], "y"), "y")
    body.net.Tanh(body.net.FC(["carry", "w", "b"], "product"), "carry")
    test.net, counters = counted(count)
    if bare:
        model.net.While("go", [], loop_net=body.Proto(), cond_net=test.Proto())
        counters["go"] = np.array([False])
    else:
        loop(model, "go", ["y", "carry", "w", "b", *counters], body, test)
    # The gradient needs the weight as it was inside the loop.
    model.net.Tanh("w", "w")
    check_derivatives(
        model.net, ["y", "w"], doubles(x=(2, 3), w=(3, 3), b=(3,)) | counters, interpret
    )


def test_branches_inside_a_loop_whose_test_also_computes(interpret):
    model, body, test, then = models("outer", "body", "test", "then")
    then.net.Tanh(then.net.Mul(["y", "w"], "y"), "y")
    body.net.GT(["i", "one"], "late")
    cond(body, "late", ["y", "w"], then)
    body.net.Mul(["y", "x"], "y")
    test.net, counters = counted(3)
    test.net.Add(["y", "w"], "y")
    model.net.Copy("x", "y")
    loop(model, "go", ["x", "y", "w", *counters], body, test)
    check_derivatives(model.net, ["y"], doubles(x=(3,), w=(3,)) | counters, interpret)


def test_blobs_kept_for_a_nested_gradient_overwrite_no_outer_one(interpret):
    net, then = core.Net("outer"), core.Net("then")
    net.Mul([net.Tanh("x", "y"), "w"], "y")
    net.Exp("x", "_y_saved_1")
    then.Mul([then.Mul(["y", "w"], "y"), "y"], "y")
    net.If("flag", [], then_net=then.Proto())
    net.If("flag", [], then_net=then.Proto())
    check_derivatives(net, ["y", "_y_saved_1"], doubles(x=(3,), w=(3,)) | flag(True), interpret)


def test_do_renames_blobs(interpret):
    net, inner = core.Net("outer"), core.Net("inner")
    inner.Tanh(inner.Mul(["a", "b"], "x"), "c")
    scope = net.CreateScope([], "scope")
    net.Do(
        ["x", "w", scope],
        ["y", scope],
        net=inner.Proto(),
        inner_blobs=["c", "a", "b"],
        outer_blobs_idx=[2, 0, 1],
    )
    net.HasScope(scope, "ran")
    net.HasScope(net.CreateScope([], "unused"), "never_ran")
    check_derivatives(net, ["y", "x"], doubles(x=(3,), w=(3,)), interpret)
    assert workspace.FetchBlob("ran").all() and not workspace.FetchBlob("never_ran").any()


def test_a_step_net_may_branch(interpret):
    net, step, then = core.Net("outer"), core.Net("step"), core.Net("then")
    then.Tanh(then.Mul(["h", "w"], "h"), "h")
    step.Add(["h_prev", "x_t"], "h")
    step.If("flag", [], then_net=then.Proto())
    outputs = brew.recurrent.recurrent_net(
        net, step, [("x_t", "x")], [("h_prev", "h0")], {"h_prev": "h"}
    )
    check_derivatives(
        net, outputs, doubles(x=(3, 1, 2), h0=(1, 1, 2), w=(2,)) | flag(True), interpret
    )


def test_two_losses_differentiated_in_turn(interpret):
    net, then = core.Net("outer"), core.Net("then")
    then.Exp("x", "a")
    then.Sqr("w", "b")
    net.If("flag", [], then_net=then.Proto())
    first, second = net.AddGradientOperators(["a"]), net.AddGradientOperators(["b"])
    blobs = {"x": randn(3), "w": randn(4)}
    run(net, blobs | flag(True), interpret=interpret)
    assert_matches(workspace.FetchBlob(first["x"]), np.exp(blobs["x"]))
    assert_matches(workspace.FetchBlob(second["w"]), 2 * blobs["w"])


def test_keep_leaves_what_nested_nets_read_or_may_not_write():
    net, then = core.Net("outer"), core.Net("then")
    net.Scale("x", "unlisted", scale=2.0)
    net.Scale("x", "y", scale=3.0)
    then.Copy("unlisted", "y")
    net.If("flag", [], then_net=then.Proto())
    net.Negative("y", "z")
    workspace.CreateNet(net, keep=["z"])
    for x, taken, want in [(1, True, -2), (2, False, -6), (3, True, -6)]:
        feed({"x": np.float32([x])} | flag(taken))
        workspace.RunNet(net)
        assert workspace.FetchBlob("z") == want


@pytest.mark.parametrize("bare", [True, False])
def test_a_trained_branch_is_exported_in_test_mode(bare, tmp_path):
    model = brew.ModelHelper("outer")
    then = brew.ModelHelper("then", param_model=model)
    model.net.Tanh("x", "y")
    brew.dropout(then, brew.fc(then, "y", "y", 3, 3), "y", is_test=False)
    if bare:
        model.net.If("flag", [], then_net=then.Proto())
    else:
        cond(model, "flag", ["y", *model.params], then)
    model.AddGradientOperators([model.net.SumSqrElements("y", "loss")])
    brew.optimizer.build_sgd(model, 0.1)
    workspace.RunNetOnce(model.param_init_net)
    x = np.float32([[1, 2, 3]] * 4)
    run(model.net, {"x": x} | flag(True))
    w, b = workspace.FetchBlobs(["y_w", "y_b"])
    assert b.any()
    brew.export(model, tmp_path, ["x", "flag"], ["y"])
    assert b"tape" not in (tmp_path / "predict_net.pb").read_bytes()
    predictor = brew.load(tmp_path)
    assert_matches(predictor(x=x, **flag(True))["y"], np.tanh(x) @ w.T + b)
    assert_matches(predictor(x=x, **flag(False))["y"], np.tanh(x))


def test_nesting_has_a_limit():
    inner = core.Net("innermost")
    inner.Negative("x", "y")
    for _ in range(brew.limits.nesting):
        inner, nested = core.Net("level"), inner
        inner.If("flag", [], then_net=nested.Proto())
    with pytest.raises(brew.OperatorError, match=f"more than {brew.limits.nesting} deep"):
        core.Net("too_deep").If("flag", [], then_net=inner.Proto())
    inner.AddGradientOperators(["y"])
    saved = caffe2_pb2.NetDef.FromString(inner.Proto().SerializeToString())
    run(saved, {"x": np.float32([1])} | flag(True))
    assert workspace.FetchBlob("x_grad") == -1


def test_errors_name_the_cause_and_the_line():
    model, then = models("outer", "then")
    then.net.Add(["x", "w"], "y")
    with pytest.raises(brew.BlobError, match=r"reads 'w'.*Add it to external_blobs"):
        cond(model, "flag", ["x", "y"], then)
    cond(model, "flag", ["x", "w", "y"], then)
    feed({"x": np.zeros(2, np.float32), "w": np.zeros(3, np.float32)})
    with pytest.raises(brew.OperatorError, match=r"'flag' is int64.*expected one bool"):
        run(model.net, flag(1))
    with pytest.raises(brew.OperatorError, match=r"(?s)then\.net\.Add.*cond\(model"):
        run(model.net, flag(True))
    with pytest.warns(brew.BrewWarning, match="never ends"):
        loop(model, "flag", ["x", "w", "y"], then)
