"""Fusions for the GPU. Each saves a trip through memory, which is what its time goes on."""

import copy
from collections.abc import Callable
from dataclasses import replace

from brew.ops.base.spec import HALF_TYPES
from brew.ops.cuda import batch_norm
from brew.ops.cuda.pool import mask_spec
from brew.ops.cuda.rules import roles_of
from brew.ops.cuda.tail import RELU
from brew.ops.fused.recurrent_layers import LSTMLayer, LSTMLayerGradient, Steps
from brew.ops.math.activations import Relu, ReluGradient
from brew.ops.math.arithmetic import Add, Sum, WeightedSum
from brew.ops.nested.cell_units import LSTMUnit
from brew.ops.nn.conv import Conv, ConvGradient, ConvTranspose, ConvTransposeGradient
from brew.ops.nn.fused_conv import FusedConvGradient
from brew.ops.nn.linear import FC, FCGradient, FCTransposedGradient
from brew.ops.nn.norm import SpatialBN, SpatialBNGradient
from brew.ops.nn.pool import MaxPool, MaxPoolGradient, MaxPoolWithIndex, MaxPoolWithIndexGradient
from brew.ops.training.loss_scale import CheckOverflow, Unscale
from brew.plan.cuda.calls import Call, Calls, spec_of, tunable_on_gpu
from brew.plan.overflow import Guarded
from brew.plan.passes.recurrences import fuse_recurrences
from brew.plan.program import Program, Value

_CONV_GRADIENTS = (ConvGradient, ConvTransposeGradient, FusedConvGradient)
# The outputs that have the first input's type. The cell state adds up over time, so it stays wide.
_FOLLOWING = {LSTMLayer: (0, 2, 3), LSTMLayerGradient: (0,), Steps: (0,), FC: (0,)}


def unroll_lstms(program: Program) -> None:
    """The CPU's pass, whose new values then follow the sequence into half storage."""
    fuse_recurrences(program, tunable_on_gpu, LSTMUnit)
    for node in program.nodes:
        for at in _FOLLOWING.get(type(node.operator), ()):
            if not (value := node.outputs[at]).name:
                value.spec = spec_of(value).like(dtype=spec_of(node.inputs[0]).dtype)


def keep_pool_masks(calls: Calls) -> None:
    """Max pooling leaves a mask, and its gradient then needs neither its input nor its output."""
    for call in calls.order:
        gradient = call.operator
        if not isinstance(gradient, MaxPoolGradient | MaxPoolWithIndexGradient) or not call.tunable:
            continue
        if isinstance(gradient, MaxPoolGradient):
            (x, link, dy), expected = call.node.inputs, (MaxPool, 0)
        else:
            (x, dy, link), expected = call.node.inputs, (MaxPoolWithIndex, 1)
        forward = calls.writer.get(link)
        if forward is None or not isinstance(pool := forward.operator, MaxPool):
            continue
        mask = mask_spec(pool, spec_of(x)) if forward.inputs == [x] else None
        if (
            mask is None
            or (type(pool), forward.outputs.index(link)) != expected
            or pool.order != gradient.order
            or pool.window_over(spec_of(x)) != gradient.window_over(spec_of(x))
        ):
            continue
        if not forward.options:
            forward.options["leaves_mask"] = True
            forward.outputs.append(Value("", mask))
        call.inputs, call.keywords = [None] * 3, {"dy": dy, "mask": forward.outputs[-1]}
        call.options["masked"] = True


def _has_tail(call: Call) -> bool:
    operator = call.operator
    if isinstance(operator, SpatialBN | SpatialBNGradient):
        return batch_norm.has_kernel(operator, spec_of(call.inputs[0]))
    return True


