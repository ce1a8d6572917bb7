"""Into and out of a `SparseBlob`."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from brew.errors import BrewError
from brew.graph.blob import Blob, BlobReference, blob_name
from brew.graph.net import writer
from brew.helpers.common import output_name
from brew.helpers.registry import helper
from brew.helpers.sizes import assume_rows
from brew.helpers.sparse import fresh_names, operator_options
from brew.helpers.sparse_blob import SparseBlob, grid_shape, resolved
from brew.model.helper import ModelHelper
from brew.proto.tensors import array_to_tensor_proto

Reduction = Literal["average", "max"]


@helper
def voxelize(
    model: ModelHelper,
    points: Blob,
    features: Blob,
    name: Blob | None,
    spatial_shape: Sequence[int],
    voxel_size: float | Sequence[float],
    origin: float | Sequence[float] = 0.0,
    *,
    batch: Blob | None = None,
    mode: Reduction = "average",
    drop_outside: bool = False,
    **kwargs: Any,
) -> SparseBlob:
    """The cells of a grid that hold points, each with the average or maximum of their features.

    `<name>_site_of_point` gets each point's row in the result, and `devoxelize` is the way back.

    Args:
        model: The model to add to.
        points: A row per point, with a column for each axis of the grid.
        features: A row of channels per point. It may be `points`.
        name: The name of the result's features, or None for a fresh one.
        spatial_shape: The number of cells on each axis.
        voxel_size: A cell's width: one number, or one per axis.
        origin: The grid's lowest corner, likewise. Map coordinates need float64 points.
        batch: Each point's batch item. By default there is one item.
        mode: How the features of a cell's points are merged.
        drop_outside: Leave out points that are outside the grid or NaN, with -1 for their row.
            By default they are an error.
        **kwargs: The operators' `device_option`.
    """
    pool = {"average": model.net.SparseAveragePool, "max": model.net.SparseMaxPool}.get(mode)
    if pool is None:
        raise BrewError(f"mode is {mode!r}, but expected 'average' or 'max'.")
    name, shape, options = (
        output_name(model, name),
        grid_shape(spatial_shape),
        operator_options(kwargs),
    )
    size, corner = (np.ravel(each).astype(float) for each in (voxel_size, origin))
    frame = np.stack([np.resize(each, len(shape)) for each in (size, corner)])
    coords, inputs, splits, _ = model.net.Voxelize(
        [points] if batch is None else [points, batch],
        fresh_names(model, name, ["coords", "points", "row_splits", "site_of_point"]),
        spatial_shape=shape,
        voxel_size=size.tolist(),
        origin=corner.tolist(),
        exact=array_to_tensor_proto(frame) if (np.float32(frame) != frame).any() else None,
        drop_outside=drop_outside,
        **options,
    )
    pooled = pool([features, inputs, splits, points], name, **options)
    return SparseBlob(coords, assume_rows(model, pooled, coords, features), shape)


@helper
def devoxelize(
    model: ModelHelper, x: SparseBlob, name: Blob | None, **kwargs: Any
) -> BlobReference:
    """A row for each point that `voxelize` was given: that of its cell, or zeros if it was dropped.

    `x` has the sites that `voxelize` made, as a submanifold or an inverse convolution leaves them.
    """
    x = resolved(x)
    source = writer(model.net, BlobReference(blob_name(x.coords)))
    if source is None or source.type != "Voxelize" or len(source.output) < 4:
        raise BrewError(
            f"brew.devoxelize needs the sites that brew.voxelize made, but {str(x.coords)!r} are "
            "others. brew.sparse_inverse_conv leads back to them."
        )
    inputs = [x.features, BlobReference(source.output[3])]
    y = model.net.Devoxelize(inputs, name, **operator_options(kwargs))
    return assume_rows(model, y, source.input[0], x.features)


@helper
def sparse_to_dense(
    model: ModelHelper,
    x: SparseBlob,
    name: Blob | None,
    batch_size: int | None = None,
    order: str = "NCHW",
    **kwargs: Any,
) -> BlobReference:
    """The whole grids, with 0 in empty cells: `(batch_size, channels, grid...)` in order NCHW.

    Without `batch_size`, the batch ends at the last item that has a site.
    """
    x = resolved(x)
    return model.net.ScatterSites(
        [x.features, x.coords],
        name,
        spatial_shape=x.spatial_shape,
        batch_size=batch_size,
        order=order,
        **operator_options(kwargs),
    )


@helper
def dense_to_sparse(
    model: ModelHelper,
    blob_in: Blob,
    name: Blob | None,
    spatial_shape: Sequence[int] | None = None,
    onto: SparseBlob | None = None,
    order: str = "NCHW",
    **kwargs: Any,
) -> SparseBlob:
    """The cells of dense grids of `spatial_shape` in which any channel is not 0.

    With `onto` instead, the cells at its sites, whatever they hold.
    """
    name, options = output_name(model, name), {"order": order, **operator_options(kwargs)}
    if (spatial_shape is None) == (onto is None):
        raise BrewError("brew.dense_to_sparse needs either spatial_shape or onto.")
    if onto is None:
        shape: Sequence[int] = grid_shape(spatial_shape)
        outputs = fresh_names(model, name, ["coords"])
        coords = model.net.OccupiedSites(blob_in, outputs, spatial_shape=shape, **options)
    else:
        coords, _, shape = resolved(onto, "argument onto")
    features = model.net.GatherSites([blob_in, coords], name, spatial_shape=shape, **options)
    assume_rows(model, features, coords, blob_in, 1 if order == "NCHW" else -1)
    return SparseBlob(coords, features, shape)


@helper
def sparse_global_pool(
    model: ModelHelper,
    x: SparseBlob,
    name: Blob | None,
    batch_size: int | None = None,
    mode: Reduction = "average",
    **kwargs: Any,
) -> BlobReference:
    """`(batch_size, channels)`: the average or maximum over each item's sites, or 0 without any.

    Without `batch_size`, the batch ends at the last item that has a site.
    """
    x = resolved(x)
    y = model.net.SparseGlobalPool(
        [x.features, x.coords], name, batch_size=batch_size, mode=mode, **operator_options(kwargs)
    )
    return y if batch_size else assume_rows(model, y, "items", x.features)
