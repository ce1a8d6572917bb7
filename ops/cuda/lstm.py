"""Whole LSTM layers: for each step, one product by cuBLAS and one kernel for the cell.

cuDNN's LSTM wants the sequences' lengths on the host, and has no `drop_states`. In a graph, the
launches that it would save cost little.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from brew.ops.base.operator import Kernel
from brew.ops.base.tuning import tunes
from brew.ops.cuda.launch import flat_block, jit, launch, read, tanh
from brew.ops.cuda.site import Site, dense
from brew.ops.fused import recurrent_layers

# A step has few elements, so small blocks keep more of the GPU busy.
_BLOCK = 256

# One binary for all steps.
_step_kernel = triton.jit(do_not_specialize=["t"])


@_step_kernel  # type: ignore[untyped-decorator]
def _cell(
    x: tl.tensor,
    product: tl.tensor,
    bias: tl.tensor,
    lengths: tl.tensor,
    h: tl.tensor,
    c: tl.tensor,
    gates: tl.tensor,
    squashes: tl.tensor,
    forget_bias: tl.tensor,
    t: tl.tensor,
    size: tl.tensor,
    UNITS: tl.constexpr,
    DROP_STATES: tl.constexpr,
    BLOCK: tl.constexpr,
    WIDE: tl.constexpr,
) -> None:
    at = flat_block(BLOCK, WIDE)
    inside, row, unit = at < size, at // UNITS, at % UNITS
    gate, before = row * 4 * UNITS + unit, t.to(at.dtype) * size
    x, product, bias, gates = (
        x + 4 * before + gate,
        product + gate,
        bias + unit,
        gates + 4 * before + gate,
    )
    i = tl.sigmoid(_gate_input(x, product, bias, 0, inside))
    f = tl.sigmoid(_gate_input(x, product, bias, UNITS, inside) + forget_bias)
    o = tl.sigmoid(_gate_input(x, product, bias, 2 * UNITS, inside))
    g = tanh(_gate_input(x, product, bias, 3 * UNITS, inside))
    tl.store(gates, i, inside)
    tl.store(gates + UNITS, f, inside)
    tl.store(gates + 2 * UNITS, o, inside)
    tl.store(gates + 3 * UNITS, g, inside)
    old_c = read(c + before + at, inside)
    new_c = f * old_c + i * g
    squashed = tanh(new_c)
    new_h = o * squashed
    if lengths is not None:
        active = tl.load(lengths + row, inside, other=0) > t
        new_c = tl.where(active, new_c, 0.0 if DROP_STATES else old_c)
        new_h = tl.where(active, new_h, 0.0 if DROP_STATES else read(h + before + at, inside))
    tl.store(squashes + before + at, squashed, inside)
    tl.store(c + before + size + at, new_c, inside)
    tl.store(h + before + size + at, new_h, inside)


@jit
def _gate_input(
    x: tl.tensor, product: tl.tensor, bias: tl.tensor, shift: tl.constexpr, inside: tl.tensor
) -> tl.tensor:
    return read(x + shift, inside) + read(product + shift, inside) + read(bias + shift, inside)


@_step_kernel  # type: ignore[untyped-decorator]
def _cell_gradient(
    gates: tl.tensor,
    product: tl.tensor,
    lengths: tl.tensor,
    c: tl.tensor,
    squashes: tl.tensor,
    dh: tl.tensor,
    dc: tl.tensor,
    dgates: tl.tensor,
    t: tl.tensor,
    size: tl.tensor,
    UNITS: tl.constexpr,
    DROP_STATES: tl.constexpr,
    BLOCK: tl.constexpr,
    WIDE: tl.constexpr,
) -> None:
    """`product` is what the next step's gates send back to this step's `h`."""
    at = flat_block(BLOCK, WIDE)
    inside, row = at < size, at // UNITS
    before = t.to(at.dtype) * size
    gate, old = 4 * before + row * 4 * UNITS + at % UNITS, before + at
    i, f = read(gates + gate, inside), read(gates + gate + UNITS, inside)
    o, g = read(gates + gate + 2 * UNITS, inside), read(gates + gate + 3 * UNITS, inside)
    squashed = read(squashes + old, inside)
    new_dh = read(dh + old + size, inside) + read(product + at, inside)
    new_dc = read(dc + old + size, inside)
    tl.store(dh + old + size, new_dh, inside)
    active = inside
    if lengths is not None:
        active = tl.load(lengths + row, inside, other=0) > t
    total = new_dc + new_dh * o * (1 - squashed * squashed)
    forgotten = total * read(c + old, inside) * f * (1 - f)
    dgates += gate
    tl.store(dgates, tl.where(active, total * g * i * (1 - i), 0.0), inside)
    tl.store(dgates + UNITS, tl.where(active, forgotten, 0.0), inside)
    tl.store(dgates + 2 * UNITS, tl.where(active, new_dh * squashed * o * (1 - o), 0.0), inside)
    tl.store(dgates + 3 * UNITS, tl.where(active, total * i * (1 - g * g), 0.0), inside)
    carried = tl.where(active, total * f, 0.0 if DROP_STATES else new_dc)
    tl.store(dc + old, read(dc + old, inside) + carried, inside)
    if lengths is not None and not DROP_STATES:
        tl.store(dh + old, read(dh + old, inside) + tl.where(active, 0.0, new_dh), inside)


def _launch(
    kernel: object,
    layer: recurrent_layers.LSTMLayer | recurrent_layers.LSTMLayerGradient,
    state: Tensor,
    *others: object,
) -> None:
    """One lane for each element of a step of the history `state`."""
    _, batch, units = state.shape
    constants = {"UNITS": units, "DROP_STATES": layer.drop_states, "BLOCK": _BLOCK}
    launch(kernel, -(-batch * units // _BLOCK), *others, batch * units, **constants)


def _place(
    layer: recurrent_layers.LSTMLayer | recurrent_layers.LSTMLayerGradient, slot: int
) -> int:
    at = layer.input_slots[slot][1]
    assert at is not None
    return at


@tunes("cuda", recurrent_layers.LSTMLayer)
def forward(layer: recurrent_layers.LSTMLayer, site: Site) -> Kernel:
    weights = site.working_copy(_place(layer, 2), site.outputs[0].dtype, False)

    def kernel(
        x: Tensor, lengths: Tensor | None, w: Tensor, b: Tensor, *first: Tensor
    ) -> list[Tensor]:
        h, c, gates, squashes = (x.new_empty(spec.shape, dtype=spec.dtype) for spec in site.outputs)
        h[:1], c[:1] = first
        x, matrix = x.contiguous(), weights.of(w).T
        given = b.contiguous(), None if lengths is None else lengths.contiguous()
        for t in range(len(x)):
            outputs = h, c, gates, squashes, float(layer.forget_bias), t
            _launch(_cell, layer, h, x, h[t] @ matrix, *given, *outputs)
        return [h, c, gates, squashes]

    return kernel


@tunes("cuda", recurrent_layers.LSTMLayerGradient)
def gradient(layer: recurrent_layers.LSTMLayerGradient, site: Site) -> Kernel:
    dtype = site.outputs[0].dtype
    weights = site.working_copy(_place(layer, 2), dtype, False)
    in_place = [site.in_place(_place(layer, 5 + at), 1 + at) for at in range(2)]

    def kernel(
        gates: Tensor, lengths: Tensor | None, w: Tensor, *histories: Tensor
    ) -> list[Tensor]:
        c, squashes, *flows = histories
        dh, dc = (dense(x if own else x.clone()) for x, own in zip(flows, in_place, strict=True))
        dgates, matrix = torch.empty_like(gates, dtype=dtype), weights.of(w)
        lengths = None if lengths is None else lengths.contiguous()
        product = torch.zeros_like(dh[0], dtype=dtype)
        for t in reversed(range(len(gates))):
            _launch(
                _cell_gradient, layer, c, gates, product, lengths, c, squashes, dh, dc, dgates, t
            )
            product = dgates[t] @ matrix
        dh[0].add_(product)
        return [dgates, dh, dc]

    return kernel
