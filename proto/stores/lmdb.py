"""LMDB."""

import os
import shutil
import tempfile
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from brew.errors import BrewError, FileFormatError
from brew.proto.files import replacing
from brew.proto.forking import hold_over_forks
from brew.proto.mistaken import kind_of_file
from brew.proto.stores.base import Pair, Position, Record, Store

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
    is_ordered = True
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
