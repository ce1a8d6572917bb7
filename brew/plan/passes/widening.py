"""Lets kernels that know only float32 serve half storage.

Each half value gets a twin in float32 that holds the same numbers, and operators work on the
twins. The conversions are nodes of their own, so they join regions and the tails of layers. A half
value that nobody keeps is then only a rounding, and never reaches memory.
"""

from collections.abc import Callable

from brew.ops.base.operator import Operator
from brew.ops.base.spec import HALF_TYPES
from brew.ops.fused.masked_pool import MaskedMaxPool
from brew.ops.fused.planned import Planned
from brew.ops.fused.recurrent_layers import HistoryGradient, Steps
from brew.ops.fused.region import Converted
from brew.ops.math.activations import Relu, ReluGradient
from brew.ops.nested.recurrent import RecurrentNetwork, RecurrentNetworkGradient
from brew.ops.nn.pool import MaxPool
from brew.ops.tensor.concat import Concat, Slice, Split
from brew.plan.passes.editing import HasKernel, new_node
from brew.plan.program import Node, Program, Value, spec_of

# These only choose among their inputs' values, as views do, so their results need no rounding.
_CHOOSING = (Relu, ReluGradient, MaxPool, MaskedMaxPool, Concat, Split, Slice, Steps)


def is_widened(operator: Operator) -> bool:
    """Whether it does the same to a twin. Others look at the type, or may take a whole table."""
    moves = operator.returns_view or isinstance(operator, (*_CHOOSING, HistoryGradient))
    return moves or not operator.keeps_storage


def widen_halves(program: Program, has_kernel: HasKernel) -> None:
    _widen(program, is_widened)


def widen_recurrences(program: Program, has_kernel: HasKernel) -> None:
    """Ahead of the rest, since a step net is written out for float32."""
    _widen(program, lambda each: isinstance(each, RecurrentNetwork | RecurrentNetworkGradient))


def _is_half(value: Value) -> bool:
    return value.spec is not None and value.spec.dtype in HALF_TYPES


def _widen(program: Program, chosen: Callable[[Operator], bool]) -> None:
    nodes, twins = list[Node](), dict[Value, Value]()

    def convert(like: Node, source: Value, target: Value) -> None:
        nodes.append(new_node(like, Converted, [source], [target]))

    def twin_of(value: Value, like: Node) -> Value:
        if value not in twins:
            twins[value] = Value("", spec_of(value).wide())
            convert(like, value, twins[value])
        return twins[value]

    for node in program.nodes:
        operator, values = node.operator, (*node.inputs, *node.outputs)
        if not (any(map(_is_half, values)) and all(x.spec for x in values) and chosen(operator)):
            nodes.append(node)
            continue
        floats = {
            x.dtype for x in map(spec_of, values) if x.dtype.is_floating_point and not x.opaque
        }
        is_exact = len(floats) == 1 and (operator.returns_view or type(operator) in _CHOOSING)
        raws = {x: Value("", spec_of(x).wide()) for x in node.outputs if _is_half(x)}
        node.inputs = [twin_of(x, node) if _is_half(x) else x for x in node.inputs]
        node.outputs = [raws.get(x, x) for x in node.outputs]
        if isinstance(operator, Planned):
            operator.planned_specs = list(map(spec_of, node.outputs))
        nodes.append(node)
        for value, raw in raws.items():
            convert(node, raw, value)
            twins[value] = raw if is_exact else twin_of(value, node)
    program.nodes = nodes
