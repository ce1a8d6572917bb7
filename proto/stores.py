"""The two kinds of key-value database on disk: minidb and LMDB.

A store keeps nothing open between calls, so any number of readers, threads and forked
processes can use one database, and none has to be closed.
"""

import os
import shutil
import tempfile
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, ClassVar, NamedTuple

from brew.errors import BrewError, FileFormatError, did_you_mean, warn
from brew.proto.appending import appending, drop_note, is_unfinished, size_of, sole_writer
from brew.proto.files import StrPath, replacing
from brew.proto.forking import hold_over_forks
from brew.proto.framing import LENGTHS, end_of_whole_records, looks_torn, next_sizes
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


class MiniDB(Store):
    """One file of records: the lengths of key and value, then the two."""

    db_type = "minidb"
    # The file's number and its size after our last commit. Up to there, its records are whole.
    _checked = (0, 0)

    def exists(self) -> bool:
        return self.path.is_file()

    def records(self, start: Position = None) -> Generator[Record, None, None]:
        self.require()
        with self.path.open("rb") as file:
            size, offset = size_of(file), file.seek(start or 0)
            while offset < size:
                if (sizes := next_sizes(file, size - offset)) is None:
                    # If the size has changed, a commit has ended since it was taken.
                    if is_unfinished(self.path, file, offset) or size_of(file) != size:
                        return
                    raise self._unreadable(offset)
                offset += LENGTHS.size + sum(sizes)
                yield Record(file.read(sizes[0]), file.read(sizes[1]), offset)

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
            drop_note(self.path)
            return
        with sole_writer(self.path) as held:
            self._cut_torn_record(held)
            count = sum(LENGTHS.size + len(key) + len(value) for key, value in pairs())
            with appending(self.path, held, count) as file:
                write_pairs(file, pairs())
            self._checked = os.fstat(held.fileno()).st_ino, size_of(held)

    def _cut_torn_record(self, file: BinaryIO) -> None:
        """Records that followed it would be read as the rest of it."""
        status, (number, checked) = os.fstat(file.fileno()), self._checked
        if number == status.st_ino and end_of_whole_records(file, checked) == status.st_size:
            return
        if (end := end_of_whole_records(file, 0)) == status.st_size:
            return
        if not is_unfinished(self.path, file, end):
            kinds = (MINIDB, None) if end else (MINIDB,)
            if kind_of_file(self.path) not in kinds or not looks_torn(file, end):
                raise self._unreadable(end)
            # It only looks so, which is why the bytes are kept.
            aside = self.path.with_name(f"{self.path.name}.torn-{end}")
            with replacing(aside) as copy:
                file.seek(end)
                shutil.copyfileobj(file, copy)
            warn(f"{self.name} ended in part of a record, which has been moved to {aside.name}.")
        file.truncate(end)


def write_pairs(file: BinaryIO, pairs: Iterable[Pair]) -> None:
    for key, value in pairs:
        if len(value) >= 2**31:
            raise BrewError(f"Record {key!r} is past the 2 GiB that a minidb allows.")
        file.writelines((LENGTHS.pack(len(key), len(value)), key, value))


# LMDB lets a process open a database only once at a time.
_lmdb_lock = threading.RLock()
hold_over_forks(_lmdb_lock)

_RECORDS_PER_OPENING = 64
_LARGEST_COPY = 1 << 30


def _lmdb() -> Any:
    """Imported when it is needed, so that all else works on a machine that lacks it."""
    try:
        import lmdb
    except ModuleNotFoundError:
        raise BrewError("An LMDB needs the package lmdb: pip install lmdb") from None
    return lmdb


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
        lmdb = _lmdb()
        try:
            with _lmdb_lock, lmdb.open(os.fspath(path), **options) as environment:
                yield environment
        except (lmdb.InvalidError, lmdb.CorruptedError, lmdb.PageNotFoundError) as error:
            kind = kind_of_file(self.path / "data.mdb")
            cause = f"data.mdb is {kind}" if kind else error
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
                except _lmdb().MapFullError:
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
