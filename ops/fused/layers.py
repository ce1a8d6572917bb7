"""Layers that have taken in the operators before or after them."""

from typing import Any

import torch
from torch import Tensor

from brew.ops.base.layout import ImageOperator
from brew.ops.base.operator import as_list
from brew.ops.base.signature import Signature
from brew.ops.fused.planned import Planned, Wrapping
from brew.ops.nn.conv import ConvTranspose
from brew.ops.nn.cross_entropy import FLOOR, Labelled
from brew.ops.nn.fused_conv import FusedConv
from brew.ops.nn.linear import FC
from brew.ops.nn.norm import SpatialBN, SpatialBNGradient
from brew.ops.nn.with_activation import Activated


class Constant(Planned):
    signature = Signature.parse(" -> Y*")
    keeps_storage = True

    def setup(self) -> None:
        super().setup()
        self.results: list[Any] = []

    def run(self) -> list[Any]:
        return [each.clone() if isinstance(each, Tensor) else each for each in self.results]


class ActivatedFC(Planned, Activated, FC):
    def run(self, *inputs: Tensor) -> Tensor:
        return self.activate(super().run(*inputs))


class ActivatedSum(Planned, Activated):
    signature = Signature.parse("X* -> Y")
    is_as_defined = True

    def run(self, first: Tensor, *others: Tensor) -> Tensor:
        return self.activate(sum(others, first))


class FoldAffine(Planned):
    """One map of each channel, `x * factor + term`, and then a batch norm in test mode, as one."""

    signature = Signature.parse("factor? term? scale? bias? mean? var? -> factor term")

    epsilon: float = 0.0

    def run(self, *vectors: Any) -> list[Tensor]:
        one = torch.ones(self.planned_specs[0].shape, device=self.device)
        neutral: Any = one, 0 * one, one, 0, 0, None
        factor, term, scale, bias, mean, var = (
            absent if x is None else x.flatten() for x, absent in zip(vectors, neutral, strict=True)
        )
        gain = scale if var is None else scale / (var + self.epsilon).sqrt()
        return [factor * gain, (term - mean) * gain + bias]


class ChannelAffine(Planned, Activated, ImageOperator):
    signature = Signature.parse("X term Z? factor -> Y")

    def run(self, x: Tensor, term: Tensor, z: Tensor | None, factor: Tensor) -> Tensor:
        return self.activate(x * self.per_channel(factor, x) + self.per_channel(term, x), z)


class ScaledConv(Planned, FusedConv):
    """A convolution and a batch norm: `Conv(X, W) * scale + B + Z`."""

    signature = Signature.parse("X W B Z? scale -> Y")

    def run(self, x: Tensor, w: Tensor, b: Tensor | None, *others: Any) -> Tensor:
        z, scale = others
        return super().run(x, w * scale.reshape(-1, *[1] * (w.ndim - 1)), b, z)


class ActivatedConvTranspose(Planned, Activated, ConvTranspose):
    signature = Signature.parse("X W B? Z? -> Y")

    def run(self, x: Tensor, w: Tensor, b: Tensor | None, *others: Any) -> Tensor:
        return self.activate(super().run(x, w, b), others[0])


class ActivatedBatchNorm(Planned, Activated, SpatialBN):
    """In training. Its last output is the factors and the terms that it applied."""

    signature = Signature.parse(
        "X scale bias mean var Z? -> Y mean var saved_mean saved_inv_std coefficients"
    )

    def check_outputs(self) -> None:
        pass

    def run(self, x: Tensor, scale: Tensor, bias: Tensor, *others: Any) -> list[Tensor]:
        *running, z = others
        _, *statistics = super().run(x, scale, bias, *running)
        factor = scale * statistics[3]
        coefficients = torch.stack([factor, bias - statistics[2] * factor])
        return [self.activate(_applied(self, x, coefficients), z), *statistics, coefficients]


def _applied(norm: ImageOperator, x: Tensor, coefficients: Tensor) -> Tensor:
    return x * norm.per_channel(coefficients[0], x) + norm.per_channel(coefficients[1], x)


class BatchNormReluGradient(Planned, SpatialBNGradient):
    """`dY` is the gradient of the ReLU's result, whose input follows from the coefficients."""

    signature = Signature.parse(
        "X scale dY saved_mean saved_inv_std coefficients -> dX dscale dbias"
    )

    def run(self, x: Tensor, scale: Tensor, dy: Tensor, *others: Tensor) -> list[Tensor]:
        *saved, coefficients = others
        dv = dy.masked_fill(_applied(self, x, coefficients) <= 0, 0)
        return super().run(x, scale, dv, *saved)


class WithReluGradient(Wrapping):
    """A layer's gradient, whose `dY` is that of `rectified`, the result of a ReLU after the layer.

    Its last output is the gradient from before the ReLU.
    """

    def run(self, *inputs: Tensor) -> list[Tensor]:
        own, extras = self.parts(inputs)
        own[2] = own[2].masked_fill(extras["rectified"] <= 0, 0)
        layer = self.inner
        return [*as_list(layer.run(*layer.spread(own)))[: layer.output_count], own[2]]


class SoftmaxCrossEntropyGradient(Planned, Labelled):
    """The gradient of the scores, from that of `LabelCrossEntropy` of their softmax."""

    signature = Signature.parse("P label:tensor dY -> dX")

    def run(self, p: Tensor, label: Tensor, dy: Tensor) -> Tensor:
        rows = p.reshape(label.numel(), -1)
        column = self.label_column(label, rows)
        chosen = rows.gather(1, column)
        weights = dy.reshape(-1, 1) * chosen / chosen.clamp(min=FLOOR)
        return (rows * weights).scatter_add_(1, column, -weights).reshape(p.shape)
