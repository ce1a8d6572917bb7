"""Giving brewnet's modules their Caffe2 names."""

import sys
from types import ModuleType


def alias(package: str, **modules: ModuleType) -> None:
    """Make `import package.name` give the module itself, so there is only one of each."""
    for name, module in modules.items():
        sys.modules[f"{package}.{name}"] = module
