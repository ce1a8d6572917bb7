"""`DBReader`: the blob that `CreateDB` makes."""

import itertools
import threading
from contextlib import closing
from dataclasses import dataclass, field

from brew.errors import FileFormatError
from brew.proto.stores import Position, Record, Store


@dataclass(eq=False)
class DBReader:
    """Goes round and round the records whose number is `shard_id` modulo `num_shards`."""

    store: Store
    num_shards: int = 1
    shard_id: int = 0
    # Just after the last record that was taken.
    position: Position = None
    # False for a file from a stranger, in which a stored reader could name any other file.
    trusted: bool = True
    lock: threading.Lock = field(default_factory=threading.Lock, repr=False)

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
