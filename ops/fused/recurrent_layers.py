"""Whole recurrent layers, which a plan puts in place of a step net that it recognises.

A history is a state before the first step and after each one: `[steps + 1, batch, units]`.
"""

from brew.ops.base.operator import Operator
from brew.ops.base.signature import Signature


class _Layer(Operator):
    """Its first input is something `[steps, batch, gates * units]`, and its second the lengths."""

    drop_states: bool = False
    forget_bias: float = 0.0
    linear_before_reset: bool = False


class LSTMLayer(_Layer):
    signature = Signature.parse("X lengths:int? W b h c -> h c gates squashed")


class LSTMLayerGradient(_Layer):
    signature = Signature.parse("gates lengths:int? W c squashed dh dc -> dX dh dc")


class GRULayer(_Layer):
    """The weights and biases are the reset gate's, the update gate's and the candidate's."""

    signature = Signature.parse("X lengths:int? W0 b0 W1 b1 W2 b2 h -> h gates inner")


class GRULayerGradient(_Layer):
    signature = Signature.parse("gates lengths:int? W0 W1 W2 h inner dh -> dX dh dinner")


class Steps(Operator):
    """As many steps of a history as the output has, from `first` on."""

    signature = Signature.parse("history -> Y")

    first: int = 0


class HistoryGradient(Operator):
    """Zeros, plus each input at the history's last steps."""

    signature = Signature.parse("dY* -> dhistory")


class NoGradient(Operator):
    signature = Signature.parse(" -> zeros")


class InitialGradient(Operator):
    """The first step of a history's gradient, summed over the batch if the state was shared."""

    signature = Signature.parse("dhistory -> dX")
