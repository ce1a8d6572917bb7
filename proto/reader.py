"""`DBReader`: the blob that `CreateDB` makes."""

import itertools
import threading
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

from brew.errors import FileFormatError
from brew.proto.forking import lock_freed_by_fork
from brew.proto.stores import Position, Record, Store

_LONGEST_LMDB_KEY = 511


@dataclass(eq=False)
class DBReader:
    """Goes round and round the records whose number is `shard_id` modulo `num_shards`."""

    store: Store
    num_shards: int = 1
    shard_id: int = 0
    # Just after the last record that was taken.
    position: Position = None
    # How many records that took, by which a reader of another shard finds the like place.
    taken: int = 0
    # False for a file from a stranger, in which a stored reader could name any other file.
    trusted: bool = True
    lock: threading.Lock = field(default_factory=lock_freed_by_fork, repr=False)

    def peek(self, start: Position, count: int) -> list[Record]:
        """The next `count` records from `start`. The reader itself does not move."""
        found: list[Record] = []
        while len(found) < count:
            first = self.shard_id if start is None else self.num_shards - 1
            with closing(self.store.records(start)) as records:
                own = itertools.islice(records, first, None, self.num_shards)
                more = list(itertools.islice(own, count - len(found)))
            if start is None and not more:
                share = f" for shard {self.shard_id}" * (self.num_shards > 1)
                raise FileFormatError(f"{self.store.name} has no records{share}.")
            found, start = found + more, None
        return found

    def following(self, other: "DBReader") -> "DBReader":
        """Move as far as `other` has come, if it reads the same database, and return this one."""
        if other.store.path != self.store.path:
            return self
        if (other.num_shards, other.shard_id) == (self.num_shards, self.shard_id):
            self.position, self.taken = other.position, other.taken
            return self
        taken = other.taken * other.num_shards or other._records_passed()
        self.taken = taken // self.num_shards
        places = list(itertools.islice(self._own_places(), self.taken))
        self.position = places[(self.taken - 1) % len(places)] if places else None
        return self

    def _own_places(self) -> Iterator[Position]:
        with closing(self.store.records()) as records:
            for record in itertools.islice(records, self.shard_id, None, self.num_shards):
                yield record.after

    def _records_passed(self) -> int:
        """In this round, for a reader that was stored without its count."""
        if self.position is None:
            return 0
        with closing(self.store.records()) as records:
            before = itertools.takewhile(lambda record: record.after <= self.position, records)
            return sum(1 for _ in before) + self.num_shards - 1 - self.shard_id

    def next_key(self) -> bytes | None:
        """The place as Caffe2 stores it, which it does only for ordered keys."""
        if self.position is None or not self.store.is_ordered:
            return None
        return self.peek(self.position, 1)[0].key

    def seek_key(self, key: bytes) -> None:
        """Make the record of `key` the next of an ordered store, without opening it."""
        if self.store.is_ordered and key:
            # The greatest key that could come before it.
            lowered = (
                (key[:-1] + bytes([key[-1] - 1])).ljust(_LONGEST_LMDB_KEY, b"\xff")
                if key[-1]
                else key[:-1]
            )
            self.position = lowered or None


def in_shard_of(held: Any, loaded: Any) -> Any:
    """The blob to load over `held`. A file that one process wrote must not give all its shard."""
    if (
        isinstance(held, DBReader)
        and isinstance(loaded, DBReader)
        and held.num_shards > 1
        and held.store.path == loaded.store.path
    ):
        return DBReader(held.store, held.num_shards, held.shard_id).following(loaded)
    return loaded
