"""What a CUDA tuner is given to work with.

Its kernel is called as `run` is, and the plan casts the results to the outputs' types.
"""

from collections.abc import Sequence
from typing import Any, Protocol

import torch
from torch import Tensor

from brew.ops.base.layout import ImageOperator
from brew.ops.base.spec import Spec
from brew.ops.devices.replay import each_run


class WorkingCopy:
    """A weight in the type and layout that cuDNN and cuBLAS are given.

    If `lasting`, it stays from run to run, and is renewed only when the weight has changed
    behind its back. The kernel that updates the weight writes the copy too.
    """

    def __init__(self, dtype: torch.dtype, channels_last: bool, lasting: bool) -> None:
        self.dtype, self.channels_last, self.lasting = dtype, channels_last, lasting
        self.tensor: Tensor | None = None
        self._source: Tensor | None = None
        self._version = -1

    def of(self, weight: Tensor) -> Tensor:
        """With `channels_last`, the second axis of `weight` is the last of the result."""
        arranged = weight.movedim(1, -1) if self.channels_last else weight
        if weight.dtype == self.dtype and arranged.is_contiguous():
            return arranged
        if not self.lasting:
            return dense(arranged, self.dtype)
        if self.tensor is None:
            self.tensor = arranged.new_empty(arranged.shape, dtype=self.dtype)
            self._source = None
        copy = self.tensor

        def renew() -> None:
            if weight is not self._source or weight._version != self._version:
                copy.copy_(arranged)
                self.now_matches(weight)

        each_run(renew)
        return copy

    def now_matches(self, weight: Tensor) -> None:
        # A tensor made under `torch.inference_mode` does not count its changes.
        if not weight.is_inference():
            self._source, self._version = weight, weight._version


class Site(Protocol):
    """One operator's place in a plan. Its tensors are not empty, and none is float64."""

    inputs: Sequence[Spec]
    outputs: Sequence[Spec]

    def in_place(self, input: int, output: int) -> bool:
        """Whether the kernel may overwrite that input and return it as that output."""

    def working_copy(self, input: int, dtype: torch.dtype, channels_last: bool) -> WorkingCopy:
        """The copy of a weight that all its readers share."""

    def copy_to_maintain(self, input: int) -> WorkingCopy | None:
        """A working copy of that input, which the kernel promises to keep up to date."""

    def fault_word(self, state: Sequence[tuple[int, int]]) -> Tensor | None:
        """The word of `faults`, if these pairs of an input and an output are the net's state.

        The kernel then promises that those outputs equal the inputs while the word is set.
        """


def dense(x: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """`x`, contiguous and of that type, after one copy at most."""
    return x.to(dtype or x.dtype, memory_format=torch.contiguous_format).contiguous()


def pixels(operator: ImageOperator, x: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """Images as a contiguous tensor whose last axis is the channels."""
    return dense(x.movedim(1, -1) if operator.order == "NCHW" else x, dtype)


def images(operator: ImageOperator, x: Tensor | None) -> Any:
    """The inverse of `pixels`, as a view."""
    return x.movedim(-1, 1) if x is not None and operator.order == "NCHW" else x


def lies_channels_last(x: Tensor) -> bool:
    return x.ndim > 2 and not x.is_contiguous() and x.movedim(1, -1).is_contiguous()
