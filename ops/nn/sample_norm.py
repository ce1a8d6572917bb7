"""Normalisation of each example by its own statistics."""

from typing import Any

import torch
from torch import Tensor

from brew.errors import OperatorError
from brew.ops.base.backward import Backward
from brew.ops.base.layout import ImageOperator
from brew.ops.base.operator import GradientOperator, Operator, register
from brew.ops.base.spec import Spec, as_matrix


def _standardise(rows: Tensor, epsilon: float) -> tuple[Tensor, Tensor, Tensor]:
    """The standardised rows, their means and their inverse deviations, along the last axis."""
    mean = rows.mean(-1, keepdim=True)
    centred = rows - mean
    inv_std = (centred.square().mean(-1, keepdim=True) + epsilon).rsqrt()
    return centred * inv_std, mean, inv_std


def _through_standardise(dy: Tensor, standard: Tensor, inv_std: Tensor) -> Tensor:
    """The gradient of the rows, from that of the standardised rows."""
    along = standard * (dy * standard).mean(-1, keepdim=True)
    return (dy - dy.mean(-1, keepdim=True) - along) * inv_std


class _Grouped(ImageOperator):
    """Normalises each group of an example's channels, then scales and shifts each channel."""

    epsilon: float = 1e-5

    ignored_arguments = ("is_test",)

    def groups(self, channels: int) -> int:
        return channels

    def statistics_spec(self, x: Spec, scale: Spec, bias: Spec) -> Spec:
        self.check_per_channel(x, scale, bias)
        if not scale.size or scale.size % self.groups(scale.size):
            x.fail(f"channels that fall into group={self.groups(scale.size)} equal groups")
        return x.wide([x.shape[0], self.groups(scale.size)])

    def rows(self, x: Tensor) -> Tensor:
        x = self.channels_first(x)
        return x.unflatten(1, (self.groups(x.shape[1]), -1)).flatten(2)

    def from_rows(self, rows: Tensor, x: Tensor) -> Tensor:
        return self.in_order(rows.reshape(self.channels_first(x).shape))


class _GroupedForward(_Grouped):
    def infer(self, x: Spec, scale: Spec, bias: Spec) -> list[Spec]:
        statistic = self.statistics_spec(x, scale, bias)
        return [x.like(), statistic, statistic]

    def run(self, x: Tensor, scale: Tensor, bias: Tensor) -> list[Tensor]:
        standard, mean, inv_std = _standardise(self.rows(x), self.epsilon)
        y = self.from_rows(standard, x) * self.per_channel(scale, x) + self.per_channel(bias, x)
        return [y, mean[..., 0], inv_std[..., 0]]


class _GroupedGradient(_Grouped, GradientOperator):
    def infer(self, *specs: Any) -> list[Spec]:
        x, scale, bias, dy, *statistics = specs
        expected = self.statistics_spec(x, scale, bias)
        dy.expect_like(x)
        for statistic in filter(None, statistics):
            statistic.expect_like(expected)
        return [x.like(), scale.like(), bias.like()]

    def run(self, *inputs: Any) -> list[Tensor]:
        x, scale, _, dy, mean, inv_std = inputs
        if mean is None or inv_std is None:
            standard, _, inv_std = _standardise(self.rows(x), self.epsilon)
        else:
            inv_std = inv_std[..., None]
            standard = (self.rows(x) - mean[..., None]) * inv_std
        dx = _through_standardise(self.rows(dy * self.per_channel(scale, x)), standard, inv_std)
        axes = self.other_axes(x)
        return [self.from_rows(dx, x), (dy * self.from_rows(standard, x)).sum(axes), dy.sum(axes)]


@register("X scale bias -> Y mean? inv_std?")
class InstanceNorm(_GroupedForward):
    """Standardises each channel of each example, then applies the channel's `scale` and `bias`."""


@register("X scale bias dY mean? inv_std? -> dX dscale dbias")
class InstanceNormGradient(_GroupedGradient):
    pass


class _Groups(_Grouped):
    group: int = 32

    def setup(self) -> None:
        self.check_argument("group", self.group >= 1, "at least 1")

    def groups(self, channels: int) -> int:
        return self.group


@register("X scale bias -> Y mean? inv_std?")
class GroupNorm(_Groups, _GroupedForward):
    """`InstanceNorm` with the statistics taken over each of `group` runs of channels."""


@register("dY X scale bias mean? inv_std? -> dX dscale dbias")
class GroupNormGradient(_Groups, _GroupedGradient):
    def infer(self, *specs: Any) -> list[Spec]:
        dy, x, scale, bias, *saved = specs
        return super().infer(x, scale, bias, dy, *saved)

    def run(self, *inputs: Any) -> list[Tensor]:
        dy, x, scale, bias, *saved = inputs
        return super().run(x, scale, bias, dy, *saved)


class _Trailing(Operator):
    """Normalises over all axes from `axis` on."""

    axis: int = 1

    def check_features(self, x: Spec, *vectors: Any) -> None:
        _, features = x.as_matrix(self.axis)
        for vector in vectors:
            vector.expect_size(features, f"for {x.label}, which is {x}, from axis {self.axis} on")


