"""Importing this attaches every CPU kernel to its operators."""

import importlib
import pkgutil

from brew.ops.cpu import sparse, tuners

# The sparse kernels need no tuner, but are read now, with the sources that seal the cache.
for _folder in (sparse, tuners):
    for _module in pkgutil.iter_modules(_folder.__path__):
        importlib.import_module(f"{_folder.__name__}.{_module.name}")
