"""Recurrent layers and control flow, written once for both Caffe2 and brewnet.

Each function adds to `model`, through the modules in `api`, and returns the blobs to feed and the
outputs. Run as a script under Caffe2's own Python, this records them all:

    python -I tests/differential/nested_nets.py tests/reference/nested [NAME ...]
"""

import functools
import json
import sys
from types import SimpleNamespace

import numpy as np

NETS = {}
# Caffe2 cannot differentiate these, or does so wrongly.
FORWARD_ONLY = set()


def net(build, name=None, forward_only=False):
    name = name or build.__name__
    NETS[name] = build
    FORWARD_ONLY.update([name] * forward_only)
    return build


def floats(**shapes):
    random = np.random.RandomState(1)
    return {name: random.standard_normal(s).astype(np.float32) for name, s in shapes.items()}


def sequences(states, features=3):
    blobs = floats(x=(3, 2, features), **dict.fromkeys(states, (1, 2, 2)))
    return {**blobs, "lengths": np.int32([3, 1])}


def layers(builder, states, widths, options, api, model):
    build = getattr(api.gru_cell if builder == "GRU" else api.rnn_cell, builder)
    # References, since Caffe2's unrolled cell would put strings in each step's name scope.
    x, lengths, *first = map(api.core.BlobReference, ["x", "lengths", *states])
    options = {"seq_lengths": lengths, **options}
    outputs = build(model, x, initial_states=first or None, dim_in=3, dim_out=widths, **options)
    return sequences(states), outputs[-4 if "LSTM" in builder else -2 :]


def layer_net(name, builder, states, widths=2, **options):
    build = functools.partial(layers, builder, states, widths, dict(options, scope="rnn"))
    net(build, name, options.get("forward_only", False))


layer_net("gru_drop_states", "GRU", "h", drop_states=True)
# Caffe2 adds 4 for each lower layer to `outputs_with_grads`, as if it were an LSTM.
layer_net("gru_stack", "GRU", "hi", [2, 2], return_last_layer_only=False, outputs_with_grads=[-2])
layer_net("basic_tanh", "BasicRNN", "h", activation="tanh", seq_lengths=None)
layer_net("basic_ragged", "BasicRNN", "h", activation="relu", forward_only=True)
layer_net("basic_drop", "BasicRNN", "h", activation="tanh", forward_only=True, drop_states=True)
layer_net("milstm", "MILSTM", "", [2, 2], forget_bias=0.5)
layer_net("layer_norm_lstm", "LayerNormLSTM", "hc")
layer_net("layer_norm_milstm", "LayerNormMILSTM", "", drop_states=True)
layer_net("unrolled", "LSTM", "hcij", [2, 2], static_rnn_unroll_size=3)


def residual_stack(residual, api, model):
    cells = [api.rnn_cell.LSTMCell(2, 2, 0.0, False, name=name) for name in "abcd"]
    cells[1] = api.rnn_cell.DropoutCell(cells[1], 0.0, is_test=False, name="dropout")
    stack = api.rnn_cell.MultiRNNCell(cells, residual_output_layers=residual, name="stack")
    states = list("hcijklmn")
    output, _ = stack.apply_over_sequence(model, "x", "lengths", states, [8, 12])
    return sequences(states, features=2), [output]


net(functools.partial(residual_stack, [3]), "residual_top")
# Caffe2 loses the gradient that reaches a lower residual layer's hidden state from the next step.
net(functools.partial(residual_stack, [1, 3]), "residual_middle", forward_only=True)


def attending(kind, lengths, api, model):
    blobs = {**sequences("hc"), **floats(context=(1, 2, 3), encoded=(4, 2, 3))}
    blobs.update(dict.fromkeys(filter(None, [lengths]), np.int32([2, 4])))
    encoder = 3, "encoded", lengths
    outputs = api.rnn_cell.LSTMWithAttention(
        model, "x", "lengths", "h", "c", "context", *encoder, 3, 2, "rnn", kind, [4]
    )
    return blobs, outputs[4:] + outputs[:4]


for number, kind in enumerate(["regular", "recurrent", "dot", "coverage"]):
    net(functools.partial(attending, number, "ends" if number else None), f"attention_{kind}")


@net
def reshaped_states(api, model):
    """As in beam search: a state comes back without its first axis, or without its last."""
    step = api.ModelHelper("step").net
    x, h, total = step.AddExternalInputs("x_t", "h_prev", "total_prev")
    flat = step.Reshape(step.Tanh(step.Mul([h, x], "hx"), "y"), ["h_t", "_h"], shape=[2, 3])[0]
    sums = step.Add([total, step.ReduceBackSum(x, "sum")], "more", broadcast=1, axis=0)
    step.AddExternalOutputs(flat, step.Reshape(sums, ["total_t", "_total"], shape=[1, 2])[0])
    links = {"h_prev": "h_t", "total_prev": "total_t"}
    first = [(h, "h"), (total, "total")]
    outputs = api.recurrent_net(model.net, step, [(x, "x")], first, links, scope="rnn")
    return floats(x=(3, 2, 3), h=(1, 2, 3), total=(1, 2, 1)), outputs


def branches(taken, with_else, api, model):
    then, otherwise = api.ModelHelper("then"), api.ModelHelper("else")
    then.net.Tanh(then.net.Mul(["x", "w"], "product"), "y")
    otherwise.net.Add(["x", "v"], "y")
    api.cond(model, "flag", ["x", "w", "v", "y"], then, otherwise if with_else else None)
    return dict(floats(x=(2, 3), w=(2, 3), v=(2, 3)), flag=np.array([taken])), ["y"]


