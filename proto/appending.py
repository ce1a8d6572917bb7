"""Adding to a file in place, so that what a killed writer leaves can be told from damage.

While a commit is under way, a hidden note beside the file says where it began and will end.
"""

import os
import struct
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

if sys.platform != "win32":
    import fcntl

# The commit's start and end, and a checksum of the bytes just before it.
_NOTE = struct.Struct("<qqI")
_CHECKED_BYTES = 4096


def _note_of(path: Path) -> Path:
    target = path.resolve()
    return target.with_name(f".{target.name}.commit")


def _checksum_before(file: BinaryIO, offset: int) -> int:
    start = file.seek(max(offset - _CHECKED_BYTES, 0))
    return zlib.crc32(file.read(offset - start))


def size_of(file: BinaryIO) -> int:
    return os.fstat(file.fileno()).st_size


def is_unfinished(path: Path, file: BinaryIO, offset: int) -> bool:
    """Whether the bytes from `offset` on are those of a commit that has not ended."""
    try:
        start, end, checksum = _NOTE.unpack(_note_of(path).read_bytes())
    except (OSError, struct.error):
        return False
    # The note may have outlived its file.
    return 0 <= start <= offset <= size_of(file) < end and checksum == _checksum_before(file, start)


def drop_note(path: Path) -> None:
    with suppress(OSError):
        _note_of(path).unlink()


@contextmanager
def sole_writer(path: Path) -> Iterator[BinaryIO]:
    """The file, to read and to cut, once other writers are through with it."""
    with path.open("r+b") as file, ExitStack() as stack:
        if sys.platform != "win32":
            with suppress(OSError):  # Some file systems have no locks.
                fcntl.flock(file, fcntl.LOCK_EX)
                # Closing would not be enough, if a child had been forked in the meantime.
                stack.callback(fcntl.flock, file, fcntl.LOCK_UN)
        yield file


@contextmanager
def appending(path: Path, held: BinaryIO, count: int) -> Iterator[BinaryIO]:
    """For `count` more bytes, or none if that fails. `held` is from `sole_writer`."""
    start = size_of(held)
    # The folder may be read-only, and the file not.
    with suppress(OSError):
        _note_of(path).write_bytes(_NOTE.pack(start, start + count, _checksum_before(held, start)))
    try:
        with path.open("ab") as file:
            yield file
    except BaseException as error:
        held.truncate(start)
        drop_note(path)
        if isinstance(error, OSError) and error.errno:
            message = f"{error.strerror}: nothing was added to {path}, which is as it was before"
            raise OSError(error.errno, message) from None
        raise
    drop_note(path)
