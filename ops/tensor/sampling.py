"""Drawing indices by weight, and counting values into bins."""

import math

import numpy as np
import torch
from torch import Tensor

from brew.errors import OperatorError
from brew.ops.base.arguments import MissingArgument
from brew.ops.base.operator import ConstantOperator, register
from brew.ops.base.spec import Shape, Spec
from brew.ops.tensor.moving import expect_vector
from brew.ops.tensor.search import expect_columns


class _Sampling(ConstantOperator):
    draws_random = True

    def draw(self, totals: Tensor, shape: Shape) -> Tensor:
        """Indices along the last axis of the weights' running `totals`: 0 where all are zero."""
        if (totals.diff(prepend=torch.zeros_like(totals[..., :1])) < 0).any():
            raise OperatorError(f"input {self.definition.input[0]!r} has a negative weight.")
        # Above 0, so that a first weight of 0 is never drawn.
        shares = 1 - np.random.default_rng(self.random_key()).random(shape, np.float32)
        points = torch.as_tensor(shares, device=totals.device) * totals[..., -1:]
        return torch.searchsorted(totals.contiguous(), points)


@register("weights values? -> indices values?")
class WeightedSample(_Sampling):
    """A random column for each row of `weights`, and the element of `values` there."""

    def setup(self) -> None:
        if self.output_count != len(self.definition.input):
            raise OperatorError("it needs values among both its inputs and outputs, or neither.")

    def infer(self, weights: Spec, values: Spec | None) -> tuple[Spec, Spec]:
        if not expect_columns(weights):
            weights.fail("at least one column")
        if values is not None:
            values.expect_like(weights)
        shape = weights.shape[0], 1
        return Spec(shape, torch.int32), (values or weights).like(shape)

    def run(self, weights: Tensor, values: Tensor | None) -> tuple[Tensor, Tensor | None]:
        indices = self.draw(weights.cumsum(1), (len(weights), 1))
        return indices, None if values is None else values.gather(1, indices)


@register("totals like:shape? -> indices")
class WeightedMultiSampling(_Sampling):
    """Random indices into a vector of running totals of weights.

    There are `num_samples` of them, or they take the shape of `like`.
    """

    num_samples: int | None = None

    def setup(self) -> None:
        if (self.num_samples is None) == (len(self.definition.input) == 1):
            raise MissingArgument("it needs either the argument num_samples or a second input.")
        self.check_argument("num_samples", (self.num_samples or 0) >= 0, "0 or more")

    def infer(self, totals: Spec, like: Spec | None) -> Spec:
        if not expect_vector(totals):
            totals.fail("at least one weight")
        return Spec(like.shape if like else (self.num_samples or 0,), torch.int32)

    def run(self, totals: Tensor, like: Tensor | None) -> Tensor:
        shape = (self.num_samples or 0,) if like is None else tuple(like.shape)
        return self.draw(totals, (math.prod(shape),)).reshape(shape)


def _bin_counts(x: Tensor, edges: Tensor) -> Tensor:
    """The first and last counts are of the values outside the edges."""
    return torch.bucketize(x.flatten(), edges, right=True).bincount(minlength=len(edges) + 1)


@register("X* -> counts")
class Histogram(ConstantOperator):
    """How many of the inputs' values lie from each of `bin_edges` up to the next."""

    bin_edges: tuple[float, ...]

    def setup(self) -> None:
        rising = len(self.bin_edges) > 1 and list(self.bin_edges) == sorted(set(self.bin_edges))
        self.check_argument("bin_edges", rising, "two or more numbers in rising order")

    def infer(self, *inputs: Spec) -> Spec:
        return Spec((len(self.bin_edges) - 1,), torch.int64)

    def run(self, *inputs: Tensor) -> Tensor:
        values = torch.cat([x.flatten() for x in inputs])
        return _bin_counts(values, values.new_tensor(self.bin_edges))[1:-1]


@register("X -> counts totals")
class AccumulateHistogram(ConstantOperator):
    """Counts in `num_buckets` equal bins, and one beyond each bound: of this run, and of all."""

    lower_bound: float = 0.0
    upper_bound: float = 1.0
    num_buckets: int = 1

    stands_alone = True

    def setup(self) -> None:
        self.check_argument("num_buckets", self.num_buckets > 0, "1 or more")
        self.check_argument("upper_bound", self.upper_bound > self.lower_bound, "above lower_bound")
        self._totals: Tensor | int = 0

    def infer(self, x: Spec) -> list[Spec]:
        return [Spec((self.num_buckets + 2,), torch.int64)] * 2

    def run(self, x: Tensor) -> tuple[Tensor, Tensor]:
        edges = torch.linspace(self.lower_bound, self.upper_bound, self.num_buckets + 1).to(x)
        counts = _bin_counts(x, edges)
        self._totals = counts + self._totals
        return counts, self._totals.clone()
