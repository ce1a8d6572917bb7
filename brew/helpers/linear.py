"""Fully connected layers, embeddings and matrix products."""

from typing import Any

from brew.errors import BrewError
from brew.graph.blob import Blob, BlobOrBlobs, BlobReference
from brew.helpers.common import InitializerClass, bias, output_name, size, weight
from brew.helpers.registry import helper, undecorated
from brew.helpers.sizes import features, sizes_from
from brew.helpers.sparse_blob import takes_sparse
from brew.model.helper import ModelHelper
from brew.model.initializers import Fill


@takes_sparse
@helper
def fc(
    model: ModelHelper,
    blob_in: Blob,
    blob_out: Blob | None,
    dim_in: int | None = None,
    dim_out: int | None = None,
    weight_init: Fill | None = None,
    bias_init: Fill | None = None,
    WeightInitializer: InitializerClass = None,
    BiasInitializer: InitializerClass = None,
    enable_tensor_core: bool = False,
    float16_compute: bool = False,
    *,
    no_bias: bool = False,
    tied_to: Blob | None = None,
    **kwargs: Any,
) -> BlobReference:
    """`x @ w.T + b`, where `x` is flattened from `axis` (by default 1) on into `dim_in` features.

    Its parameters are `<blob_out>_w`, of shape `(dim_out, dim_in)`, and `<blob_out>_b`, which
    `freeze_bias=True` keeps from being trained. They are initialized as in `conv`.
    `no_bias=True` leaves the bias out. `tied_to` is a matrix to use for the weights, such as the
    table of an `embedding`.
    """
    if tied_to is None:
        dim_out = size("dim_out", dim_out)
        dim_in = features(model, blob_in, dim_in, kwargs.get("axis", 1))
        blob_out = output_name(model, blob_out)
        w: Blob = weight(model, blob_out, [dim_out, dim_in], weight_init, WeightInitializer)
    else:
        rows = sizes_from(model, w := tied_to, 0)
        if weight_init or WeightInitializer or rows != [dim_out or rows[0], dim_in or rows[-1]]:
            raise BrewError(
                f"A layer that is tied to {str(w)!r} has its values, and its shape {tuple(rows)} "
                "for (dim_out, dim_in). Leave those sizes and weight_init out."
            )
        dim_out, blob_out = rows[0], output_name(model, blob_out)
    if no_bias:
        b = model.net.ConstantFill([], shape=[dim_out], value=0.0)
    else:
        frozen = kwargs.get("freeze_bias", False)
        b = bias(model, blob_out, dim_out, bias_init, BiasInitializer, frozen)
    kwargs = _on_tensor_cores(enable_tensor_core, kwargs)
    return model.net.FC(
        [blob_in, w, b], blob_out, float16_compute=float16_compute or None, **kwargs
    )


@helper
def packed_fc(model: ModelHelper, *args: Any, **kwargs: Any) -> BlobReference:
    """`fc`. How weights are laid out for speed is the executor's business."""
    return undecorated(fc)(model, *args, **kwargs)


@helper
def embedding(
    model: ModelHelper,
    blob_in: Blob,
    blob_out: Blob | None,
    count: int,
    dim_out: int,
    weight_init: Fill | None = None,
    dense_gradient: bool = False,
) -> BlobReference:
    """For each id from 0 to `count - 1`, its row of the table `<blob_out>_w`.

    The table starts with a standard normal distribution. Its gradient lists only the rows that
    were read, unless `dense_gradient` is set.
    """
    blob_out, shape = output_name(model, blob_out), [size("count", count), size("dim_out", dim_out)]
    table = weight(model, blob_out, shape, weight_init or ("GaussianFill", {}), None)
    return model.net.Gather(
        [table, blob_in], blob_out, from_end=False, dense_gradient=dense_gradient or None
    )


@helper
def elementwise_linear(
    model: ModelHelper,
    blob_in: Blob,
    blob_out: Blob | None,
    dim: int | None = None,
    weight_init: Fill | None = None,
    bias_init: Fill | None = None,
    **kwargs: Any,
) -> BlobReference:
    """`x * w + b`, where `x` is flattened from `axis` (by default 1) on into `dim` features.

    The parameters `<blob_out>_w` and `<blob_out>_b` start as ones and zeros.
    """
    dim = features(model, blob_in, None, kwargs.get("axis", 1)) if dim is None else size("dim", dim)
    blob_out = output_name(model, blob_out)
    w = weight(model, blob_out, [dim], weight_init or ("ConstantFill", {"value": 1.0}), None)
    bias_init = bias_init or ("ConstantFill", {"value": 0.0})
    b = bias(model, blob_out, dim, bias_init, None, kwargs.get("freeze_bias", False))
    return model.net.ElementwiseLinear([blob_in, w, b], blob_out, **kwargs)


@helper
def mat_mul(
    model: ModelHelper, blob_in: BlobOrBlobs, blob_out: Blob | None, **kwargs: Any
) -> BlobReference:
    """From `[a, b]`, the matrix product. `trans_a` and `trans_b` transpose them first."""
    return model.net.MatMul(blob_in, blob_out, **kwargs)


@helper
def batch_mat_mul(
    model: ModelHelper,
    blob_in: BlobOrBlobs,
    blob_out: Blob | None,
    enable_tensor_core: bool = False,
    **kwargs: Any,
) -> BlobReference:
    """`mat_mul` over the last two axes, for each index of the others."""
    return model.net.BatchMatMul(blob_in, blob_out, **_on_tensor_cores(enable_tensor_core, kwargs))


def _on_tensor_cores(enabled: bool, kwargs: dict[str, Any]) -> dict[str, Any]:
    return {**kwargs, "engine": "TENSORCORE"} if enabled else kwargs
