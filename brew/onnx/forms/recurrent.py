"""Recurrent units, and `RecurrentNetwork` as a `Scan` over any step net."""

from dataclasses import replace
from typing import Any

import torch

from brew.errors import OperatorError
from brew.onnx.graph import Graph
from brew.onnx.registry import form, nesting_form
from brew.onnx.tracer import Scope, Traced, Tracer, read
from brew.onnx.value import Value


def _unless_ended(op: Any, running: Value, ended: Value, lengths: Value | None, t: Value) -> Value:
    if lengths is None:
        return running
    active = t.to(lengths.dtype).reshape([]) < lengths.flatten().unsqueeze(0, 2)
    return running.where(active, 0.0 if op.drop_states else ended)


@form("LSTMUnit")
def lstm_unit(
    graph: Graph, op: Any, h: Value, c: Value, gates: Value, lengths: Value | None, t: Value
) -> list[Value]:
    i, f, o, g = graph.ops("Split", 4, gates, axis=2, num_outputs=4)
    new_c = (f + op.forget_bias).op("Sigmoid") * c + i.op("Sigmoid") * g.op("Tanh")
    new_h = o.op("Sigmoid") * new_c.op("Tanh")
    return [_unless_ended(op, new_h, h, lengths, t), _unless_ended(op, new_c, c, lengths, t)]


@form("GRUUnit")
def gru_unit(
    graph: Graph, op: Any, h: Value, gates: Value, lengths: Value | None, t: Value
) -> Value:
    _, update, candidate = graph.ops("Split", 3, gates, axis=2, num_outputs=3)
    update = update.op("Sigmoid")
    return _unless_ended(op, update * h + (1 - update) * candidate.op("Tanh"), h, lengths, t)


@nesting_form("RecurrentNetwork")
def recurrent_network(tracer: Tracer, op: Any, scope: Scope) -> None:
    graph, names = tracer.graph, op.definition.input
    inputs = [read(scope, name) for name in names]
    samples, ragged = tracer.sampled(op, inputs), any(each.ragged for each in inputs)
    sequence = tracer.value_of(scope, names[0])
    steps, batch = sequence.sizes[:2]
    if sequence.shape[0] == 0:
        raise OperatorError("the example must have at least one time step.")

    initial = []
    for state in op.states:
        first = tracer.value_of(scope, names[state.initial_input])
        initial.append(first.expand([1, batch, first.size(-1)]))
    # Scan drops the axis that it runs along, and the step net wants one of size 1 there.
    scanned = [tracer.value_of(scope, link.external).unsqueeze(1) for link in op.sequence_links]
    scanned.append(graph.arange(steps).to(torch.int32).unsqueeze(1))

    with graph.nested() as body:
        firsts = _first_step(op, inputs, scope)
        inner = {name: tracer.variable(name, each, ragged) for name, each in firsts.items()}
        body.inputs = [tracer.value_of(inner, name) for name in inner]
        inner = dict(zip(names, inputs, strict=True)) | inner
        tracer.trace_net(op.step_net, inner)
        states = [
            _shaped_as(tracer.value_of(inner, state.next).to(first.dtype), previous)
            for state, first, previous in zip(op.states, initial, body.inputs, strict=False)
        ]
        body.outputs = [state.op("Identity") for state in states]
        body.outputs += [state.squeeze(0) for state in states]

    graph.scope = op.definition.output[0]
    lasts = [graph.unknown(first.dtype, first.shape) for first in initial]
    stacks = [graph.unknown(first.dtype, [None, *first.shape[1:]]) for first in initial]
    graph.append("Scan", initial + scanned, lasts + stacks, body=body, num_scan_inputs=len(scanned))

    *outputs, record = op.definition.output
    for name, each, (at, offset) in zip(outputs, samples, op.aliases, strict=False):
        history = graph.concat([initial[at], stacks[at]], 0)
        value = {1: stacks[at], -1: lasts[at]}.get(offset, history.cut(0, offset))
        graph.scope = name
        scope[name] = tracer.described(name, Traced(each, value, varies=True, ragged=ragged))
    scope[record] = replace(inputs[0], samples=samples[-1], value=None)


def _shaped_as(state: Value, previous: Value) -> Value:
    return state if state.shape == previous.shape else state.reshape(previous.sizes)


def _first_step(op: Any, inputs: list[Traced], scope: Scope) -> dict[str, list[torch.Tensor]]:
    """The samples of what the step net is handed, in the order of the body's inputs."""
    batches = [sample.shape[1] for sample in inputs[0].samples]
    blobs = {
        state.previous: [
            first.expand(1, batch, first.shape[-1]).clone()
            for first, batch in zip(inputs[state.initial_input].samples, batches, strict=True)
        ]
        for state in op.states
    }
    for link in op.sequence_links:
        blobs[link.internal] = [sample[:1] for sample in scope[link.external].samples]
    return blobs | {op.timestep: [torch.zeros(1, dtype=torch.int32) for _ in batches]}
