"""The kinds of key-value database on disk."""

from collections.abc import Callable

from brew.errors import BrewError, did_you_mean
from brew.proto.files import StrPath
from brew.proto.stores.base import Pair, Position, Record, Store
from brew.proto.stores.leveldb import LevelDB
from brew.proto.stores.lmdb import LMDB
from brew.proto.stores.minidb import MiniDB, write_pairs

__all__ = [
    "LMDB",
    "LevelDB",
    "MiniDB",
    "Pair",
    "Position",
    "Record",
    "Store",
    "open_store",
    "write_pairs",
]

_STORES: dict[str, Callable[[StrPath], Store]] = {
    "minidb": MiniDB,
    "lmdb": LMDB,
    "leveldb": LevelDB,
}


def open_store(db_type: str, path: StrPath) -> Store:
    """The database at `path`, which need not exist yet."""
    if db_type.lower() in _STORES:
        return _STORES[db_type.lower()](path)
    if db_type.lower() == "rocksdb":
        raise BrewError(
            f"{db_type} databases are not supported. Copy the records into a minidb or an LMDB, "
            "and pass that db_type."
        )
    raise BrewError(
        f"db_type is {db_type!r}, but expected 'minidb', 'lmdb' or 'leveldb'."
        + did_you_mean(db_type, _STORES)
    )
