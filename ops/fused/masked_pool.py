"""Max pooling that leaves a bit for each window cell, through which its gradient gathers."""

import math
from typing import Any

import torch
from torch import Tensor

from brew.ops.base.operator import as_list
from brew.ops.base.signature import Signature
from brew.ops.base.spec import Spec
from brew.ops.fused.planned import Planned
from brew.ops.nn.pool import MaxPool, MaxPoolGradient, MaxPoolWithIndex

_MASK_TYPES = {8: torch.uint8, 16: torch.int16, 32: torch.int32}
# The lanes of the widest vector.
_CHANNELS_AT_ONCE = 16


def mask_spec(pool: MaxPool, x: Spec) -> Spec | None:
    """Room for a word per result, if a window fits in one. The words' order is the kernels'."""
    window = pool.window_over(x)
    fitting = [dtype for bits, dtype in _MASK_TYPES.items() if bits >= math.prod(window.kernel)]
    if x.ndim != 4 or not fitting:
        return None
    channels = -(-pool.expect_channels(x) // _CHANNELS_AT_ONCE) * _CHANNELS_AT_ONCE
    return Spec((x.shape[0] * math.prod(window.output) * channels,), fitting[0])


class MaskedMaxPool(Planned, MaxPool):
    signature = Signature.parse("X -> Y mask")

    def run(self, x: Tensor) -> Any:
        y, *index = as_list(super().run(x))
        chosen = (
            self.positions(x) == self.per_window(index[0].reshape(y.shape))
            if index
            else self.maxima(x, y)
        ).flatten(-2)
        words = (chosen.long() << torch.arange(chosen.shape[-1], device=x.device)).sum(-1)
        mask = words.new_zeros(self.planned_specs[-1].shape)
        mask[: words.numel()] = words.flatten()
        return [y, *index, mask]


class MaskedMaxPoolWithIndex(MaskedMaxPool, MaxPoolWithIndex):
    signature = Signature.parse("X -> Y index mask")


class MaskedMaxPoolGradient(Planned, MaxPoolGradient):
    signature = Signature.parse("dY mask:tensor -> dX")

    def run(self, *inputs: Tensor, **_: Any) -> Tensor:
        dy, mask = inputs
        x = dy.new_empty(()).expand(self.planned_specs[0].shape)
        kernel = self.window_over(x).kernel
        words = mask[: dy.numel()].long().reshape(*self.channels_first(dy).shape, 1, 1)
        bits = torch.arange(math.prod(kernel), device=dy.device).reshape(kernel)
        return self.gather(x, (words >> bits & 1).bool(), dy)
