"""Has each optimizer step do its weight decay, and make an `FC`'s weight gradient as it goes.

A gradient that nobody keeps then never reaches memory, and the weights are gone through once.
"""

from brew.ops.base.stepping import Stepping
from brew.ops.cpu.tuners.updates import takes_decay
from brew.ops.fused.layers import FusedStep
from brew.ops.math.arithmetic import WeightedSum
from brew.ops.nn.linear import FCGradient
from brew.plan.cpu.binding import cpu_tuner, tunable_on_cpu
from brew.plan.passes.editing import Uses, absorbing, new_node, substitute
from brew.plan.program import Node, Program

# With a larger batch the product outweighs the passes over memory, and is best done by itself.
_MOST_ROWS = 128


def fuse_updates(program: Program) -> None:
    uses, changes = Uses(program), dict[Node, list[Node]]()
    # Backwards, since a weight decay is such a step too, and is better absorbed by the next.
    for node in filter(tunable_on_cpu, reversed(program.nodes)):
        step, inputs = node.operator, list(node.inputs)
        if node in changes or not (isinstance(step, Stepping) and cpu_tuner(node)):
            continue
        grad, param, sizes = inputs[step.grad_input], inputs[step.param_input], None
        decay = uses.private_source(grad, WeightedSum) if takes_decay(step) else None
        if decay and tunable_on_cpu(decay) and len(decay.inputs) == 4 and decay.inputs[2] is param:
            grad, changes[decay] = decay.inputs[0], []
            inputs += decay.inputs[1::2]
        else:
            decay = None
        layer = uses.private_source(grad, FCGradient) if takes_decay(step) else None
        if layer and tunable_on_cpu(layer):
            x, w, dy = layer.inputs
            assert isinstance(layer.operator, FCGradient) and x.spec and w.spec
            if (own := layer.operator.sizes(x.spec, w.spec)).batch <= _MOST_ROWS:
                grad, sizes = dy, own
                inputs.append(x)
        if decay or sizes:
            inputs[step.grad_input] = grad
            fused = new_node(node, FusedStep, inputs, node.outputs)
            assert isinstance(fused.operator, FusedStep)
            fused.operator.wrap(step, decays=bool(decay), sizes=sizes)
            changes[node] = [absorbing(fused, *filter(None, [decay, sizes and layer]))]
    substitute(program, changes)
