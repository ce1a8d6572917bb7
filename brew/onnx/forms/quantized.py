"""Reading embedding tables that are quantised row by row. They stay quantised in the model."""

import re
from typing import Any

import torch

from brew.onnx.forms.segments import reduced_segments
from brew.onnx.graph import Graph
from brew.onnx.registry import form
from brew.onnx.value import Value
from brew.ops.base.operator import registered_operators


def _named(pattern: str) -> list[str]:
    return [name for name in registered_operators() if re.fullmatch(pattern, name)]


def _floats(octets: Value, half: bool) -> Value:
    """The numbers whose little-endian bytes lie along the last axis. ONNX has no bit cast."""
    width, fraction_bits, exponent_bits = (2, 10, 5) if half else (4, 23, 8)
    bits = (octets.to(torch.int64) * octets.graph.value([256**i for i in range(width)])).sum([-1])
    exponent = (bits // 2**fraction_bits).op("Mod", 2**exponent_bits)
    fraction = bits.op("Mod", 2**fraction_bits).to(torch.float32) / 2**fraction_bits
    power = (exponent.clamp(1) - (2 ** (exponent_bits - 1) - 1)).to(torch.float32)
    size = (fraction + (exponent > 0).to(torch.float32)) * octets.graph.op("Pow", 2.0, power)
    return size.where(bits < 2 ** (8 * width - 1), -size)


def _scaled(codes: Value, scale_bias: Value) -> Value:
    return codes.to(torch.float32) * scale_bias.cut(-1, 0, 1) + scale_bias.cut(-1, 1, 2)


def _unfused(op: Any, fused: Value) -> Value:
    name, leading = op.definition.type, fused.sizes[:-1]
    (bits,) = map(int, re.findall(r"(\d)Bit", name))
    half = bits != 8 or "HalfScaleBias" in name
    width = 2 if half else 4
    codes, tail = fused.cut(-1, 0, -2 * width), fused.cut(-1, -2 * width)
    if bits < 8:
        shifts = fused.graph.value([2**shift for shift in range(0, 8, bits)])
        digits = (codes.to(torch.int64).unsqueeze(-1) // shifts).op("Mod", 2**bits)
        codes = digits.reshape([*leading, codes.size(-1) * (8 // bits)])
    return _scaled(codes, _floats(tail.reshape([*leading, 2, width]), half))


@form(*_named(r"Fused\dBitRowwiseQuantized\w*To\w+"))
def from_fused(graph: Graph, op: Any, fused: Value) -> Value:
    return _unfused(op, fused)


@form("GatherFused8BitRowwise")
def gather_fused(graph: Graph, op: Any, x: Value, indices: Value) -> Value:
    return _unfused(op, x.take(indices))


@form("Rowwise8BitQuantizedToFloat")
def from_codes(graph: Graph, op: Any, codes: Value, scale_bias: Value) -> Value:
    return _scaled(codes, scale_bias)


@form(*_named(r"SparseLengths\w+(Fused\dBitRowwise|\dBitRowwiseSparse|8BitsRowwise)"))
def quantized_reduction(graph: Graph, op: Any, *inputs: Value) -> Value:
    given = op.named(inputs)
    table, indices = given["X"], given["indices"]
    if "scale_bias" in given:
        rows = _scaled(table.take(indices), given["scale_bias"].take(indices).to(torch.float32))
    elif "mapping" in given:
        # The mapping `[0]` stands for a whole table, and -1 for a row of zeros.
        mapping = given["mapping"].to(indices.dtype).flatten()
        whole = mapping.op("Size").equals(1).op("And", mapping.sum().equals(0))
        mapped = indices.where(whole, mapping.take(indices.where(whole.op("Not"), 0)))
        rows = _unfused(op, table.take(mapped)).where((mapped >= 0).unsqueeze(1), 0)
    else:
        rows = _unfused(op, table.take(indices))
    return reduced_segments(op, rows, given)
