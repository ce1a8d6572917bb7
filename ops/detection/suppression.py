"""Non-maximum suppression: taking the best boxes in turn, at the cost of those they overlap."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from brew.errors import OperatorError
from brew.ops.detection.boxes import BoxOperator, Numbers

# Candidates are held against each other this many at a time, so that few need ever be looked at.
_BLOCK = 256


def best_first(scores: Tensor, most: int = 0) -> Tensor:
    """The positions of the `most` best scores, or of all. Of equal ones the first is better."""
    if not 0 < most < len(scores):
        return scores.argsort(descending=True, stable=True)
    good = (scores >= scores.topk(most, sorted=False).values.min()).nonzero().flatten()
    return good[best_first(scores[good])[:most]]


def expect_numbers(op: BoxOperator, slot: str, values: Tensor) -> None:
    """A NaN loses every comparison, so a net that has diverged would seem to find nothing."""
    if values.isnan().any():
        raise OperatorError(f"{op.label_of(slot)} holds NaN, so its boxes cannot be compared.")


def survivors(
    op: BoxOperator, boxes: Tensor, threshold: float, most: int, classes: Tensor | None = None
) -> Tensor:
    """Of boxes listed best first, the first `most` that overlap no survivor of their class."""
    most = most if most > 0 else len(boxes)
    columns, kept = boxes.T.contiguous(), torch.zeros(0, dtype=torch.int64)

    def apart(better: Tensor, worse: Tensor) -> Tensor:
        clear = op.overlap(columns[:, better, None].unbind(), columns[:, worse].unbind())
        clear = clear <= threshold
        return clear if classes is None else clear | (classes[better, None] != classes[worse])

    for start in range(0, len(boxes), _BLOCK):
        block = torch.arange(start, min(start + _BLOCK, len(boxes)))
        for earlier in kept.split(_BLOCK) if start else ():
            block = block[apart(earlier, block).all(0)]
        clear, alive = apart(block, block).numpy(), np.ones(len(block), bool)
        for at in range(len(block)):
            if alive[at]:
                alive[at + 1 :] &= clear[at, at + 1 :]
        kept = torch.cat([kept, block[torch.from_numpy(alive)]])
        if len(kept) >= most:
            break
    return kept[:most]


def soft_survivors(
    op: BoxOperator,
    boxes: Tensor,
    scores: Tensor,
    classes: Tensor,
    most: int,
    lowered: Callable[[Numbers, Numbers], tuple[Numbers, Numbers]],
) -> tuple[Tensor, Tensor]:
    """The first `most` boxes to be the best that is left, and their scores by then.

    `lowered(scores, overlaps)` gives the new scores of a box's class, and which of them stay.
    """
    scores, columns = scores.clone(), boxes.T.contiguous()
    waiting, kept = torch.ones(len(scores), dtype=torch.bool), list[int]()
    while len(kept) < (most if most > 0 else len(scores)) and waiting.any():
        kept.append(best := int(scores.where(waiting, -torch.inf).argmax()))
        waiting[best] = False
        rivals = (waiting & (classes == classes[best])).nonzero().flatten()
        if len(rivals):
            overlaps = op.overlap(columns[:, best].unbind(), columns[:, rivals].unbind())
            scores[rivals], waiting[rivals] = lowered(scores[rivals], overlaps)
    return torch.tensor(kept, dtype=torch.int64), scores[kept]
