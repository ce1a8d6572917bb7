"""Has each optimizer step take in what leads to its gradient, and the check for an overflow.

A gradient that nobody keeps then never reaches memory, and the weights are gone through once.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from brew.ops.base.stepping import Stepping
from brew.ops.fused.step import FusedStep
from brew.ops.math.arithmetic import WeightedSum
from brew.ops.nn.linear import FCGradient
from brew.ops.training.loss_scale import Unscale
from brew.plan.overflow import Guarded
from brew.plan.passes.editing import HasKernel, Uses, absorbing, shaped_nodes, substitute, wrapping
from brew.plan.program import Node, Program, Value


class _Proposal(NamedTuple):
    step: Stepping
    inputs: list[Value]
    extras: dict[str, Value]
    arguments: dict[str, Any]
    absorbed: list[Node]

    @property
    def grad(self) -> Value:
        return self.inputs[self.step.grad_input]

    def taking(self, source: Node, grad: Value, **extras: Value) -> "_Proposal":
        inputs = list(self.inputs)
        inputs[self.step.grad_input] = grad
        absorbed = [*self.absorbed, source]
        return self._replace(inputs=inputs, extras=self.extras | extras, absorbed=absorbed)


def fuse_updates(program: Program, has_kernel: HasKernel) -> None:
    uses, changes, absorbed = Uses(program), dict[Node, list[Node]](), set[Node]()
    # Backwards, since a weight decay is such a step too, and is better absorbed by the next.
    for node in reversed(shaped_nodes(program, Stepping, Guarded)):
        proposals = () if node in absorbed else _proposals(node, uses)
        for step, inputs, extras, arguments, sources in reversed(list(proposals)):
            fused = wrapping(node, FusedStep, step, inputs, extras, node.outputs, **arguments)
            if has_kernel(fused):
                changes[node] = [absorbing(fused, *sources)]
                absorbed.update(sources)
                break
    substitute(program, changes)


def _proposals(node: Node, uses: Uses) -> Iterator[_Proposal]:
    """Each takes in more than the one before."""
    step, inputs = node.operator, node.inputs
    if isinstance(step, Stepping):
        last = _Proposal(step, inputs, {}, {}, [])
    else:
        assert isinstance(step, Guarded)
        inputs, (*olds, overflow) = inputs[: step.own_inputs], inputs[step.own_inputs :]
        if not (isinstance(step.update, Stepping) and set(olds) <= set(inputs)):
            return
        arguments = {"guarded": step.guarded, "unchanged": list(map(inputs.index, olds))}
        yield (last := _Proposal(step.update, inputs, {"overflow": overflow}, arguments, []))
    if len(inputs) <= last.step.grad_input:
        return  # A weighted sum of one term.
    decay = uses.private_source(last.grad, WeightedSum)
    if decay and len(decay.inputs) == 4 and decay.inputs[2] is inputs[last.step.param_input]:
        grad, grad_weight, _, rate = decay.inputs
        yield (last := last.taking(decay, grad, grad_weight=grad_weight, decay=rate))
    if unscale := uses.private_source(last.grad, Unscale):
        yield (last := last.taking(unscale, unscale.inputs[0], loss_scale=unscale.inputs[1]))
    layer = uses.private_source(last.grad, FCGradient)
    if layer and type(layer.operator) is FCGradient:
        last = last.taking(layer, layer.inputs[2], features=layer.inputs[0])
        yield last._replace(arguments=last.arguments | {"axis": layer.operator.axis})
