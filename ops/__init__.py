"""Operators: one file per family, and what is needed to add your own.

```python
@ops.register("X -> Y")
class Swish(ops.Operator):
    beta: float = 1.0

    def run(self, x):
        return x * (self.beta * x).sigmoid()
```
"""

# Importing a family registers its operators.
from brew.ops import (  # noqa: F401
    activation,
    arithmetic,
    automatic,
    cast,
    concat,
    conv,
    dropout,
    fill,
    indexing,
    linear,
    loss,
    lstm,
    norm,
    pointwise,
    pool,
    recurrent,
    reduce,
    reshape,
    schedule,
    sparse_update,
    update,
)
from brew.ops.base import Operator, register, registered_operators
from brew.ops.spec import Spec

__all__ = ["Operator", "Spec", "register", "registered_operators"]
