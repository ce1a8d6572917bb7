"""LevelDB, which is Caffe2's default kind of database."""

import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from brew.errors import BrewError, FileFormatError, optional_module
from brew.proto.files import StrPath
from brew.proto.forking import hold_over_forks
from brew.proto.stores.base import Pair, Position, Record, Store

_lock = threading.RLock()
hold_over_forks(_lock)

# LevelDB never changes a table once it is written. The other files that count are small.
_TABLES, _JOURNALS = ("*.ldb", "*.sst"), ("CURRENT", "MANIFEST-*", "*.log")
_RECORDS_AT_ONCE = 64


def _files(folder: Path, patterns: Iterable[str]) -> list[Path]:
    return [file for pattern in patterns for file in folder.glob(pattern)]


class _View:
    """A database in a temporary folder, with links to another's tables and copies of the rest."""

    def __init__(self, plyvel: Any, source: Path, stamp: object) -> None:
        self.stamp, folder, opened = stamp, tempfile.mkdtemp(prefix="brew-leveldb-"), list[Any]()
        weakref.finalize(self, _discard, os.getpid(), folder, opened)
        for file in _files(source, _JOURNALS):
            shutil.copyfile(file, Path(folder, file.name))
        for file in _files(source, _TABLES):
            Path(folder, file.name).symlink_to(file)
        self.database = plyvel.DB(folder, paranoid_checks=True)
        opened.append(self.database)


def _discard(owner: int, folder: str, opened: list[Any]) -> None:
    if owner == os.getpid():
        for database in opened:
            database.close()
        shutil.rmtree(folder, ignore_errors=True)


class LevelDB(Store):
    """A folder that holds `CURRENT`. Records come in the order of their keys.

    Even to read, LevelDB locks its folder against other processes and rewrites files in it. So
    each process reads through a view of its own.
    """

    db_type = "leveldb"
    is_ordered = True

    def __init__(self, path: StrPath) -> None:
        super().__init__(path)
        self._views: dict[int, _View] = {}

    def exists(self) -> bool:
        return (self.path / "CURRENT").is_file()

    @contextmanager
    def _library(self) -> Iterator[Any]:
        plyvel = optional_module("plyvel", extra="leveldb")
        try:
            with _lock:
                yield plyvel
        except plyvel.CorruptionError as error:
            raise FileFormatError(f"{self.name} is damaged or not a LevelDB: {error}") from None
        except plyvel.Error as error:
            raise BrewError(f"Cannot use the LevelDB {self.name}: {error}") from None

    def records(self, start: Position = None) -> Generator[Record, None, None]:
        self.require()
        while some := self._some_records(start):
            start = some[-1].after
            yield from some

    def _some_records(self, start: Position) -> list[Record]:
        with self._library() as plyvel:
            options = {"start": start, "include_start": False, "verify_checksums": True}
            with self._opened(plyvel).iterator(**options) as pairs:
                some = zip(range(_RECORDS_AT_ONCE), pairs, strict=False)
                return [Record(key, value, after=key) for _, (key, value) in some]

    def _opened(self, plyvel: Any) -> Any:
        statuses = {file.name: file.stat() for file in _files(self.path, _JOURNALS)}
        stamp = {name: (each.st_size, each.st_mtime_ns) for name, each in statuses.items()}
        view = self._views.get(os.getpid())
        if view is None or view.stamp != stamp:
            view = self._views[os.getpid()] = _View(plyvel, self.path, stamp)
        return view.database

    def write(self, pairs: Callable[[], Iterable[Pair]], *, keep_old: bool) -> None:
        # All of them first, so that a failure leaves no new, empty database.
        listed = list(pairs())
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with (
            self._library() as plyvel,
            plyvel.DB(os.fspath(self.path), create_if_missing=True) as database,
            database.write_batch(transaction=True, sync=True) as batch,
        ):
            for key in () if keep_old else database.iterator(include_value=False):
                batch.delete(key)
            for key, value in listed:
                batch.put(key, value)
