"""Operators that pass a tensor on: unchanged, on another device or as another type."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from brew.errors import OperatorError, did_you_mean
from brew.ops.base.backward import Backward
from brew.ops.base.operator import CPU, ConstantOperator, Operator, register
from brew.ops.base.spec import Shape, Spec
from brew.proto.caffe2_pb2 import TensorProto
from brew.proto.tensors import NUMPY_DTYPES, string_array

_TORCH_DTYPES: dict[Any, torch.dtype] = {
    number: getattr(torch, dtype.name) for number, dtype in NUMPY_DTYPES.items()
}


def torch_dtype(name: str, value: Any) -> torch.dtype:
    """The type that an argument names, by its `DataType` number or by that number's name."""
    names = {TensorProto.DataType.Name(number): number for number in _TORCH_DTYPES}
    text = value.decode(errors="replace") if isinstance(value, bytes) else ""
    number = value if isinstance(value, int) else names.get(text.upper())
    if number not in _TORCH_DTYPES:
        raise OperatorError(
            f"argument {name} is {text or value!r}, but expected one of core.DataType's "
            f"{', '.join(names)}.{did_you_mean(text, names)}"
        )
    return _TORCH_DTYPES[number]


def names_strings(value: Any) -> bool:
    """Whether an argument names the `DataType` of strings."""
    return bool(
        value.upper() == b"STRING" if isinstance(value, bytes) else value == TensorProto.STRING
    )


def strings_spec(shape: Shape) -> Spec:
    return replace(Spec.of(string_array(b"")), shape=tuple(shape))


class _Identity(Operator):
    returns_view = True
    keeps_storage = True

    def infer(self, x: Spec, *_: Spec) -> Spec:
        return x

    def run(self, x: Any, *_: Any) -> Any:
        return x


@register("X:any -> Y", "Copy", "CopyFromCPUInput", "CopyCPUToGPU", "EnsureDense")
class Copy(_Identity):
    """`X`, on the operator's device."""

    def gradient(self, backward: Backward) -> None:
        backward.input_grads[0] = backward.output_grad()


@register("X:any -> Y")
class AliasWithName(Copy):
    """`X`. torch's exporter leaves it in nets, to give a blob a name."""

    ignored_arguments = ("name", "is_backward")


@register("X:any -> Y", "EnsureCPUOutput", "CopyGPUToCPU")
class EnsureCPUOutput(Copy):
    """`X`, on the CPU."""

    fixed_device = CPU


@register("X:any like:shape -> Y")
class CopyOnDeviceLike(_Identity):
    """`X`. Operators fetch their inputs from any device, so `like` has no effect."""

    differentiable = False


@register("X:any -> Y")
class StopGradient(_Identity, ConstantOperator):
    """`X`, with no gradient flowing back."""


@register("X -> Y")
class NegateGradient(_Identity):
    """`X`, with the sign of the gradient reversed on its way back."""

    def gradient(self, backward: Backward) -> None:
        backward.emit("Negative", [backward.output_grad()], [backward.input_grad()])


class FreedBlob:
    """What `Free` leaves in a blob's place."""


@register("X:shape* -> Y*")
class Free(ConstantOperator):
    """Lets go of blobs' values. Its outputs are its inputs."""

    def setup(self) -> None:
        if list(self.definition.input) != list(self.definition.output):
            raise OperatorError("it works in place, so its outputs must be its inputs.")

    def infer(self, *inputs: Spec) -> list[Spec]:
        return [Spec.of(blob) for blob in self.run(*inputs)]

    def run(self, *inputs: Any) -> list[FreedBlob]:
        return [FreedBlob() for _ in inputs]


@register("X:tensor -> Y")
class Cast(Operator):
    """`X` as the type `to`. As strings, floats have six decimals."""

    to: Any = TensorProto.FLOAT
    from_type: Any = None

    keeps_storage = True

    def setup(self) -> None:
        self._dtype = None if names_strings(self.to) else torch_dtype("to", self.to)

    def infer(self, x: Spec) -> Spec:
        return strings_spec(x.shape) if self._dtype is None else x.like(dtype=self._dtype)

    def run(self, x: Tensor) -> Any:
        if self._dtype is not None:
            return x.to(self._dtype)
        form = b"%f" if x.is_floating_point() else b"%d"
        return string_array([form % value for value in x.flatten().tolist()]).reshape(x.shape)


class _FixedCast(Operator):
    keeps_storage = True

    def gradient(self, backward: Backward) -> None:
        inverse = "HalfToFloat" if isinstance(self, FloatToHalf) else "FloatToHalf"
        backward.emit(inverse, [backward.output_grad()], [backward.input_grad()])


@register("X -> Y")
class FloatToHalf(_FixedCast):
    """`X` as float16. With `clip`, values too large for it become its largest."""

    clip: bool = False

    def infer(self, x: Spec) -> Spec:
        return x.like(dtype=torch.float16)

    def run(self, x: Tensor) -> Tensor:
        largest = torch.finfo(torch.float16).max
        return (x.clamp(-largest, largest) if self.clip else x).half()


@register("X -> Y")
class HalfToFloat(_FixedCast):
    """`X` as float32."""

    def infer(self, x: Spec) -> Spec:
        return x.like(dtype=torch.float32)

    def run(self, x: Tensor) -> Tensor:
        return x.float()
