"""LSTM, GRU and RNN."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from brew.importing import recurrence
from brew.importing.assembly import Ref, Unsupported
from brew.importing.nodes.table import Site, node, translates
from brew.importing.recurrence import Cell, Weights

Function = Callable[[Ref], Ref]

_USUAL = {"LSTM": ["Sigmoid", "Tanh", "Tanh"], "GRU": ["Sigmoid", "Tanh"], "RNN": ["Tanh"]}
# Where each of Caffe2's gates lies among ONNX's.
_ORDERS = {"LSTM": (0, 2, 1, 3), "GRU": (1, 0, 2), "RNN": (0,)}
_ATTRIBUTES = {
    **dict.fromkeys(["Relu", "Sigmoid", "Softplus", "Softsign", "Tanh"], ()),
    **dict.fromkeys(["Elu", "LeakyRelu", "ThresholdedRelu"], ("alpha",)),
    "HardSigmoid": ("alpha", "beta"),
}
_MOVES = frozenset({"Expand", "NumpyTile", "ONNXSlice", "Squeeze", "ExpandDims", "Split", "Copy"})


def _functions(
    names: Sequence[str], alphas: Sequence[float], betas: Sequence[float], clip: float | None
) -> list[Function]:
    values = {"alpha": iter(alphas), "beta": iter(betas)}

    def function(name: str) -> Function:
        if name not in _ATTRIBUTES:
            raise Unsupported(f"with the activation {name}")
        given = {key: next(values[key], None) for key in _ATTRIBUTES[name]}
        return lambda x: node(name, x.op("Clip", min=-clip, max=clip) if clip else x, **given)

    return list(map(function, names))


def _is_zero(state: Ref) -> bool:
    """Exporters spell out a first state of zeros, which is then no weight."""
    while state.maker and state.maker.type in _MOVES and state.maker.inputs[0]:
        state = state.maker.inputs[0]
    return state.known is not None and not state.known.any()


def _general_lstm(weights: Weights, functions: Sequence[Function], peepholes: Ref | None) -> Cell:
    gate, candidate, output = functions
    to_input, to_output, to_forget = peepholes.ops("Split", 3, axis=0) if peepholes else [0] * 3

    def cell(x: Ref, states: list[Ref], t: Ref) -> list[Ref]:
        h, c = states
        sums = recurrence.product(h, weights.hidden, weights.hidden_bias) + x
        i, f, o, g = sums.ops("Split", 4, axis=2)
        if peepholes:
            i, f = i + c * to_input, f + c * to_forget
        c = gate(f) * c + gate(i) * candidate(g)
        return [gate(o + c * to_output if peepholes else o) * output(c), c]

    return cell


@translates(*_USUAL)
def _recurrent(
    x: Ref,
    w: Ref,
    r: Ref,
    b: Ref | None = None,
    lengths: Ref | None = None,
    h: Ref | None = None,
    c: Ref | None = None,
    peepholes: Ref | None = None,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    input_forget: int = 0,
    layout: int = 0,
    linear_before_reset: int = 0,
    site: Site,
) -> list[Ref]:
    kind, assembly, units = site.op_type, x.assembly, hidden_size or (r.shape or [None])[-1]
    if input_forget or not units:
        raise Unsupported("with input_forget, or without hidden_size")
    ways = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[direction]
    usual, order = _USUAL[kind], _ORDERS[kind]
    names = list(activations or usual * len(ways))
    functions = _functions(names, activation_alpha, activation_beta, clip)
    if kind == "LSTM":
        # The clip bounds the gates, and not the cell.
        functions[2::3] = _functions(names, activation_alpha, activation_beta, None)[2::3]
    x, zeros = x.op("Transpose", axes=[1, 0, 2]) if layout else x, torch.zeros(units, dtype=x.dtype)
    states = [
        None if each is None or _is_zero(each) else each for each in (h, c)[: len(usual) // 3 + 1]
    ]

    results: list[Any] = []
    for at, backwards in enumerate(ways):
        no_bias = [assembly.constant(zeros.repeat(len(order)))] * 2
        biases = b.pick(0, at).ops("Split", 2, axis=0) if b else no_bias
        weights = Weights(w.pick(0, at), r.pick(0, at), *biases).reordered(order)
        own = slice(at * len(usual), (at + 1) * len(usual))
        is_usual = names[own] == usual and not clip and not peepholes
        if kind == "RNN":
            cell = recurrence.plain_cell(weights, functions[at])
        elif kind == "GRU":
            special = () if is_usual else functions[own]
            cell = recurrence.gru_cell(weights, bool(linear_before_reset), special)
        elif is_usual:
            cell = recurrence.lstm_cell(weights)
        else:
            cell = _general_lstm(weights, functions[own], peepholes and peepholes.pick(0, at))
        first = [each.pick(layout, at) if each else assembly.constant(zeros) for each in states]
        every, last = recurrence.layer(x, weights, cell, first, backwards, lengths)
        results.append([every.unsqueeze(1), *last])
    y, *ends = (
        assembly.concat(each, at == 0) for at, each in enumerate(zip(*results, strict=True))
    )
    if layout:
        return [
            y.op("Transpose", axes=[2, 0, 1, 3]),
            *(z.op("Transpose", axes=[1, 0, 2]) for z in ends),
        ]
    return [y, *ends]
