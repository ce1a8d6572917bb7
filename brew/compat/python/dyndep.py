"""Caffe2's loader of compiled operators. None can be loaded here."""

import os
import sys
from pathlib import Path

from brew.errors import warn

__all__ = ["GetImportedOpsLibraries", "InitOpsLibrary"]

# It has a stand-in for each library whose operators brewnet has, where scripts look for it.
_BUILT_IN = Path(__file__).with_name("built_in")
sys.path.append(os.fspath(_BUILT_IN))


def InitOpsLibrary(name: str | os.PathLike[str], trigger_lazy: bool = True) -> None:
    """Warn of any library but Detectron's. As in Caffe2, a name that is no file is passed over."""
    if os.path.exists(name) and not (_BUILT_IN / "torch" / "lib" / Path(name).name).is_file():
        warn(
            f"{os.fspath(name)} was not loaded, because compiled Caffe2 operators do not run here. "
            "Write those that the net needs with brew.ops.register."
        )


def GetImportedOpsLibraries() -> set[str]:
    """The libraries that were loaded: none."""
    return set()
