"""Counting the arithmetic of matrix products and convolutions, which is nearly all there is."""

from collections.abc import Sequence

from brew.ops.base import Operator
from brew.ops.conv import Conv, ConvTranspose
from brew.ops.linear import FC, BatchMatMul, FCTransposed, MatMul
from brew.ops.patches import LC
from brew.ops.spec import Spec

COUNTED = (Conv, ConvTranspose, FC, FCTransposed, MatMul, BatchMatMul, LC)


def count_flops(operator: Operator, inputs: Sequence[Spec], outputs: Sequence[Spec]) -> int:
    """Multiplications plus additions, by the direct method."""
    if not isinstance(operator, COUNTED) or not outputs[0].size:
        return 0
    (x, w), y = inputs[:2], outputs[0]
    match operator:
        case ConvTranspose():
            return 2 * x.size * (w.size // w.shape[0])
        case Conv():
            terms = w.size // w.shape[0]
        case LC():
            terms = w.size // (y.size // y.shape[0])
        case MatMul():
            terms = x.as_matrix(operator.axis_a)[not operator.trans_a]
        case BatchMatMul():
            terms = x.shape[-2 if operator.trans_a and x.ndim > 1 else -1]
        case _:
            terms = w.size // y.shape[-1]
    return 2 * y.size * terms
