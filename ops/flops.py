"""Counting the arithmetic of matrix products and convolutions, which is nearly all there is."""

import math
from collections.abc import Sequence

from brew.ops.base.operator import Operator
from brew.ops.base.spec import Spec
from brew.ops.fused.attention import Attention
from brew.ops.fused.layers import WithReluGradient
from brew.ops.fused.recurrent_layers import GRULayer, GRULayerGradient, LSTMLayer, LSTMLayerGradient
from brew.ops.fused.step import FusedStep
from brew.ops.math.arithmetic import Add, Div, Mul, Sub, Sum
from brew.ops.nn.conv import Conv, ConvGradient, ConvTranspose, ConvTransposeGradient
from brew.ops.nn.linear import (
    FC,
    BatchMatMul,
    BatchMatMulGradient,
    FCGradient,
    FCTransposed,
    FCTransposedGradient,
    MatMul,
)
from brew.ops.nn.patches import LC

# The operators of a user's forward pass that count.
COUNTED = (Conv, ConvTranspose, FC, FCTransposed, MatMul, BatchMatMul, LC)


def count_flops(operator: Operator, inputs: Sequence[Spec], outputs: Sequence[Spec]) -> int:
    """Multiplications plus additions, by the direct method, for the outputs that are wanted."""
    match operator:
        case Conv():
            return 2 * outputs[0].size * _per_row(inputs[1])
        case ConvTranspose():
            return 2 * inputs[0].size * _per_row(inputs[1])
        case ConvGradient() | ConvTransposeGradient():
            products = operator.wants(0) + operator.wants(2 - operator.no_bias)
            return 2 * products * inputs[0 if operator.transposed else 2].size * _per_row(inputs[1])
        case FC():
            return operator.sizes(*inputs[:2]).flops
        case FCTransposed():
            return 2 * math.prod(outputs[0].shape[:-1]) * inputs[1].size
        case MatMul():
            return 2 * outputs[0].size * inputs[0].as_matrix(operator.axis_a)[not operator.trans_a]
        case BatchMatMul():
            return _batched(operator, inputs[0], outputs[0])
        case BatchMatMulGradient():
            return sum(operator.wanted) * _batched(operator, inputs[0], inputs[2])
        case Attention():
            return 2 * outputs[1].size * (inputs[0].shape[-1] + outputs[0].shape[-1])
        case LC():
            return 2 * inputs[0].shape[0] * inputs[1].size
        case FCGradient() | FCTransposedGradient():
            return (operator.wants(0) + operator.wants(2)) * operator.sizes(*inputs[:2]).flops
        case FusedStep() if "features" in operator.extras:
            return operator.product(inputs).flops
        case WithReluGradient():
            return count_flops(operator.inner, inputs, outputs)
        case LSTMLayer() | LSTMLayerGradient() | GRULayer() | GRULayerGradient():
            return 2 * inputs[0].size * outputs[-1].shape[-1]
    return 0


def count_all_flops(operator: Operator, inputs: Sequence[Spec], outputs: Sequence[Spec]) -> int:
    """`count_flops` with what else Caffe2 counts: an `FC`'s bias, and element-wise arithmetic."""
    match operator:
        case FC() | FCTransposed():
            return count_flops(operator, inputs, outputs) + outputs[0].size
        case Add() | Sub() | Mul() | Div() | Sum():
            return (len(inputs) - 1) * outputs[0].size
    return count_flops(operator, inputs, outputs)


def _batched(product: BatchMatMul | BatchMatMulGradient, a: Spec, y: Spec) -> int:
    return 2 * y.size * a.shape[-2 if product.trans_a and a.ndim > 1 else -1]


def _per_row(spec: Spec) -> int:
    return spec.size // spec.shape[0]
