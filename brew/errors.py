"""What brewnet raises and warns with, and how it finds the user's line to point at."""

import difflib
import importlib
import linecache
import sys
import warnings
from collections.abc import Iterable
from types import FrameType, ModuleType
from typing import NamedTuple

__all__ = [
    "BlobError",
    "BrewError",
    "BrewWarning",
    "FileFormatError",
    "OperatorError",
    "optional_module",
]

_LIBRARY_PACKAGES = frozenset({"brew", "caffe2", "collections", "contextlib"})


class BrewError(RuntimeError):
    """A mistake in a model, its data or its files. A RuntimeError, as Caffe2's errors are."""


class OperatorError(BrewError):
    """An operator cannot be built, differentiated or run as it stands."""


class BlobError(BrewError):
    """A blob is missing, or holds something that cannot be used."""


class FileFormatError(BrewError):
    """A file is not what it was opened as."""


class BrewWarning(UserWarning):
    """Something works, but probably not as its author meant."""


class Origin(NamedTuple):
    """A line of the user's program."""

    filename: str
    line: int

    def __str__(self) -> str:
        source = linecache.getline(self.filename, self.line).strip()
        return f"{self.filename}:{self.line}" + (f": {source}" if source else "")


def _user_frame() -> tuple[FrameType, int]:
    """The innermost frame outside the library, and its distance from our caller."""
    frame, depth = sys._getframe(1), 0
    while frame.f_back and frame.f_globals.get("__name__", "").split(".")[0] in _LIBRARY_PACKAGES:
        frame, depth = frame.f_back, depth + 1
    return frame, depth


def user_line() -> Origin:
    frame, _ = _user_frame()
    return Origin(frame.f_code.co_filename, frame.f_lineno)


def warn(message: str, category: type[Warning] = BrewWarning) -> None:
    """Warn at the user's line, however deep in the library the cause was found."""
    warnings.warn(message, category, stacklevel=_user_frame()[1] + 1)


def optional_module(name: str, extra: str) -> ModuleType:
    """Import a package that only one of brewnet's extras installs."""
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"This needs {error.name}: pip install 'brewnet[{extra}]'", name=error.name
        ) from None


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence to append to a message, or nothing when no known word is close."""
    spellings = {name.lower(): name for name in list(known) if name != word}
    close = difflib.get_close_matches(word.lower(), spellings, n=1, cutoff=0.7)
    return f" Did you mean {spellings[close[0]]!r}?" if close else ""
