"""Sites of a voxel grid as sorted keys, and the cells that a window reaches from them."""

import math
from collections.abc import Sequence
from typing import NamedTuple, NoReturn

import torch
from torch import Tensor

from brew.errors import OperatorError
from brew.ops.base.operator import Operator
from brew.ops.base.spec import Shape, Spec
from brew.ops.base.unplanned import kernel_module

LARGEST = 2**31 - 1
# A key numbers a cell through all batch items, and must leave room in an int64 for sums.
MOST_CELLS = 2**62


class Sites(NamedTuple):
    # Ascending. A key is a site's position in the dense batch, were it flattened.
    keys: Tensor
    # The row that each key came from, or None if the rows were in order.
    order: Tensor | None


class Reach(NamedTuple):
    """Per axis, cell `a` reaches `b` when `a * step + shift + k * dilation == b * to_step`."""

    size: Shape
    to_size: Shape
    kernel: Shape
    dilation: Shape
    step: Shape
    to_step: Shape
    shift: Shape
    # `k` counts the filter's taps from the last.
    mirrored: bool

    @property
    def taps(self) -> int:
        return math.prod(self.kernel)

    @property
    def tap_type(self) -> torch.dtype:
        return torch.uint8 if self.taps <= 256 else torch.int32

    def reversed(self) -> "Reach":
        """The same links, seen from their other end."""
        axes = zip(self.shift, self.kernel, self.dilation, strict=True)
        return self._replace(
            size=self.to_size,
            to_size=self.size,
            step=self.to_step,
            to_step=self.step,
            shift=tuple(-shift - (kernel - 1) * dilation for shift, kernel, dilation in axes),
            mirrored=not self.mirrored,
        )


def keys_of(columns: Sequence[Tensor], shape: Shape) -> Tensor:
    """From int64 batch items and a position per axis."""
    keys = columns[0]
    for column, size in zip(columns[1:], shape, strict=True):
        keys = torch.add(column, keys, alpha=size)
    return keys


def coords_of(keys: Tensor, shape: Shape) -> Tensor:
    coords = keys.new_empty((len(keys), len(shape) + 1), dtype=torch.int32)
    for axis in range(len(shape), 0, -1):
        rest = keys.div(shape[axis - 1], rounding_mode="trunc")
        coords[:, axis] = torch.sub(keys, rest, alpha=shape[axis - 1])
        keys = rest
    coords[:, 0] = keys
    return coords


def most_items(*shapes: Shape) -> int:
    """How many batch items the keys of these grids can number."""
    return min(LARGEST, *(MOST_CELLS // max(math.prod(shape), 1) for shape in shapes))


def first_row(flags: Tensor) -> int:
    return int(flags.nonzero()[0, 0])


class SiteOperator(Operator):
    """Base of the operators on lists of sites."""

    ragged = True
    # Indices are not arithmetic, and the CUDA kernels read half types as they are stored.
    keeps_storage = True

    def setup(self) -> None:
        self._pool = kernel_module("cpu.sparse.memory").shared_pool()

    def empty(self, shape: Shape, like: Tensor) -> Tensor:
        return self._pool.empty(shape, like.dtype) if like.is_cpu else like.new_empty(shape)

    def refuse(self, slot: str, problem: str) -> NoReturn:
        raise OperatorError(f"{self.label_of(slot)} {problem}")

    def refuse_item(self, slot: str, coords: Tensor, row: int, items: int) -> NoReturn:
        self.refuse(
            slot,
            f"holds {tuple(coords[row].tolist())} in row {row}, but expected it to start with a "
            f"batch item from 0 to {items - 1}.",
        )

    def check_grid(self, name: str) -> None:
        shape = getattr(self, name)
        fits = len(shape) in (2, 3) and all(1 <= size <= LARGEST for size in shape)
        self.check_argument(name, fits, "two or three sizes from 1 to 2**31 - 1")
        self.check_argument(name, math.prod(shape) <= MOST_CELLS, "at most 2**62 cells")

    def expect_coords(self, coords: Spec, axes: int) -> None:
        if coords.ndim != 2 or coords.shape[1] != axes + 1:
            coords.fail(f"a row of (batch item, {', '.join('zyx'[-axes:])}) for each site")

    def expect_features(self, features: Spec, sites: Spec | None = None) -> None:
        if features.ndim != 2:
            features.fail("a row of channels for each site")
        if sites is not None and features.shape[:1] != sites.shape[:1]:
            features.fail(f"{math.prod(sites.shape[:1])} rows, one for each site of {sites.label}")

    def checked_sites(self, slot: str, coords: Tensor, shape: Shape, items: int) -> Sites:
        """Refuse coordinates that repeat, or lie outside `items` grids of that shape."""
        columns = coords.t().to(torch.int64, memory_format=torch.contiguous_format)
        if coords.is_meta or not len(coords):
            return Sites(columns[0], None)
        limits = columns.new_tensor([items, *shape])
        if ((columns.amin(1) < 0) | (columns.amax(1) >= limits)).any():
            row = first_row(((columns.t() < 0) | (columns.t() >= limits)).any(1))
            if not 0 <= int(coords[row, 0]) < items:
                self.refuse_item(slot, coords, row, items)
            self.refuse(
                slot,
                f"holds {tuple(coords[row].tolist())} in row {row}, but expected a batch item and "
                f"then a cell of the grid {shape}, counted from 0.",
            )
        keys = keys_of(columns.unbind(), shape)
        if len(keys) == 1 or keys.diff().min() > 0:
            return Sites(keys, None)
        keys, order = keys.sort(stable=True)
        if keys.diff().min() == 0:
            at = first_row(keys.diff() == 0)
            row, again = order[at : at + 2].tolist()
            self.refuse(
                slot,
                f"holds {tuple(coords[row].tolist())} in row {row} and again in row {again}, but "
                "expected each site once. brew.voxelize merges the points that share a cell.",
            )
        return Sites(keys, order)
