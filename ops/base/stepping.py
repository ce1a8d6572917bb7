"""Base of the optimizer steps that a kernel can take in one pass over memory."""

from typing import ClassVar

from brew.ops.base.operator import Operator


class Stepping(Operator):
    grad_input: ClassVar[int]
    # The input that every tensor is laid out like.
    param_input: ClassVar[int]
