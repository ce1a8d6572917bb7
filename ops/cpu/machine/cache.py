"""Compiled kernels on disk. A file that cannot be read or written only costs a compilation.

numba's own cache fails where it cannot write, runs damaged machine code, and watches only a
function's own file and not those that it draws on.
"""

import contextlib
import hashlib
import pickle
import sys
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core import caching, compiler, serialize
from numba.misc.appdirs import user_cache_dir

from brew import ops

_ROOT = Path(ops.__path__[0])
_VERSIONS = (sys.implementation.cache_tag, numba.__version__, llvmlite.__version__)
_DIGEST_BYTES = hashlib.sha256().digest_size
# numba compiles no tuner or region. Two files from outside hold constants that are compiled in.
_COMPILED = {*_ROOT.glob("cpu/**/*.py")} - {*_ROOT.glob("cpu/tuners/*.py")}
_COMPILED -= {*_ROOT.glob("cpu/regions/*.py")}
_COMPILED |= {_ROOT / "base/splitmix.py", _ROOT / "nn/cross_entropy.py"}
# Read on import, so that they are the sources of the code that this process runs.
_SOURCES = b"".join(hashlib.sha256(path.read_bytes()).digest() for path in sorted(_COMPILED))


def _folders() -> list[Path]:
    """Those that numba would use, the best first."""
    install = f"brew-{zlib.crc32(bytes(_ROOT)):08x}"
    if numba.config.CACHE_DIR:
        return [Path(numba.config.CACHE_DIR, install)]
    return [_ROOT / "cpu" / "__pycache__", Path(user_cache_dir("numba", False), install)]


def _seal(name: str, code: bytes) -> bytes:
    """It fits only whole code, under its own name, that was made from today's sources."""
    return hashlib.sha256(_SOURCES + name.encode() + code).digest()


class KernelCache(caching.NullCache):  # type: ignore[misc]
    """One function's files: one for each signature, processor and compiler."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = f"{function.__module__}.{function.__qualname__}"

    def _name(self, signature: Any, codegen: Any) -> str:
        key = repr((signature, codegen.magic_tuple(), _VERSIONS))
        return f"{self._function}-{hashlib.sha256(key.encode()).hexdigest()[:16]}.nbc"

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        name = self._name(signature, context.codegen())
        for folder in _folders():
            try:
                stored = (folder / name).read_bytes()
            except OSError:
                continue
            seal, code = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
            if seal == _seal(name, code):
                return compiler.CompileResult._rebuild(context, *pickle.loads(code))
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        if result.library.has_dynamic_globals:
            return  # It holds addresses of this process.
        name, code = self._name(signature, result.codegen), serialize.dumps(result._reduce())
        for folder in _folders():
            # The seal also tells a file that is half written, or that two processes wrote at once.
            with contextlib.suppress(OSError):
                folder.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(_seal(name, code) + code)
                return


def cached(compilable: Any) -> Any:
    """Give the cache to a numba dispatcher or C function that has not been compiled yet."""
    compilable._cache = KernelCache(compilable.__wrapped__)
    return compilable