net(functools.partial(branches, True, True), "cond_then")
net(functools.partial(branches, False, True), "cond_else")
net(functools.partial(branches, True, False), "cond_without_else")


@net
def cond_in_cond(api, model):
    inner_then, inner_else, then, otherwise = map(api.ModelHelper, ["a", "b", "then", "else"])
    inner_then.net.Mul(["t", "x"], "y")
    inner_else.net.Sigmoid(inner_else.net.Mul(["t", "w"], "u"), "y")
    then.net.Tanh("x", "t")
    api.cond(then, "second", ["t", "x", "w", "y"], inner_then, inner_else)
    otherwise.net.Add(["x", "w"], "y")
    api.cond(model, "first", ["x", "w", "y", "second"], then, otherwise)
    flags = {"first": np.array([True]), "second": np.array([False])}
    return {**floats(x=(2, 3), w=(2, 3)), **flags}, ["y"]


@net
def bare_if(api, model):
    then, otherwise = api.core.Net("then"), api.core.Net("else")
    then.Mul(["x", "w"], "y")
    otherwise.Sub(["x", "v"], "y")
    model.net.If(["flag", "x", "w", "v"], "y", then_net=then.Proto(), else_net=otherwise.Proto())
    return dict(floats(x=(3,), w=(3,), v=(3,)), flag=np.array(False)), ["y"]


def counting(api):
    test = api.ModelHelper("test")
    test.net.LE([test.net.Add(["i", "one"], "i"), "count"], "go")
    return test, {"i": np.array([0]), "one": np.array([1]), "count": np.array([3])}


@net
def loop_in_place(api, model):
    body, (test, counters) = api.ModelHelper("body"), counting(api)
    body.net.Tanh("y", "y")
    api.loop(model, "go", ["y", *counters], body, test)
    # Caffe2 refuses the loop if the gradient that enters it is called y_grad.
    return {**floats(y=(2, 3)), **counters}, [model.net.Sum("y", "z")]


@net
def cond_in_loop(api, model):
    body, then, otherwise = map(api.ModelHelper, ["body", "then", "else"])
    test, counters = counting(api)
    then.net.Tanh("y", "y")
    otherwise.net.Sigmoid("y", "y")
    api.cond(body, body.net.GT(["i", "one"], "late"), ["y"], then, otherwise)
    api.loop(model, "go", ["y", *counters], body, test)
    return {**floats(y=(2, 3)), **counters}, [model.net.Sum("y", "z")]


def bare_while(api, model):
    body, (test, counters) = api.core.Net("body"), counting(api)
    body.Add([body.Mul(["y", "w"], "product"), "w"], "y")
    model.net.While("go", "y", loop_net=body.Proto(), cond_net=test.Proto())
    return {**floats(y=(3,), w=(3,)), **counters, "go": np.array([False])}, ["y"]


net(bare_while, forward_only=True)


def record(name, path):
    """Under Caffe2: an archive laid out as the differential run's. Only output 0 is seeded."""
    from caffe2.python import brew, core, gru_cell, model_helper, recurrent, rnn_cell, workspace

    api = SimpleNamespace(
        core=core,
        rnn_cell=rnn_cell,
        gru_cell=gru_cell,
        recurrent_net=recurrent.recurrent_net,
        cond=brew.cond,
        loop=brew.loop,
        ModelHelper=model_helper.ModelHelper,
    )

    def run(blobs):
        workspace.ResetWorkspace()
        for blob, value in blobs.items():
            workspace.FeedBlob(blob, value)
        workspace.RunNetOnce(model.net)
        return np.frombuffer(model.Proto().SerializeToString(), np.uint8)

    model = api.ModelHelper(name)
    inputs, outputs = NETS[name](api, model)
    workspace.ResetWorkspace()
    workspace.RunNetOnce(model.param_init_net)
    filled = {blob: workspace.FetchBlob(blob) for blob in workspace.Blobs()}
    params, outputs = list(map(str, model.params)), list(map(str, outputs))
    inputs = {**filled, **floats(**{blob: filled[blob].shape for blob in params}), **inputs}
    arrays = {"net": run(inputs), **{f"in/{blob}": value for blob, value in inputs.items()}}
    arrays.update({f"out/{blob}": workspace.FetchBlob(blob) for blob in outputs})
    grads = {}
    if name not in FORWARD_ONLY:
        loss = outputs[0]
        seed = arrays[f"gout/{loss}"] = floats(seed=arrays[f"out/{loss}"].shape)["seed"]
        model.net.AddExternalInput(f"{loss}_grad")
        found = model.net.AddGradientOperators({loss: f"{loss}_grad"})
        grads = {blob: str(found[blob]) for blob in inputs if blob in found}
        arrays["differentiated"] = run({**inputs, f"{loss}_grad": seed})
        arrays.update({f"gin/{blob}": workspace.FetchBlob(grad) for blob, grad in grads.items()})
    meta = {"rtol": 1e-4, "atol": 2e-5, "shape_only": [], "grad_blobs": grads}
    meta.update(outputs=outputs, params=params, weights=list(map(str, model.weights)))
    np.savez_compressed(path, meta=np.frombuffer(json.dumps(meta).encode(), np.uint8), **arrays)


if __name__ == "__main__":
    for each in sys.argv[2:] or NETS:
        record(each, f"{sys.argv[1]}/{each}.npz")
