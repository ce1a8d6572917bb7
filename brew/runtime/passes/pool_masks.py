"""Has max pooling leave a bit mask, so that its gradient need not look for the maxima again."""

from brew.ops.pool import MaskedMaxPoolGradient, MaxPool, MaxPoolGradient, MaxPoolWithIndexGradient
from brew.proto.caffe2_pb2 import OperatorDef
from brew.runtime.binding import tunable_on_cpu
from brew.runtime.program import Node, Program, Value


def keep_pool_masks(program: Program) -> None:
    producers = {value: node for node in program.nodes for value in node.outputs}
    for node in program.nodes:
        if isinstance(node.operator, MaxPoolGradient):
            x, y, dy = node.inputs
            _use_mask(producers.get(y), node, x, dy, matches=(y, 0))
        elif isinstance(node.operator, MaxPoolWithIndexGradient):
            x, dy, index = node.inputs
            _use_mask(producers.get(index), node, x, dy, matches=(index, 1))


def _use_mask(
    forward: Node | None, node: Node, x: Value, dy: Value, matches: tuple[Value, int]
) -> None:
    if forward is None or not isinstance(forward.operator, MaxPool) or x.spec is None:
        return
    pool, (value, output) = forward.operator, matches
    if (
        forward.inputs != [x]
        or forward.outputs.index(value) != output
        or pool.first_only != bool(output)
    ):
        return
    if not (tunable_on_cpu(forward) and tunable_on_cpu(node)):
        return
    gradient = MaskedMaxPoolGradient(
        OperatorDef(input=[dy.name, ""], output=node.definition.output, arg=node.definition.arg)
    )
    mask_spec = pool.mask_spec(x.spec)
    if mask_spec is None or (gradient.order, gradient.window_over(x.spec)) != (
        pool.order,
        pool.window_over(x.spec),
    ):
        return
    if len(forward.outputs) == pool.output_count:
        forward.outputs.append(Value("", mask_spec))
    node.operator, node.inputs = gradient, [dy, forward.outputs[-1]]
