"""Finds the convolutions whose results must not be rounded differently from place to place.

Winograd's rounding depends on a pixel's place in its tile. On a flat background it breaks ties
that the direct way keeps, and turns exact zeros into noise. Gradients and indices jump there.
"""

from brew.ops.base.operator import Operator
from brew.ops.math.activations import EluGradient
from brew.ops.math.reduce import LpNormGradient
from brew.ops.nn.conv import Conv, ConvTranspose
from brew.ops.nn.norm import SpatialBN
from brew.ops.nn.pool import MaxPoolWithIndex
from brew.plan.program import Program, Value

# Words in the types of the gradient operators that jump.
_AT_TIES = ("Max", "Min", "TopK", "Control")
_AT_ZERO = ("Relu", "Selu", "Clip", "Abs", "ReduceL1", "LpPool")


def protect_ties(program: Program) -> None:
    """This pass needs no shapes, and sees the whole net before it is cut into stages."""
    tied: set[Value] = set()
    zeroed: set[Value] = set()
    for node in reversed(program.nodes):
        operator, kind = node.operator, node.definition.type
        if kind.endswith("Gradient"):
            slots = (slot for slot, at in operator.input_slots if at is not None)
            forward = [v for slot, v in zip(slots, node.inputs, strict=False) if slot.name != "dY"]
            if any(word in kind for word in _AT_TIES):
                tied.update(forward)
            elif _jumps_at_zero(operator):
                zeroed.update(forward)
        elif isinstance(operator, MaxPoolWithIndex) and operator.output_count == 2:
            tied.update(node.inputs)
        has_ties, has_zeros = not tied.isdisjoint(node.outputs), not zeroed.isdisjoint(node.outputs)
        if has_ties:
            tied.update(node.inputs)
        # A batch's mean moves the zeros away from 0.
        if has_zeros and not (isinstance(operator, SpatialBN) and not operator.is_test):
            zeroed.update(node.inputs)
        if isinstance(operator, Conv | ConvTranspose):
            operator.keeps_ties = has_ties or has_zeros


def _jumps_at_zero(gradient: Operator) -> bool:
    if isinstance(gradient, EluGradient):
        return gradient.alpha != 1
    if isinstance(gradient, LpNormGradient):
        return gradient.p == 1
    return any(word in gradient.definition.type for word in _AT_ZERO)
