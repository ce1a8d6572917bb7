"""Recurrent layers and control flow against whole nets recorded from Caffe2."""

from types import SimpleNamespace

import numpy as np
import pytest

import brew
from brew import core, gru_cell, recurrent, rnn_cell, workspace
from brew.helpers.control import cond, loop
from tests.differential.compare import compare
from tests.differential.nested_nets import NETS
from tests.support.common import (
    assert_matches,
    cases,
    check_gradients,
    check_outputs,
    inputs_and_seeds,
    randn,
    run,
)
from tests.support.derivatives import check_derivatives, doubles

CASES = cases("nested/*")
API = SimpleNamespace(
    core=core,
    rnn_cell=rnn_cell,
    gru_cell=gru_cell,
    recurrent_net=recurrent.recurrent_net,
    cond=cond,
    loop=loop,
    ModelHelper=brew.ModelHelper,
)


@pytest.mark.parametrize("case", CASES, ids=repr)
def test_nets_that_caffe2_built(case):
    compare(case)


@pytest.mark.parametrize("case", CASES, ids=repr)
def test_the_same_calls_give_the_same_parameters_and_numbers(case):
    model = brew.ModelHelper()
    _, outputs = NETS[case.name](API, model)
    assert list(map(str, outputs)) == case.meta["outputs"]
    assert model.params == case.meta["params"]
    assert model.weights == case.meta["weights"]
    seeds = {name: f"{name}_grad" for name in case.group("gout")}
    grads = model.AddGradientOperators(seeds) if seeds else {}
    run(model.net, inputs_and_seeds(case))
    check_outputs(case)
    check_gradients(case, grads)


@pytest.mark.parametrize("drop_states", [False, True])
def test_basic_cell_has_a_gradient_on_ragged_sequences(drop_states):
    gradients = []
    for steps, lengths in [(3, "lengths"), (2, None)]:
        model = brew.ModelHelper()
        every, _ = rnn_cell.BasicRNN(
            model, "x", lengths, None, 2, 2, "rnn", activation="tanh", drop_states=drop_states
        )
        model.AddGradientOperators([model.net.Slice(every, starts=[0, 0, 0], ends=[2, -1, -1])])
        brew.seed(0)
        workspace.RunNetOnce(model.param_init_net)
        run(model.net, {"x": randn(3, 1, 2)[:steps], "lengths": np.int32([2])})
        gradients.append(workspace.FetchBlob("rnn/gates_t_w_grad"))
    assert gradients[0].any()
    assert_matches(*gradients)


def test_stacked_gru_returns_its_top_layer():
    model = brew.ModelHelper()
    outputs = gru_cell.GRU(model, "x", None, ["h", "i"], 1, [1, 2], "gru")
    assert outputs == ("gru/layer_1/hidden_t_all", "gru/layer_1/hidden_t_last")
    shapes = {str(blob): model.get_param_info(blob).shape for blob in model.params}
    check_derivatives(
        model.net, outputs, doubles(x=(2, 1, 1), h=(1,), i=(2,), **shapes), interpret=False
    )


def test_gradient_through_a_lower_residual_layer():
    model = brew.ModelHelper()
    cells = [rnn_cell.BasicRNNCell(1, 1, activation="tanh") for _ in range(3)]
    output, _ = rnn_cell.MultiRNNCell(cells, [1]).apply_over_sequence(model, "x")
    shapes = {str(blob): model.get_param_info(blob).shape for blob in model.params}
    check_derivatives(model.net, [output], doubles(x=(3, 1, 1), **shapes), interpret=False)


def test_dropout_cell_drops_outputs_and_not_states():
    model = brew.ModelHelper()
    cell = rnn_cell.DropoutCell(rnn_cell.LSTMCell(2, 20, name="lstm"), 0.5, is_test=False)
    output, states = cell.apply_over_sequence(model, "x", None, ["h", "h"])
    workspace.RunNetOnce(model.param_init_net)
    run(model.net, {"x": randn(5, 2, 2), "h": randn(20)})
    dropped, whole = workspace.FetchBlobs([output, states[0]])
    assert whole.all() and 0.3 < dropped.astype(bool).mean() < 0.7
    assert_matches(dropped, 2 * whole * dropped.astype(bool))


def test_lstm_parameters_from_one_array_per_gate():
    model = brew.ModelHelper()
    *_, blobs = rnn_cell.LSTM(model, "x", None, None, 1, 2, "lstm", return_params=True)
    workspace.RunNetOnce(model.param_init_net)
    names = rnn_cell.GetLSTMParamNames()
    values = {name: np.full(2, i) for i, name in enumerate(names["weights"] + names["biases"])}
    with pytest.raises(brew.BrewError, match="recurrent weights have 8 elements"):
        rnn_cell.InitFromLSTMParams(blobs, {"input": values, "recurrent": values})
    assert not workspace.FetchBlob("lstm/i2h_b").any()
    rnn_cell.InitFromLSTMParams(blobs, {"input": values})
    want = np.arange(8, dtype=np.float32).repeat(2)
    assert_matches(workspace.FetchBlob("lstm/i2h_w"), want[:8, None])
    assert_matches(workspace.FetchBlob("lstm/i2h_b"), want[8:])


def test_what_is_left_out_says_so():
    with pytest.raises(AttributeError, match=r"leaves out.*Use rnn_cell\.LSTM"):
        rnn_cell.cudnn_LSTM()
