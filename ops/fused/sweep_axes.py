"""Changing a sweep's axes: joining neighbours, and taking a reduction in two stages."""

from collections.abc import Sequence

from brew.ops.base.layout import strides_of
from brew.ops.fused.sweeps import Access, Buffer, Sweep


def dense(shape: Sequence[int]) -> Access:
    buffer = Buffer(tuple(shape), strides_of(shape))
    return Access(buffer, tuple(s * (n > 1) for s, n in zip(buffer.strides, shape, strict=True)))


def partial_sums(sweep: Sweep, sizes: Sequence[int]) -> Sweep:
    """The sweep that finishes a reduction, from partial results of this shape."""
    count = len(sweep.stores)
    return sweep._replace(
        sizes=tuple(sizes),
        steps=tuple(("load", at) for at in range(count)),
        numbers=[],
        loads=[dense(sizes) for _ in range(count)],
        stores=tuple((at, kind) for at, (_, kind) in enumerate(sweep.stores)),
    )


def joins(sweep: Sweep, axis: int) -> bool:
    """Whether an axis and the next can be one."""
    return sweep.reduced[axis] == sweep.reduced[axis + 1] and all(
        strides[axis] == strides[axis + 1] * sweep.sizes[axis + 1]
        for _, strides in (*sweep.loads, *sweep.targets)
    )


def merged(sweep: Sweep) -> Sweep:
    """With as few axes as can be, but at least one."""

    def with_axes(axes: Sequence[int | None], sizes: Sequence[int]) -> Sweep:
        def picked(accesses: list[Access]) -> list[Access]:
            return [
                Access(b, tuple(0 if at is None else s[at] for at in axes)) for b, s in accesses
            ]

        reduced = tuple(at is not None and sweep.reduced[at] for at in axes)
        loads, targets = picked(sweep.loads), picked(sweep.targets)
        return sweep._replace(sizes=tuple(sizes), reduced=reduced, loads=loads, targets=targets)

    axes = [axis for axis, size in enumerate(sweep.sizes) if size > 1]
    if not axes:
        return with_axes([None], [1])
    sweep, axes, sizes = with_axes(axes, [sweep.sizes[axis] for axis in axes]), [], [1]
    for axis, size in enumerate(sweep.sizes):
        sizes[-1] *= size
        if axis + 1 == len(sweep.sizes) or not joins(sweep, axis):
            axes.append(axis)
            sizes.append(1)
    return with_axes(axes, sizes[:-1])
