"""Convolutions and matrix products, by cuDNN and cuBLAS in the type that their results have."""

import torch
from torch import Tensor

from brew.ops.base.operator import Kernel
from brew.ops.base.spec import HALF_TYPES, as_matrix
from brew.ops.base.tuning import tunes
from brew.ops.cuda.site import Site, dense, images, pixels
from brew.ops.cuda.tail import Activation, apply_tail, tail_gradient
from brew.ops.fused.layers import ActivatedConvTranspose, ScaledConv
from brew.ops.nn.conv import Conv, ConvGradient, ConvTranspose, ConvTransposeGradient
from brew.ops.nn.fused_conv import FusedConv, FusedConvGradient
from brew.ops.nn.linear import (
    FC,
    BatchMatMul,
    BatchMatMulGradient,
    FCGradient,
    FCTransposed,
    FCTransposedGradient,
    MatMul,
)


def _gradient_type(site: Site) -> torch.dtype:
    """The forward's type, for an operator on `X W dY`."""
    x, _, dy = site.inputs[:3]
    return dy.dtype if dy.dtype in HALF_TYPES else x.dtype


@tunes("cuda", Conv, ConvTranspose, FusedConv, ScaledConv, ActivatedConvTranspose)
def convolution(conv: Conv, site: Site) -> Kernel:
    dtype, activation = site.outputs[0].dtype, Activation.of(conv)
    filters = site.working_copy(1, dtype, conv.order == "NCHW")
    # Not `conv.run`, which for a `FusedConv` would apply the tail too.
    convolve = ConvTranspose.run if conv.transposed else Conv.run

    def kernel(
        x: Tensor, w: Tensor, b: Tensor | None, z: Tensor | None = None, scale: Tensor | None = None
    ) -> Tensor:
        x, w = images(conv, pixels(conv, x, dtype)), images(conv, filters.of(w))
        y = pixels(conv, convolve(conv, x, w, None))  # type: ignore[arg-type]
        if b is not None or z is not None or activation.name:
            z = None if z is None else pixels(conv, z)
            apply_tail(y, y, None if b is None else b.contiguous(), z, activation, gain=scale)
        return images(conv, y)

    return kernel


@tunes("cuda", ConvGradient, ConvTransposeGradient, FusedConvGradient)
def convolution_gradient(conv: ConvGradient, site: Site) -> Kernel:
    dtype = _gradient_type(site)
    filters = site.working_copy(1, dtype, conv.order == "NCHW")
    wanted = [conv.wants(2 - conv.no_bias), conv.wants(0), False]
    wants_bias = not conv.no_bias and conv.wants(1)

    def kernel(x: Tensor, w: Tensor, dy: Tensor, rectified: Tensor | None = None) -> list[Tensor]:
        dv, db = pixels(conv, dy, dtype), None
        if wants_bias or rectified is not None:
            dv, (db, _) = tail_gradient(dv, None if rectified is None else pixels(conv, rectified))
        x, grad, crop = images(conv, pixels(conv, x, dtype)), dv.movedim(-1, 1), None
        if isinstance(conv, ConvTransposeGradient):
            grad, arguments = conv.output_window(x).pad(grad), conv.unpadded_arguments()
            x = conv.channels_first(x)
        else:
            x, arguments, crop = conv.padded_input(x)
        w = filters.of(w).movedim(-1, 1)
        dx, dw, _ = torch.ops.aten.convolution_backward(grad, x, w, None, *arguments, wanted)
        dx = conv.in_order(crop.crop(dx) if crop else dx) if wanted[0] else None
        grads = conv.arrange(conv.in_order(dw) if wanted[1] else None, db, dx)
        return [*grads[: conv.output_count], images(conv, dv)]

    return kernel


@tunes("cuda", FC, FCTransposed)
def fully_connected(fc: FC, site: Site) -> Kernel:
    dtype = site.outputs[0].dtype
    weights, biases = site.working_copy(1, dtype, False), site.working_copy(2, dtype, False)
    return lambda x, w, b: fc.run(dense(x, dtype), weights.of(w), biases.of(b))


@tunes("cuda", FCGradient, FCTransposedGradient)
def fully_connected_gradient(fc: FCGradient, site: Site) -> Kernel:
    dtype = _gradient_type(site)
    weights = site.working_copy(1, dtype, False)
    transposed = isinstance(fc, FCTransposedGradient)

    def kernel(x: Tensor, w: Tensor, dy: Tensor) -> list[Tensor | None]:
        rows, dw, dx = as_matrix(dense(dy, dtype), dy.ndim - 1), None, None
        if fc.wants(0):
            features = as_matrix(dense(x, dtype), fc.axis)
            dw = (features.T @ rows if transposed else rows.T @ features).reshape(w.shape)
        if fc.wants(2):
            matrix = as_matrix(weights.of(w), fc.axis_w)
            dx = (rows @ (matrix.T if transposed else matrix)).reshape(x.shape)
        return [dw, rows.sum(0, dtype=torch.float32) if fc.wants(1) else None, dx]

    return kernel


@tunes("cuda", MatMul, BatchMatMul)
def matrix_product(product: MatMul, site: Site) -> Kernel:
    dtype = site.outputs[0].dtype
    return lambda a, b, *like: product.run(a.to(dtype), b.to(dtype), *like)


@tunes("cuda", BatchMatMulGradient)
def batched_product_gradient(product: BatchMatMulGradient, site: Site) -> Kernel:
    dtype = _gradient_type(site)
    return lambda *inputs: product.run(*(each.to(dtype) for each in inputs))
