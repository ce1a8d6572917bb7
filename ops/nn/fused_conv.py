"""`FusedConv`: a convolution, its bias, a residual and an activation as one operator."""

from dataclasses import replace
from typing import Any, Literal

from torch import Tensor

from brew.errors import OperatorError
from brew.ops.base.backward import Backward
from brew.ops.base.operator import register
from brew.ops.base.spec import Shape, Spec
from brew.ops.base.window import Window, WindowOperator
from brew.ops.nn.conv import Conv, ConvGradient
from brew.ops.nn.with_activation import Activated


class _OnnxWindow(WindowOperator):
    kernel_shape: tuple[int, ...] = ()
    auto_pad: Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"] = "NOTSET"

    def setup(self) -> None:
        self.kernels = self.kernels or self.kernel_shape
        super().setup()
        agrees = self.kernel_shape in ((), self._kernel)
        self.check_argument("kernel_shape", agrees, f"{self._kernel}, as kernels is")
        if self.auto_pad != "NOTSET" and (any(self._pads) or self.legacy_pad):
            raise OperatorError(f"auto_pad={self.auto_pad} chooses the padding: give no pad.")
        if self.auto_pad.startswith("SAME") and max(self._dilation) > 1:
            raise OperatorError(f"auto_pad={self.auto_pad} does not go with dilation: give pads.")

    def window(self, size: Shape) -> Window:
        window = super().window(size)
        if not self.auto_pad.startswith("SAME"):
            return window
        axes = zip(size, window.stride, window.kernel, strict=True)
        totals = [max((-(-n // stride) - 1) * stride + kernel - n, 0) for n, stride, kernel in axes]
        less, more = tuple(n // 2 for n in totals), tuple(n - n // 2 for n in totals)
        before, after = (less, more) if self.auto_pad == "SAME_UPPER" else (more, less)
        return replace(window, before=before, after=after)


@register("X W B? Z? -> Y")
class FusedConv(Activated, _OnnxWindow, Conv):
    """`activation(Conv(X, W) + B + Z)`. An empty name leaves out `B` and keeps `Z`.

    `activation` is `Relu`, `Tanh`, `Sigmoid`, `LeakyRelu` with `activation_params=[alpha]`, `Clip`
    with `[min, max]` or `HardSigmoid` with `[alpha, beta]`. It takes `Conv`'s arguments, and
    ONNX's `kernel_shape` and `auto_pad`.
    """

    def infer(self, x: Spec, w: Spec, b: Spec | None, *others: Any) -> Spec:
        y, z = super().infer(x, w, b), others[0]
        if z is not None:
            z.expect_shape(y.shape, "(the convolution's: it does not broadcast)")
        return y

    def run(self, x: Tensor, w: Tensor, b: Tensor | None, *others: Any) -> Tensor:
        return self.activate(super().run(x, w, b), others[0])

    def gradient(self, backward: Backward) -> None:
        (x, w, *_), grad = backward.inputs, backward.output_grad()
        plain: dict[str, Any] = {"activation": None, "activation_params": None}
        has_bias, residual = self.input_slots[2][1] is not None, self.input_slots[3][1]
        if self.activation:
            (value,), outer, grad = backward.outputs, grad, backward.temporary("activated")
            if self.activation == "LeakyRelu" and self.activation_params[0] <= 0:
                # The result's sign does not tell which side of 0 it came from.
                value = backward.temporary("unactivated")
                convolved = backward.inputs[: 2 + has_bias]
                backward.emit_with_arguments("FusedConv", convolved, [value], **plain)
                if residual is not None:
                    terms, value = [value, backward.inputs[residual]], backward.temporary("summed")
                    backward.emit("Sum", terms, [value])
            backward.emit(
                f"{self.activation}Gradient", [value, outer], [grad], **self.activation_arguments
            )
        sources = [1] + [2] * has_bias + [0] * (not self.no_gradient_to_input)
        backward.emit_with_arguments(
            "FusedConvGradient",
            [x, w, grad],
            list(map(backward.input_grad, sources)),
            no_bias=None if has_bias else 1,
            **plain,
        )
        if residual is not None:
            backward.input_grads[residual] = grad


@register("X W dY -> dW db? dX?")
class FusedConvGradient(_OnnxWindow, ConvGradient):
    """`ConvGradient` with `FusedConv`'s window arguments. `dY` is from before the activation."""
