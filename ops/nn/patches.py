"""Operators on an image's patches: laying them out as columns, and locally connected layers."""

import math

import torch
from torch import Tensor

from brew.ops.base.backward import Backward
from brew.ops.base.operator import GradientOperator, register
from brew.ops.base.spec import Shape, Spec
from brew.ops.base.window import WindowOperator, with_ranks
from brew.ops.nn.conv import emit_filter_gradient


class _Patches(WindowOperator):
    def patch_shape(self, channels: int) -> Shape:
        """A patch's axes, which follow the order as a filter's do."""
        return self.join_shape(1, channels, self._kernel)[1:]

    def columns(self, x: Tensor) -> Tensor:
        """`[N, *output, features]`, with each patch flattened."""
        windows = self.window_over(x).unfold(self.channels_first(x), 0.0)
        return windows.movedim(1, self._channel_axis).flatten(1 + self.rank)

    def from_columns(self, columns: Tensor, x: Tensor) -> Tensor:
        """The transpose of `columns`."""
        patches = columns.unflatten(-1, self.patch_shape(self.split_shape(x.shape)[1]))
        return self.in_order(self.window_over(x).fold(patches.movedim(self._channel_axis, 1)))

    @property
    def _channel_axis(self) -> int:
        return 1 + self.rank if self.order == "NCHW" else -1

    def features_last(self, y: Tensor) -> Tensor:
        return self.channels_first(y).movedim(1, -1)

    def features_in_order(self, y: Tensor) -> Tensor:
        return self.in_order(y.movedim(-1, 1))


class _Columns(_Patches):
    def setup(self) -> None:
        self.kernel_h = self.kernel if self.kernel_h is None else self.kernel_h
        self.kernel_w = self.kernel if self.kernel_w is None else self.kernel_w
        super().setup()

    def two_axes(self, name: str, suffixes: str) -> Shape:
        """Here `stride_h` counts on its own, and only `pad` gives the padding."""
        common = getattr(self, name)
        single = (getattr(self, f"{name}_{suffix}") for suffix in suffixes)
        return tuple(common if value is None or name == "pad" else value for value in single)

    def columns_spec(self, x: Spec) -> Spec:
        size = self.checked_window(x).output
        features = self.expect_channels(x) * math.prod(self._kernel)
        return x.like(self.join_shape(x.shape[0], features, size))


@register("X -> Y")
class Im2Col(_Columns):
    """An image with one pixel per window of `X`, whose channels are that window's values."""

    def infer(self, x: Spec) -> Spec:
        return self.columns_spec(x)

    def run(self, x: Tensor) -> Tensor:
        return self.features_in_order(self.columns(x))

    def gradient(self, backward: Backward) -> None:
        inputs = [backward.output_grad(), backward.inputs[0]]
        backward.emit_with_arguments("Col2Im", inputs, [backward.input_grad()])


@register("columns like:shape -> Y")
class Col2Im(_Columns):
    """The transpose of `Im2Col`: adds each window's values into an image shaped as `like`."""

    def infer(self, columns: Spec, like: Spec) -> Spec:
        columns.expect_shape(self.columns_spec(like).shape, f"for the windows of {like.label}")
        return columns.like(like.shape)

    def run(self, columns: Tensor, like: Tensor) -> Tensor:
        return self.from_columns(self.features_last(columns), like)

    def gradient(self, backward: Backward) -> None:
        backward.emit_with_arguments("Im2Col", [backward.output_grad()], [backward.input_grad()])


class _LocallyConnected(_Patches):
    group: int = 1
    no_bias: bool = False
    no_gradient_to_input: bool = False

    def setup(self) -> None:
        super().setup()
        self.check_argument("group", self.group == 1, "1")

    def output_specs_of(self, x: Spec, w: Spec) -> tuple[Spec, Spec]:
        """Those of the output and of the bias."""
        size = self.checked_window(x).output
        patch = self.patch_shape(self.expect_channels(x))
        if w.shape[: self.rank] != size or w.shape[self.rank + 1 :] != patch:
            axes = ", ".join(map(str, [*size, "filters", *patch]))
            w.fail(f"shape ({axes}) for {x.label}, which is {x} in order {self.order}")
        filters = w.shape[self.rank]
        return x.like(self.join_shape(x.shape[0], filters, size)), w.like([*size, filters])


@register("X W b? -> Y", *with_ranks("LC"))
class LC(_LocallyConnected):
    """A locally connected layer: `Conv` with separate filters and biases at each output position.

    `W` is `(*output size, *the shape of Conv's W)`, and `b` is `(*output size, out)`.
    """

    def infer(self, x: Spec, w: Spec, b: Spec | None) -> Spec:
        y, bias = self.output_specs_of(x, w)
        if b is not None:
            b.expect_shape(bias.shape, "(one per output position and filter)")
        return y

    def run(self, x: Tensor, w: Tensor, b: Tensor | None) -> Tensor:
        y = torch.einsum("n...k,...mk->n...m", self.columns(x), w.flatten(self.rank + 1))
        return self.features_in_order(y if b is None else y + b)

    def gradient(self, backward: Backward) -> None:
        emit_filter_gradient(backward, self.definition.type, not self.no_gradient_to_input)


@register("X W dY -> dW db? dX?", *with_ranks("LCGradient"))
class LCGradient(_LocallyConnected, GradientOperator):
    def infer(self, x: Spec, w: Spec, dy: Spec) -> list[Spec]:
        y, bias = self.output_specs_of(x, w)
        dy.expect_like(y)
        return [w.like(), *[bias] * (not self.no_bias), x.like()]

    def run(self, x: Tensor, w: Tensor, dy: Tensor) -> list[Tensor]:
        dy = self.features_last(dy)
        dw = torch.einsum("n...m,n...k->...mk", dy, self.columns(x)).reshape(w.shape)
        dcolumns = torch.einsum("n...m,...mk->n...k", dy, w.flatten(self.rank + 1))
        return [dw, *[dy.sum(0)] * (not self.no_bias), self.from_columns(dcolumns, x)]
