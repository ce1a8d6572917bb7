"""Operators that make a tensor from nothing: constants, given values and ranges."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from brew.errors import OperatorError
from brew.ops.base.operator import ConstantOperator, register
from brew.ops.base.spec import Shape, ShapeUnknown, Spec, optional_spec
from brew.ops.math.arithmetic import common_type
from brew.ops.math.cast import names_strings, strings_spec, torch_dtype
from brew.proto.caffe2_pb2 import TensorProto
from brew.proto.checksums import changed, checksum_of
from brew.proto.tensors import string_array, tensor_proto_to_array


class Fill(ConstantOperator):
    """The shape is `shape`; or the input's shape, or its contents, followed by `extra_shape`."""

    shape: tuple[int, ...] = ()
    extra_shape: tuple[int, ...] = ()
    input_as_shape: bool = False

    keeps_storage = True
    # Caffe2's RMSProp builder passes it by mistake for `value`.
    ignored_arguments = ("values",)

    def setup(self) -> None:
        # None stands for strings.
        self._dtype: torch.dtype | None = torch.float32
        for name in ("shape", "extra_shape"):
            self.check_argument(name, min(getattr(self, name), default=0) >= 0, "no negative size")
        if self.definition.input:
            self.check_argument("shape", not self.shape, "none when an input gives the shape")

    def use_type(self, dtype: Any) -> None:
        """Fill with the type that the argument `dtype` names, if it was given."""
        if dtype is not None:
            self._dtype = None if names_strings(dtype) else torch_dtype("dtype", dtype)

    def output_shape(self, like: Spec | None) -> Shape:
        if like is None:
            return self.shape
        if not self.input_as_shape:
            return like.shape + self.extra_shape
        if like.opaque or like.dtype.is_floating_point or min(like.integers(), default=0) < 0:
            like.fail("a vector of sizes, since input_as_shape is set")
        return like.integers() + self.extra_shape

    def infer(self, like: Spec | None, *_: Any) -> Spec:
        shape = self.output_shape(like)
        return strings_spec(shape) if self._dtype is None else Spec(shape, self._dtype)

    def run(self, like: Any, *others: Any) -> Any:
        return self.fill(self.output_shape(optional_spec(like)), *others)

    def fill(self, *arguments: Any, **_: Any) -> Any:
        raise NotImplementedError


class _ValueFill(Fill):
    value: Any = None
    dtype: Any = None

    def setup(self) -> None:
        super().setup()
        if isinstance(self.value, int | bytes):
            self._dtype = torch.int64 if isinstance(self.value, int) else None
        self.use_type(self.dtype)
        if self.value is None:
            self.value = b"" if self._dtype is None else 0
        if self._dtype is None:
            self.check_argument("value", isinstance(self.value, bytes), "a string")
        else:
            self.check_argument("value", isinstance(self.value, int | float), "a number")


@register("like:shape? value:tensor? -> Y")
class ConstantFill(_ValueFill):
    """A tensor of `value`, which is an argument or else an input of one element.

    Without `dtype` it has the type of the value: int64, float32, string or the input's.
    """

    def infer(self, like: Spec | None, value: Spec | None = None, *_: Any) -> Spec:
        spec = super().infer(like)
        if value is None:
            return spec
        value.expect_size(1)
        self.check_argument("dtype", not spec.opaque, "a type of numbers beside the input value")
        return value.like(spec.shape) if self.dtype is None else spec

    def fill(self, shape: Shape, value: Tensor | None = None) -> Any:
        if value is not None:
            return value.reshape(()).expand(shape).to(None if self.dtype is None else self._dtype)
        if self._dtype is None:
            return np.broadcast_to(string_array(self.value), shape).copy()
        return torch.full(shape, self.value, dtype=self._dtype, device=self.device)


@register("like:shape? -> Y")
class Float16ConstantFill(ConstantFill):
    """A float16 tensor of `value`."""

    dtype: Any = TensorProto.FLOAT16


@register("like:shape? -> Y")
class DiagonalFill(_ValueFill):
    """Zeros, with `value` on the diagonal. In a tall matrix it skips a row and starts again."""

    def setup(self) -> None:
        super().setup()
        if self._dtype is None:
            raise OperatorError("it fills with numbers, not with strings.")

    def output_shape(self, like: Spec | None) -> Shape:
        shape = super().output_shape(like)
        if len(shape) != 2 and (len(shape) < 2 or len(set(shape)) > 1):
            raise OperatorError(f"its shape is {shape}, but expected a matrix or a cube.")
        return shape

    def fill(self, shape: Shape) -> Tensor:
        zeros = torch.zeros(shape, dtype=self._dtype, device=self.device)
        zeros.view(-1)[:: sum(zeros.stride())] = self.value
        return zeros


