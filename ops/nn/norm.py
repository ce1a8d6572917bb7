"""Local response normalisation and batch normalisation."""

import torch
import torch.nn.functional as F
from torch import Tensor

from brew.errors import OperatorError
from brew.ops.base.backward import Backward
from brew.ops.base.layout import ImageOperator
from brew.ops.base.operator import GradientOperator, register
from brew.ops.base.spec import Spec
from brew.proto.arguments import set_arguments


class _LocalResponse(ImageOperator):
    size: int
    alpha: float = 0.0
    beta: float = 0.0
    bias: float = 1.0

    def setup(self) -> None:
        self.check_argument("size", self.size >= 1, "at least 1")

    def window_sums(self, x: Tensor, before: int) -> Tensor:
        axis = 1 if self.order == "NCHW" else -1
        padded = F.pad(x.movedim(axis, -1), [before, self.size - 1 - before])
        shifts = (padded.narrow(-1, i, x.shape[axis]) for i in range(1, self.size))
        return sum(shifts, padded.narrow(-1, 0, x.shape[axis])).movedim(-1, axis)

    def scale(self, x: Tensor) -> Tensor:
        return self.bias + self.alpha / self.size * self.window_sums(x * x, (self.size - 1) // 2)


@register("X -> Y scale?")
class LRN(_LocalResponse):
    """`Y = X * scale ** -beta`, with `scale = bias + alpha / size * sum(X ** 2)` over channels.

    The `size` channels are centred on each channel; an even size has the extra one after it.
    """

    def infer(self, x: Spec) -> tuple[Spec, Spec]:
        self.expect_images(x, 2)
        # Squares of half values overflow half, so the scale is never stored in it.
        return x.like(), x.wide()

    def run(self, x: Tensor) -> tuple[Tensor, Tensor]:
        scale = self.scale(x)
        return x * scale.pow(-self.beta), scale


@register("X Y dY -> dX")
class LRNGradient(_LocalResponse, GradientOperator):
    def infer(self, x: Spec, y: Spec, dy: Spec) -> Spec:
        self.expect_images(x, 2)
        dy.expect_like(x)
        return x.like()

    def run(self, x: Tensor, y: Tensor, dy: Tensor) -> Tensor:
        scale = self.scale(x)
        direct = dy * scale.pow(-self.beta)
        through_scale = self.window_sums(direct * x / scale, self.size // 2)
        return direct - 2 * self.alpha * self.beta / self.size * x * through_scale


class _BatchNorm(ImageOperator):
    is_test: bool = False
    epsilon: float = 1e-5
    momentum: float = 0.9
    num_batches: int = 1

    def setup(self) -> None:
        self.check_argument("num_batches", self.num_batches >= 1, "at least 1")
        if self.pools_batches and len(self.definition.input) != 7:
            raise OperatorError(
                f"with num_batches={self.num_batches} it needs two more inputs, which hold "
                "each channel's sums over all the batches."
            )

    @property
    def pools_batches(self) -> bool:
        """Whether the statistics are those of several batches, such as one per device."""
        return self.num_batches > 1 and not self.is_test

    def for_torch(self, x: Tensor) -> Tensor:
        """Channels first, and in a shape whose layout torch's batch norm cannot mistake.

        With an axis of size 1, its gradient can take channels-last memory for channels-first. With
        three axes it knows only the one layout.
        """
        x = self.channels_first(x)
        return x.flatten(2) if x.ndim > 3 and 1 in x.shape else x

    def from_torch(self, y: Tensor, like: Tensor) -> Tensor:
        return self.in_order(y.reshape(self.channels_first(like).shape))


@register("X scale bias mean var sums? squares? -> Y mean_out? var_out? saved_mean? saved_inv_std?")
class SpatialBN(_BatchNorm):
    """Batch normalisation over every axis but the channels'.

    In training, `running = momentum * running + (1 - momentum) * batch`, with the unbiased
    variance. With `is_test` the running statistics are used, and there is one output. With
    `num_batches` above 1, `sums` and `squares` are `ChannelStats` summed over that many batches.
    """

    narrows = True

    def setup(self) -> None:
        super().setup()
        self.check_outputs()

    def check_outputs(self) -> None:
        if self.output_count != (expected := 1 if self.is_test else 5):
            raise OperatorError(
                f"it has {self.output_count} outputs, but needs {expected} "
                f"with is_test={self.is_test:d}."
            )

    def infer(
        self, x: Spec, scale: Spec, bias: Spec, mean: Spec, var: Spec, *sums: Spec | None
    ) -> list[Spec]:
        self.check_per_channel(x, scale, bias, mean, var, *sums)
        return [x.like(), mean.like(), var.like(), mean.wide(), var.wide()]

    def run(
        self, x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, var: Tensor, *sums: Tensor
    ) -> list[Tensor]:
        if not x.numel():
            return [x, mean, var, torch.zeros_like(mean), torch.zeros_like(var)]
        if self.pools_batches:
            return self.run_pooled(x, scale, bias, mean, var, *sums)
        training = not self.is_test
        new_mean, new_var = (
            (mean.clone(), var.clone()) if training else (mean.detach(), var.detach())
        )
        y, saved_mean, saved_inv_std = torch.native_batch_norm(
            self.for_torch(x),
            scale,
            bias,
            new_mean,
            new_var,
            training,
            1 - self.momentum,
            self.epsilon,
        )
        if x.numel() == scale.numel():
            new_var = var  # One value has no unbiased variance: keep the running one, not NaN.
        return [self.from_torch(y, x), new_mean, new_var, saved_mean, saved_inv_std]

    def run_pooled(
        self, x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, var: Tensor, *sums: Tensor
    ) -> list[Tensor]:
        count = self.num_batches * x.numel() // scale.numel()
        batch_mean = sums[0] / count
        batch_var = (sums[1] / count - batch_mean.square()).clamp(min=0)
        inv_std = (batch_var + self.epsilon).rsqrt()
        y = (x - self.per_channel(batch_mean, x)) * self.per_channel(scale * inv_std, x)
        new_mean = batch_mean.lerp(mean, self.momentum)
        new_var = (batch_var * (count / (count - 1))).lerp(var, self.momentum)
        return [y + self.per_channel(bias, x), new_mean, new_var, batch_mean, inv_std]

    def gradient(self, backward: Backward) -> None:
        if self.is_test:
            x, scale, _, mean, var = backward.inputs[:5]
            inputs, grads = (
                [x, scale, backward.output_grad(), mean, var],
                map(backward.input_grad, range(3)),
            )
            backward.emit_with_arguments("SpatialBNGradient", inputs, list(grads))
        elif self.pools_batches:
            backward.emit_automatic(sources=[0, 1, 2, 5, 6])
        else:
            super().gradient(backward)

    def switch_to_test_mode(self) -> None:
        set_arguments(self.definition, is_test=1)
        del self.definition.input[5:]
        del self.definition.output[1:]


@register("X scale dY saved_mean saved_inv_std scale_sums? bias_sums? -> dX dscale dbias")
class SpatialBNGradient(_BatchNorm, GradientOperator):
    """With `is_test`, the two statistics are the running mean and variance.

    With `num_batches`, the last two inputs are `ChannelBackpropStats` summed over the batches.
    """

    def infer(
        self, x: Spec, scale: Spec, dy: Spec, mean: Spec, inv_std: Spec, *sums: Spec | None
    ) -> list[Spec]:
        self.check_per_channel(x, scale, mean, inv_std, *sums)
        dy.expect_like(x)
        return [x.like(), scale.like(), scale.like()]

    def run(
        self, x: Tensor, scale: Tensor, dy: Tensor, mean: Tensor, inv_std: Tensor, *sums: Tensor
    ) -> list[Tensor]:
        if not x.numel():
            return [x, torch.zeros_like(scale), torch.zeros_like(scale)]
        if self.pools_batches:
            dscale, dbias = (total / self.num_batches for total in sums)
            shares = self.per_channel(dbias, x) + (
                x - self.per_channel(mean, x)
            ) * self.per_channel(dscale * inv_std, x)
            centred = dy - shares * (scale.numel() / x.numel())
            return [centred * self.per_channel(scale * inv_std, x), dscale, dbias]
        if self.is_test:
            inv_std, axes = (inv_std + self.epsilon).rsqrt(), self.other_axes(x)
            dscale = (dy * (x - self.per_channel(mean, x))).sum(axes) * inv_std
            return [dy * self.per_channel(scale * inv_std, x), dscale, dy.sum(axes)]
        dx, dscale, dbias = torch.ops.aten.native_batch_norm_backward(
            self.for_torch(dy),
            self.for_torch(x),
            scale,
            *(None, None, mean, inv_std),
            True,
            self.epsilon,
            [True] * 3,
        )
        return [self.from_torch(dx, x), dscale, dbias]
