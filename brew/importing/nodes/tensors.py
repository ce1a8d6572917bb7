"""Making tensors, and moving their elements."""

from typing import Any

import torch
from torch import Tensor

from brew.importing.assembly import DATA_TYPES, END, Ref, Size, Unsupported
from brew.importing.nodes.table import Site, element_type, translates


@translates("Identity")
def _identity(x: Ref) -> Ref:
    # torch's exporter stores parameters that happen to be equal once, and names the others so.
    return x if x.held is None else x.assembly.stored(f"{x.assembly.scope}/copy", x.held, x.role)


@translates("Size")
def _size(x: Ref) -> Ref:
    return x.op("Size")


@translates("Shape")
def _shape(x: Ref, *, start: int = 0, end: int = END) -> Ref:
    if (start, end) == (0, END):
        return x.op("Shape")
    axes = list(range(x.rank or 0))[start:end]
    return x.op("Shape", axes=axes) if axes else x.op("Shape").cut(0, start, end)


@translates("Reshape")
def _reshape(x: Ref, shape: Ref, *, allowzero: int | None = None) -> Ref:
    sizes = shape.numbers
    x.assembly.fixes_batch |= bool(sizes and sizes[0] > 0 and x.held is None)
    if sizes and 0 not in sizes:
        return x.op("Reshape", shape=sizes)
    return x.op("ONNXReshape", shape, allowzero=allowzero or None)


@translates("Squeeze", "Unsqueeze")
def _with_other_rank(x: Ref, axes: Ref | None = None, *, site: Site) -> Any:
    if axes and axes.numbers:
        return x.op("Squeeze" if site.op_type == "Squeeze" else "ExpandDims", dims=axes.numbers)
    return site.as_it_is(x, axes)


@translates("Flatten")
def _flatten(x: Ref, *, axis: int = 1) -> Ref:
    return x.op("Flatten", axis=axis)


@translates("Transpose")
def _transpose(x: Ref, *, perm: list[int] | None = None) -> Ref:
    return x.op("Transpose", axes=perm)


@translates("Concat")
def _concat(*parts: Ref, axis: int) -> Ref:
    return parts[0].assembly.concat(parts, axis)


def split_evenly(x: Ref, axis: int, count: int, size: Size) -> list[Ref]:
    """Into pieces of `size`, and what is left."""
    return x.ops(
        "Split", count, [*[size] * (count - 1), x.size(axis) - size * (count - 1)], axis=axis
    )


@translates("Split")
def _split(
    x: Ref, sizes: Ref | None = None, *, axis: int = 0, num_outputs: int | None = None, site: Site
) -> list[Ref]:
    if sizes and sizes.numbers:
        return x.ops("Split", len(sizes.numbers), split=sizes.numbers, axis=axis)
    if num_outputs:
        return split_evenly(x, axis, num_outputs, (x.size(axis) + (num_outputs - 1)) / num_outputs)
    return x.ops("Split", site.outputs, sizes, axis=axis)


@translates("Gather")
def _gather(x: Ref, indices: Ref, *, axis: int = 0) -> Ref:
    if not x.dtype.is_floating_point:
        return x.op("Gather", indices, axis=axis)
    if indices.numbers and indices.rank == 0:
        return x.pick(axis, *indices.numbers)
    # With a sparse gradient, momentum and weight decay would pass over the rows that are not used.
    return x.op("Gather", indices, axis=axis, dense_gradient=1)


@translates("Scatter")
def _scatter(x: Ref, indices: Ref, updates: Ref, *, axis: int = 0) -> Ref:
    return x.op("ONNXScatterElements", indices, updates, axis=axis)


@translates("Expand")
def _expand(x: Ref, shape: Ref) -> Ref:
    return x.op("Expand", shape)


@translates("Tile")
def _tile(x: Ref, repeats: Ref) -> Ref:
    return x.op("NumpyTile", repeats)


@translates("Range")
def _range(start: Ref, limit: Ref, delta: Ref, *, stash_type: int = 1) -> Ref:
    return start.op("Range", limit, delta)


@translates("Pad")
def _pad(
    x: Ref, pads: Ref, value: Ref | None = None, axes: Ref | None = None, *, mode: str = "constant"
) -> Ref:
    amounts, fill = pads.numbers or [], value.numbers if value else [0]
    before, after = amounts[: len(amounts) // 2], amounts[len(amounts) // 2 :]
    if amounts and not any(amounts):
        return x
    on_images = len(before) > 2 and not any(before[:2] + after[:2]) and min(amounts) >= 0
    if (
        on_images
        and fill
        and x.dtype == torch.float32
        and not axes
        and mode in ("constant", "edge")
    ):
        return x.op("PadImage", pads=before[2:] + after[2:], mode=mode, value=float(fill[0]))
    if on_images and x.dtype == torch.float32 and not axes and mode == "reflect":
        return x.op("PadImage", pads=before[2:] + after[2:], mode=mode)
    return x.op("ONNXPad", pads, value and value.to(x.dtype), axes, mode=mode)


def filled(shape: Ref, value: Ref) -> Ref:
    sizes, numbers = shape.numbers, value.numbers
    if sizes is not None and numbers and value.dtype != torch.float64:
        dtype = DATA_TYPES[value.dtype]
        (y,) = shape.assembly.ops("ConstantFill", 1, shape=sizes, value=numbers[0], dtype=dtype)
    else:
        y = shape.op("ConstantFill", value, input_as_shape=1)
    y.dtype = value.dtype
    return y


@translates("ConstantOfShape")
def _constant_of_shape(shape: Ref, *, value: Tensor | None = None) -> Ref:
    fill = shape.assembly.constant(0.0 if value is None else value)
    # A short one is often a part of some shape.
    sizes = shape.numbers
    return (
        fill.op("Expand", shape)
        if sizes and len(sizes) == 1 and sizes[0] < 64
        else filled(shape, fill)
    )


@translates("EyeLike")
def _eye(x: Ref, *, k: int = 0, dtype: int | None = None) -> Ref:
    return x.op("ONNXEyeLike", k=k).to(element_type(dtype) if dtype else x.dtype)


@translates("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")
def _random(
    like: Ref | None = None,
    *,
    shape: list[int] | None = None,
    dtype: int | None = None,
    seed: float | None = None,
    mean: float = 0.0,
    scale: float = 1.0,
    low: float = 0.0,
    high: float = 1.0,
    site: Site,
) -> Ref:
    normal = "Normal" in site.op_type
    (y,) = site.assembly.ops(
        "GaussianFill" if normal else "UniformFill",
        1,
        like,
        shape=shape,
        random_seed=None if seed is None else hash(seed) % 2**32,
        **({"mean": mean, "std": scale} if normal else {"min": low, "max": high}),
    )
    y.dtype = torch.float32
    return y.to(element_type(dtype) if dtype else like.dtype if like else y.dtype)


@translates("DFT")
def _fourier(
    x: Ref, length: Ref | None = None, along: Ref | None = None, *, site: Site, **attributes: Any
) -> list[Ref]:
    if site.opset >= 20 and (numbers := along.numbers if along else [-2]):
        along, attributes["axis"] = None, numbers[0]
    return site.as_it_is(x, length, along, **attributes)


@translates("ATen")
def _torch_function(*inputs: Ref, site: Site, **attributes: Any) -> list[Ref]:
    if "operator" not in attributes:
        raise Unsupported("without the attribute operator")
    given = (x if x.dtype.is_floating_point else x.detached() for x in inputs if x)
    return site.assembly.ops("ATen", site.outputs, *given, **attributes)
