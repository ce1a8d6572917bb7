"""Cutting a result into ranges that about equally many links add to."""

import numpy as np

from brew.ops.cpu.sparse.threads import even_cuts, share_count
from brew.proto.tensors import Array

_SAMPLES = 1024


def cuts_by_row(splits: Array) -> list[int]:
    """Ranges of a list's rows. They cost nothing extra, so each thread gets a few."""
    rows, links = len(splits) - 1, int(splits[-1])
    shares = share_count(links)
    inner = even_cuts(links, 4 * shares if shares > 1 else 1)[1:-1]
    return [0, *np.searchsorted(splits, inner).tolist(), rows]


def cuts_by_value(values: Array, count: int, parts: int = 1) -> list[int]:
    """Ranges of the `count` values that links may hold, each value split into `parts`.

    Whoever takes a range must look through the whole list, so there is one for each thread.
    """
    shares = share_count(len(values))
    if shares == 1:
        return [0, count * parts]
    # Steps of the golden ratio, which no regular pattern in the list falls in with.
    places = np.arange(_SAMPLES) * 0.6180339887 % 1 * len(values)
    sample = np.sort(values[places.astype(np.int64)]).astype(np.int64)
    ranks = np.array(even_cuts(_SAMPLES, shares)[1:-1])
    low, high = (np.searchsorted(sample, sample[ranks], side) for side in ("left", "right"))
    within = parts * (ranks - low) // (high - low) // 8 * 8
    return [0, *(sample[ranks] * parts + within).tolist(), count * parts]
