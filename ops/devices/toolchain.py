"""Whether Triton can run here. It builds the C module that starts its kernels at run time."""

import importlib.util
import os
import shutil
import sysconfig
from pathlib import Path


def triton_obstacle() -> str | None:
    """Why it cannot, and what to do about that."""
    if importlib.util.find_spec("triton") is None:
        return "Triton is not installed (pip install triton)"
    knobs = importlib.import_module("triton.knobs")
    if knobs.runtime.interpret or knobs.build.impl:
        return None
    compilers = [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"]
    if not any(map(shutil.which, compilers)):
        return "Triton finds no C compiler (install gcc or clang, or name one in CC)"
    # Debian's own scheme names a folder under /usr/local, where the headers never are.
    scheme = sysconfig.get_default_scheme().replace("posix_local", "posix_prefix")
    if not Path(sysconfig.get_path("include", scheme), "Python.h").exists():
        return "Triton finds no Python.h (install Python's headers, as in python3-dev)"
    return None
