"""Importing this attaches every CUDA kernel to its operators."""

import importlib
import pkgutil

from brew.ops import cuda

for _module in pkgutil.iter_modules(cuda.__path__):
    importlib.import_module(f"{cuda.__name__}.{_module.name}")
