"""Whole recurrent layers, and the histories of their states."""

import torch

from brew.ops.base.layout import strides_of
from brew.ops.base.tuning import tunes
from brew.ops.cpu.elementwise.copy import clear, copy, copy_bytes
from brew.ops.cpu.elementwise.sums import sum_rows
from brew.ops.cpu.elementwise.tail import Tail, apply_tail
from brew.ops.cpu.machine.vector import F
from brew.ops.cpu.products.panels import Matrix
from brew.ops.cpu.products.tile import ITSELF
from brew.ops.cpu.recurrences import gru, lstm, sweep
from brew.ops.cpu.site import Site
from brew.ops.fused import recurrent_layers as layers


def _sweep(site: Site, gates: int, drop_states: bool) -> sweep.Sweep:
    steps, batch, width = site.inputs[0].shape
    wide = site.inputs[1].dtype == torch.int64
    return sweep.Sweep(steps, batch, width // gates, site.read(1), wide, drop_states)


def _history(site: Site, initial: int, output: int) -> int:
    shape, address = site.outputs[output].shape[1:], site.write(output)
    strides = (0, 1) if site.inputs[initial].ndim == 1 else strides_of(shape)
    copy(site, shape, site.read(initial), strides, address, strides_of(shape))
    return address


def _weights(site: Site, input: int, units: int) -> Matrix:
    return Matrix(site.read(input, settle=True), units)


@tunes("cpu", layers.LSTMLayer)
def _lstm(op: layers.LSTMLayer, site: Site) -> None:
    over = _sweep(site, 4, op.drop_states)
    h, c, gates, units = _history(site, 4, 0), _history(site, 5, 1), site.write(2), over.units
    w, sums = _weights(site, 2, units), Matrix(gates, 4 * units)
    product = sweep.product(
        site, over, Matrix(h, units), units, w.T, 2, sums, site.read(3), gates=4
    )
    job = lstm.Forward(over, product, site.read(0), h, c, gates, site.write(3), op.forget_bias)
    sweep.run(site, lstm.forward, job, phases=1, gates=4)


@tunes("cpu", layers.LSTMLayerGradient)
def _lstm_gradient(op: layers.LSTMLayerGradient, site: Site) -> None:
    over = _sweep(site, 4, op.drop_states)
    dgates, dh, dc, units = site.write(0), site.update(5, 1), site.update(6, 2), over.units
    w, dsums = _weights(site, 2, units), Matrix(dgates, 4 * units)
    product = sweep.product(site, over, dsums, 4 * units, w, 2, Matrix(dh, units), ITSELF)
    job = lstm.Backward(over, product, site.read(3), site.read(0), site.read(4), dh, dc, dgates)
    sweep.run(site, lstm.backward, job, phases=2, gates=4)


@tunes("cpu", layers.GRULayer)
def _gru(op: layers.GRULayer, site: Site) -> None:
    over, linear = _sweep(site, 3, op.drop_states), op.linear_before_reset
    h, gates, inner, units = _history(site, 8, 0), site.write(1), site.write(2), over.units
    ends = [(h, Matrix(gates + gate * units * F, 3 * units)) for gate in range(3)]
    ends[2] = (h, Matrix(inner, units)) if linear else (inner, ends[2][1])
    reset, update, candidate = (
        sweep.product(
            site,
            over,
            Matrix(a, units),
            units,
            _weights(site, at, units).T,
            at,
            c,
            site.read(at + 1),
        )
        for at, (a, c) in zip((2, 4, 6), ends, strict=True)
    )
    job = gru.Forward(over, reset, update, candidate, linear, site.read(0), h, gates, inner)
    sweep.run(site, gru.forward, job, phases=2, gates=3)


@tunes("cpu", layers.GRULayerGradient)
def _gru_gradient(op: layers.GRULayerGradient, site: Site) -> None:
    over, linear = _sweep(site, 3, op.drop_states), op.linear_before_reset
    dgates, dh, dinner, units = site.write(0), site.update(7, 1), site.write(2), over.units
    ends = [(Matrix(dgates + gate * units * F, 3 * units), dh, ITSELF) for gate in range(3)]
    ends[2] = (Matrix(dinner, units), dh, ITSELF) if linear else (ends[2][0], dinner, 0)
    reset, update, candidate = (
        sweep.product(site, over, a, units, _weights(site, at, units), at, Matrix(c, units), onto)
        for at, (a, c, onto) in enumerate(ends, 2)
    )
    saved = site.read(5), site.read(0), site.read(6)
    job = gru.Backward(over, reset, update, candidate, linear, *saved, dh, dgates, dinner)
    sweep.run(site, gru.backward, job, phases=3, gates=3)


@tunes("cpu", layers.Steps)
def _steps(op: layers.Steps, site: Site) -> None:
    site.view(0, 0, None, None, op.first * strides_of(site.inputs[0].shape)[0])


@tunes("cpu", layers.HistoryGradient)
def _history_gradient(op: layers.HistoryGradient, site: Site) -> None:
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


@tunes("cpu", layers.NoGradient)
def _no_gradient(op: layers.NoGradient, site: Site) -> None:
    clear(site, site.write(0), site.outputs[0].size)


@tunes("cpu", layers.InitialGradient)
def _initial_gradient(op: layers.InitialGradient, site: Site) -> None:
    _, batch, units = site.inputs[0].shape
    size = site.outputs[0].size
    sum_rows(site, site.read(0), batch * units // size, size, site.write(0))
