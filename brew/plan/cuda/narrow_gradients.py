"""A weight's gradient stays in the type that cuDNN or cuBLAS gives, if only our kernels read it."""

from brew.ops.base.spec import HALF_TYPES
from brew.ops.cuda.rules import roles_of
from brew.ops.fused.planned import Wrapping
from brew.ops.nn.conv import ConvGradient, ConvTransposeGradient
from brew.ops.nn.linear import FCGradient, FCTransposedGradient
from brew.ops.training.loss_scale import CheckOverflow
from brew.plan.passes.editing import HasKernel, Uses
from brew.plan.program import Node, Program, Value, spec_of

_LAYERS = (ConvGradient, ConvTransposeGradient, FCGradient, FCTransposedGradient)


def leave_gradients_narrow(program: Program, uses: Uses, has_kernel: HasKernel) -> None:
    def reads_any_type(node: Node, grad: Value) -> bool:
        step = node.operator.inner if isinstance(node.operator, Wrapping) else node.operator
        roles = roles_of(step)
        as_gradient = roles and node.inputs[roles.grad] is grad and node.inputs.count(grad) == 1
        return bool(as_gradient or type(step) is CheckOverflow) and has_kernel(node)

    for node in program.nodes:
        layer = node.operator.inner if isinstance(node.operator, Wrapping) else node.operator
        if isinstance(layer, _LAYERS) and has_kernel(node):
            dw, dtype = node.outputs[0], spec_of(node.inputs[2]).dtype
            private = dw not in uses.results and dtype in HALF_TYPES
            if private and all(reads_any_type(reader, dw) for reader in uses.readers[dw]):
                dw.spec = spec_of(dw).like(dtype=dtype)
