"""`blob[...]` with numbers, slices, None and an ellipsis, by numpy's rules."""

import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from brew.errors import BlobError, did_you_mean
from brew.ops.standard.checks import declared_inputs

if TYPE_CHECKING:
    from brew.graph.net import Net

_END = 2**62


def sliced(net: "Net", x: Any, parts: Sequence[Any], shape: Sequence[Any] | None) -> Any:
    for part in parts:
        is_index = isinstance(part, int | np.integer) and not isinstance(part, bool)
        if not (is_index or isinstance(part, slice) or part is None or part is ...):
            raise TypeError(
                f"A blob's index is made of numbers, slices, None and ..., not {part!r}. "
                "A blob, a list or an array of indices must be the whole index: for another "
                "axis, use Gather with axis=."
            )
    read = [part for part in parts if part is not None]
    if read.count(...) > 1 or (shape is not None and len(read) - read.count(...) > len(shape)):
        raise IndexError(f"There are too many indices for {str(x)!r}.")
    y = x
    for axis, part in _with_axes(read):
        if not isinstance(part, slice):
            if shape and isinstance(size := shape[axis], int) and not -size <= part < size:
                raise IndexError(f"Index {part} is out of range for axis {axis} of {shape}.")
            y = _along(net, y, axis, slice(part, part + 1 or None))
        elif part != slice(None):
            y = _along(net, y, axis, part)
    if dropped := [axis for axis, part in _with_axes(read) if not isinstance(part, slice)]:
        y = net.ONNXSqueeze([y, _integers(net, *dropped)])
    left = [part for part in parts if not isinstance(part, int | np.integer)]
    if added := [axis for axis, part in _with_axes(left) if part is None]:
        y = net.ONNXUnsqueeze([y, _integers(net, *added)])
    return net.Copy(x) if y is x else y


def _with_axes(parts: list[Any]) -> list[tuple[int, Any]]:
    """Those after an ellipsis count from the end, so the number of axes need not be known."""
    gap = parts.index(...) if ... in parts else len(parts)
    return [(at - len(parts) * (at > gap), part) for at, part in enumerate(parts) if at != gap]


def _along(net: "Net", x: Any, axis: int, part: slice) -> Any:
    step = 1 if part.step is None else operator.index(part.step)
    ends = (0, _END) if step > 0 else (-1, -_END)
    bounds = [
        _bound(net, default if given is None else given)
        for given, default in zip((part.start, part.stop), ends, strict=True)
    ]
    return net.ONNXSlice([x, *bounds, _integers(net, axis), _integers(net, step)])


def _bound(net: "Net", bound: Any) -> Any:
    return (
        named_size(net, bound) if isinstance(bound, str) else _integers(net, operator.index(bound))
    )


def named_size(net: "Net", size: str) -> Any:
    """As a vector of one integer."""
    axes = {
        name: (blob, axis)
        for blob, check in declared_inputs(net._ledger.proto).items()
        for axis, name in check.varying_axes().items()
    }
    if size not in axes:
        raise BlobError(f"No input has a size called {size!r}.{did_you_mean(size, axes)}")
    return net.Shape(net.GetBlobRef(axes[size][0]), axes=[axes[size][1]])


def _integers(net: "Net", *values: int) -> Any:
    return net.Const(np.array(values, np.int64))
