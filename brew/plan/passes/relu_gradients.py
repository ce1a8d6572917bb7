"""Has the gradient of a layer also do that of the ReLU after it."""

from brew.ops.fused.layers import ActivatedBatchNorm, BatchNormReluGradient, WithReluGradient
from brew.ops.math.activations import ReluGradient
from brew.ops.nn.conv import ConvGradient, ConvTransposeGradient
from brew.ops.nn.norm import SpatialBNGradient
from brew.plan.passes.editing import (
    HasKernel,
    Uses,
    absorbing,
    new_node,
    shaped_nodes,
    substitute,
    wrapping,
)
from brew.plan.program import Node, Program


def fuse_batch_norm_gradients(program: Program, has_kernel: HasKernel) -> None:
    """Where the forward pass left its coefficients, the ReLU's result need not be read."""
    uses, changes = Uses(program), dict[Node, list[Node]]()
    for node in shaped_nodes(program, SpatialBNGradient):
        gradient = node.operator
        assert isinstance(gradient, SpatialBNGradient)
        x, scale, dy, *statistics = node.inputs
        relu = uses.private_source(dy, ReluGradient)
        forward = relu and uses.producer.get(relu.inputs[0])
        if not (relu and forward and isinstance(norm := forward.operator, ActivatedBatchNorm)):
            continue
        is_its_own = (
            forward.inputs[:2] == [x, scale]
            and forward.outputs[3:5] == statistics
            and forward.outputs[0] is relu.inputs[0]
            and (norm.order, False) == (gradient.order, gradient.is_test)
        )
        if is_its_own and len(forward.inputs) == 5 and norm.activation == "Relu":
            inputs = [x, scale, relu.inputs[1], *statistics, forward.outputs[5]]
            fused = new_node(node, BatchNormReluGradient, inputs, node.outputs, order=norm.order)
            if has_kernel(fused):
                changes |= {relu: [], node: [absorbing(fused, relu)]}
    substitute(program, changes)


def fuse_relu_gradients(program: Program, has_kernel: HasKernel) -> None:
    """The first reader of a `ReluGradient` takes it in, and hands its result to any others."""
    uses, changes = Uses(program), dict[Node, list[Node]]()
    for node in shaped_nodes(program, ConvGradient, ConvTransposeGradient, SpatialBNGradient):
        x, w, grad, *others = node.inputs
        relu = uses.producer.get(grad)
        if not (relu and type(relu.operator) is ReluGradient and uses.readers[grad][0] is node):
            continue
        y, dy = relu.inputs
        if node.inputs.count(grad) == 1 and dy.spec == grad.spec:
            inputs, outputs = [x, w, dy, *others], [*node.outputs, grad]
            fused = wrapping(
                node, WithReluGradient, node.operator, inputs, {"rectified": y}, outputs
            )
            if has_kernel(fused):
                changes |= {relu: [], node: [absorbing(fused, relu)]}
    substitute(program, changes)
