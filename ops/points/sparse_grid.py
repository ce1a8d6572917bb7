"""Into and out of lists of sites: from points, from and to dense grids, and to a row per item."""

from typing import ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from brew.errors import OperatorError
from brew.ops.base.backward import Backward
from brew.ops.base.layout import ImageOperator
from brew.ops.base.operator import ConstantOperator, register
from brew.ops.base.spec import ShapeUnknown, Spec
from brew.ops.points.neighbour_list import grouped
from brew.ops.points.voxel_keys import SiteOperator, coords_of, first_row, keys_of, most_items
from brew.ops.tensor.moving import expect_vector
from brew.proto.caffe2_pb2 import TensorProto
from brew.proto.tensors import tensor_proto_to_array


@register("points batch:int? -> coords neighbors_index neighbors_row_splits site_of_point?")
class Voxelize(SiteOperator, ConstantOperator):
    """The sorted cells that hold points, and for each a row that links to its points.

    A point's cell is `floor((point - origin) / voxel_size)`, in the points' own type. `batch` has
    each point's batch item. A point that is not in the grid is an error, or with `drop_outside` is
    left out and has -1 in `site_of_point`. Arguments hold no more than float32, so `exact` may
    give `voxel_size` and `origin` again, as the two rows of a `TensorProto` of doubles.
    """

    spatial_shape: tuple[int, ...]
    voxel_size: tuple[float, ...]
    origin: tuple[float, ...] = (0.0,)
    drop_outside: bool = False
    exact: TensorProto | None = None

    def setup(self) -> None:
        self.check_grid("spatial_shape")
        axes = len(self.spatial_shape)
        for name in ("voxel_size", "origin"):
            self.check_argument(
                name, len(getattr(self, name)) in (1, axes), f"one value, or {axes}"
            )
        self._frame = np.stack([np.resize(each, axes) for each in (self.voxel_size, self.origin)])
        if self.exact is not None:
            doubles = tensor_proto_to_array(self.exact)
            if doubles.dtype != np.float64 or not np.array_equal(np.float32(doubles), self._frame):
                raise OperatorError("argument exact must round to voxel_size and origin.")
            self._frame = doubles
        self.check_argument("voxel_size", all(size > 0 for size in self.voxel_size), "more than 0")

    def infer(self, points: Spec, batch: Spec | None) -> None:
        if points.ndim != 2 or points.shape[1] != len(self.spatial_shape):
            points.fail(f"a row of {len(self.spatial_shape)} coordinates for each point")
        if batch is not None:
            batch.expect_shape(points.shape[:1], f"(one batch item for each of {points.label})")
        raise ShapeUnknown

    def run(self, points: Tensor, batch: Tensor | None) -> tuple[Tensor, ...]:
        # Rounded as the points are, so that a point that was given as the origin is inside.
        shape, (size, origin) = self.spatial_shape, points.new_tensor(self._frame)
        end = points.new_tensor(self._frame[1] + self._frame[0] * shape)
        inside = ((points >= origin) & (points < end)).all(1)
        # Rounding can carry a point just below the end into the cell after the last.
        cells = ((points - origin) / size).floor().double()
        cells = cells.minimum(cells.new_tensor(shape) - 1)
        if not self.drop_outside and not inside.all():
            row = first_row(~inside)
            self.refuse(
                "points",
                f"holds {_point(points[row])} in row {row}, but expected a point from "
                f"{_point(origin)} to under {_point(end)}. "
                "drop_outside=True leaves out the others.",
            )
        if batch is None:
            batch = torch.zeros_like(inside, dtype=torch.int64)
        self.check_indices("batch", batch, most_items(shape))
        kept = inside.nonzero()[:, 0]
        keys = keys_of([batch[kept].long(), *cells[kept].long().unbind(1)], shape)
        keys, site = keys.unique(return_inverse=True)
        order, splits = grouped(site, len(keys))
        site_of_point = torch.full_like(inside, -1, dtype=torch.int32).index_put_(
            (kept,), site.int()
        )
        return coords_of(keys, shape), kept[order].int(), splits, site_of_point


@register("features site_of_point:int -> Y")
class Devoxelize(SiteOperator):
    """For each point the row of `features` that it lies in, or zeros if it has -1."""

    def infer(self, features: Spec, site_of_point: Spec) -> Spec:
        if features.ndim != 2:
            features.fail("a row of channels for each site")
        return features.like([expect_vector(site_of_point), features.shape[1]])

    def run(self, features: Tensor, site_of_point: Tensor) -> Tensor:
        self.check_indices("site_of_point", site_of_point, len(features), lowest=-1)
        # Unlike indexing, its gradient adds up a site's points in one order on every device.
        return F.embedding(site_of_point + 1, F.pad(features, (0, 0, 1, 0)))


