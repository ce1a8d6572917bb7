"""Databases as Caffe2's scripts make and read them: `create_db`, transactions and cursors."""

import weakref
from enum import IntEnum

from brew.errors import BrewError
from brew.proto.files import StrPath
from brew.proto.stores import Pair, Record, Store, open_store

__all__ = ["DB", "Cursor", "Mode", "Transaction", "create_db"]

# Scripts put a whole data set in one transaction, so past this many bytes it is written out.
_MOST_PENDING = 64 << 20


class Mode(IntEnum):
    """`write` adds to a database or makes it; `new` starts it empty."""

    read = 0
    write = 1
    new = 2


class Cursor:
    """A place among a database's records. It starts at the first."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.seek_to_first()

    def seek_to_first(self) -> None:
        """Go back to the first record."""
        self._records = self._store.records()
        self.next()

    def next(self) -> None:
        """Move on by one record."""
        self._record = next(self._records, None)

    def valid(self) -> bool:
        """False once the cursor is past the last record."""
        return self._record is not None

    def key(self) -> bytes:
        """The current record's key."""
        return self._current().key

    def value(self) -> bytes:
        """The current record's value."""
        return self._current().value

    def supports_seek(self) -> bool:
        """Whether the records are ordered by key."""
        return self._store.is_ordered

    def _current(self) -> Record:
        if self._record is None:
            raise BrewError(f"The cursor is past the end of {self._store.name}: check valid().")
        return self._record


class Transaction:
    """Records to add. As in Caffe2, deleting it or closing its database commits it too."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._pending: list[Pair] = []
        self._size = 0
        weakref.finalize(self, _flush, store, self._pending)

    def put(self, key: str | bytes, value: str | bytes) -> None:
        """Add a record."""
        pair = _as_bytes("key", key), _as_bytes("value", value)
        if not pair[0]:
            raise BrewError("A record's key cannot be empty.")
        self._pending.append(pair)
        self._size += sum(map(len, pair))
        if self._size > _MOST_PENDING:
            self.commit()

    def commit(self) -> None:
        """Write the records that have been put so far."""
        _flush(self._store, self._pending)
        self._size = 0


def _flush(store: Store, pending: list[Pair]) -> None:
    if pending:
        store.write(lambda: pending, keep_old=True)
        pending.clear()


def _as_bytes(role: str, text: str | bytes) -> bytes:
    if not isinstance(text, str | bytes):
        hint = " Call its SerializeToString()." * hasattr(text, "SerializeToString")
        raise TypeError(f"A record's {role} is a string or bytes, not {type(text).__name__}.{hint}")
    return text.encode() if isinstance(text, str) else text


class DB:
    """An open database, from `create_db`."""

    def __init__(self, store: Store, mode: Mode) -> None:
        self._store, self._mode = store, mode
        self._transactions: weakref.WeakSet[Transaction] = weakref.WeakSet()
        if mode is Mode.read:
            store.require()
        else:
            store.write(tuple, keep_old=mode is Mode.write)

    def new_cursor(self) -> Cursor:
        """A cursor at the first record."""
        return Cursor(self._store)

    def new_transaction(self) -> Transaction:
        """A transaction that adds records."""
        if self._mode is Mode.read:
            raise BrewError(f"{self._store.name} is open for reading. Open it with Mode.write.")
        transaction = Transaction(self._store)
        self._transactions.add(transaction)
        return transaction

    def close(self) -> None:
        """Commit every open transaction."""
        for transaction in self._transactions:
            transaction.commit()


def create_db(db_type: str, name: StrPath, mode: Mode) -> DB:
    """Open the `"minidb"`, `"lmdb"` or `"leveldb"` at the path `name`."""
    return DB(open_store(db_type, name), Mode(mode))
