"""Pooling over the rows of a neighbour list. Each thread owns a range of the result."""

import numpy as np
from torch import Tensor

from brew.ops.cpu.sparse.shares import cuts_by_row, cuts_by_value
from brew.ops.cpu.sparse.threads import in_shares, kernel
from brew.proto.tensors import Array


@kernel
def _maxima(first: int, last: int, inputs: Array, splits: Array, x: Array, y: Array) -> None:
    for row in range(first, last):
        best, start, stop = y[row], splits[row], splits[row + 1]
        if start == stop:
            for j in range(best.size):
                best[j] = 0
        for link in range(start, stop):
            values, opens = x[inputs[link]], link == start
            for j in range(best.size):
                value, old = values[j], best[j]
                best[j] = value if opens | (value > old) | (value != value) else old


@kernel
def _means(
    first: int, last: int, total: Array, inputs: Array, splits: Array, x: Array, y: Array
) -> None:
    for row in range(first, last):
        for link in range(splits[row], splits[row + 1]):
            values = x[inputs[link]]
            for j in range(total.size):
                total[j] += values[j]
        share, mean = 1 / max(splits[row + 1] - splits[row], 1), y[row]
        for j in range(total.size):
            mean[j], total[j] = total[j] * share, 0


@kernel
def _spread(
    first: int, last: int, inputs: Array, splits: Array, x: Array, y: Array, dy: Array, dx: Array
) -> None:
    """Give each row's gradient to its maxima, or in equal shares if `y` has no rows."""
    begun, row, columns = first, 0, dx.shape[1]
    for link in range(inputs.size):
        source = inputs[link]
        if source < first or source >= last:
            continue
        while splits[row + 1] <= link:
            row += 1
        if source >= begun:
            # Rows are cleared a few at a time, just before they are needed.
            needed = min(source + 32, last)
            for at in range(begun * columns, needed * columns):
                dx.flat[at] = 0
            begun = needed
        total, grads = dx[source], dy[row]
        if len(y):
            values, best = x[source], y[row]
            for j in range(columns):
                old = total[j]
                raised = old + grads[j]
                total[j] = raised if values[j] == best[j] else old
        else:
            share = 1 / (splits[row + 1] - splits[row])
            for j in range(columns):
                total[j] += grads[j] * share
    for at in range(begun * columns, last * columns):
        dx.flat[at] = 0


def pool(inputs: Tensor, splits: Tensor, x: Tensor, y: Tensor, maximum: bool) -> None:
    """Each row's maximum or mean."""
    job, cuts = [each.numpy() for each in (inputs, splits, x, y)], cuts_by_row(splits.numpy())
    if maximum:
        in_shares(lambda *rows: _maxima(*rows, *job), cuts)
    else:
        in_shares(lambda first, last: _means(first, last, np.zeros(x.shape[1]), *job), cuts)


def pool_gradient(
    inputs: Tensor, splits: Tensor, x: Tensor | None, y: Tensor | None, dy: Tensor, dx: Tensor
) -> None:
    """The gradient of the maxima `y` of `x`, or without those two that of the means."""
    job = [(dy[:0] if each is None else each).numpy() for each in (inputs, splits, x, y, dy, dx)]
    in_shares(lambda *rows: _spread(*rows, *job), cuts_by_value(job[0], len(dx)))
