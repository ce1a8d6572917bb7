"""Operators on tensors of strings, which are numpy arrays of `bytes`."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from brew.ops.base.operator import CPU, ConstantOperator, register
from brew.ops.base.spec import Spec
from brew.ops.math.cast import strings_spec
from brew.proto.tensors import Array


def element_text(value: bytes | float) -> bytes:
    """An element as C++ prints it."""
    if isinstance(value, bytes):
        return value
    return b"%g" % value if isinstance(value, float) else b"%d" % value


class _OnEachString(ConstantOperator):
    fixed_device = CPU

    def apply(self, string: bytes) -> Any:
        raise NotImplementedError

    def infer(self, x: Spec) -> Spec:
        if x != strings_spec(x.shape):
            x.fail("a tensor of strings")
        return strings_spec(x.shape)

    def run(self, x: Array) -> Any:
        return np.array([self.apply(string) for string in x.flat], object).reshape(x.shape)


class _Cutting(_OnEachString):
    length: int = 3

    def setup(self) -> None:
        self.check_argument("length", self.length >= 0, "0 or more")


@register("X:any -> Y")
class StringPrefix(_Cutting):
    """The first `length` bytes of each string."""

    def apply(self, string: bytes) -> bytes:
        return string[: self.length]


@register("X:any -> Y")
class StringSuffix(_Cutting):
    """The last `length` bytes of each string."""

    def apply(self, string: bytes) -> bytes:
        return string[max(len(string) - self.length, 0) :]


class _Testing(_OnEachString):
    def infer(self, x: Spec) -> Spec:
        return Spec(super().infer(x).shape, torch.bool)

    def run(self, x: Array) -> Tensor:
        return torch.from_numpy(super().run(x).astype(bool))


@register("X:any -> Y")
class StringStartsWith(_Testing):
    """Whether each string starts with `prefix`."""

    prefix: str = ""

    def apply(self, string: bytes) -> bool:
        return string.startswith(self.prefix.encode())


@register("X:any -> Y")
class StringEndsWith(_Testing):
    """Whether each string ends with `suffix`."""

    suffix: str = ""

    def apply(self, string: bytes) -> bool:
        return string.endswith(self.suffix.encode())


@register("X:any -> Y")
class StringEquals(_Testing):
    """Whether each string is `text`."""

    text: str = ""

    def apply(self, string: bytes) -> bool:
        return string == self.text.encode()


@register("X:any -> Y")
class StringJoin(ConstantOperator):
    """A string for each row, or with `axis=1` each column: every element, then `delimiter`."""

    delimiter: str = ","
    axis: int = 0

    fixed_device = CPU

    def setup(self) -> None:
        self.check_argument("axis", self.axis in (0, 1), "0 or 1")

    def infer(self, x: Spec) -> Spec:
        if x.ndim not in (1, 2):
            x.fail("a vector or a matrix")
        return strings_spec((x.shape[x.axis(self.axis)],))

    def run(self, x: Tensor | Array) -> Array:
        rows = (x[:, None] if x.ndim == 1 else x.T if self.axis else x).tolist()
        end = self.delimiter.encode()
        return np.array([b"".join(element_text(v) + end for v in row) for row in rows], object)
