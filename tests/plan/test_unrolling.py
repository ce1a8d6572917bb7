"""Step nets that are no known cell are written out, and agree with the interpreter."""

import numpy as np
import pytest

import brew
from brew import core, optimizer, recurrent, rnn_cell, workspace
from brew.errors import OperatorError
from brew.plan.passes import unrolling
from tests.support.common import assert_plan_matches_interpreter, planned_steps, randn, run

LENGTHS = {"lengths": np.int32([5, 2, 4])}


def trained(model, *outputs):
    losses = [model.net.SumElements(model.net.Sqr(each)) for each in outputs]
    model.AddGradientOperators([model.net.Sum(losses, "loss")])
    optimizer.build_sgd(model, 0.01)
    workspace.RunNetOnce(model.param_init_net)
    return model.net


def is_unrolled(net):
    return not any(step.startswith("RecurrentNetwork") for step in planned_steps(net))


def basic(model, lengths=None, widths=6, **options):
    return rnn_cell.BasicRNN(
        model, "x", lengths, None, 4, widths, "rnn", activation="tanh", **options
    )


@pytest.mark.parametrize("keep", [None, ["loss"]])
@pytest.mark.parametrize("widths", [6, [6, 5]])
@pytest.mark.parametrize(("lengths", "steps"), [(None, 1), (None, 5), ("lengths", 5)])
def test_a_plain_recurrent_layer_trains(lengths, steps, widths, keep):
    model = brew.ModelHelper()
    net = trained(model, *basic(model, lengths, widths)[:2])
    assert_plan_matches_interpreter(net, {"x": randn(steps, 3, 4)} | LENGTHS, 2, keep)
    assert is_unrolled(net)


@pytest.mark.parametrize("cell", [rnn_cell.MILSTM, rnn_cell.LayerNormLSTM])
def test_cells_with_two_states_train(cell):
    model = brew.ModelHelper()
    y, _, _, last_cell = cell(model, "x", "lengths", None, 4, 6, "rnn")
    net = trained(model, y, last_cell)
    assert_plan_matches_interpreter(net, {"x": randn(5, 3, 4)} | LENGTHS, 2)
    assert is_unrolled(net)


def own_cell(random=False):
    """Its weight is used twice, and something is made from it that no step changes."""
    model, step = brew.ModelHelper(), core.Net("step")
    step.AddExternalInputs("x_t", "h_prev", "w", "b")
    inner = step.Tanh(step.FC(["h_prev", "w", "b"], "inner", axis=2), "squashed")
    if random:
        inner, _ = step.Dropout(inner, ["dropped", "mask"], is_test=0)
    outer = step.FC([inner, "w", step.Sigmoid("b", "bias")], "outer", axis=2)
    step.AddExternalOutputs(step.Add([outer, "x_t"], "h"))
    y, _ = recurrent.recurrent_net(
        model.net, step, [("x_t", "x")], [("h_prev", "h0")], {"h_prev": "h"}, scope="own"
    )
    model.net.SumElements(model.net.Sqr(y), "loss")
    model.AddGradientOperators(["loss"])
    return model.net, {"x": randn(5, 3, 4), "w": randn(4, 4) / 3, "b": randn(4), "h0": randn(4)}


@pytest.mark.parametrize("first", [(4,), (3, 4), (1, 3, 4)])
def test_a_cell_of_ones_own(first):
    net, blobs = own_cell()
    assert_plan_matches_interpreter(net, blobs | {"h0": randn(*first)})
    assert is_unrolled(net)


@pytest.mark.parametrize("keep", [None, ["loss", "w_grad", "x_grad"]])
def test_a_cell_that_draws_numbers(keep):
    net, blobs = own_cell(random=True)
    assert_plan_matches_interpreter(net, blobs, 2, keep)
    assert is_unrolled(net) == bool(keep)


def test_a_gradient_in_another_net():
    whole, blobs = own_cell()
    assert_plan_matches_interpreter(whole, blobs)
    forward, backward = core.Net("forward"), core.Net("backward")
    first = next(at for at, op in enumerate(whole.Proto().op) if op.is_gradient_op)
    forward.Proto().op.extend(whole.Proto().op[:first])
    backward.Proto().op.extend(whole.Proto().op[first:])
    run(forward, {"x": randn(4, 3, 4, seed=1)})
    run(backward)
    got = workspace.FetchBlob("w_grad")
    workspace.RunNetOnce(whole)
    np.testing.assert_allclose(got, workspace.FetchBlob("w_grad"), rtol=1e-4, atol=1e-4)


def test_a_long_recurrence_is_interpreted(monkeypatch):
    monkeypatch.setattr(unrolling, "MOST_NODES", 30)
    net, blobs = own_cell()
    assert_plan_matches_interpreter(net, blobs)
    assert not is_unrolled(net)


def test_an_error_in_the_step_net_names_its_operator():
    net, blobs = own_cell()
    with pytest.raises(OperatorError, match=r"(?s)FC: .*'h_prev'"):
        run(net, blobs | {"w": randn(4, 5)})


def test_a_bad_index_in_a_step_is_reported_as_by_the_interpreter():
    net, step = core.Net("looking_up"), core.Net("step")
    step.AddExternalInputs("x_t", "h_prev", "table")
    ids = step.Cast(step.Squeeze("x_t", "flat", dims=[2]), "ids", to=core.DataType.INT32)
    step.AddExternalOutputs(step.Add([step.Gather(["table", ids], "rows"), "h_prev"], "h"))
    links = [("x_t", "x")], [("h_prev", "h0")], {"h_prev": "h"}
    recurrent.recurrent_net(net, step, *links, scope="own", forward_only=True)
    blobs = {"x": np.float32([[[1]], [[9]]]), "table": randn(3, 4), "h0": randn(4)}
    messages = set()
    for interpret in (True, False):
        with pytest.raises(OperatorError, match="holds 9") as caught:
            run(net, blobs, interpret=interpret)
        messages.add(str(caught.value))
    assert len(messages) == 1