def fuse_tails(calls: Calls) -> None:
    """A convolution or batch norm takes in the `Relu` after it, and a residual sum between them."""
    for at, relu in enumerate(calls.order):
        if not relu.is_a(Relu):
            continue
        choices: list[tuple[Value | None, Value | None]] = [(relu.inputs[0], None)]
        total = calls.private_writer(relu.inputs[0], Sum, Add)
        if total and len(total.inputs) == 2:
            a, b = total.inputs
            choices = [(a, b), (b, a)] if spec_of(a) == spec_of(b) else []
        for value, residual in choices:
            layer = calls.private_writer(value, Conv, ConvTranspose, SpatialBN)
            if layer is None or not _has_tail(layer):
                continue
            # The layer moves down to the `Relu`, where the residual is sure to be ready.
            side_readers = [each for side in layer.outputs[1:] for each in calls.readers[side]]
            if any(calls.position[reader] < at for reader in side_readers):
                continue
            calls.order[at] = replace(
                layer,
                outputs=[relu.outputs[0], *layer.outputs[1:]],
                keywords={"residual": residual} if residual else {},
                options={"activation": RELU},
            )
            layer.operator, layer.outputs = copy.copy(layer.operator), []
            break


def fuse_tail_gradients(calls: Calls) -> None:
    """`ReluGradient` joins the pass in which the next gradient sums its channels."""
    for relu in calls.order:
        if not relu.is_a(ReluGradient) or not calls.readers[grad := relu.outputs[0]]:
            continue
        layer, (y, dy) = calls.readers[grad][0], relu.node.inputs
        if (
            layer.is_a(*_CONV_GRADIENTS, SpatialBNGradient)
            and _has_tail(layer)
            and layer.inputs[2] is grad
            and layer.reads.count(grad) == 1
            and spec_of(dy) == spec_of(grad)
        ):
            layer.inputs[2], layer.keywords["rectified"] = dy, y
            layer.outputs.append(relu.outputs.pop())


def fuse_guards(calls: Calls) -> None:
    """An update's kernel looks at the overflow flag itself, and so can work in place."""
    for call in calls.order:
        guard = call.operator
        if not isinstance(guard, Guarded) or not call.tunable:
            continue
        roles, (*olds, overflow) = roles_of(guard.update), call.node.inputs[guard.own_inputs :]
        kept = dict(zip(guard.guarded, olds, strict=True))
        if roles and kept == {new: call.inputs[old] for old, new in roles.state}:
            call.operator, call.inputs = copy.copy(guard.update), call.inputs[: guard.own_inputs]
            call.operator.device, call.keywords = guard.device, {"overflow": overflow}


def fuse_updates(calls: Calls) -> None:
    """An update takes in the weight decay and the unscaling of its gradient."""
    absorbed = set()
    for call in reversed(calls.order):
        roles = roles_of(call.operator)
        if roles is None or not call.tunable or call in absorbed:
            continue
        param, grad = call.inputs[roles.state[0][0]], call.inputs[roles.grad]
        decay = calls.private_writer(grad, WeightedSum) if roles.indices is None else None
        if decay and len(decay.inputs) == 4 and decay.inputs[2] is param and not decay.keywords:
            grad, call.keywords["grad_weight"], _, call.keywords["decay"] = decay.node.inputs
            absorbed.add(decay)
        if unscale := calls.private_writer(grad, Unscale):
            grad, call.keywords["loss_scale"] = unscale.node.inputs
        call.inputs[roles.grad] = grad


def leave_gradients_narrow(calls: Calls) -> None:
    """A weight's gradient stays as cuDNN or cuBLAS gives it, if only our kernels read it."""

    def reads_any_type(call: Call, grad: Value) -> bool:
        roles = roles_of(call.operator)
        as_gradient = roles and call.inputs[roles.grad] is grad and call.reads.count(grad) == 1
        return call.tunable and bool(as_gradient or type(call.operator) is CheckOverflow)

    for call in calls.order:
        if not call.is_a(*_CONV_GRADIENTS, FCGradient, FCTransposedGradient):
            continue
        dw, dtype = call.outputs[0], spec_of(call.inputs[2]).dtype
        private = dw not in calls.results and dtype in HALF_TYPES
        if private and all(reads_any_type(reader, dw) for reader in calls.readers[dw]):
            dw.spec = spec_of(dw).like(dtype=dtype)


PASSES: tuple[Callable[[Calls], None], ...] = (
    keep_pool_masks,
    fuse_tails,
    fuse_tail_gradients,
    fuse_guards,
    fuse_updates,
    leave_gradients_narrow,
)
