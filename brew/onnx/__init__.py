"""ONNX export, which `Predictor.to_onnx` does, and what is needed to give an operator a form.

```python
@brew.onnx.form("ScaledSwish")
def scaled_swish(graph, op, x):
    return x * graph.op("Sigmoid", op.beta * x)
```
"""

import importlib
import pkgutil

from brew.errors import optional_module

optional_module("onnx", extra="onnx")

from brew.onnx import forms
from brew.onnx.graph import Graph
from brew.onnx.registry import exportable_operators, form
from brew.onnx.value import Value

__all__ = ["Graph", "Value", "exportable_operators", "form"]

# Importing a family registers its forms.
for _module in pkgutil.iter_modules(forms.__path__):
    importlib.import_module(f"{forms.__name__}.{_module.name}")
