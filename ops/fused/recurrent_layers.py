"""Whole recurrent layers, which a plan puts in place of a step net that it recognises.

A history is a state before the first step and after each one: `[steps + 1, batch, units]`.
"""

import torch

from brew.ops.base.operator import Operator
from brew.ops.base.signature import Signature
from brew.ops.cpu.elementwise.copy import clear, copy, copy_bytes
from brew.ops.cpu.elementwise.sums import sum_rows
from brew.ops.cpu.elementwise.tail import Tail, apply_tail
from brew.ops.cpu.machine.vector import F
from brew.ops.cpu.products.panels import Matrix
from brew.ops.cpu.products.tile import ITSELF
from brew.ops.cpu.recurrences import gru, lstm, sweep
from brew.ops.cpu.site import Site, strides_of


class _Layer(Operator):
    """Its first input is something `[steps, batch, gates * units]`, and its second the lengths."""

    drop_states: bool = False
    forget_bias: float = 0.0
    linear_before_reset: bool = False

    def sweep(self, site: Site, gates: int) -> sweep.Sweep:
        steps, batch, width = site.inputs[0].shape
        wide = site.inputs[1].dtype == torch.int64
        return sweep.Sweep(steps, batch, width // gates, site.read(1), wide, self.drop_states)

    def history(self, site: Site, initial: int, output: int) -> int:
        shape, address = site.outputs[output].shape[1:], site.write(output)
        shared = site.inputs[initial].ndim == 1
        copy(
            site,
            shape,
            site.read(initial),
            (0, 1) if shared else strides_of(shape),
            address,
            strides_of(shape),
        )
        return address


class LSTMLayer(_Layer):
    signature = Signature.parse("X lengths:int? W b h c -> h c gates squashed")

    def tune_cpu(self, site: Site) -> None:
        over = self.sweep(site, 4)
        h, c, gates, units = (
            self.history(site, 4, 0),
            self.history(site, 5, 1),
            site.write(2),
            over.units,
        )
        w = Matrix(site.read(2, settle=True), units)
        product = sweep.product(
            site,
            over,
            Matrix(h, units),
            units,
            w.T,
            2,
            Matrix(gates, 4 * units),
            site.read(3),
            gates=4,
        )
        job = lstm.Forward(
            over, product, site.read(0), h, c, gates, site.write(3), self.forget_bias
        )
        sweep.run(site, lstm.forward, job, phases=1, gates=4)


class LSTMLayerGradient(_Layer):
    signature = Signature.parse("gates lengths:int? W c squashed dh dc -> dX dh dc")

    def tune_cpu(self, site: Site) -> None:
        over = self.sweep(site, 4)
        dgates, dh, dc, units = site.write(0), site.update(5, 1), site.update(6, 2), over.units
        w = Matrix(site.read(2, settle=True), units)
        product = sweep.product(
            site, over, Matrix(dgates, 4 * units), 4 * units, w, 2, Matrix(dh, units), ITSELF
        )
        job = lstm.Backward(over, product, site.read(3), site.read(0), site.read(4), dh, dc, dgates)
        sweep.run(site, lstm.backward, job, phases=2, gates=4)


class GRULayer(_Layer):
    """The weights and biases are the reset gate's, the update gate's and the candidate's."""

    signature = Signature.parse("X lengths:int? W0 b0 W1 b1 W2 b2 h -> h gates inner")

    def tune_cpu(self, site: Site) -> None:
        over = self.sweep(site, 3)
        h, gates, inner, units = self.history(site, 8, 0), site.write(1), site.write(2), over.units
        ends = [(h, Matrix(gates + gate * units * F, 3 * units)) for gate in range(3)]
        ends[2] = (h, Matrix(inner, units)) if self.linear_before_reset else (inner, ends[2][1])
        reset, update, candidate = (
            sweep.product(
                site,
                over,
                Matrix(a, units),
                units,
                Matrix(site.read(at, settle=True), units).T,
                at,
                c,
                site.read(at + 1),
            )
            for at, (a, c) in zip((2, 4, 6), ends, strict=True)
        )
        job = gru.Forward(
            over, reset, update, candidate, self.linear_before_reset, site.read(0), h, gates, inner
        )
        sweep.run(site, gru.forward, job, phases=2, gates=3)


class GRULayerGradient(_Layer):
    signature = Signature.parse("gates lengths:int? W0 W1 W2 h inner dh -> dX dh dinner")

    def tune_cpu(self, site: Site) -> None:
        over = self.sweep(site, 3)
        dgates, dh, dinner, units = site.write(0), site.update(7, 1), site.write(2), over.units
        ends = [(Matrix(dgates + gate * units * F, 3 * units), dh, ITSELF) for gate in range(3)]
        ends[2] = (
            (Matrix(dinner, units), dh, ITSELF)
            if self.linear_before_reset
            else (ends[2][0], dinner, 0)
        )
        reset, update, candidate = (
            sweep.product(
                site,
                over,
                a,
                units,
                Matrix(site.read(at, settle=True), units),
                at,
                Matrix(c, units),
                onto,
            )
            for at, (a, c, onto) in enumerate(ends, 2)
        )
        saved = site.read(5), site.read(0), site.read(6)
        job = gru.Backward(
            over, reset, update, candidate, self.linear_before_reset, *saved, dh, dgates, dinner
        )
        sweep.run(site, gru.backward, job, phases=3, gates=3)


class Steps(Operator):
    """As many steps of a history as the output has, from `first` on."""

    signature = Signature.parse("history -> Y")

    first: int = 0

    def tune_cpu(self, site: Site) -> None:
        site.view(0, 0, None, None, self.first * strides_of(site.inputs[0].shape)[0])


class HistoryGradient(Operator):
    """Zeros, plus each input at the history's last steps."""

    signature = Signature.parse("dY* -> dhistory")

    def tune_cpu(self, site: Site) -> None:
        size, target = site.outputs[0].size, site.write(0)
        if site.inputs[0].size < size:
            clear(site, target, size - site.inputs[0].size)
        for at, spec in enumerate(site.inputs):
            source, count = site.read(at), spec.size
            end = target + (size - count) * F
            if at:
                apply_tail(site, source, count, Tail(end, residual=end))
            else:
                copy_bytes(site, source, end, count * F)


class NoGradient(Operator):
    signature = Signature.parse(" -> zeros")

    def tune_cpu(self, site: Site) -> None:
        clear(site, site.write(0), site.outputs[0].size)


class InitialGradient(Operator):
    """The first step of a history's gradient, summed over the batch if the state was shared."""

    signature = Signature.parse("dhistory -> dX")

    def tune_cpu(self, site: Site) -> None:
        _, batch, units = site.inputs[0].shape
        size = site.outputs[0].size
        sum_rows(site, site.read(0), batch * units // size, size, site.write(0))
