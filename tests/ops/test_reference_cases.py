"""Single operators and small graphs against the results recorded from Caffe2."""

import json

import numpy as np
import pytest

import brew
from brew import core, gru_cell, rnn_cell, workspace
from brew.proto import caffe2_pb2
from tests.support.common import (
    REFERENCE,
    cases,
    check_gradients,
    check_outputs,
    feed,
    inputs_and_seeds,
    run,
)

CASES = cases("ops/*", "graphs/*")
DIFFERENTIATED = [case for case in CASES if case.group("gout")]


@pytest.mark.parametrize("case", CASES, ids=repr)
def test_forward(case, interpret):
    run(case.net(), case.group("in"), interpret=interpret)
    check_outputs(case)


@pytest.mark.parametrize("case", DIFFERENTIATED, ids=repr)
@pytest.mark.parametrize("mode", ["interpreter", "plan", "keep"])
def test_generated_gradients(case, mode):
    net = core.Net(case.net())
    grads = net.AddGradientOperators({name: f"{name}_grad" for name in case.group("gout")})
    kept = list(case.group("out"))
    for grad in map(grads.get, case.group("gin")):
        kept += grad if isinstance(grad, core.GradientSlice) else [grad]
    kept = filter(net.BlobIsDefined, kept)
    workspace.CreateNet(net, interpret=mode == "interpreter", keep=kept if mode == "keep" else None)
    # The second run finds the buffers as the first left them.
    for _ in range(2):
        feed(inputs_and_seeds(case))
        workspace.RunNet(net)
        check_outputs(case)
        check_gradients(case, grads)


@pytest.mark.parametrize("case", DIFFERENTIATED, ids=repr)
def test_gradient_operators_that_caffe2_generated(case, interpret):
    with np.load(REFERENCE / "differentiated.npz") as nets:
        net = caffe2_pb2.NetDef.FromString(nets[case.name].tobytes())
    added = [(op.type, [*op.input], [*op.output]) for op in net.op[len(case.net().op) :]]
    assert sorted(added) == sorted(tuple(op.values()) for op in case.meta["grad_ops"])
    run(net, inputs_and_seeds(case), interpret=interpret)
    check_gradients(case, case.recorded_gradients())


@pytest.mark.parametrize("case", cases("graphs/lstm_*", "graphs/gru_*"), ids=repr)
def test_recurrent_builder(case, interpret):
    call = json.loads(case.meta["note"])
    returns, builder = call.pop("returns"), call.pop("builder")
    model = brew.ModelHelper()
    build = {"rnn_cell.LSTM": rnn_cell.LSTM, "gru_cell.GRU": gru_cell.GRU}[builder]
    outputs = build(model, "x", "seq_lengths", **call)
    assert list(map(str, outputs)) == returns
    assert set(map(str, model.params)) == {n for n in case.group("in") if "/" in n}
    seeds = {name: f"{name}_grad" for name in case.group("gout")}
    grads = model.AddGradientOperators(seeds) if seeds else {}
    run(model.net, inputs_and_seeds(case), interpret=interpret)
    check_outputs(case)
    check_gradients(case, grads)


def stored_in_half(array):
    return array.astype(np.float16) if array.dtype == np.float32 else array


HALF_CASES = [
    case for case in cases("ops/*") if any(a.dtype == np.float32 for a in case.group("in").values())
]


@pytest.mark.parametrize("case", HALF_CASES, ids=repr)
def test_half_storage_computes_in_float32(case, interpret):
    """On half inputs, each result is float32's result on the same values, rounded once."""
    with np.errstate(over="ignore"):
        halves = {name: stored_in_half(array) for name, array in case.group("in").items()}
        run(
            case.net(), {name: a.astype(case.group("in")[name].dtype) for name, a in halves.items()}
        )
        wanted = {name: workspace.FetchBlob(name) for name in case.group("out")}
        run(case.net(), halves, interpret=interpret)
        for name, want in wanted.items():
            got = workspace.FetchBlob(name)
            np.testing.assert_allclose(
                got, want.astype(got.dtype), rtol=1e-3, atol=1e-6, err_msg=name
            )
