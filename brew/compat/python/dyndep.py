"""Caffe2's loader of compiled operators. None can be loaded here."""

import os

from brew.errors import warn

__all__ = ["GetImportedOpsLibraries", "InitOpsLibrary"]


def InitOpsLibrary(name: str | os.PathLike[str], trigger_lazy: bool = True) -> None:
    """Warn if the library exists. As in Caffe2, a name that is no file is passed over."""
    if os.path.exists(name):
        warn(
            f"{os.fspath(name)} was not loaded, because compiled Caffe2 operators do not run here. "
            "Write those that the net needs with brew.ops.register."
        )


def GetImportedOpsLibraries() -> set[str]:
    """The libraries that were loaded: none."""
    return set()
