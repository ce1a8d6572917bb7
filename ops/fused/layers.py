"""Operators that only plans hold. Passes put them in place of several of the user's.

They always run natively: a pass makes one only where the CPU has a kernel for it.
"""

from typing import Any

from brew.ops.base.layout import ImageOperator
from brew.ops.base.operator import Operator
from brew.ops.base.signature import Signature
from brew.ops.base.stepping import Stepping
from brew.ops.nn.cross_entropy import Labelled
from brew.ops.nn.linear import FC, Sizes
from brew.ops.nn.norm import SpatialBN, SpatialBNGradient
from brew.ops.nn.with_activation import Activated


class Constant(Operator):
    signature = Signature.parse(" -> Y*")

    def setup(self) -> None:
        self.results: list[Any] = []


class ActivatedFC(Activated, FC):
    pass


class ActivatedSum(Activated):
    signature = Signature.parse("X* -> Y")


class FoldAffine(Operator):
    """One map of each channel, `x * factor + term`, and then a batch norm in test mode, as one."""

    signature = Signature.parse("factor? term? scale? bias? mean? var? -> factor term")

    epsilon: float = 0.0


class ChannelAffine(Activated, ImageOperator):
    signature = Signature.parse("X term Z? factor -> Y")


class ActivatedBatchNorm(Activated, SpatialBN):
    """In training. Its last output is the factors and the terms that it applied."""

    signature = Signature.parse(
        "X scale bias mean var Z? -> Y mean var saved_mean saved_inv_std coefficients"
    )

    def check_outputs(self) -> None:
        pass


class BatchNormReluGradient(SpatialBNGradient):
    """`dY` is the gradient of the ReLU's result, whose input follows from the coefficients."""

    signature = Signature.parse(
        "X scale dY saved_mean saved_inv_std coefficients -> dX dscale dbias"
    )


class SoftmaxCrossEntropyGradient(Labelled):
    """The gradient of the scores, from that of `LabelCrossEntropy` of their softmax."""

    signature = Signature.parse("P label:tensor dY -> dX")


class FusedStep(Operator):
    """An optimizer's step that makes its own gradient on the way.

    After the step's inputs come the two weights of a weight decay, and then the input of an `FC`,
    whose output's gradient stands in the place of the weights'.
    """

    signature = Signature.parse("inputs:any* -> outputs*")

    def wrap(self, step: Stepping, *, decays: bool, sizes: Sizes | None) -> None:
        self._step, self._decays, self.sizes = step, decays, sizes
