"""`If`, `While` and `Do`. A blob that a net writes may have another shape after each run."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from brew.onnx.graph import Body
from brew.onnx.registry import nesting_form
from brew.onnx.tracer import Scope, Traced, Tracer, read
from brew.onnx.value import Value


def _condition(tracer: Tracer, op: Any, scope: Scope) -> Value:
    return tracer.value_of(scope, op.definition.input[0]).reshape([])


def _tensors(names: Sequence[str], *scopes: Scope) -> list[str]:
    """Those of `names` that some scope holds as a value of the graph."""
    return [
        name
        for name in names
        if any(name in scope and scope[name].value is not None for scope in scopes)
    ]


def _or_empty(tracer: Tracer, scope: Scope, name: str, like: Traced) -> Value:
    """The blob, or a tensor with no elements where nothing has written it yet."""
    first = like.samples[0]
    if _tensors([name], scope):
        return tracer.value_of(scope, name).to(first.dtype)
    return tracer.graph.constant(first.new_zeros((0,) * first.ndim))


def _result(value: Value) -> Value:
    """A body must compute its outputs itself, and they may differ in shape from run to run."""
    return value.op("Identity").shaped([None] * value.ndim)


def _finish(
    tracer: Tracer, scope: Scope, results: Scope, real: Mapping[str, Any], ragged: set[str]
) -> list[Value]:
    """`real` has the samples of the path that they take, and `results` those of any path."""
    for name, traced in results.items():
        scope[name] = tracer.variable(name, real.get(name, traced.samples), name in ragged)
    return [tracer.value_of(scope, name) for name in results]


@nesting_form("If")
def if_(tracer: Tracer, op: Any, scope: Scope) -> None:
    graph, real = tracer.graph, tracer.sampled_in(op, scope)
    condition = _condition(tracer, op, scope)
    bodies, branches = [Body(), Body()], [dict(scope), dict(scope)]
    for net, body, branch in zip(op.nets(), bodies, branches, strict=False):
        with graph.nested(body):
            tracer.trace_net(net, branch)
    found = {
        name: [branch[name] for branch in branches if _tensors([name], branch)]
        for name in _tensors(op.writes(), *branches)
    }
    results = {name: each[0] for name, each in found.items()}
    for body, branch in zip(bodies, branches, strict=True):
        with graph.nested(body):
            body.outputs = [_result(_or_empty(tracer, branch, *each)) for each in results.items()]
    ragged = {
        name
        for name, each in found.items()
        if len(each) < 2 or each[0].ragged or each[1].ragged or each[0].shape != each[1].shape
    }
    outputs = _finish(tracer, scope, results, real, ragged)
    graph.append("If", [condition], outputs, then_branch=bodies[0], else_branch=bodies[1])


@nesting_form("While")
def while_(tracer: Tracer, op: Any, scope: Scope) -> None:
    graph, real = tracer.graph, tracer.sampled_in(op, scope)

    def test(blobs: Scope) -> Value:
        if op.cond_net is not None:
            tracer.trace_net(op.cond_net, blobs)
        return _condition(tracer, op, blobs)

    condition = test(scope)
    with graph.nested() as body:
        carried = {
            name: tracer.variable(name, scope[name].samples, ragged=True)
            for name in _tensors(op.writes(), scope)
        }
        inner = scope | carried
        tracer.trace_net(op.loop_net, inner)
        again = test(inner).op("Identity")
        results = {name: inner[name] for name in _tensors(op.writes(), inner)}
        body.outputs = [again, *(_result(tracer.value_of(inner, name)) for name in results)]
    formals = {name: tracer.variable(name, each.samples, True) for name, each in results.items()}
    body.inputs = [graph.unknown(torch.int64, []), graph.unknown(torch.bool, [])]
    body.inputs += [tracer.value_of(formals | carried, name) for name in results]
    initial = [_or_empty(tracer, scope, *each) for each in results.items()]
    outputs = _finish(tracer, scope, results, real, set(results))
    graph.append("Loop", [None, condition, *initial], outputs, body=body)


@nesting_form("CreateScope")
def create_scope(tracer: Tracer, op: Any, scope: Scope) -> None:
    scope[op.definition.output[0]] = tracer.constant(op.definition.output[0], op.run())


@nesting_form("Do")
def do(tracer: Tracer, op: Any, scope: Scope) -> None:
    inner = {name: read(scope, outer) for name, outer in op.bindings.items() if outer in scope}
    tracer.trace_net(op.net, inner)
    scope.update({outer: inner[name] for name, outer in op.bindings.items() if name in inner})
