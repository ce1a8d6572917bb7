"""Operators that make a tensor from nothing: constants, random values and given values."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from brew.errors import OperatorError
from brew.ops.base import ConstantOperator, register
from brew.ops.cast import torch_dtype
from brew.ops.spec import Shape, Spec, optional_spec
from brew.proto.caffe2_pb2 import TensorProto
from brew.proto.tensors import Array, string_array, tensor_proto_to_array


class _Fill(ConstantOperator):
    """The shape is `shape`; or the input's shape, or its contents, followed by `extra_shape`."""

    shape: tuple[int, ...] = ()
    extra_shape: tuple[int, ...] = ()
    input_as_shape: bool = False

    keeps_storage = True
    # Caffe2's RMSProp builder passes it by mistake for `value`.
    ignored_arguments = ("values",)

    def setup(self) -> None:
        self._dtype = torch.float32
        for name in ("shape", "extra_shape"):
            self.check_argument(name, min(getattr(self, name), default=0) >= 0, "no negative size")
        if self.definition.input:
            self.check_argument("shape", not self.shape, "none when an input gives the shape")

    def output_shape(self, like: Spec | None) -> Shape:
        if like is None:
            return self.shape
        if not self.input_as_shape:
            return like.shape + self.extra_shape
        if like.opaque or like.dtype.is_floating_point or min(like.integers(), default=0) < 0:
            like.fail("a vector of sizes, since input_as_shape is set")
        return like.integers() + self.extra_shape

    def infer(self, like: Spec | None, *_: Any) -> Spec:
        return Spec(self.output_shape(like), self._dtype)

    def run(self, like: Any, *others: Any) -> Any:
        return self.fill(self.output_shape(optional_spec(like)), *others)

    def fill(self, *arguments: Any, **_: Any) -> Any:
        raise NotImplementedError


@register("like:shape? -> Y")
class ConstantFill(_Fill):
    """A tensor of `value`. Without `dtype` it is int64 for an integer value, else float32."""

    value: Any = 0.0
    dtype: Any = None

    def setup(self) -> None:
        super().setup()
        self.check_argument("value", isinstance(self.value, int | float), "a number")
        if self.dtype is not None:
            self._dtype = torch_dtype("dtype", self.dtype)
        elif isinstance(self.value, int):
            self._dtype = torch.int64

    def fill(self, shape: Shape) -> Tensor:
        return torch.full(shape, self.value, dtype=self._dtype, device=self.device)


@register("like:tensor -> Y")
class ZerosLike(ConstantOperator):
    """Zeros of the input's shape and type."""

    keeps_storage = True

    def run(self, like: Tensor) -> Tensor:
        return torch.zeros_like(like)


class _RandomFill(_Fill):
    @property
    def draws_random(self) -> bool:
        return True

    def generator(self) -> np.random.Generator:
        return np.random.default_rng(self.random_key())

    def uniform(self, shape: Shape, low: Any, high: Any) -> Tensor:
        return self.on_device(self.generator().random(shape, np.float32)) * (high - low) + low

    def normal(self, shape: Shape, mean: float, std: float) -> Tensor:
        return self.on_device(self.generator().standard_normal(shape, np.float32)) * std + mean

    def on_device(self, values: Array) -> Tensor:
        # Drawn on the host, so that a seed gives the same parameters on every device.
        return torch.as_tensor(values, device=self.device)


@register("like:shape? min:scalar? max:scalar? -> Y")
class UniformFill(_RandomFill):
    """Uniform values between `min` and `max`, which are arguments or else inputs."""

    min: float = 0.0
    max: float = 1.0

    def setup(self) -> None:
        super().setup()
        self.check_argument("max", self.max >= self.min, f"at least min={self.min}")

    def fill(self, shape: Shape, low: Tensor | None, high: Tensor | None) -> Tensor:
        return self.uniform(
            shape,
            self.min if low is None else low.reshape(()),
            self.max if high is None else high.reshape(()),
        )


@register("like:shape? -> Y")
class UniformIntFill(_RandomFill):
    """Uniform int32 values from `min` to `max`, both included."""

    min: int = 0
    max: int = 1

    def setup(self) -> None:
        super().setup()
        self._dtype = torch.int32
        self.check_argument("max", self.max >= self.min, f"at least min={self.min}")

    def fill(self, shape: Shape) -> Tensor:
        values = self.generator().integers(self.min, self.max, shape, np.int32, endpoint=True)
        return self.on_device(values)


@register("like:shape? -> Y")
class GaussianFill(_RandomFill):
    """Normal values."""

    mean: float = 0.0
    std: float = 1.0

    def fill(self, shape: Shape) -> Tensor:
        return self.normal(shape, self.mean, self.std)


@register("like:shape? -> Y")
class XavierFill(_RandomFill):
    """Uniform values within `sqrt(3 / fan_in)`, where `fan_in = size / shape[0]`."""

    def fill(self, shape: Shape) -> Tensor:
        limit = math.sqrt(3 / max(math.prod(shape[1:]), 1))
        return self.uniform(shape, -limit, limit)


@register("like:shape? -> Y")
class MSRAFill(_RandomFill):
    """Normal values with `std = sqrt(2 / fan_out)`, where `fan_out = size / shape[1]`."""

    def fill(self, shape: Shape) -> Tensor:
        return self.normal(shape, 0.0, math.sqrt(2 / max(math.prod(shape[:1] + shape[2:]), 1)))


class _GivenFill(_Fill):
    values: Any = ()

    def setup(self) -> None:
        super().setup()
        if isinstance(self.values, int | float | bytes):
            self.values = [self.values]

    def output_shape(self, like: Spec | None) -> Shape:
        shape = super().output_shape(like)
        if math.prod(shape) != len(self.values):
            raise OperatorError(f"it has {len(self.values)} values for the shape {shape}.")
        return shape


GIVEN_FILLS = {
    "GivenTensorFill": torch.float32,
    "GivenTensorDoubleFill": torch.float64,
    "GivenTensorBoolFill": torch.bool,
    "GivenTensorInt16Fill": torch.int16,
    "GivenTensorIntFill": torch.int32,
    "GivenTensorInt64Fill": torch.int64,
}


@register("like:shape? -> Y", *GIVEN_FILLS)
class GivenTensorFill(_GivenFill):
    """The tensor whose elements are `values`.

    Arguments hold no more than float32. Doubles that need more come in `exact`, a `TensorProto`.
    """

    dtype: Any = None
    exact: TensorProto | None = None

    def setup(self) -> None:
        super().setup()
        self._dtype = GIVEN_FILLS[self.definition.type]
        if self.dtype is not None:
            self._dtype = torch_dtype("dtype", self.dtype)
        if self.values and not isinstance(self.values[0], int | float):
            raise OperatorError("its values must be numbers.")

    def fill(self, shape: Shape) -> Tensor:
        values = np.array(self.values) if self.exact is None else tensor_proto_to_array(self.exact)
        return torch.from_numpy(values).to(self.device, self._dtype).reshape(shape)


@register("like:shape? -> Y")
class GivenTensorStringFill(_GivenFill):
    """The tensor of strings whose elements are `values`."""

    def infer(self, like: Spec | None, *_: Any) -> Spec:
        return Spec(self.output_shape(like), opaque="a tensor of strings")

    def fill(self, shape: Shape) -> Array:
        return string_array(list(self.values)).reshape(shape)
