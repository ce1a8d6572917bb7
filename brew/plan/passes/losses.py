"""Joins the gradients of `Softmax` and `LabelCrossEntropy`, which then divide by nothing."""

from brew.ops.fused.layers import SoftmaxCrossEntropyGradient
from brew.ops.math.activations import SoftmaxGradient
from brew.ops.nn.cross_entropy import LabelCrossEntropyGradient
from brew.ops.tensor.reshape import Reshape, Reshaping
from brew.plan.passes.editing import HasKernel, Uses, absorbing, new_node, shaped_nodes, substitute
from brew.plan.program import Node, Program

_RESHAPES = (Reshape, Reshaping)


def fuse_softmax_losses(program: Program, has_kernel: HasKernel) -> None:
    uses, changes = Uses(program), dict[Node, list[Node]]()
    for node in shaped_nodes(program, SoftmaxGradient):
        assert isinstance(node.operator, SoftmaxGradient)
        y, dy = node.inputs
        while reshape := uses.private_source(dy, _RESHAPES):
            dy = reshape.inputs[0]
        loss = uses.private_source(dy, LabelCrossEntropyGradient)
        if not loss:
            continue
        p, label, dloss = loss.inputs
        while (
            p is not y
            and (source := uses.producer.get(p))
            and isinstance(source.operator, _RESHAPES)
        ):
            p = source.inputs[0]
        assert y.spec and label.spec
        if p is y and y.spec.as_matrix(node.operator.axis)[0] == label.spec.size:
            fused = new_node(loss, SoftmaxCrossEntropyGradient, [y, label, dloss], node.outputs)
            if has_kernel(fused):
                changes[node] = [absorbing(fused, node)]
    substitute(program, changes)
