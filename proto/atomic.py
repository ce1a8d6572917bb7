"""Writing files so that a kill, a power cut or a full disk leaves the old ones or the new ones."""

import filecmp
import glob
import os
import secrets
import shutil
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

if sys.platform != "win32":
    import fcntl

StrPath = str | os.PathLike[str]

# Leaves room for our additions in a name of 255 bytes, at four to a character.
_NAME_LENGTH = 55
# Our own locks are held for a few renames. A longer one is another program's, and no obstacle.
_LOCK_SECONDS = 2


@contextmanager
def replacing(path: StrPath) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` only once it is whole and on disk.

    For a library that wants a path, the file's `name` is the one to write to.
    """
    if os.path.exists(path) and not os.path.isfile(path):
        # A pipe or a device holds nothing to keep, and must stay what it is.
        with open(path, "wb") as file:
            yield file
        return
    target = Path(path).resolve()
    with _failure_named(path), _partial(target) as file:
        yield file
        _finish(file).replace(target)
    _sync(target.parent)


def replace_together(writers: Mapping[Path, Callable[[BinaryIO], object] | None]) -> None:
    """Write files of one folder, so that `current` finds all the old ones or all the new ones.

    Each is first renamed to its `_pending` name. The last of those renames decides: from then
    on the new files count, wherever they are, and the next call completes an interrupted move.
    A file without a writer belongs to the old ones only, and is removed.
    """
    paths = list(writers)
    folder = paths[-1].parent
    with ExitStack() as stack:
        with _failure_named(folder):
            whole = {}
            for path, write in writers.items():
                if write is not None:
                    write(file := stack.enter_context(_partial(path)))
                    whole[path] = _finish(file)
            stack.enter_context(_locked(folder))
            _settle(paths)
            for path, partial in whole.items():
                partial.replace(_pending(path))
                _sync(folder)
        _settle(paths)
        for path in writers.keys() - whole.keys():
            path.unlink(missing_ok=True)
            _sweep(path)


def _settle(paths: Sequence[Path]) -> None:
    """Move pending files to their places, or remove them if the last never became pending."""
    last = paths[-1]
    decided = _pending(last).exists()
    # A reader that knows nothing of pending files must miss one, rather than mix old and new.
    if decided and last.is_file() and not filecmp.cmp(last, _pending(last), shallow=False):
        last.unlink()
        _sync(last.parent)
    for path in paths:
        if _pending(path).exists():
            if decided:
                _pending(path).replace(path)
            else:
                _pending(path).unlink()
            _sync(path.parent)


def current(path: Path, last: Path) -> Path:
    """Where the present contents of `path` are. `last` ends the group that it was written in."""
    return _pending(path) if _pending(last).exists() and _pending(path).exists() else path


def _pending(path: Path) -> Path:
    return _hidden(path, "next")


def _hidden(path: Path, suffix: str) -> Path:
    return path.parent / f".{path.name[:_NAME_LENGTH]}.{suffix}"


@contextmanager
def _partial(target: Path) -> Iterator[BinaryIO]:
    """A hidden file beside `target`, locked for as long as this process may still rename it."""
    target.parent.mkdir(parents=True, exist_ok=True)
    path = _hidden(target, f"{secrets.token_hex(4)}.partial")
    with ExitStack() as stack:
        # Nobody may sweep the folder between the making of our file and its locking.
        with _locked(target.parent):
            _sweep(target)
            stack.callback(path.unlink, missing_ok=True)
            file = stack.enter_context(path.open("xb"))
            stack.enter_context(_locked(path))
        with suppress(OSError):
            shutil.copymode(target, path)
        yield file


def _finish(file: BinaryIO) -> Path:
    file.flush()
    os.fsync(file.fileno())
    file.close()
    return Path(file.name)


def _sweep(target: Path) -> None:
    """Remove the partial files of killed writers, whose locks went with them."""
    for path in target.parent.glob(glob.escape(_hidden(target, "").name) + "????????.partial"):
        with suppress(OSError), ExitStack() as stack:
            # Windows refuses to remove a file that is open.
            if sys.platform == "win32" or _took_lock(stack.enter_context(_descriptor(path))):
                path.unlink()


def _took_lock(descriptor: int) -> bool:
    with suppress(BlockingIOError):
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


@contextmanager
def _descriptor(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """Hold a file or folder against other writers, on a file system that has such locks."""
    with ExitStack() as stack:
        if sys.platform != "win32":
            with suppress(OSError):
                descriptor = stack.enter_context(_descriptor(path))
                deadline = time.monotonic() + _LOCK_SECONDS
                while not _took_lock(descriptor) and time.monotonic() < deadline:
                    time.sleep(0.005)
                # Closing would not be enough, if a child had been forked in the meantime.
                stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)
        yield


def _sync(folder: Path) -> None:
    """Put a rename on disk. Windows and some network file systems have no way to ask."""
    with suppress(OSError), _descriptor(folder) as descriptor:
        os.fsync(descriptor)


@contextmanager
def _failure_named(path: StrPath) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno is None:
            raise
        message = f"{error.strerror}: {os.fspath(path)} was not saved, and is as it was before"
        raise OSError(error.errno, message) from None
