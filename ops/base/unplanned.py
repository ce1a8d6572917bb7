"""Kernels for operators that run without a plan, so that no tuner can hand them one."""

import importlib
from typing import Any


def kernel_module(name: str) -> Any:
    """A module of `brew.ops`. It is found by name, since kernels import their operators."""
    return importlib.import_module(f"brew.ops.{name}")
