"""A sparse optimizer's step straight from the gradient of a `SparseLengthsSum`."""

from torch import Tensor

from brew.ops.base.operator import as_list
from brew.ops.fused.planned import Wrapping
from brew.ops.segments.gradients import SparseLengthsReductionGradient
from brew.ops.training.rowwise_update import RowWiseSparseAdagrad
from brew.ops.training.sparse_update import ScatterWeightedSum, SparseAdagrad

# The steps that optimizers take with no `MergeRepeats` before them, and the inputs that they share.
STEPS = (ScatterWeightedSum, SparseAdagrad, RowWiseSparseAdagrad)
INDICES, GRAD, OWN_INPUTS = 2, 3, 5


class BagStep(Wrapping):
    """One of `STEPS`, whose gradient has a row for each bag of ids. Its one extra is `lengths`."""

    def spread_by(self, gradient: SparseLengthsReductionGradient) -> None:
        self.spreading = gradient

    def run(self, *inputs: Tensor) -> list[Tensor]:
        own, extras = self.parts(inputs)
        own[GRAD], _ = self.spreading.run(own[GRAD], extras["lengths"], own[INDICES])
        return as_list(self.inner.run(*self.inner.spread(own)))
