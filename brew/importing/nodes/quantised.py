"""Quantised operators."""

from typing import Any

import torch

from brew.importing.assembly import Ref
from brew.importing.nodes.table import ELEMENT_TYPES, Site, translates


@translates("QuantizeLinear", "DequantizeLinear")
def _converted(
    x: Ref,
    scale: Ref,
    zero: Ref | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
    site: Site,
) -> list[Ref]:
    if site.op_type == "QuantizeLinear" and output_dtype and zero is None:
        zero = scale.op("ZerosLike").to(ELEMENT_TYPES[output_dtype])
    return site.as_it_is(x, scale, zero, axis=axis, block_size=block_size or None)


def _requantised(sums: Ref, factor: Ref, zero: Ref) -> Ref:
    sums.dtype = torch.int32
    return (sums.to(torch.float32) * factor).op("ONNXQuantizeLinear", torch.tensor(1.0), zero)


@translates("QLinearMatMul")
def _product(*inputs: Ref) -> Ref:
    a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero = inputs
    if a_scale.rank == 1 and a_scale.shape != (1,):
        a_scale = a_scale.unsqueeze(1)
    sums = a.op("ONNXMatMulInteger", b, a_zero, b_zero)
    return _requantised(sums, a_scale * b_scale / y_scale, y_zero)


@translates("QLinearConv")
def _conv(*inputs: Any, site: Site, **attributes: Any) -> Ref:
    x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero, *biases = inputs
    (sums,) = site._replace(op_type="ConvInteger").as_it_is(x, w, x_zero, w_zero, **attributes)
    per_channel = [-1, *[1] * (len(attributes.get("kernel_shape") or w.shape[2:]))]
    sums = sums + biases[0].reshape(per_channel) if any(biases) else sums
    return _requantised(sums, (x_scale * w_scale / y_scale).reshape(per_channel), y_zero)