class _Layer(_Trailing):
    epsilon: float = 1e-5
    elementwise_affine: bool = False

    def statistics_spec(self, x: Spec, *affine: Spec | None) -> Spec:
        if self.elementwise_affine and None in affine:
            raise OperatorError("with elementwise_affine it needs the inputs scale and bias.")
        self.check_features(x, *(affine if self.elementwise_affine else ()))
        return x.wide([*x.shape[: self.axis], 1])


@register("X scale? bias? -> Y mean? std?")
class LayerNorm(_Layer):
    """Standardises `X` over the axes from `axis` on. `std` is `sqrt(variance + epsilon)`.

    `scale` and `bias` are applied only with `elementwise_affine`.
    """

    def infer(self, x: Spec, scale: Spec | None, bias: Spec | None) -> list[Spec]:
        statistic = self.statistics_spec(x, scale, bias)
        return [x.like(), statistic, statistic]

    def run(self, x: Tensor, scale: Tensor, bias: Tensor) -> list[Tensor]:
        y, mean, inv_std = _standardise(as_matrix(x, self.axis), self.epsilon)
        if self.elementwise_affine:
            y = y * scale.flatten() + bias.flatten()
        shape = (*x.shape[: self.axis], 1)
        return [y.reshape(x.shape), mean.reshape(shape), inv_std.reciprocal().reshape(shape)]

    def gradient(self, backward: Backward) -> None:
        sources = range(3 if self.elementwise_affine else 1)
        if self.output_count < 3:
            backward.emit_automatic(list(sources))
            return
        backward.emit_with_arguments(
            "LayerNormGradient",
            [
                backward.output_grad(),
                *backward.outputs,
                *backward.inputs[: 1 + self.elementwise_affine],
            ],
            [backward.input_grad(i) for i in sources],
        )


@register("dY Y mean std X scale? -> dX dscale? dbias?")
class LayerNormGradient(_Layer, GradientOperator):
    def infer(
        self, dy: Spec, y: Spec, mean: Spec, std: Spec, x: Spec, scale: Spec | None
    ) -> list[Spec]:
        expected = self.statistics_spec(x, scale)
        dy.expect_like(x)
        mean.expect_like(expected)
        std.expect_like(expected)
        return [x.like()] if scale is None else [x.like(), scale.like(), scale.like()]

    def run(
        self, dy: Tensor, y: Tensor, mean: Tensor, std: Tensor, x: Tensor, scale: Tensor
    ) -> list[Tensor]:
        dy, inv_std = as_matrix(dy, self.axis), std.reciprocal().reshape(-1, 1)
        standard = (as_matrix(x, self.axis) - mean.reshape(-1, 1)) * inv_std
        if not self.elementwise_affine:
            return [_through_standardise(dy, standard, inv_std).reshape(x.shape)]
        dx = _through_standardise(dy * scale.flatten(), standard, inv_std).reshape(x.shape)
        return [dx, (dy * standard).sum(0).reshape(scale.shape), dy.sum(0).reshape(scale.shape)]


class _RootMeanSquare(_Trailing):
    eps: float = 0.0


@register("X scale bias -> Y inv_rms")
class RMSNorm(_RootMeanSquare):
    """`X / sqrt(mean(X ** 2) + eps) * scale + bias`, over the axes from `axis` on."""

    def infer(self, x: Spec, scale: Spec, bias: Spec) -> tuple[Spec, Spec]:
        self.check_features(x, scale, bias)
        return x.like(), x.wide(x.shape[: self.axis])

    def run(self, x: Tensor, scale: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
        rows = as_matrix(x, self.axis)
        inv_rms = (rows.square().mean(1, keepdim=True) + self.eps).rsqrt()
        y = torch.addcmul(bias.flatten(), rows * inv_rms, scale.flatten())
        return y.reshape(x.shape), inv_rms.reshape(x.shape[: self.axis])


@register("dY X scale inv_rms -> dX dscale dbias")
class RMSNormGradient(_RootMeanSquare, GradientOperator):
    def infer(self, dy: Spec, x: Spec, scale: Spec, inv_rms: Spec) -> list[Spec]:
        self.check_features(x, scale)
        dy.expect_like(x)
        inv_rms.expect_shape(x.shape[: self.axis])
        return [x.like(), scale.like(), scale.like()]

    def run(self, dy: Tensor, x: Tensor, scale: Tensor, inv_rms: Tensor) -> list[Tensor]:
        dy, inv_rms = as_matrix(dy, self.axis), inv_rms.reshape(-1, 1)
        unit, scaled = as_matrix(x, self.axis) * inv_rms, dy * scale.flatten()
        dx = (scaled - unit * (scaled * unit).mean(1, keepdim=True)) * inv_rms
        dscale, dbias = (each.sum(0).reshape(scale.shape) for each in (dy * unit, dy))
        return [dx.reshape(x.shape), dscale, dbias]
