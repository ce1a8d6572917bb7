"""Has max pooling leave a bit mask, so that its gradient need not look for the maxima again."""

from brew.ops.nn.pool import (
    MaskedMaxPoolGradient,
    MaxPool,
    MaxPoolGradient,
    MaxPoolWithIndexGradient,
)
from brew.plan.cpu.binding import cpu_tuner, tunable_on_cpu
from brew.plan.passes.editing import Uses, new_node
from brew.plan.program import Node, Program, Value


def keep_pool_masks(program: Program) -> None:
    producers = Uses(program).producer
    for position, node in enumerate(program.nodes):
        if isinstance(node.operator, MaxPoolGradient):
            (x, found, dy), output = node.inputs, 0
        elif isinstance(node.operator, MaxPoolWithIndexGradient):
            (x, dy, found), output = node.inputs, 1
        else:
            continue
        forward = producers.get(found)
        is_its_own = forward and forward.inputs == [x] and forward.outputs.index(found) == output
        if forward and is_its_own and (mask := _mask(forward, node, first_only=bool(output))):
            program.nodes[position] = new_node(
                node, MaskedMaxPoolGradient, [dy, mask], node.outputs, inherit=node.operator
            )


def _mask(forward: Node, backward: Node, first_only: bool) -> Value | None:
    """The forward's mask, which it is made to keep if the two pool alike."""
    pool, gradient, x = forward.operator, backward.operator, forward.inputs[0].spec
    if not (isinstance(pool, MaxPool) and x and cpu_tuner(forward) and tunable_on_cpu(backward)):
        return None
    assert isinstance(gradient, MaxPoolGradient | MaxPoolWithIndexGradient)
    own = pool.first_only, pool.order, pool.window_over(x)
    if own != (first_only, gradient.order, gradient.window_over(x)) or not pool.mask_spec(x):
        return None
    if len(forward.outputs) == pool.output_count:
        forward.outputs.append(Value("", pool.mask_spec(x)))
    return forward.outputs[-1]
