"""What all regularizers share."""

import itertools
from typing import Any

from brew.errors import BrewError
from brew.graph.blob import Blob, BlobReference, GradientSlice, ScopedBlobReference
from brew.graph.net import Net

Gradient = BlobReference | GradientSlice | None


class RegularizationBy:
    """When a regularizer acts: as a term of the loss, or on the parameter after its update."""

    AFTER_OPTIMIZER = "after_optimizer"
    ON_LOSS = "on_loss"


class Regularizer:
    """A subclass implements `_run_on_loss`, `_run_after_optimizer` or both."""

    def __init__(self) -> None:
        # How far inside an open bound a value is kept.
        self.kEpsilon = 1e-9

    def __call__(
        self,
        net: Net,
        param_init_net: Net,
        param: Blob,
        grad: Gradient = None,
        by: str | None = None,
    ) -> Any:
        """Append the operators for one stage, if the regularizer acts at that stage.

        With `by=RegularizationBy.ON_LOSS` it returns a blob to be added to the loss, or None.
        """
        stages = {
            RegularizationBy.ON_LOSS: self._run_on_loss,
            RegularizationBy.AFTER_OPTIMIZER: self._run_after_optimizer,
        }
        if by not in stages:
            raise BrewError(
                f"by is {by!r}, but expected RegularizationBy.ON_LOSS or "
                "RegularizationBy.AFTER_OPTIMIZER."
            )
        return stages[by](net, param_init_net, ScopedBlobReference(param, net), grad)

    def _run_on_loss(
        self, net: Net, param_init_net: Net, param: BlobReference, grad: Gradient = None
    ) -> BlobReference | None:
        return None

    def _run_after_optimizer(
        self, net: Net, param_init_net: Net, param: BlobReference, grad: Gradient
    ) -> None:
        return None

    def _feature_grouping(self, param: BlobReference, net: Net) -> BlobReference:
        """The 2-norm of each column: of all the weights that one input feature has."""
        return net.Pow(net.ReduceFrontSum(net.Mul([param, param])), exponent=0.5)

    def _ensure_clipped(
        self,
        net: Net,
        param: BlobReference,
        grad: Gradient = None,
        min: float | None = None,
        max: float | None = None,
        open_range: bool = False,
        left_open: bool = False,
        right_open: bool = False,
    ) -> None:
        """Clip the parameter, or just the rows that a sparse gradient lists."""
        net.EnsureClipped(
            [param, *grad] if isinstance(grad, GradientSlice) else [param],
            param,
            min=None if min is None else float(min + self.kEpsilon * (open_range or left_open)),
            max=None if max is None else float(max - self.kEpsilon * (open_range or right_open)),
        )


def unused_blob(net: Net, name: Blob) -> BlobReference:
    """`name` in the current name scope, numbered if the net already has it."""
    numbered = (f"{name}_auto_{number}" for number in itertools.count())
    blobs = (ScopedBlobReference(each, net) for each in itertools.chain([str(name)], numbered))
    return next(blob for blob in blobs if not net.BlobIsDefined(blob))
