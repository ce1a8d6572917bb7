"""The neighbour list that sparse convolution and pooling read, and its checks."""

from typing import NamedTuple

import torch
from torch import Tensor

from brew.ops.sites import LARGEST, SiteOperator, first_row
from brew.ops.spec import Spec, widened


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


def grouped(rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The order that sorts things into their rows, of which there are `count`, and the splits."""
    ascending, order = rows.sort(stable=True)
    return order, torch.searchsorted(ascending, torch.arange(count + 1, device=rows.device))


class ListOperator(SiteOperator):
    """Base of the operators that read a neighbour list."""

    def computed(self, tensor: Tensor, like: Tensor) -> Tensor:
        """In the type that kernels read `like` in: numba has no half types."""
        dtype = widened(like.dtype) if like.is_cpu else like.dtype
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
                f"the rows to end at {links}, the length of {self.label('neighbors_index')}.",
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
            "neighbors_index", index, splits, inputs, f"rows of {self.label('features')}"
        )
        return index.int().contiguous(), splits
