"""Segments: runs of consecutive rows, given by their lengths or by each row's segment id."""

from typing import NoReturn

import torch
from torch import Tensor

from brew.errors import OperatorError
from brew.ops.base.operator import Operator


class Segmented(Operator):
    """Base of operators with an input `lengths` or `segment_ids`.

    Those change with every batch, so a shape rule raises `ShapeUnknown` and does not read them:
    reading would tie the plan to one batch.
    """

    def _complaint(self, slot: str, problem: str) -> OperatorError:
        at = next(at for each, at in self.input_slots if each.name == slot and at is not None)
        return OperatorError(f"input {slot} {self.definition.input[at]!r} {problem}.")

    def refuse(self, slot: str, problem: str) -> NoReturn:
        raise self._complaint(slot, problem)

    def too_short(self, length: int, least: int = 0) -> OperatorError:
        problem = f"holds {length}, but expected lengths of {least} or more"
        return self._complaint("lengths", problem)

    def wrong_total(self, total: int, rows: int) -> OperatorError:
        problem = f"adds up to {total}, but there are {rows} items to divide"
        return self._complaint("lengths", problem)

    def checked_lengths(
        self, lengths: Tensor, rows: int | None = None, *, least: int = 0, most: int | None = None
    ) -> Tensor:
        """`lengths` as an int64 vector, if they are within bounds and add up to `rows`."""
        lengths = lengths.flatten().long()
        if most is not None:
            self.check_indices("lengths", lengths, most + 1, least)
        elif len(lengths) and (shortest := int(lengths.min())) < least:
            raise self.too_short(shortest, least)
        if rows is not None and (total := int(lengths.sum())) != rows:
            raise self.wrong_total(total, rows)
        return lengths

    def row_segments(self, lengths: Tensor, rows: int | None = None) -> Tensor:
        """Each row's segment id."""
        return torch.repeat_interleave(self.checked_lengths(lengths, rows), output_size=rows)

    def segment_count(self, segment_ids: Tensor, given: int | None = None) -> int:
        """`given`, or else just enough for the ids."""
        if given is None:
            given = max(int(segment_ids.max()), 0) + 1 if segment_ids.numel() else 0
        self.check_indices("segment_ids", segment_ids, given)
        return given


def starts_of(lengths: Tensor) -> Tensor:
    return lengths.cumsum(0) - lengths


def places(lengths: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's segment, and its position within that."""
    ids = torch.repeat_interleave(lengths)
    return ids, torch.arange(len(ids), device=ids.device) - starts_of(lengths)[ids]


def ranges(starts: Tensor, lengths: Tensor) -> Tensor:
    """The numbers in each range, one range after another."""
    ids, positions = places(lengths)
    return starts[ids] + positions


def longest(lengths: Tensor) -> int:
    return int(lengths.max()) if len(lengths) else 0


def segment_sums(rows: Tensor, ids: Tensor, count: int) -> Tensor:
    return rows.new_zeros(count, *rows.shape[1:]).index_add_(0, ids, rows)
