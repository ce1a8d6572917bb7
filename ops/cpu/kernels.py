"""Importing this attaches every CPU kernel to its operators."""

# These run without a plan. They are read now, with the sources that the cache's seal is made of.
from brew.ops.cpu.sparse import conv, memory, pool, rulebook  # noqa: F401
from brew.ops.cpu.tuners import (  # noqa: F401
    losses,
    norms,
    pointwise,
    pools,
    products,
    recurrences,
    tables,
    tensors,
    updates,
)
