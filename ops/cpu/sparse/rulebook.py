"""Finding sites and their neighbours by walking sorted keys, which needs no grid and no hashing.

Kernels work in three dimensions. They fill a block and say where they stopped, since the number
of links is not known beforehand.
"""

import numpy as np
import torch
from torch import Tensor

from brew.ops.cpu.sparse.threads import even_cuts, in_shares, kernel, piece, share_count
from brew.ops.points.voxel_keys import Reach, Sites
from brew.proto.tensors import Array

_BLOCK = 1 << 17
# The longest step of a cursor. That many keys, larger than any other, follow the last.
_STRIDE = 64
_ENDS = np.full(_STRIDE + 1, np.iinfo(np.int64).max)
_SIZE, _TO_SIZE, _KERNEL, _DILATION, _STEP, _TO_STEP, _SHIFT = range(7)


def _table(reach: Reach) -> Array:
    """A row per field of `reach`, a column per axis. A missing axis has size 1 and no shift."""
    table = np.ones((7, 3), np.int64)
    table[_SHIFT] = 0
    table[:, -len(reach.kernel) :] = reach[:7]
    return table


@piece
def _reached(table: Array, axis: int, cell: int, tap: int) -> int:
    """The cell that a tap reaches on one axis, or -1."""
    place = cell * table[_STEP, axis] + table[_SHIFT, axis] + tap * table[_DILATION, axis]
    step = table[_TO_STEP, axis]
    # Division is slow, and most strides are 1 or 2.
    to = place >> (step - 1) if step <= 2 else place // step
    return to if (to * step == place) & (to >= 0) & (to < table[_TO_SIZE, axis]) else -1


@piece
def _reached_lines(table: Array, line: int, lines: Array) -> int:
    """List the lines of cells that a line reaches, by first key and number in the window."""
    plane, y = divmod(line, table[_SIZE, 1])
    item, z = divmod(plane, table[_SIZE, 0])
    count = 0
    for i in range(table[_KERNEL, 0]):
        to_z = _reached(table, 0, z, i)
        for j in range(table[_KERNEL, 1] if to_z >= 0 else 0):
            to_y = _reached(table, 1, y, j)
            to_line = (item * table[_TO_SIZE, 0] + to_z) * table[_TO_SIZE, 1] + to_y
            lines[count, 0], lines[count, 1] = (
                to_line * table[_TO_SIZE, 2],
                i * table[_KERNEL, 1] + j,
            )
            count += to_y >= 0
    return count


