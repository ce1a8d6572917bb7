"""Has max pooling leave a bit mask, so that its gradient need not look for the maxima again."""

from typing import Any

from brew.ops.fused.masked_pool import (
    MaskedMaxPool,
    MaskedMaxPoolGradient,
    MaskedMaxPoolWithIndex,
    mask_spec,
)
from brew.ops.nn.pool import MaxPool, MaxPoolGradient, MaxPoolWithIndex, MaxPoolWithIndexGradient
from brew.plan.passes.editing import HasKernel, Uses, new_node, shaped_nodes, substitute
from brew.plan.program import Node, Program, Value, spec_of

# For each gradient: its forward operator, which output of that it reads, and the masked form.
_FORWARD = {
    MaxPoolGradient: (MaxPool, 0, MaskedMaxPool),
    MaxPoolWithIndexGradient: (MaxPoolWithIndex, 1, MaskedMaxPoolWithIndex),
}


def keep_pool_masks(program: Program, has_kernel: HasKernel) -> None:
    producers, changes = Uses(program).producer, dict[Node, list[Node]]()
    for node in shaped_nodes(program, *_FORWARD):
        gradient: Any = node.operator
        (kind, output, masked), (x, *others) = _FORWARD[type(gradient)], node.inputs
        found, dy, images = others[output], others[1 - output], spec_of(x)
        forward = producers.get(found)
        if not (forward and forward.inputs == [x] and forward.outputs.index(found) == output):
            continue
        pool: Any = forward.operator
        alike = type(pool) is kind and pool.order == gradient.order
        alike = alike and pool.window_over(images) == gradient.window_over(images)
        if alike and (spec := mask_spec(pool, images)):
            outputs = [*forward.outputs, Value("", spec)]
            (first,) = changes.get(forward) or [
                new_node(forward, masked, [x], outputs, inherit=pool)
            ]
            inputs = [dy, first.outputs[-1]]
            second = new_node(node, MaskedMaxPoolGradient, inputs, node.outputs, inherit=gradient)
            if has_kernel(first) and has_kernel(second):
                changes |= {forward: [first], node: [second]}
    substitute(program, changes)
