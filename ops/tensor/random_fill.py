"""Operators that make a tensor of random values."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from brew.errors import OperatorError
from brew.ops.base.operator import register
from brew.ops.base.spec import Shape, ShapeUnknown, Spec
from brew.ops.tensor.fill import Fill
from brew.proto.tensors import Array


class _RandomFill(Fill):
    draws_random = True

    def generator(self) -> np.random.Generator:
        return np.random.default_rng(self.random_key())

    def uniform(self, shape: Shape, low: Any, high: Any) -> Tensor:
        return self.on_device(self.generator().random(shape, np.float32)) * (high - low) + low

    def normal(self, shape: Shape, mean: float, std: float) -> Tensor:
        return self.on_device(self.generator().standard_normal(shape, np.float32)) * std + mean

    def on_device(self, values: Array) -> Tensor:
        # Drawn on the host, so that a seed gives the same parameters on every device.
        return torch.as_tensor(values, device=self.device)


class _BoundedFill(_RandomFill):
    """The bounds are arguments or else inputs. Inputs that cross give a tensor of no rows."""

    min: float = 0.0
    max: float = 1.0

    def setup(self) -> None:
        super().setup()
        self.check_argument("max", self.max >= self.min, f"at least min={self.min}")

    def infer(self, like: Spec | None, *bounds: Spec | None) -> Spec:
        for bound in filter(None, bounds):
            bound.expect_size(1)
        if any(bounds):
            raise ShapeUnknown
        return super().infer(like)

    def fill(self, shape: Shape, low: Tensor | None, high: Tensor | None) -> Tensor:
        least = self.min if low is None else low.item()
        most = self.max if high is None else high.item()
        if least > most:
            return torch.empty((0, *shape[1:]), dtype=self._dtype, device=self.device)
        return self.draw(shape, least, most).to(self._dtype)

    def draw(self, shape: Shape, low: Any, high: Any) -> Tensor:
        return self.uniform(shape, low, high)


@register("like:shape? min:scalar? max:scalar? -> Y")
class UniformFill(_BoundedFill):
    """Uniform values between `min` and `max`, which are arguments or else inputs."""


@register("like:shape? min:scalar? max:scalar? -> Y")
class Float16UniformFill(_BoundedFill):
    """Uniform float16 values between `min` and `max`, which are arguments or else inputs."""

    def setup(self) -> None:
        super().setup()
        self._dtype = torch.float16


@register("like:shape? min:sizes? max:sizes? -> Y")
class UniformIntFill(_BoundedFill):
    """Uniform int32 values from `min` to `max`, both included: arguments or else inputs."""

    min: int = 0
    max: int = 1

    def setup(self) -> None:
        super().setup()
        self._dtype = torch.int32

    def draw(self, shape: Shape, low: int, high: int) -> Tensor:
        return self.on_device(self.generator().integers(low, high, shape, np.int32, endpoint=True))


@register("like:shape? avoid:sizes? -> Y")
class UniqueUniformFill(_RandomFill):
    """Different integers from `min` to `max`, both included, and none of those in `avoid`."""

    min: int
    max: int
    dtype: Any = None

    def setup(self) -> None:
        super().setup()
        self._dtype = torch.int32
        self.use_type(self.dtype)
        self.check_argument("dtype", self._dtype in (torch.int32, torch.int64), "INT32 or INT64")
        self.check_argument("max", self.max >= self.min, f"at least min={self.min}")

    def fill(self, shape: Shape, avoid: Tensor | None) -> Tensor:
        avoided = np.unique(np.empty(0, int) if avoid is None else avoid.cpu().numpy())
        avoided = avoided[(avoided >= self.min) & (avoided <= self.max)]
        count, choices = math.prod(shape), self.max - self.min + 1
        if count > choices - len(avoided):
            raise OperatorError(
                f"it needs {count} different values, but has {choices - len(avoided)} "
                f"to choose from between {self.min} and {self.max}."
            )
        drawn = self.min + self.generator().choice(choices, count + len(avoided), replace=False)
        return (
            self.on_device(drawn[~np.isin(drawn, avoided)][:count]).to(self._dtype).reshape(shape)
        )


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
