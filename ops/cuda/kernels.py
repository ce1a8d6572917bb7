"""Every family of CUDA kernels. Importing one registers its tuners."""

from brew.ops.cuda import (
    batch_norm,
    dropout,
    lrn,
    lstm,
    pointwise,
    pool,
    products,
    row_update,
    update,
    wrapping,
)

__all__ = [
    "batch_norm",
    "dropout",
    "lrn",
    "lstm",
    "pointwise",
    "pool",
    "products",
    "row_update",
    "update",
    "wrapping",
]
