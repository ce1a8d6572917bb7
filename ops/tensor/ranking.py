"""Finding the largest values, and where they are."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from brew.ops.base.arguments import MissingArgument
from brew.ops.base.backward import Backward
from brew.ops.base.operator import ConstantOperator, GradientOperator, Operator, register
from brew.ops.base.segments import Segmented, longest, places, starts_of
from brew.ops.base.spec import ShapeUnknown, Spec, optional_spec
from brew.ops.tensor.moving import expect_vector, single_integer


@register("X:number -> index", "ArgMax", "ArgMin")
class ArgMax(ConstantOperator):
    """The index of the first largest, or smallest, value along `axis`."""

    axis: int = -1
    keepdims: bool = True

    def infer(self, x: Spec) -> Spec:
        axis = x.axis(self.axis)
        if not x.shape[axis]:
            x.fail(f"at least one value along axis {self.axis}")
        return Spec((*x.shape[:axis], *[1] * self.keepdims, *x.shape[axis + 1 :]), torch.int64)

    def run(self, x: Tensor) -> Tensor:
        find = torch.argmax if self.definition.type == "ArgMax" else torch.argmin
        return find(x, self.axis, keepdim=self.keepdims)


def _largest(x: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The first `k` along the last axis and their indices, filled up with 0 and -1."""
    values, indices = x.sort(descending=True, stable=True)
    missing = (0, max(k - x.shape[-1], 0))
    return F.pad(values[..., :k], missing), F.pad(indices[..., :k], missing, value=-1)


@register("X:number k:sizes? -> values indices? flat_indices?")
class TopK(Operator):
    """The `k` largest values along `axis`, in order. A tie goes to the lower index.

    `k` is an argument or the second input. Where there are too few values, the rest are 0 and
    have index -1. `flat_indices` is a vector of the values' positions in the flattened `X`.
    """

    k: int | None = None
    axis: int = -1

    def setup(self) -> None:
        if self.k is None and len(self.definition.input) == 1:
            raise MissingArgument("it needs the argument k, or k as a second input.")
        self.check_argument("k", self.k is None or self.k >= 0, "0 or more")

    def count(self, k: Spec | None) -> int:
        if k is None or self.k is not None:
            return self.k or 0
        if single_integer(k) < 0:
            k.fail("a number that is not negative")
        return single_integer(k)

    def infer(self, x: Spec, k: Spec | None) -> tuple[Spec, Spec, Spec]:
        axis = x.axis(self.axis)
        values = x.like([*x.shape[:axis], self.count(k), *x.shape[axis + 1 :]])
        return values, values.like(dtype=torch.int64), Spec((values.size,), torch.int64)

    def run(self, x: Tensor, k: Tensor | None) -> tuple[Tensor, Tensor, Tensor | None]:
        axis = self.axis % x.ndim
        ranked = _largest(x.movedim(axis, -1), self.count(optional_spec(k)))
        values, indices = (each.movedim(-1, axis).contiguous() for each in ranked)
        if not self.wants(2):
            return values, indices, None
        inner = math.prod(x.shape[axis + 1 :])
        order = torch.arange(indices.numel(), device=x.device)
        outer = order // max(indices.shape[axis] * inner, 1)
        flat = (outer * x.shape[axis] + indices.flatten()) * inner + order % max(inner, 1)
        return values, indices, flat.masked_fill(indices.flatten() < 0, -1)

    def gradient(self, backward: Backward) -> None:
        backward.side_output("indices")
        super().gradient(backward)


@register("dvalues indices:int X -> dX")
class TopKGradient(GradientOperator):
    axis: int = -1

    ignored_arguments = ("k",)

    def infer(self, dvalues: Spec, indices: Spec, x: Spec) -> Spec:
        dvalues.expect_like(indices)
        return x.like()

    def run(self, dvalues: Tensor, indices: Tensor, x: Tensor) -> Tensor:
        real = min(x.shape[self.axis], indices.shape[self.axis])
        dvalues, indices = (each.narrow(self.axis, 0, real) for each in (dvalues, indices))
        indices = self.safe_indices("indices", indices, x.shape[self.axis])
        return torch.zeros_like(x).scatter_(self.axis, indices.long(), dvalues)


def _expect_k_per_row(x: Spec, k: Spec) -> None:
    k.expect_size(x.as_matrix(-1)[0], f"(one for each row of {x.label})")


@register("X:number k:int -> values indices")
class FlexibleTopK(Operator):
    """The largest values along the last axis, with a `k` for each row, joined into a vector."""

    def infer(self, x: Spec, k: Spec) -> tuple[Spec, Spec]:
        _expect_k_per_row(x, k)
        raise ShapeUnknown

    def run(self, x: Tensor, k: Tensor) -> list[Tensor]:
        self.check_indices("k", k, x.shape[-1] + 1)
        chosen = places(k.flatten().long())
        return [each[chosen] for each in _largest(x.reshape(k.numel(), x.shape[-1]), x.shape[-1])]


@register("X k:int dvalues indices:int -> dX")
class FlexibleTopKGradient(GradientOperator):
    def infer(self, x: Spec, k: Spec, dvalues: Spec, indices: Spec) -> Spec:
        _expect_k_per_row(x, k)
        dvalues.expect_like(indices)
        return x.like()

    def run(self, x: Tensor, k: Tensor, dvalues: Tensor, indices: Tensor) -> Tensor:
        self.check_indices("indices", indices, x.shape[-1])
        rows, _ = places(k.flatten().long())
        dx = x.new_zeros(k.numel(), x.shape[-1])
        return dx.index_put_((rows, indices), dvalues).reshape(x.shape)


class _LengthsTop(Segmented):
    k: int

    def setup(self) -> None:
        self.check_argument("k", self.k > 0, "1 or more")


@register("X lengths:int -> values indices")
class LengthsTopK(_LengthsTop):
    """`TopK` of each segment of the vector `X`, as one row. The indices are int32."""

    def infer(self, x: Spec, lengths: Spec) -> tuple[Spec, Spec]:
        expect_vector(x)
        shape = expect_vector(lengths), self.k
        return x.like(shape), Spec(shape, torch.int32)

    def run(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        lengths = self.checked_lengths(lengths, len(x))
        rows = x.new_full((len(lengths), longest(lengths)), -math.inf)
        values, indices = _largest(rows.index_put_(places(lengths), x), self.k)
        missing = torch.arange(self.k, device=x.device) >= lengths[:, None]
        return values.masked_fill(missing, 0), indices.masked_fill(missing, -1)


@register("lengths:int indices:int dvalues -> dX")
class LengthsTopKGradient(_LengthsTop, GradientOperator):
    def infer(self, lengths: Spec, indices: Spec, dvalues: Spec) -> Spec:
        indices.expect_shape([expect_vector(lengths), self.k])
        dvalues.expect_like(indices)
        raise ShapeUnknown

    def run(self, lengths: Tensor, indices: Tensor, dvalues: Tensor) -> Tensor:
        lengths, real = self.checked_lengths(lengths), indices >= 0
        positions = (starts_of(lengths)[:, None] + indices)[real]
        return dvalues.new_zeros(int(lengths.sum())).index_put_((positions,), dvalues[real])
