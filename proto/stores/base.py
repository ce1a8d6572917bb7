"""What a key-value database on disk is.

A store holds no lock between calls, so any number of readers, threads and forked processes can
use one database, and none has to be closed.
"""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from brew.errors import BrewError
from brew.proto.files import StrPath

Pair = tuple[bytes, bytes]
# Where reading goes on: an offset in a minidb, else the last key read, or None at first.
Position = Any


class Record(NamedTuple):
    key: bytes
    value: bytes
    after: Position


class Store(ABC):
    db_type: ClassVar[str]
    # Its records come in the order of their keys, so a key marks a place.
    is_ordered: ClassVar[bool] = False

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
            f" If that is a database of another kind, pass db_type={other.db_type!r}."
            for other in Store.__subclasses__()
            if other(self.path).exists()
        )
        raise BrewError(f"There is no {self.db_type} database at {self.path}.{hint}")
