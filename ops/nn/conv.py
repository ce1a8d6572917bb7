"""Convolution and transposed convolution in one to three dimensions."""

from collections.abc import Iterator
from typing import Any, ClassVar

import torch
from torch import Tensor

from brew.ops.base.backward import Backward
from brew.ops.base.operator import GradientOperator, register
from brew.ops.base.spec import Shape, Spec
from brew.ops.base.window import Window, WindowOperator, with_ranks


def emit_filter_gradient(backward: Backward, op_type: str, to_input: bool) -> None:
    """The gradient of an operator on `X W b?`, whose own operator is `X W dY -> dW db? dX?`."""
    has_bias = len(backward.inputs) == 3
    backward.emit_with_arguments(
        op_type + "Gradient",
        [*backward.inputs[:2], backward.output_grad()],
        [backward.input_grad(i) for i in [1] + [2] * has_bias + [0] * to_input],
        no_bias=None if has_bias else 1,
    )


class _Convolution(WindowOperator):
    group: int = 1
    no_bias: bool = False
    no_gradient_to_input: bool = False

    transposed: ClassVar[bool] = False

    def setup(self) -> None:
        super().setup()
        self.check_argument("group", self.group >= 1, "at least 1")
        self.check_argument("kernels", self.rank <= 3, "one to three sizes")

    def check_filters(self, x: Spec, w: Spec) -> tuple[int, int]:
        """Check the ranks and the kernel, and return the filters' two channel counts."""
        self.expect_images(x, self.rank)
        if w.ndim != x.ndim or self.split_shape(w.shape)[2] != self._kernel:
            w.fail(f"{x.ndim} axes, with kernel sizes {self._kernel} in order {self.order}")
        leading, per_group, _ = self.split_shape(w.shape)
        if not w.size or leading % self.group:
            w.fail(f"a positive multiple of group={self.group} along its first axis")
        return leading, per_group

    def check_channels(self, x: Spec, w: Spec, expected: int) -> None:
        if (channels := self.expect_channels(x)) != expected:
            other = x.shape[-1 if self.order == "NCHW" else 1]
            x.fail(
                f"{expected} channels, not {channels}, for {w.label} of shape {w.shape}",
                f"The operator's order is {self.order}: is the data's the other one?"
                if other == expected
                else "Check dim_in.",
            )

    def output_spec(self, x: Spec, w: Spec) -> Spec:
        filters, per_group = self.check_filters(x, w)
        self.check_channels(x, w, per_group * self.group)
        return x.like(self.join_shape(x.shape[0], filters, self.checked_window(x).output))

    def torch_arguments(self, padding: Shape, extra: Shape) -> tuple[Any, ...]:
        """What `aten.convolution` and its backward take after the tensors."""
        return self._stride, padding, self._dilation, self.transposed, extra, self.group

    def padded_input(self, x: Tensor) -> tuple[Tensor, tuple[Any, ...], Window | None]:
        """The channels-first input, torch's arguments, and the window if we had to pad."""
        window, x, zeros = self.window_over(x), self.channels_first(x), (0,) * self.rank
        if window.before == window.after:
            return x, self.torch_arguments(window.before, zeros), None
        return window.pad(x), self.torch_arguments(zeros, zeros), window


class _Forward(_Convolution):
    narrows = True
    # Set where equal windows must give equal results to the last bit, and zeros exactly 0.
    keeps_ties = False

    def infer(self, x: Spec, w: Spec, b: Spec | None) -> Spec:
        y = self.output_spec(x, w)
        if b is not None:
            b.expect_shape([self.expect_channels(y)], "(one per output channel)")
        return y

    def gradient(self, backward: Backward) -> None:
        emit_filter_gradient(backward, self.definition.type, not self.no_gradient_to_input)


class _Gradient(_Convolution, GradientOperator):
    def infer(self, x: Spec, w: Spec, dy: Spec) -> list[Spec]:
        y = self.output_spec(x, w)
        dy.expect_like(y)
        return self.arrange(w.like(), w.like([self.expect_channels(y)]), x.like())

    def arrange(self, dw: Any, db: Any, dx: Any) -> list[Any]:
        return [dw, dx] if self.no_bias else [dw, db, dx]

    def gradients(
        self, x: Tensor, w: Tensor, dy: Tensor, arguments: tuple[Any, ...], crop: Window | None
    ) -> list[Tensor | None]:
        """Takes `x` and `dy` channels-first and padded as torch needs them."""
        wanted = [self.wants(2 - self.no_bias), self.wants(0), not self.no_bias and self.wants(1)]
        w = self.channels_first(w)
        if x.is_cpu and max(self._kernel) == 1 < max(self._stride):
            # In channels-last memory, oneDNN's AVX2 kernel for these gives a wrong `dw`, or hangs.
            dy, x, w = (each.clone(memory_format=torch.contiguous_format) for each in (dy, x, w))
        dx, dw, db = torch.ops.aten.convolution_backward(
            dy, x, w, [dy.shape[1]], *arguments, wanted
        )
        if wanted[0]:
            dx = self.in_order(crop.crop(dx) if crop else dx)
        return self.arrange(self.in_order(dw).contiguous() if wanted[1] else None, db, dx)


