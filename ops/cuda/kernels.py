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
)
from brew.ops.cuda.site import TUNERS

__all__ = [
    "TUNERS",
    "batch_norm",
    "dropout",
    "lrn",
    "lstm",
    "pointwise",
    "pool",
    "products",
    "row_update",
    "update",
]
