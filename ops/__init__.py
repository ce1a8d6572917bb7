"""Operators: a folder per family, and what is needed to add your own.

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

from brew.ops.base.custom import register
from brew.ops.base.operator import Operator, registered_operators
from brew.ops.base.spec import Spec

__all__ = ["Operator", "Spec", "register", "registered_operators"]

# Importing a family's files registers its operators. Kernels are imported by what uses them.
for _folder in pkgutil.iter_modules(__path__):
    if _folder.ispkg and _folder.name not in ("cpu", "cuda"):
        _family = importlib.import_module(f"{__name__}.{_folder.name}")
        for _module in pkgutil.iter_modules(_family.__path__):
            importlib.import_module(f"{_family.__name__}.{_module.name}")
