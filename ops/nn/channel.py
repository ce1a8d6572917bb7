"""Scaling each channel or feature, and sums over each channel."""

from torch import Tensor

from brew.errors import OperatorError
from brew.ops.base.backward import Backward
from brew.ops.base.layout import ImageOperator
from brew.ops.base.operator import GradientOperator, Operator, register
from brew.ops.base.spec import Spec, as_matrix


class _Affine(ImageOperator):
    is_learnable: bool = False


@register("X scale bias -> Y")
class AffineChannel(_Affine):
    """`X * scale + bias`, with one of each per channel. They are trained if `is_learnable`."""

    def infer(self, x: Spec, scale: Spec, bias: Spec) -> Spec:
        self.check_per_channel(x, scale, bias)
        return x.like()

    def run(self, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
        return self.per_channel(bias, x).addcmul(x, self.per_channel(scale, x))

    def gradient(self, backward: Backward) -> None:
        x, scale, _ = backward.inputs
        backward.emit_with_arguments(
            "AffineChannelGradient",
            [backward.output_grad(), *[x] * self.is_learnable, scale],
            [backward.input_grad(i) for i in range(3 if self.is_learnable else 1)],
        )


@register("dY X? scale -> dX dscale? dbias?")
class AffineChannelGradient(_Affine, GradientOperator):
    def infer(self, dy: Spec, x: Spec | None, scale: Spec) -> list[Spec]:
        self.check_per_channel(dy, scale)
        if x is not None:
            dy.expect_like(x)
        elif self.output_count > 1:
            raise OperatorError("it needs the input X for the gradients of scale and bias.")
        return [dy.like(), scale.like(), scale.like()]

    def run(self, dy: Tensor, x: Tensor | None, scale: Tensor) -> list[Tensor]:
        dx, axes = dy * self.per_channel(scale, dy), self.other_axes(dy)
        return [dx] if x is None else [dx, (dy * x).sum(axes), dy.sum(axes)]


class _Elementwise(Operator):
    axis: int = 1

    def check_features(self, x: Spec, *vectors: Spec) -> None:
        _, features = x.as_matrix(self.axis)
        for vector in vectors:
            vector.expect_shape(
                [features], f"for {x.label}, which is {x}, from axis {self.axis} on"
            )


@register("X w b -> Y")
class ElementwiseLinear(_Elementwise):
    """`X * w + b`, with one of each per feature once `X` is flattened from `axis` on."""

    def infer(self, x: Spec, w: Spec, b: Spec) -> Spec:
        self.check_features(x, w, b)
        return x.like()

    def run(self, x: Tensor, w: Tensor, b: Tensor) -> Tensor:
        return b.addcmul(as_matrix(x, self.axis), w).reshape(x.shape)


@register("dY X w -> dX dw db")
class ElementwiseLinearGradient(_Elementwise, GradientOperator):
    def infer(self, dy: Spec, x: Spec, w: Spec) -> list[Spec]:
        self.check_features(x, w)
        dy.expect_like(x)
        return [x.like(), w.like(), w.like()]

    def run(self, dy: Tensor, x: Tensor, w: Tensor) -> list[Tensor]:
        rows = as_matrix(dy, self.axis)
        return [(rows * w).reshape(x.shape), (rows * as_matrix(x, self.axis)).sum(0), rows.sum(0)]


class _Statistics(ImageOperator):
    def infer(self, x: Spec) -> list[Spec]:
        return [x.wide([self.expect_channels(x)])] * 2


@register("X -> sums squares")
class ChannelStats(_Statistics):
    """Each channel's sum, and its sum of squares."""

    def run(self, x: Tensor) -> list[Tensor]:
        return [each.sum(self.other_axes(x)) for each in (x, x.square())]


@register("X -> mean mean_square")
class BatchMoments(_Statistics):
    """Each channel's mean, and the mean of its squares."""

    def run(self, x: Tensor) -> list[Tensor]:
        return [each.mean(self.other_axes(x)) for each in (x, x.square())]


@register("dmean dmean_square X -> dX")
class BatchMomentsGradient(ImageOperator, GradientOperator):
    def infer(self, dmean: Spec, dmean_square: Spec, x: Spec) -> Spec:
        self.check_per_channel(x, dmean, dmean_square)
        return x.like()

    def run(self, dmean: Tensor, dmean_square: Tensor, x: Tensor) -> Tensor:
        slopes = self.per_channel(dmean, x) + 2 * x * self.per_channel(dmean_square, x)
        return slopes * (dmean.numel() / max(x.numel(), 1))


@register("X mean inv_std dY -> dscale dbias")
class ChannelBackpropStats(ImageOperator):
    """The gradients of `SpatialBN`'s scale and bias, to be summed over several batches."""

    differentiable = False

    def infer(self, x: Spec, mean: Spec, inv_std: Spec, dy: Spec) -> list[Spec]:
        self.check_per_channel(x, mean, inv_std)
        dy.expect_like(x)
        return [mean.wide(), mean.wide()]

    def run(self, x: Tensor, mean: Tensor, inv_std: Tensor, dy: Tensor) -> list[Tensor]:
        axes = self.other_axes(x)
        return [(dy * (x - self.per_channel(mean, x))).sum(axes) * inv_std, dy.sum(axes)]


@register("X mean std -> Y")
class NormalizePlanarYUV(Operator):
    """`(X - mean) / std` for NCHW images, with one mean and one deviation per channel."""

    def infer(self, x: Spec, mean: Spec, std: Spec) -> Spec:
        if x.ndim != 4:
            x.fail("4 axes (N, C, H, W)")
        for vector in (mean, std):
            vector.expect_size(x.shape[1], f"(one per channel of {x.label})")
        return x.like()

    def run(self, x: Tensor, mean: Tensor, std: Tensor) -> Tensor:
        return (x - mean.reshape(-1, 1, 1)) / std.reshape(-1, 1, 1)
