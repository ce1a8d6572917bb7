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
    accesses = (*sweep.loads, *sweep.targets)
    # From the innermost out: each one's size, whether it is reduced, and every operand's stride.
    axes: list[tuple[int, bool, list[int]]] = []
    for axis in reversed(range(len(sweep.sizes))):
        size, reduced, steps = (
            sweep.sizes[axis],
            sweep.reduced[axis],
            [s[axis] for _, s in accesses],
        )
        if axes and axes[-1][1] == reduced and steps == [s * axes[-1][0] for s in axes[-1][2]]:
            axes[-1] = axes[-1][0] * size, reduced, axes[-1][2]
        elif size > 1:
            axes.append((size, reduced, steps))
    if len(axes) == len(sweep.sizes) > 0:
        return sweep
    sizes, reductions, columns = zip(*axes[::-1] or [(1, False, [0] * len(accesses))], strict=True)
    own = [Access(x.buffer, s) for x, s in zip(accesses, zip(*columns, strict=True), strict=True)]
    loads, targets = own[: len(sweep.loads)], own[len(sweep.loads) :]
    return sweep._replace(sizes=sizes, reduced=reductions, loads=loads, targets=targets)
