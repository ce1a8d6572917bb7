"""The neighbour list that sparse convolution and pooling read, and its checks."""

import functools
from typing import Any, NamedTuple

import torch
from torch import Tensor

from brew.ops.base.operator import CPU
from brew.ops.base.spec import Spec, widened
from brew.ops.base.unplanned import kernel_module
from brew.ops.devices.toolchain import triton_obstacle
from brew.ops.points.voxel_keys import LARGEST, SiteOperator, first_row


class Links(NamedTuple):
    """Row `r` owns the links from `splits[r]` to `splits[r + 1]`, each with an input and a tap.

    A link's scale is the product of the three `..._scales`, over a divisor unless that is 0.
    An empty tensor is left out.
    """

    inputs: Tensor
    taps: Tensor
    splits: Tensor
    link_scales: Tensor
    row_scales: Tensor
    input_scales: Tensor
    # The divisor is the input's sum, or the length of its row in these splits,
    input_sums: Tensor
    input_splits: Tensor
    # or the sum of `link_scales` over the link's own row.
    divides_rows: bool

    @property
    def weighted(self) -> bool:
        return self.divides_rows or any(map(len, self[3:8]))

    def factors(self) -> tuple[Tensor, Tensor]:
        """All of a link's scale that depends on its row, and on its input. Either may be empty."""
        by_row = by_input = self.link_scales[:0]
        if self.divides_rows and len(self.link_scales):
            by_row = torch.segment_reduce(self.link_scales, "sum", offsets=self.splits, unsafe=True)
        elif self.divides_rows:
            by_row = self.splits.diff()
        if len(self.input_sums) or len(self.input_splits):
            by_input = self.input_sums if len(self.input_sums) else self.input_splits.diff()
        return _quotient(self.row_scales, by_row), _quotient(self.input_scales, by_input)


def _quotient(scales: Tensor, divisors: Tensor) -> Tensor:
    if not len(divisors):
        return scales
    return (scales if len(scales) else 1) / divisors.to(scales.dtype).where(divisors != 0, 1)


def rows_of(links: Tensor, splits: Tensor) -> Tensor:
    return torch.searchsorted(splits, links, right=True).sub_(1)


def grouped(rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The order that sorts things into their rows, of which there are `count`, and the splits."""
    ascending, order = rows.sort(stable=True)
    return order, torch.searchsorted(ascending, torch.arange(count + 1, device=rows.device))


@functools.cache
def _has_triton() -> bool:
    return triton_obstacle() is None


class ListOperator(SiteOperator):
    """Base of the operators that read a neighbour list."""

    def kernels(self, family: str) -> Any:
        """The module with this device's kernels for "conv" or "pool"."""
        if self.device == CPU:
            return kernel_module(f"cpu.sparse.{family}")
        return kernel_module(f"cuda.sparse_{family}" if _has_triton() else "points.plain_kernels")

    def computed(self, tensor: Tensor, like: Tensor) -> Tensor:
        """In the type that kernels read `like` in: numba has no half types."""
        dtype = widened(like.dtype) if self.device == CPU else like.dtype
        return tensor.detach().to(dtype).contiguous()

    def expect_list(self, index: Spec, splits: Spec) -> int:
        """Returns the number of rows."""
        if index.ndim != 1:
            index.fail("a vector, with an input row for each link")
        if splits.ndim != 1 or not 1 <= splits.size <= LARGEST:
            splits.fail("a vector of each row's first link, and then the number of links")
        return splits.size - 1

    def checked_splits(self, slot: str, splits: Tensor, links: int | None) -> Tensor:
        splits = splits.long().contiguous()
        if splits.is_meta:
            return splits
        falls = splits[1:] < splits[:-1]
        start, end, any_fall = torch.stack([splits[0], splits[-1], falls.any()]).tolist()
        if start != 0:
            self.refuse(slot, f"starts row 0 at {start}, but expected 0.")
        if any_fall:
            row = first_row(falls)
            first, last = splits[row : row + 2].tolist()
            self.refuse(
                slot, f"has row {row} run from {first} to {last}, but expected splits that ascend."
            )
        if links is not None and end != links:
            row = first_row(splits > links) - 1 if end > links else max(len(splits) - 2, 0)
            self.refuse(
                slot,
                f"ends row {row} at {int(splits[min(row + 1, len(splits) - 1)])}, but expected "
                f"the rows to end at {links}, the length of {self.label_of('neighbors_index')}.",
            )
        return splits

    def check_entries(self, slot: str, values: Tensor, splits: Tensor, limit: int, of: str) -> None:
        if values.is_meta or not len(values):
            return
        smallest, largest = torch.stack(values.aminmax()).tolist()
        if smallest < 0 or largest >= limit:
            link = first_row((values < 0) | (values.long() >= limit))
            self.refuse(
                slot,
                f"holds {int(values[link])} at position {link}, in row "
                f"{first_row(splits > link) - 1}, but expected one of the {limit} {of}.",
            )

    def checked_list(self, index: Tensor, splits: Tensor, inputs: int) -> tuple[Tensor, Tensor]:
        """The two as kernels take them, which is safe only after these checks."""
        splits = self.checked_splits("neighbors_row_splits", splits, len(index))
        self.check_entries(
            "neighbors_index", index, splits, inputs, f"rows of {self.label_of('features')}"
        )
        return index.int().contiguous(), splits
