"""One time step of an LSTM."""

import torch
from torch import Tensor

from brew.errors import OperatorError
from brew.ops.base import GradientOperator, Operator, register
from brew.ops.spec import Spec


class _Unit(Operator):
    forget_bias: float = 0.0
    drop_states: bool = False
    sequence_lengths: bool = True

    def check(self, h: Spec, c: Spec, gates: Spec, lengths: Spec | None, t: Spec) -> None:
        if c.ndim != 3 or c.shape[0] != 1:
            c.fail("shape (1, batch, units)")
        h.expect_like(c)
        gates.expect_shape((1, c.shape[1], 4 * c.shape[2]), f"(four gates for {c.label})")
        t.expect_size(1)
        if lengths is not None:
            lengths.expect_size(c.shape[1], "(one length per sequence of the batch)")
        elif self.sequence_lengths:
            raise OperatorError("it needs the sequence lengths as an input, or sequence_lengths=0.")

    def activations(self, gates: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        i, f, o, g = gates.tensor_split(4, -1)
        return i.sigmoid(), (f + self.forget_bias).sigmoid(), o.sigmoid(), g.tanh()

    def unless_ended(
        self, running: Tensor, ended: Tensor | float, lengths: Tensor | None, t: Tensor
    ) -> Tensor:
        if lengths is None:
            return running
        active = (t.reshape(()) < lengths).reshape(1, -1, 1)
        return torch.where(active, running, 0.0 if self.drop_states else ended)


@register("h_prev c_prev gates lengths:int? t:int -> h c")
class LSTMUnit(_Unit):
    """The new states, from gates in the order input, forget, output, candidate.

    Past a sequence's length its states are carried on, or zeroed with `drop_states`.
    """

    def infer(self, h: Spec, c: Spec, gates: Spec, lengths: Spec | None, t: Spec) -> list[Spec]:
        self.check(h, c, gates, lengths, t)
        return [h.like(), c.like()]

    def run(
        self, h_prev: Tensor, c_prev: Tensor, gates: Tensor, lengths: Tensor | None, t: Tensor
    ) -> list[Tensor]:
        i, f, o, g = self.activations(gates)
        c = f * c_prev + i * g
        h = o * c.tanh()
        return [self.unless_ended(h, h_prev, lengths, t), self.unless_ended(c, c_prev, lengths, t)]


@register("h_prev c_prev gates lengths:int? t:int h c dh dc -> dh_prev dc_prev dgates")
class LSTMUnitGradient(_Unit, GradientOperator):
    def infer(
        self, h: Spec, c: Spec, gates: Spec, lengths: Spec | None, t: Spec, *states: Spec
    ) -> list[Spec]:
        self.check(h, c, gates, lengths, t)
        for state in states:
            state.expect_like(c)
        return [h.like(), c.like(), gates.like()]

    def run(
        self,
        h_prev: Tensor,
        c_prev: Tensor,
        gates: Tensor,
        lengths: Tensor | None,
        t: Tensor,
        h: Tensor,
        c: Tensor,
        dh: Tensor,
        dc: Tensor,
    ) -> list[Tensor]:
        i, f, o, g = self.activations(gates)
        squashed = c.tanh()
        total = dc + dh * o * (1 - squashed * squashed)
        dgates = [
            total * g * i * (1 - i),
            total * c_prev * f * (1 - f),
            dh * squashed * o * (1 - o),
            total * i * (1 - g * g),
        ]
        return [
            self.unless_ended(torch.zeros_like(dh), dh, lengths, t),
            self.unless_ended(total * f, dc, lengths, t),
            self.unless_ended(torch.cat(dgates, -1), 0.0, lengths, t),
        ]