@register("coords:int* -> united rows*")
class UniteSites(SiteOperator, ConstantOperator):
    """The sorted sites that any input lists, and for each input their rows in it, or -1."""

    spatial_shape: tuple[int, ...]

    def setup(self) -> None:
        super().setup()
        self.check_grid("spatial_shape")

    def infer(self, *lists: Spec) -> None:
        for coords in lists:
            self.expect_coords(coords, len(self.spatial_shape))
        raise ShapeUnknown

    def run(self, *lists: Tensor) -> list[Tensor]:
        shape, keys = self.spatial_shape, []
        for coords in lists:
            self.checked_sites("coords", coords, shape, most_items(shape))
            keys.append(keys_of(coords.long().unbind(1), shape))
        united, places = torch.cat(keys).unique(return_inverse=True)
        rows = [
            torch.full_like(united, -1).index_put_(
                (own,), torch.arange(len(own), device=own.device)
            )
            for own in places.split([len(each) for each in keys])
        ]
        return [coords_of(united, shape), *(each.int() for each in rows)]


def _point(values: Tensor) -> str:
    digits = 15 if values.dtype == torch.float64 else 7
    return f"({', '.join(f'{value:.{digits}g}' for value in values.tolist())})"


class _DenseSites(SiteOperator, ImageOperator):
    fixed_slots: ClassVar[tuple[str, ...]] = ("dense", "like")

    spatial_shape: tuple[int, ...]

    def setup(self) -> None:
        super().setup()
        self.check_grid("spatial_shape")

    def expect_grid(self, dense: Spec) -> tuple[int, int]:
        """Returns the numbers of batch items and of channels."""
        self.expect_images(dense, len(self.spatial_shape))
        items, channels, _ = self.split_shape(dense.shape)
        dense.expect_shape(
            self.join_shape(items, channels, self.spatial_shape), f"in order {self.order}"
        )
        return items, channels

    def cells(self, dense: Tensor) -> Tensor:
        """A view with the channels last."""
        return self.channels_first(dense).movedim(1, -1)


@register("dense -> coords")
class OccupiedSites(_DenseSites, ConstantOperator):
    """The sorted cells in which any channel is not 0."""

    def infer(self, dense: Spec) -> None:
        self.expect_grid(dense)
        raise ShapeUnknown

    def run(self, dense: Tensor) -> Tensor:
        return (self.cells(dense) != 0).any(-1).nonzero().int().contiguous()


@register("dense coords:int -> features")
class GatherSites(_DenseSites):
    """The channels of a dense grid at each of `coords`."""

    def infer(self, dense: Spec, coords: Spec) -> Spec:
        self.expect_coords(coords, len(self.spatial_shape))
        return dense.like([coords.shape[0], self.expect_grid(dense)[1]])

    def run(self, dense: Tensor, coords: Tensor) -> Tensor:
        self.checked_sites("coords", coords, self.spatial_shape, len(dense))
        return self.cells(dense)[coords.long().unbind(1)]

    def gradient(self, backward: Backward) -> None:
        dense, coords = backward.inputs
        inputs = [backward.output_grad(), coords, dense]
        backward.emit_with_arguments("ScatterSites", inputs, [backward.input_grad()])


@register("features coords:int like:shape? -> dense")
class ScatterSites(_DenseSites):
    """A dense grid with the features at `coords`, and 0 elsewhere.

    It has as many batch items as `like`, or else `batch_size`, or else as `coords` reaches.
    """

    batch_size: int | None = None

    def setup(self) -> None:
        super().setup()
        self.check_argument("batch_size", (self.batch_size or 0) >= 0, "0 or more")

    def infer(self, features: Spec, coords: Spec, like: Spec | None) -> Spec:
        self.expect_coords(coords, len(self.spatial_shape))
        self.expect_features(features, coords)
        items = self.batch_size if like is None else self.expect_grid(like)[0]
        if items is None:
            raise ShapeUnknown
        return features.like(self.join_shape(items, features.shape[1], self.spatial_shape))

    def run(self, features: Tensor, coords: Tensor, like: Tensor | None) -> Tensor:
        shape, items = self.spatial_shape, self.batch_size if like is None else len(like)
        self.checked_sites("coords", coords, shape, most_items(shape) if items is None else items)
        if items is None:
            items = int(coords[:, 0].max()) + 1 if len(coords) else 0
        cells = features.new_zeros(Spec((items, *shape, features.shape[1])).within_limit().shape)
        cells[coords.long().unbind(1)] = features
        return self.in_order(cells.movedim(-1, 1))

    def gradient(self, backward: Backward) -> None:
        inputs = [backward.output_grad(), backward.inputs[1]]
        backward.emit(
            "GatherSites",
            inputs,
            [backward.input_grad()],
            spatial_shape=self.spatial_shape,
            order=self.order,
        )