@register("like:tensor -> Y")
class ZerosLike(ConstantOperator):
    """Zeros of the input's shape and type."""

    keeps_storage = True

    def run(self, like: Tensor) -> Tensor:
        return torch.zeros_like(like)


class _GivenFill(Fill):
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
    An exported weight has a `checksum`, and is refused if it no longer matches.
    """

    dtype: Any = None
    exact: TensorProto | None = None
    checksum: int | None = None

    def setup(self) -> None:
        super().setup()
        self._dtype = GIVEN_FILLS.get(self.definition.type)
        self.use_type(self.dtype)
        if self.values and not isinstance(
            self.values[0], bytes if self._dtype is None else int | float
        ):
            raise OperatorError(f"its values must be {'numbers' if self._dtype else 'strings'}.")

    def fill(self, shape: Shape) -> Any:
        values = string_array(list(self.values)) if self._dtype is None else np.array(self.values)
        exact = [] if self.exact is None else [tensor_proto_to_array(self.exact)]
        if self.checksum is not None and self.checksum != checksum_of(values, *exact):
            raise changed(repr(self.definition.output[0]), "checksum")
        if self._dtype is None:
            return values.reshape(shape)
        if exact and exact[0].size == values.size:
            # Where `values` was edited and `exact` was not, the edit counts, as in Caffe2.
            doubles = exact[0].ravel()
            with np.errstate(over="ignore", invalid="ignore"):
                values = np.where(doubles.astype(np.float32) == values, doubles, values)
        return torch.from_numpy(values).to(self.device, self._dtype).reshape(shape)


@register("like:shape? -> Y")
class GivenTensorStringFill(GivenTensorFill):
    """The tensor of strings whose elements are `values`."""

    dtype: Any = TensorProto.STRING


@register("like:shape? -> Y")
class GivenTensorByteStringToUInt8Fill(_GivenFill):
    """The uint8 tensor whose elements are the bytes of the one string in `values`."""

    def setup(self) -> None:
        super().setup()
        if len(self.values) != 1 or not isinstance(self.values[0], bytes):
            raise OperatorError("its values must be one string.")
        self._dtype, self.values = torch.uint8, np.frombuffer(self.values[0], np.uint8)

    def fill(self, shape: Shape) -> Tensor:
        return torch.tensor(self.values, device=self.device).reshape(shape)


@register("like:shape? -> Y")
class RangeFill(Fill):
    """0, 1, 2 and so on as float32, in row-major order."""

    def fill(self, shape: Shape) -> Tensor:
        return torch.arange(math.prod(shape), device=self.device).float().reshape(shape)


@register("start:number? stop:number step:number? -> Y")
class Range(ConstantOperator):
    """The vector from `start`, or 0, up to but without `stop`, in steps of `step`, or 1."""

    keeps_storage = True

    def infer(self, *limits: Spec | None) -> Spec:
        given = [spec for spec in limits if spec is not None]
        for spec in given:
            spec.expect_size(1)
        common_type(*given)
        raise ShapeUnknown

    def run(self, start: Tensor | None, stop: Tensor, step: Tensor | None) -> Tensor:
        first, stride = 0 if start is None else start.item(), 1 if step is None else step.item()
        if stride == 0:
            raise OperatorError(f"input step {self.definition.input[2]!r} is 0.")
        if stop.is_floating_point():
            # Rounded in the inputs' own type: in float64, 0.3 / 0.1 of float32 is past 3.
            count = math.ceil(((stop - first) / stride).item())
        else:
            count = -((int(first) - int(stop)) // int(stride))
        Spec((count,), stop.dtype).within_limit()
        steps = torch.arange(max(count, 0), dtype=stop.dtype, device=self.device)
        return steps * stride + first


@register("lengths:int -> Y")
class LengthsRangeFill(ConstantOperator):
    """0 to `length - 1` for each of the lengths in turn, as int32."""

    def infer(self, lengths: Spec) -> Spec:
        if lengths.ndim != 1:
            lengths.fail("a vector")
        raise ShapeUnknown

    def run(self, lengths: Tensor) -> Tensor:
        self.check_indices("lengths", lengths, 2**31)
        Spec((int(lengths.sum()),), torch.int32).within_limit()
        starts = (lengths.cumsum(0) - lengths).repeat_interleave(lengths)
        return (torch.arange(len(starts), device=self.device) - starts).int()
