"""The sizes that a helper is not given, from the shape of its input."""

import math
from collections.abc import Sequence
from typing import Any

from brew.errors import BrewError
from brew.graph.blob import Blob, ScopedBlobReference
from brew.graph.net import ledger_of
from brew.graph.shaped.arithmetic import UnknownShape
from brew.graph.shaped.shapes import UNNAMED, Size
from brew.helpers.common import size
from brew.model.helper import ModelHelper


def shape_of(model: ModelHelper, blob: Blob, remedy: str = "") -> tuple[Size, ...]:
    name = str(ScopedBlobReference(blob))
    if (shaped := ledger_of(model.net).shaped(name)) is None:
        raise UnknownShape.of(name, remedy)
    return shaped.shape


def sizes_from(model: ModelHelper, blob: Blob, axis: int, count: int | None = None) -> list[int]:
    """Those of `count` axes from `axis` on, or of all the rest."""
    shape = shape_of(model, blob, " Declare it, or give this layer its dim_in.")
    if not -len(shape) <= axis < len(shape):
        raise BrewError(f"{str(blob)!r} has the shape {shape}, and so no axis {axis}.")
    sizes = shape[axis:][:count]
    if len(fixed := [each for each in sizes if isinstance(each, int)]) < len(sizes):
        remedy = " For the last axis alone, pass axis=-1." * (len(sizes) > 1)
        raise BrewError(
            f"{str(blob)!r} has the shape {shape}, and a layer's parameters cannot follow the "
            f"sizes {sizes}, which vary.{remedy}"
        )
    return fixed


def declared_shape(model: ModelHelper, blob: Blob) -> tuple[Size, ...]:
    """Empty if it is not known, or if the model is built in Caffe2's way, with no `input`."""
    ledger = ledger_of(model.net)
    shaped = ledger.checks_shapes and ledger.shaped(str(ScopedBlobReference(blob)))
    return shaped.shape if shaped else ()


def features(model: ModelHelper, blob: Blob, dim_in: Any, axis: int) -> int:
    """Of a layer that flattens from `axis` on."""
    given = None if dim_in is None else [dim_in]
    return math.prod(normalised_shape(model, blob, given, axis))


def normalised_shape(model: ModelHelper, blob: Blob, dim_in: Any, axis: int) -> list[int]:
    # No `dim_in` suits a size that has a name, and `sizes_from` says so best.
    if dim_in is None or any(isinstance(each, str) for each in declared_shape(model, blob)[axis:]):
        return sizes_from(model, blob, axis)
    return [size("dim_in", n) for n in (dim_in if isinstance(dim_in, Sequence) else [dim_in])]


def channels_of(model: ModelHelper, blob: Blob, dim_in: Any, order: str) -> int:
    if dim_in is None:
        return sizes_from(model, blob, 1 if order == "NCHW" else -1, 1)[0]
    return size("dim_in", dim_in)


def assume_rows(
    model: ModelHelper, blob: Blob, rows: Blob, channels: int | Blob, axis: int = -1
) -> Any:
    """Say that `blob` has as many rows as `rows`, a number that depends on the data.

    `channels` is their length, or a blob that has it along `axis`. Returns `blob`.
    """
    ledger = ledger_of(model.net)
    if not isinstance(channels, int):
        source = ledger.shaped(str(ScopedBlobReference(channels)))
        if (
            source is None
            or len(source.shape) < 2
            or not isinstance(length := source.shape[axis], int)
        ):
            return blob
        channels = length
    ledger.shapes().assume(str(blob), [f"{UNNAMED}{rows}", channels])
    return blob