@kernel
def _reached_keys(
    site: int, last: int, keys: Array, table: Array, lines: Array, cells: Array, found: Array
) -> tuple[int, int]:
    """The keys of the cells that sites reach, with repeats. Returns the next site and a count."""
    width, taps, gapless = table[_SIZE, 2], table[_KERNEL, 2], table[_DILATION, 2] == 1
    count = 0
    while site < last and count + len(lines) * taps <= found.size:
        line = keys[site] // width
        live, start, reached, seen = _reached_lines(table, line, lines), line * width, 0, -1
        most = min(cells.size, (found.size - count) // max(live, 1)) - taps
        while site < last and keys[site] < start + width and reached <= most:
            for tap in range(taps):
                cells[np.uint64(reached)] = x = _reached(table, 2, keys[site] - start, tap)
                reached += x > seen
                # A window without gaps leaves nothing behind it for the next site to find.
                seen = max(seen, x) if gapless else -1
            site += 1
        for at in range(live):
            base = lines[at, 0]
            for each in range(reached):
                found[np.uint64(count + each)] = base + cells[each]
            count += reached
    return site, count


@piece
def _skip(keys: Array, cursor: int, key: int) -> int:
    """The first position from `cursor` on that holds `key` or more. It is mostly very near."""
    u = np.uint64
    while keys[u(cursor + 3)] < key:
        cursor += 4
    return (
        cursor + (keys[u(cursor)] < key) + (keys[u(cursor + 1)] < key) + (keys[u(cursor + 2)] < key)
    )


@kernel
def _link(
    site: int,
    last: int,
    keys: Array,
    others: Array,
    table: Array,
    mirrored: bool,
    cursors: Array,
    lines: Array,
    inputs: Array,
    taps: Array,
    lengths: Array,
) -> tuple[int, int]:
    """The positions in `others` that sites reach. Returns the next site and the links' count.

    Each line of the window has a cursor in `others`, which only moves on.
    """
    u = np.uint64
    width, to_width, line_taps = table[_SIZE, 2], table[_TO_SIZE, 2], table[_KERNEL, 2]
    step, to_step, shift, gap = (
        table[_STEP, 2],
        table[_TO_STEP, 2],
        table[_SHIFT, 2],
        table[_DILATION, 2],
    )
    all_taps, count, live, line_start = cursors.size * line_taps, 0, 0, -width
    while site < last and count + all_taps + 3 <= inputs.size:
        if keys[site] >= line_start + width:
            line = keys[site] // width
            line_start, live = line * width, 0
            for at in range(_reached_lines(table, line, lines)):
                base, which = lines[at, 0], lines[at, 1]
                cursor = cursors[which]
                while others[u(cursor + _STRIDE)] < base:
                    cursor += _STRIDE
                cursors[which] = cursor = _skip(others, cursor, base)
                lines[live, 0], lines[live, 1] = base, which
                live += others[u(cursor)] < base + to_width
        left, before = (keys[site] - line_start) * step + shift, count
        low, high = left, left + (line_taps - 1) * gap
        if to_step > 1:
            low, high = (low + to_step - 1) // to_step, high // to_step
        low, high = min(low, to_width), min(high, to_width - 1)
        for at in range(live):
            base, which = lines[at, 0], u(lines[at, 1])
            cursors[which] = cursor = _skip(others, cursors[which], base + low)
            first_tap, end = np.int64(which) * line_taps, base + high
            # Three at a time, hit or miss: a branch on each would be mispredicted.
            while gap == 1:
                for ahead in range(3):
                    key = others[u(cursor + ahead)]
                    inputs[u(count)] = cursor + ahead
                    taps[u(count)] = first_tap + (key - base) * to_step - left
                    count += key <= end
                cursor += 3
                if others[u(cursor)] > end:
                    break
            while others[u(cursor)] <= end:
                tap, rest = divmod((others[u(cursor)] - base) * to_step - left, gap)
                inputs[u(count)], taps[u(count)] = cursor, first_tap + tap
                count += rest == 0
                cursor += 1
        if mirrored:
            for at in range((count - before + 1) // 2):
                a, b = u(before + at), u(count - 1 - at)
                inputs[a], inputs[b] = inputs[b], inputs[a]
                taps[a], taps[b] = all_taps - 1 - taps[b], all_taps - 1 - taps[a]
        lengths[site] = count - before
        site += 1
    return site, count


@kernel
def _move_rows(order: Array, splits: Array, old: Array, new: Array) -> None:
    """Copy the rows that follow one another in `old` to their places `order` in `new`."""
    link = 0
    for row in order:
        for place in range(splits[row], splits[row + 1]):
            new[place] = old[link]
            link += 1


def _narrowed(keys: Array) -> Array:
    """32 bits sort twice as fast."""
    return keys.astype(np.int32) if keys.max(initial=0) < 1 << 31 else keys


def _distinct(keys: Array, stable: bool = False) -> Array:
    keys.sort(kind="stable" if stable else None)
    is_new = np.ones(len(keys), bool)
    np.not_equal(keys[1:], keys[:-1], out=is_new[1:])
    return keys.compress(is_new)


def reached_keys(sites: Sites, reach: Reach) -> Tensor:
    """The sorted keys of all cells that the sites reach."""
    keys, table = sites.keys.numpy(), _table(reach)

    def search(site: int, last: int) -> list[Array]:
        lines = np.empty((reach.taps // reach.kernel[-1], 2), np.int64)
        cells = np.empty(1024 + reach.kernel[-1], np.int64)
        found, parts = np.empty(_BLOCK + reach.taps, np.int64), []
        while site < last:
            site, count = _reached_keys(site, last, keys, table, lines, cells, found)
            parts.append(_distinct(_narrowed(found[:count])))
        return parts

    shares = in_shares(search, even_cuts(len(keys), share_count(len(keys))))
    reached = np.concatenate([keys[:0], *(part for parts in shares for part in parts)])
    # The parts are sorted and overlap little, which a stable sort makes use of.
    return torch.from_numpy(_distinct(reached, stable=True))


def link(sites: Sites, others: Sites, reach: Reach) -> tuple[Tensor, Tensor, Tensor]:
    """A row for each of `sites`, of the `others` that it reaches: inputs, taps and row splits."""
    keys, table = sites.keys.numpy(), _table(reach)
    job = keys, np.append(others.keys.numpy(), _ENDS), table, reach.mirrored
    lengths = np.empty(len(keys), np.int64)
    tap_type = np.uint8 if reach.tap_type == torch.uint8 else np.int32
    renumbered = None if others.order is None else others.order.int().numpy()

    def search(site: int, last: int) -> list[tuple[Array, Array]]:
        cursors = np.zeros(reach.taps // reach.kernel[-1], np.int64)
        lines = np.empty((len(cursors), 2), np.int64)
        inputs, taps = np.empty((2, _BLOCK + reach.taps), np.int32)
        parts = []
        while site < last:
            site, count = _link(site, last, *job, cursors, lines, inputs, taps, lengths)
            found = inputs[:count].copy() if renumbered is None else renumbered.take(inputs[:count])
            parts.append((found, taps[:count].astype(tap_type)))
        return parts

    shares = in_shares(search, even_cuts(len(keys), share_count(len(keys))))
    parts = [(np.empty(0, np.int32), np.empty(0, tap_type)), *(p for each in shares for p in each)]
    inputs, taps = (np.concatenate(each) for each in zip(*parts, strict=True))
    splits = np.zeros(len(keys) + 1, np.int64)
    if sites.order is None:
        np.cumsum(lengths, out=splits[1:])
    else:
        order = sites.order.numpy()
        splits[1:][order] = lengths
        np.cumsum(splits, out=splits)
        for column in (inputs, taps):
            _move_rows(order, splits, column.copy(), column)
    return torch.from_numpy(inputs), torch.from_numpy(taps), torch.from_numpy(splits)
