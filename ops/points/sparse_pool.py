"""Pooling over the rows of a neighbour list, and over each batch item's sites."""

from typing import Any, ClassVar, Literal

from torch import Tensor

from brew.ops.base.operator import GradientOperator, register
from brew.ops.base.spec import ShapeUnknown, Spec
from brew.ops.points.neighbour_list import ListOperator, grouped
from brew.ops.points.voxel_keys import LARGEST, first_row

_INPUTS = "features neighbors_index:int neighbors_row_splits:int"


class _Pooling(ListOperator):
    def pooled(self, x: Tensor, index: Tensor, splits: Tensor, maximum: bool) -> Tensor:
        x = self.computed(x, x)
        y = self.empty((len(splits) - 1, x.shape[1]), x)
        self.kernels("pool").pool(index, splits, x, y, maximum)
        return y

    def unpooled(
        self, x: Tensor, index: Tensor, splits: Tensor, y: Tensor | None, dy: Tensor
    ) -> Tensor:
        """The gradient of the maxima `y`, or without them of the means."""
        compared = (None, None) if y is None else (self.computed(x, x), self.computed(y, x))
        dy = self.computed(dy, x)
        dx = self.empty(x.shape, dy)
        self.kernels("pool").pool_gradient(index, splits, *compared, dy, dx)
        return dx

    def expect_rows(self, x: Spec, index: Spec, splits: Spec, *results: Spec) -> Spec:
        self.expect_features(x)
        y = x.like([self.expect_list(index, splits), x.shape[1]])
        for result in results:
            result.expect_shape(y.shape, "to match the pooling's result")
        return y


@register(f"{_INPUTS} coords:shape? -> Y")
class SparseMaxPool(_Pooling):
    """Each channel's maximum over the inputs that a row links to; 0 for a row without links.

    Empty cells do not count as 0. Every tied maximum gets the whole gradient. `coords` only serves
    to check that the features have a row for each site.
    """

    def infer(self, x: Spec, index: Spec, splits: Spec, coords: Spec | None) -> Spec:
        self.expect_features(x, coords)
        return self.expect_rows(x, index, splits)

    def run(self, x: Tensor, index: Tensor, splits: Tensor, coords: Any) -> Tensor:
        return self.pooled(x, *self.checked_list(index, splits, len(x)), maximum=True)


@register(f"{_INPUTS} Y dY -> dfeatures")
class SparseMaxPoolGradient(_Pooling, GradientOperator):
    def infer(self, x: Spec, index: Spec, splits: Spec, y: Spec, dy: Spec) -> Spec:
        self.expect_rows(x, index, splits, y, dy)
        return x.like()

    def run(self, x: Tensor, index: Tensor, splits: Tensor, y: Tensor, dy: Tensor) -> Tensor:
        return self.unpooled(x, *self.checked_list(index, splits, len(x)), y, dy)


@register(f"{_INPUTS} coords:shape? -> Y")
class SparseAveragePool(_Pooling):
    """Each channel's mean over the inputs that a row links to; 0 for a row without links."""

    def infer(self, x: Spec, index: Spec, splits: Spec, coords: Spec | None) -> Spec:
        self.expect_features(x, coords)
        return self.expect_rows(x, index, splits)

    def run(self, x: Tensor, index: Tensor, splits: Tensor, coords: Any) -> Tensor:
        return self.pooled(x, *self.checked_list(index, splits, len(x)), maximum=False)


@register(f"{_INPUTS} dY -> dfeatures")
class SparseAveragePoolGradient(_Pooling, GradientOperator):
    def infer(self, x: Spec, index: Spec, splits: Spec, dy: Spec) -> Spec:
        self.expect_rows(x, index, splits, dy)
        return x.like()

    def run(self, x: Tensor, index: Tensor, splits: Tensor, dy: Tensor) -> Tensor:
        return self.unpooled(x, *self.checked_list(index, splits, len(x)), None, dy)


class _GlobalPooling(_Pooling):
    mode: Literal["average", "max"] = "average"
    batch_size: int | None = None

    fixed_slots: ClassVar[tuple[str, ...]] = ("Y", "dY")

    def setup(self) -> None:
        super().setup()
        self.check_argument("batch_size", (self.batch_size or 0) >= 0, "0 or more")

    def expect_sites(self, x: Spec, coords: Spec) -> None:
        self.expect_coords(coords, 2 if coords.shape[1:] == (3,) else 3)
        self.expect_features(x, coords)

    def by_item(self, x: Tensor, coords: Tensor, count: int | None) -> tuple[Tensor, Tensor]:
        """A list with a row for each batch item."""
        items, limit = coords[:, 0].long(), LARGEST if count is None else count
        wrong = (items < 0) | (items >= limit)
        if not items.is_meta and wrong.any():
            row = first_row(wrong)
            self.refuse_item("coords", coords, row, limit)
        if count is None:
            count = int(items.max()) + 1 if len(items) else 0
            Spec((count, x.shape[1]), x.dtype).within_limit()
        order, splits = grouped(items, count)
        return order.int(), splits


@register("features coords:int -> Y")
class SparseGlobalPool(_GlobalPooling):
    """Each channel's mean or maximum over each batch item's sites; 0 for an item without any.

    Without `batch_size`, the batch ends at the last item that has a site.
    """

    def infer(self, x: Spec, coords: Spec) -> Spec:
        self.expect_sites(x, coords)
        if self.batch_size is None:
            raise ShapeUnknown
        return x.like([self.batch_size, x.shape[1]])

    def run(self, x: Tensor, coords: Tensor) -> Tensor:
        return self.pooled(x, *self.by_item(x, coords, self.batch_size), self.mode == "max").to(
            x.dtype
        )


@register("features coords:int Y dY -> dfeatures")
class SparseGlobalPoolGradient(_GlobalPooling, GradientOperator):
    def infer(self, x: Spec, coords: Spec, y: Spec, dy: Spec) -> Spec:
        self.expect_sites(x, coords)
        y.expect_shape([*y.shape[:1], x.shape[1]])
        dy.expect_like(y)
        return x.like()

    def run(self, x: Tensor, coords: Tensor, y: Tensor, dy: Tensor) -> Tensor:
        return self.unpooled(
            x, *self.by_item(x, coords, len(y)), y if self.mode == "max" else None, dy
        )
