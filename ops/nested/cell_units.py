"""One time step of an LSTM or a GRU."""

import torch
from torch import Tensor

from brew.errors import OperatorError
from brew.ops.base.operator import GradientOperator, Operator, register
from brew.ops.base.spec import Spec


class _Unit(Operator):
    drop_states: bool = False
    sequence_lengths: bool = True

    def check_step(
        self, state: Spec, gates: Spec, gate_count: int, lengths: Spec | None, t: Spec
    ) -> None:
        if state.ndim != 3 or state.shape[0] != 1:
            state.fail("shape (1, batch, units)")
        _, batch, units = state.shape
        gates.expect_shape(
            (1, batch, gate_count * units), f"({gate_count} gates for {state.label})"
        )
        t.expect_size(1)
        if lengths is not None:
            lengths.expect_size(batch, "(one length per sequence of the batch)")
        elif self.sequence_lengths:
            raise OperatorError("it needs the sequence lengths as an input, or sequence_lengths=0.")

    def unless_ended(
        self, running: Tensor, ended: Tensor | float, lengths: Tensor | None, t: Tensor
    ) -> Tensor:
        if lengths is None:
            return running
        active = (t.reshape(()) < lengths).reshape(1, -1, 1)
        return torch.where(active, running, 0.0 if self.drop_states else ended)


class _LSTMStep(_Unit):
    forget_bias: float = 0.0

    def check(self, h: Spec, c: Spec, gates: Spec, lengths: Spec | None, t: Spec) -> None:
        self.check_step(c, gates, 4, lengths, t)
        h.expect_like(c)

    def activations(self, gates: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        i, f, o, g = gates.tensor_split(4, -1)
        return i.sigmoid(), (f + self.forget_bias).sigmoid(), o.sigmoid(), g.tanh()


@register("h_prev c_prev gates lengths:int? t:int -> h c")
class LSTMUnit(_LSTMStep):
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
class LSTMUnitGradient(_LSTMStep, GradientOperator):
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


class _GRUStep(_Unit):
    ignored_arguments = ("forget_bias",)

    def activations(self, gates: Tensor) -> tuple[Tensor, Tensor]:
        _, update, candidate = gates.tensor_split(3, -1)
        return update.sigmoid(), candidate.tanh()


@register("h_prev gates lengths:int? t:int -> h")
class GRUUnit(_GRUStep):
    """The new state, from gates in the order reset, update, candidate.

    The reset gate is not read, since it has already acted on the candidate. Past a sequence's
    length its state is carried on, or zeroed with `drop_states`.
    """

    def infer(self, h: Spec, gates: Spec, lengths: Spec | None, t: Spec) -> Spec:
        self.check_step(h, gates, 3, lengths, t)
        return h.like()

    def run(self, h_prev: Tensor, gates: Tensor, lengths: Tensor | None, t: Tensor) -> Tensor:
        update, candidate = self.activations(gates)
        return self.unless_ended(update * h_prev + (1 - update) * candidate, h_prev, lengths, t)


@register("h_prev gates lengths:int? t:int h dh -> dh_prev dgates")
class GRUUnitGradient(_GRUStep, GradientOperator):
    def infer(
        self, h_prev: Spec, gates: Spec, lengths: Spec | None, t: Spec, h: Spec, dh: Spec
    ) -> list[Spec]:
        self.check_step(h_prev, gates, 3, lengths, t)
        dh.expect_like(h_prev)
        return [h_prev.like(), gates.like()]

    def run(
        self,
        h_prev: Tensor,
        gates: Tensor,
        lengths: Tensor | None,
        t: Tensor,
        h: Tensor,
        dh: Tensor,
    ) -> list[Tensor]:
        update, candidate = self.activations(gates)
        dcandidate = dh * (1 - update)
        dgates = [
            torch.zeros_like(dh),
            dcandidate * (h_prev - candidate) * update,
            dcandidate * (1 - candidate * candidate),
        ]
        return [
            self.unless_ended(dh * update, dh, lengths, t),
            self.unless_ended(torch.cat(dgates, -1), 0.0, lengths, t),
        ]
