"""The two kinds of key-value database on disk: minidb and LMDB.

A store keeps nothing open between calls, so any number of readers, threads and forked
processes can use one database, and none has to be closed.
"""

import os
import shutil
import struct
import tempfile
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, ClassVar, NamedTuple

import lmdb

from brew.errors import BrewError, FileFormatError, did_you_mean
from brew.proto.files import StrPath, replacing
from brew.proto.mistaken import MINIDB, ZIP, kind_of_file, kind_of_zip

Pair = tuple[bytes, bytes]
# Where reading goes on: an offset in a minidb, the last key read in an LMDB, or None at first.
Position = Any


class Record(NamedTuple):
    key: bytes
    value: bytes
    after: Position


class Store(ABC):
    db_type: ClassVar[str]

    def __init__(self, path: StrPath) -> None:
        # As the user wrote it, for messages.
        self.name = os.fspath(path)
        self.path = Path(path).absolute()

    @abstractmethod
    def exists(self) -> bool: ...

    @abstractmethod
    def records(self, start: Position = None) -> Generator[Record, None, None]:
        """The records from `start` to the end."""

    @abstractmethod
    def write(self, pairs: Callable[[], Iterable[Pair]], *, keep_old: bool) -> None:
        """Store all the pairs, or if that fails none. `pairs` may be called more than once."""

    def require(self) -> None:
        if self.exists():
            return
        hint = "".join(
            f" If that is a database of the other kind, pass db_type={db_type!r}."
            for db_type, other in _STORES.items()
            if other(self.path).exists()
        )
        raise BrewError(f"There is no {self.db_type} database at {self.path}.{hint}")


_LENGTHS = struct.Struct("<ii")


class MiniDB(Store):
    """One file of records: the lengths of key and value, then the two."""

    db_type = "minidb"

    def exists(self) -> bool:
        return self.path.is_file()

    def records(self, start: Position = None) -> Generator[Record, None, None]:
        self.require()
        with self.path.open("rb") as file:
            size, offset = os.fstat(file.fileno()).st_size, file.seek(start or 0)
            while offset < size:
                key_size, value_size = _LENGTHS.unpack(file.read(8).ljust(8, b"\xff"))
                end = offset + _LENGTHS.size + key_size + value_size
                if key_size < 1 or value_size < 0 or end > size:
                    raise self._unreadable(offset)
                yield Record(file.read(key_size), file.read(value_size), offset := end)

    def _unreadable(self, offset: int) -> FileFormatError:
        if (kind := kind_of_file(self.path)) not in (None, MINIDB):
            kind = kind_of_zip(self.path) if kind == ZIP else kind
            return FileFormatError(f"{self.name} is not a minidb: it is {kind}.")
        return FileFormatError(
            f"{self.name} is cut short, damaged or not a minidb: "
            f"the record at byte {offset} does not fit in the file."
        )

    def write(self, pairs: Callable[[], Iterable[Pair]], *, keep_old: bool) -> None:
        if not (keep_old and self.exists()):
            with replacing(self.path) as file:
                write_pairs(file, pairs())
            return
        size = self.path.stat().st_size
        try:
            with self.path.open("ab") as file:
                write_pairs(file, pairs())
        except BaseException:
            os.truncate(self.path, size)
            raise


def write_pairs(file: BinaryIO, pairs: Iterable[Pair]) -> None:
    for key, value in pairs:
        if len(value) >= 2**31:
            raise BrewError(f"Record {key!r} is past the 2 GiB that a minidb allows.")
        file.writelines((_LENGTHS.pack(len(key), len(value)), key, value))


# LMDB lets a process open a database only once at a time.
_lmdb_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lmdb_lock.acquire,
        after_in_parent=_lmdb_lock.release,
        after_in_child=_lmdb_lock.release,
    )

_RECORDS_PER_OPENING = 64
_LARGEST_COPY = 1 << 30


class _StillOpen(BrewError):
    """The user's own code has the LMDB open."""


