"""Whole recurrent layers, which a plan puts in place of a step net that it recognises.

A history is a state before the first step and after each one: `[steps + 1, batch, units]`.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from brew.ops.base.signature import Signature
from brew.ops.fused.planned import Planned


class Layer(Planned):
    """Its first input is something `[steps, batch, gates * units]`, and its second the lengths."""

    drop_states: bool = False
    forget_bias: float = 0.0
    linear_before_reset: bool = False

    def start(self, state: Tensor) -> list[Tensor]:
        return [state.expand(1, *self.planned_specs[0].shape[1:])[0]]

    def at_step(self, t: int, lengths: Tensor | None, running: Tensor, ended: Any = 0.0) -> Tensor:
        if lengths is None:
            return running
        return torch.where(t < lengths.reshape(-1, 1), running, 0.0 if self.drop_states else ended)


class LSTMLayer(Layer):
    """It keeps for the gradient the activated gates, and the `tanh` of each new cell."""

    signature = Signature.parse("X lengths:int? W b h c -> h c gates squashed")

    def run(self, x: Tensor, lengths: Tensor | None, w: Tensor, b: Tensor, *first: Tensor) -> Any:
        (h, c), gates, squashed = map(self.start, first), [], []
        for t, x_t in enumerate(x):
            i, f, o, g = (x_t + F.linear(h[t], w, b)).chunk(4, 1)
            i, f, o, g = i.sigmoid(), (f + self.forget_bias).sigmoid(), o.sigmoid(), g.tanh()
            cell = f * c[t] + i * g
            gates.append(torch.cat([i, f, o, g], 1))
            squashed.append(cell.tanh())
            h.append(self.at_step(t, lengths, o * squashed[t], h[t]))
            c.append(self.at_step(t, lengths, cell, c[t]))
        return list(map(torch.stack, (h, c, gates, squashed)))


class LSTMLayerGradient(Layer):
    signature = Signature.parse("gates lengths:int? W c squashed dh dc -> dX dh dc")

    def run(self, gates: Tensor, lengths: Tensor | None, w: Tensor, *histories: Tensor) -> Any:
        c, squashed, dh, dc = map(torch.clone, histories)
        dgates = torch.empty_like(gates)
        for t in reversed(range(len(gates))):
            i, f, o, g = gates[t].chunk(4, 1)
            total = dc[t + 1] + dh[t + 1] * o * (1 - squashed[t] ** 2)
            parts = g * i * (1 - i), c[t] * f * (1 - f), i * (1 - g * g)
            di, df, dg = (total * part for part in parts)
            do = dh[t + 1] * squashed[t] * o * (1 - o)
            dgates[t] = self.at_step(t, lengths, torch.cat([di, df, do, dg], 1))
            dc[t] += self.at_step(t, lengths, total * f, dc[t + 1])
            dh[t] += self.at_step(t, lengths, dgates[t] @ w, dh[t + 1])
        return dgates, dh, dc


class GRULayer(Layer):
    """The weights and biases are the reset gate's, the update gate's and the candidate's.

    `inner` is the candidate's product with `linear_before_reset`, and else that product's input.
    """

    signature = Signature.parse("X lengths:int? W0 b0 W1 b1 W2 b2 h -> h gates inner")

    def run(self, x: Tensor, lengths: Tensor | None, *others: Tensor) -> Any:
        w0, b0, w1, b1, w2, b2, first = others
        h, gates, inner, late = self.start(first), [], [], self.linear_before_reset
        for t, x_t in enumerate(x):
            r, u, n = x_t.chunk(3, 1)
            r, u = (r + F.linear(h[t], w0, b0)).sigmoid(), (u + F.linear(h[t], w1, b1)).sigmoid()
            inner.append(F.linear(h[t], w2, b2) if late else r * h[t])
            n = (n + (r * inner[t] if late else F.linear(inner[t], w2, b2))).tanh()
            gates.append(torch.cat([r, u, n], 1))
            h.append(self.at_step(t, lengths, u * h[t] + (1 - u) * n, h[t]))
        return list(map(torch.stack, (h, gates, inner)))


class GRULayerGradient(Layer):
    signature = Signature.parse("gates lengths:int? W0 W1 W2 h inner dh -> dX dh dinner")

    def run(self, gates: Tensor, lengths: Tensor | None, *others: Tensor) -> Any:
        w0, w1, w2, h, inner, dh = others
        dh, dgates, dinner = dh.clone(), torch.empty_like(gates), torch.empty_like(inner)
        for t in reversed(range(len(gates))):
            r, u, n = gates[t].chunk(3, 1)
            through = self.at_step(t, lengths, dh[t + 1] * (1 - u))
            du, dn = through * (h[t] - n) * u, through * (1 - n * n)
            dinner[t] = dn * r if self.linear_before_reset else dn @ w2
            dr = dinner[t] * inner[t] * (1 - r)
            dgates[t] = torch.cat([dr, du, dn], 1)
            back = dinner[t] @ w2 if self.linear_before_reset else dinner[t] * r
            dh[t] += self.at_step(t, lengths, dh[t + 1] * u + dr @ w0 + du @ w1 + back, dh[t + 1])
        return dgates, dh, dinner


class Steps(Planned):
    """As many steps of a history as the output has, from `first` on."""

    signature = Signature.parse("history -> Y")
    keeps_storage = True

    first: int = 0

    def run(self, history: Tensor) -> Tensor:
        return history.narrow(0, self.first, self.planned_specs[0].shape[0])


class HistoryGradient(Planned):
    """Zeros, plus each input at the history's last steps."""

    signature = Signature.parse("dY* -> dhistory")
    keeps_storage = True

    def run(self, *grads: Tensor) -> Tensor:
        total = torch.zeros(self.planned_specs[0].shape, device=self.device)
        for grad in grads:
            total[len(total) - len(grad) :].add_(grad)
        return total


class NoGradient(HistoryGradient):
    signature = Signature.parse(" -> zeros")


class InitialGradient(Planned):
    """The first step of a history's gradient, summed over the batch if the state was shared."""

    signature = Signature.parse("dhistory -> dX")

    def run(self, history: Tensor) -> Tensor:
        return history[:1].sum_to_size(self.planned_specs[0].shape)
