"""Skips operators that only hand a value on, which would stand in the way of fusions."""

from brew.ops.math.cast import Cast, Copy, StopGradient
from brew.ops.nn.dropout import Dropout
from brew.ops.standard.checks import ExpectShape, ExpectTrue
from brew.plan.program import Node, Program, Value

# The checks have been made by then, since they lie in the shape rules.
_HANDING_ON = (Copy, StopGradient, Cast, ExpectShape, ExpectTrue)


def skip_copies(program: Program) -> None:
    kept, sources, nodes = set(program.results.values()), dict[Value, Value](), list[Node]()
    for node in program.nodes:
        if not sources.keys().isdisjoint(node.inputs):
            node.inputs = [sources.get(value, value) for value in node.inputs]
        if _hands_on(node) and node.outputs[0] not in kept:
            sources[node.outputs[0]] = node.inputs[0]
        else:
            nodes.append(node)
    program.nodes = nodes


def _hands_on(node: Node) -> bool:
    operator = node.operator
    is_off = type(operator) is Dropout and operator.is_test and len(node.outputs) == 1
    if not (is_off or type(operator) in _HANDING_ON):
        return False
    x, y = node.inputs[0], node.outputs[0]
    return bool(x.spec and not x.spec.opaque) and (x.spec, x.device) == (y.spec, y.device)
