"""`SparseBlob`, and what lets a helper for dense rows take one."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, ParamSpec, Protocol, overload

import numpy as np

from brew.errors import BrewError
from brew.graph.blob import Blob, BlobReference, ScopedBlobReference
from brew.helpers.common import size
from brew.helpers.sizes import assume_rows
from brew.model.helper import ModelHelper

Parameters = ParamSpec("Parameters")


class SparseBlob(NamedTuple):
    """A batch of voxel grids, as a list of their occupied sites.

    Attributes:
        coords: A blob of distinct integer rows `(batch item, z, y, x)` or `(batch item, y, x)`,
            in any order.
        features: A blob with a row of channels for each of those.
        spatial_shape: The grid's size on each axis.
    """

    coords: Blob
    features: Blob
    spatial_shape: Sequence[int]


def resolved(x: Any, role: str = "input") -> SparseBlob:
    """With its blobs' names in the current scope, and its shape as a tuple of ints."""
    if not isinstance(x, SparseBlob):
        raise BrewError(
            f"The {role} is {x!r}, but expected a brew.SparseBlob(coords, features, spatial_shape)."
        )
    coords, features = map(ScopedBlobReference, x[:2])
    return SparseBlob(coords, features, grid_shape(x.spatial_shape))


def grid_shape(sizes: Any) -> tuple[int, ...]:
    if np.ndim(sizes) != 1 or len(sizes) not in (2, 3):
        raise BrewError(f"spatial_shape is {sizes!r}, but expected two or three sizes.")
    return tuple(size("a size in spatial_shape", each) for each in sizes)


def _on_the_same_sites(model: ModelHelper, inputs: list[SparseBlob]) -> list[SparseBlob]:
    """Those of any input, with zeros where an input has no site."""
    first, net = inputs[0], model.net
    for other in inputs:
        if other.spatial_shape != first.spatial_shape:
            raise BrewError(
                f"Sparse inputs must lie in one grid, but {str(first.features)!r} lies in one of "
                f"{first.spatial_shape}, and {str(other.features)!r} in one of "
                f"{other.spatial_shape}. A transposed layer's adj adds cells to its grid."
            )
    if all(each.coords == first.coords for each in inputs):
        return inputs
    lists = [each.coords for each in inputs]
    coords, *rows = net.UniteSites(lists, 1 + len(lists), spatial_shape=first.spatial_shape)
    return [
        SparseBlob(
            coords,
            assume_rows(model, net.Devoxelize([x.features, own]), coords, x.features),
            x.spatial_shape,
        )
        for x, own in zip(inputs, rows, strict=True)
    ]


class RowHelper(Protocol[Parameters]):
    """A helper that gives a `SparseBlob` when it is given one."""

    __name__: str

    @overload
    def __call__(self, *args: Parameters.args, **kwargs: Parameters.kwargs) -> BlobReference: ...

    @overload
    def __call__(
        self,
        model: ModelHelper,
        blob_in: SparseBlob | Sequence[SparseBlob],
        *args: Any,
        **kwargs: Any,
    ) -> SparseBlob: ...


def takes_sparse(helper: Callable[Parameters, BlobReference]) -> RowHelper[Parameters]:
    """Let a helper `f(model, blob_in, blob_out, ...)` work on the features of `SparseBlob`s."""
    _, in_name, *_ = inspect.signature(helper).parameters

    @functools.wraps(helper)
    def call(*args: Any, **kwargs: Any) -> Any:
        given: Any = args[1] if len(args) > 1 else kwargs.get(in_name)
        several = isinstance(given, list | tuple) and not isinstance(given, SparseBlob)
        inputs = given if several else [given]
        if not any(isinstance(each, SparseBlob) for each in inputs):
            return helper(*args, **kwargs)
        model: Any = args[0] if args else kwargs["model"]
        first, *_ = inputs = _on_the_same_sites(model, [resolved(each) for each in inputs])

        def dense(value: Any) -> Any:
            if several and value is given:
                return [each.features for each in inputs]
            return value.features if isinstance(value, SparseBlob) else value

        rows = helper(*map(dense, args), **{key: dense(value) for key, value in kwargs.items()})
        return first._replace(features=rows)

    return call