class LMDB(Store):
    """A folder that holds `data.mdb`. Records come in the order of their keys."""

    db_type = "lmdb"
    _copy: tempfile.TemporaryDirectory[str] | None = None

    def exists(self) -> bool:
        return (self.path / "data.mdb").is_file()

    @contextmanager
    def _opened(self, path: Path, **options: Any) -> Iterator[Any]:
        try:
            with _lmdb_lock, lmdb.open(os.fspath(path), **options) as environment:
                yield environment
        except (lmdb.InvalidError, lmdb.CorruptedError, lmdb.PageNotFoundError) as error:
            kind = kind_of_file(self.path / "data.mdb")
            cause = f"data.mdb is {kind}" if kind and "LMDB" not in kind else error
            raise FileFormatError(f"{self.name} is damaged or not an LMDB: {cause}.") from None
        except lmdb.Error as error:
            if "already open" in str(error):
                raise _StillOpen(
                    f"The LMDB {self.name} is still open from lmdb.open. Call its close() first."
                ) from None
            raise BrewError(f"Cannot use the LMDB {self.name}: {error}") from None

    def records(self, start: Position = None) -> Generator[Record, None, None]:
        self.require()
        passed = set()
        while some := self._some_records(start):
            if (start := some[-1].after) in passed:
                raise FileFormatError(f"{self.name} is damaged: its keys are out of order.")
            passed.add(start)
            yield from some

    def _some_records(self, start: Position) -> list[Record]:
        file = self.path / "data.mdb"
        try:
            return self._read(file, start)
        except _StillOpen:
            # Scripts often leave open the database that they have just written.
            if file.stat().st_size > _LARGEST_COPY:
                raise
        with _lmdb_lock:
            if self._copy is None:
                folder = tempfile.TemporaryDirectory(prefix="brew-lmdb-")
                shutil.copyfile(file, Path(folder.name, file.name))
                self._copy = folder
        return self._read(Path(self._copy.name, file.name), start)

    def _read(self, file: Path, start: Position) -> list[Record]:
        # With no lock file, since the folder may be read-only.
        with self._opened(file, subdir=False, readonly=True, lock=False) as environment:
            # Touching a mapped page that is past the end of the file would kill the process.
            used = (environment.info()["last_pgno"] + 1) * environment.stat()["psize"]
            if file.stat().st_size < used:
                raise FileFormatError(f"{self.name} is cut short: it should have {used} bytes.")
            with environment.begin() as transaction:
                cursor = transaction.cursor()
                found = cursor.set_range(start) if start else cursor.first()
                if found and cursor.key() == start:
                    found = cursor.next()
                some: list[Record] = []
                while found and len(some) < _RECORDS_PER_OPENING:
                    key, value = cursor.item()
                    some.append(Record(key, value, after=key))
                    found = cursor.next()
        return some

    def write(self, pairs: Callable[[], Iterable[Pair]], *, keep_old: bool) -> None:
        if keep_old and self.exists():
            self._commit(self.path, pairs)
            return
        # Made aside, since a new LMDB exists, empty, from the moment that it is opened.
        with replacing(self.path / "data.mdb") as file:
            self._commit(Path(file.name), pairs, subdir=False, lock=False)
        (self.path / "lock.mdb").unlink(missing_ok=True)  # it speaks of the old data

    def _commit(self, path: Path, pairs: Callable[[], Iterable[Pair]], **options: Any) -> None:
        with self._opened(path, **options) as environment:
            while True:
                try:
                    with environment.begin(write=True) as transaction:
                        for key, value in pairs():
                            transaction.put(key, value)
                    return
                except lmdb.MapFullError:
                    environment.set_mapsize(environment.info()["map_size"] * 4)


_STORES: dict[str, Callable[[StrPath], Store]] = {"minidb": MiniDB, "lmdb": LMDB}


def open_store(db_type: str, path: StrPath) -> Store:
    """The database at `path`, which need not exist yet."""
    if db_type.lower() in _STORES:
        return _STORES[db_type.lower()](path)
    if db_type.lower() in ("leveldb", "rocksdb"):
        raise BrewError(
            f"{db_type} databases are not supported. Copy the records into a minidb or an LMDB, "
            "and pass that db_type."
        )
    raise BrewError(
        f"db_type is {db_type!r}, but expected 'minidb' or 'lmdb'.{did_you_mean(db_type, _STORES)}"
    )
