"""Recurrent layers, as step nets in the form that a plan turns into its fused kernels."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch

from brew.importing.assembly import END, Ref

# From one step's input, the states before it and the step's number to the new states.
Cell = Callable[[Ref, list[Ref], Ref], list[Ref]]


class Weights(NamedTuple):
    """In Caffe2's order of gates: input, forget, output, candidate; reset, update, candidate."""

    input: Ref
    hidden: Ref
    input_bias: Ref
    hidden_bias: Ref

    def reordered(self, order: Sequence[int]) -> "Weights":
        parts = (x.ops("Split", len(order), axis=0) for x in self)
        return Weights(*(own[0].assembly.concat([own[at] for at in order], 0) for own in parts))


def product(x: Ref, w: Ref, b: Ref) -> Ref:
    return x.op("FC", w, b, axis=2)


def lstm_cell(weights: Weights) -> Cell:
    def cell(x: Ref, states: list[Ref], t: Ref) -> list[Ref]:
        h, c = states
        gates = product(h, weights.hidden, weights.hidden_bias).op("Sum", x)
        return h.ops("LSTMUnit", 2, c, gates, t, sequence_lengths=0)

    return cell


def gru_cell(
    weights: Weights, linear_before_reset: bool, functions: Sequence[Callable[[Ref], Ref]] = ()
) -> Cell:
    """`functions` take the place of the sigmoid and the tanh."""
    w, b = (x.ops("Split", 3, axis=0) for x in (weights.hidden, weights.hidden_bias))

    def cell(x: Ref, states: list[Ref], t: Ref) -> list[Ref]:
        (h,), given = states, x.ops("Split", 3, axis=2)
        reset, update = (product(h, w[at], b[at]).op("Sum", given[at]) for at in range(2))
        opening = functions[0](reset) if functions else reset.op("Sigmoid")
        if linear_before_reset:
            candidate = (opening * product(h, w[2], b[2])).op("Sum", given[2])
        else:
            candidate = product(opening * h, w[2], b[2]).op("Sum", given[2])
        if functions:
            candidate = functions[1](candidate)
            return [candidate + functions[0](update) * (h - candidate)]
        gates, _ = reset.ops("Concat", 2, update, candidate, axis=2)
        return [h.op("GRUUnit", gates, t, sequence_lengths=0)]

    return cell


def plain_cell(weights: Weights, function: Callable[[Ref], Ref]) -> Cell:
    return lambda x, states, t: [
        function(product(states[0], weights.hidden, weights.hidden_bias).op("Sum", x))
    ]


def layer(
    x: Ref, weights: Weights, cell: Cell, first: Sequence[Ref], backwards: bool, lengths: Ref | None
) -> tuple[Ref, list[Ref]]:
    """The hidden state after each step, and the last of each state. Time is the first axis."""

    def turned(sequence: Ref) -> Ref:
        if not backwards:
            return sequence
        return (
            sequence.op("ReversePackedSegs", lengths) if lengths else sequence.cut(0, -1, -END, -1)
        )

    if lengths is None:
        every, last = _run(product(turned(x), weights.input, weights.input_bias), cell, first)
        return turned(every[0]), last
    # Steps past a sequence's end are taken too, on zeros, and then left out.
    times = x.size(0).op("Range").unsqueeze(1, 2)
    ends = lengths.to(torch.int64).unsqueeze(0, 2)
    inside, is_last = times.op("LT", ends), times.op("EQ", ends - 1)
    x = turned(x).where(inside, 0)
    every, _ = _run(product(x, weights.input, weights.input_bias), cell, first)
    last = [each.where(is_last, 0).op("ReduceSum", axes=[0]) for each in every]
    return turned(every[0].where(inside, 0)), last


def _run(sequence: Ref, cell: Cell, first: Sequence[Ref]) -> tuple[list[Ref], list[Ref]]:
    assembly = sequence.assembly
    x, t = assembly.variable("input", sequence.dtype), assembly.variable("timestep", torch.int32)
    before = [assembly.variable("state", sequence.dtype) for _ in first]
    with assembly.nested() as body:
        after = cell(x, before, t)
    histories = [assembly.variable("states") for _ in first]
    twice = [history for history in histories for _ in range(2)]
    outputs = [assembly.variable(name, sequence.dtype) for _ in first for name in ("all", "last")]
    assembly.write(
        "RecurrentNetwork",
        [sequence, *first, *(each for each in body.reads() if each not in (x, t, *before))],
        [*outputs, assembly.variable("steps")],
        step_net=body,
        timestep=t,
        recurrent_states=histories,
        initial_recurrent_state_ids=range(1, len(first) + 1),
        link_internal=[*(each for pair in zip(before, after, strict=True) for each in pair), x],
        link_external=[*twice, sequence],
        link_offset=[0, 1] * len(first) + [0],
        alias_src=twice,
        alias_dst=outputs,
        alias_offset=[1, -1] * len(first),
    )
    return outputs[::2], outputs[1::2]