@register("X W b? -> Y", *with_ranks("Conv"))
class Conv(_Forward):
    """Cross-correlation. `W` is `(out, in / group, *kernel)`, or `(out, *kernel, in / group)`."""

    def run(self, x: Tensor, w: Tensor, b: Tensor | None) -> Tensor:
        x, arguments, _ = self.padded_input(x)
        return self.in_order(torch.convolution(x, self.channels_first(w), b, *arguments))


@register("X W dY -> dW db? dX?", *with_ranks("ConvGradient"))
class ConvGradient(_Gradient):
    def run(self, x: Tensor, w: Tensor, dy: Tensor) -> list[Tensor | None]:
        x, arguments, window = self.padded_input(x)
        return self.gradients(x, w, self.channels_first(dy), arguments, window)


@register("X W b? -> Y")
class ConvRelu(_Convolution):
    """`Conv` and then `Relu`, as Caffe2's optimisers for inference write them."""

    def setup(self) -> None:
        super().setup()
        self._conv = Conv(self.definition)

    def infer(self, x: Spec, w: Spec, b: Spec | None) -> Spec:
        return self._conv.infer(x, w, b)

    def run(self, x: Tensor, w: Tensor, b: Tensor | None) -> Tensor:
        return self._conv.run(x, w, b).relu()


class _Transposed(_Convolution):
    adj: int = 0
    adj_h: int | None = None
    adj_w: int | None = None
    adjs: tuple[int, ...] = ()

    transposed = True

    def setup(self) -> None:
        super().setup()
        self._unread_dilation, self._dilation = self._dilation, (1,) * self.rank
        self._adj = self.per_axis("adj", "hw", minimum=0)
        fits = all(adj <= stride for adj, stride in zip(self._adj, self._stride, strict=True))
        self.check_argument("adj", fits, "no more than the stride")

    def passed_over(self) -> Iterator[str]:
        yield from super().passed_over()
        if max(self._unread_dilation) > 1:
            yield f"A dilation of {self._unread_dilation} is not read: ConvTranspose has none."

    def output_window(self, x: Spec | Tensor) -> Window:
        """The window over the output. torch computes it unpadded and without `adj`."""
        size, before = self.split_shape(x.shape)[2], self._pads[: self.rank]
        after = tuple(
            pad - adj for pad, adj in zip(self._pads[self.rank :], self._adj, strict=True)
        )
        axes = zip(size, self._stride, self._kernel, before, after, strict=True)
        output = tuple((n - 1) * s + k - b - a for n, s, k, b, a in axes)
        return Window(output, self._kernel, self._stride, self._dilation, before, after)

    def output_spec(self, x: Spec, w: Spec) -> Spec:
        channels, per_group = self.check_filters(x, w)
        self.check_channels(x, w, channels)
        size = self.output_window(x).input
        if min(size + self.split_shape(x.shape)[2]) < 1:
            x.fail(f"images large enough to leave an output after removing pads {self._pads}")
        return x.like(self.join_shape(x.shape[0], per_group * self.group, size))

    def unpadded_arguments(self) -> tuple[Any, ...]:
        return self.torch_arguments((0,) * self.rank, (0,) * self.rank)


@register("X W b? -> Y")
class ConvTranspose(_Transposed, _Forward):
    """The transpose of `Conv`. `W` is `(in, out / group, *kernel)`, or channels last."""

    def run(self, x: Tensor, w: Tensor, b: Tensor | None) -> Tensor:
        full = torch.convolution(
            self.channels_first(x), self.channels_first(w), None, *self.unpadded_arguments()
        )
        y = self.in_order(self.output_window(x).crop(full))
        return y if b is None else y + self.per_channel(b, y)


@register("X W dY -> dW db? dX?")
class ConvTransposeGradient(_Transposed, _Gradient):
    def run(self, x: Tensor, w: Tensor, dy: Tensor) -> list[Tensor | None]:
        full = self.output_window(x).pad(self.channels_first(dy))
        grads = self.gradients(self.channels_first(x), w, full, self.unpadded_arguments(), None)
        if not self.no_bias:
            # The cells that `adj` adds hold the bias alone, and torch has not seen them.
            grads[1] = dy.sum(self.other_axes(dy))
        return grads
