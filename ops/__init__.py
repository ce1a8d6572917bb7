"""Operators: one file per family, and what is needed to add your own.

```python
@ops.register("X -> Y")
class ScaledSwish(ops.Operator):
    beta: float = 1.0

    def run(self, x):
        return x * (self.beta * x).sigmoid()
```
"""

import importlib
import pkgutil

from brew.ops.base import Operator, registered_operators
from brew.ops.custom import register
from brew.ops.spec import Spec

__all__ = ["Operator", "Spec", "register", "registered_operators"]

# Importing a family registers its operators.
for _module in pkgutil.iter_modules(__path__):
    if not _module.ispkg:
        importlib.import_module(f"{__name__}.{_module.name}")
