"""Giving brewnet's modules their Caffe2 names, and refusing the names that are out of scope."""

import sys
from types import ModuleType
from typing import NoReturn


def alias(package: str, **modules: ModuleType) -> None:
    """Make `import package.name` give the module itself, so there is only one of each."""
    for name, module in modules.items():
        sys.modules[f"{package}.{name}"] = module


def out_of_scope(module: str, advice: str) -> NoReturn:
    raise ImportError(f"{module} is out of scope for brewnet. {advice}", name=module)
