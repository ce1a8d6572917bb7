"""LevelDB, as its own library writes it."""

import multiprocessing

import numpy as np
import pytest

import brew
from brew import core, workspace
from brew.proto.db import Mode
from brew.proto.stores import LevelDB
from tests.support.common import assert_matches, feed, randn
from tests.support.databases import example, write

plyvel = pytest.importorskip("plyvel", reason="it has no wheel for this Python")


@pytest.fixture
def path(tmp_path):
    """Some records in a table, and the rest only in the journal."""
    with plyvel.DB(str(tmp_path / "db"), create_if_missing=True) as database:
        for number in range(150):
            database.put(b"%03d" % number, example(randn(9, seed=number), np.int32(number)))
            if number == 99:
                database.compact_range()
    return tmp_path / "db"


def keys(store):
    return [record.key for record in store.records()]


def test_it_is_the_default_and_is_read_round_and_round(path):
    model = brew.ModelHelper()
    reader = model.param_init_net.CreateDB([], "reader", db=path, num_shards=2, shard_id=1)
    model.net.TensorProtosDBInput(reader, ["data", "label"], batch_size=80)
    workspace.RunNetOnce(model.GetCompleteNet())
    assert workspace.FetchBlob("label").tolist() == [*range(1, 150, 2), 1, 3, 5, 7, 9]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_reading_changes_and_locks_nothing(path):
    store = LevelDB(path)
    with plyvel.DB(str(path)):
        before = {file.name: file.read_bytes() for file in path.iterdir()}
        assert len(keys(store)) == len(keys(LevelDB(path))) == 150
        assert {file.name: file.read_bytes() for file in path.iterdir()} == before
    child = multiprocessing.get_context("fork").Process(target=lambda: exit(len(keys(store))))
    child.start()
    child.join()
    write("leveldb", path, [("more", "text")], Mode.write)
    assert (child.exitcode, keys(store)[-2:]) == (150, [b"149", b"more"])


def test_save_replaces_what_was_there(path):
    feed({"w": randn(3, 2)})
    workspace.RunOperatorOnce(core.CreateOperator("Save", "w", [], db=path, db_type="leveldb"))
    workspace.ResetWorkspace()
    load = core.CreateOperator("Load", [], [], db=path, db_type="leveldb", load_all=True)
    workspace.RunOperatorOnce(load)
    assert workspace.Blobs() == ["w"]
    assert_matches(workspace.FetchBlob("w"), randn(3, 2))


@pytest.mark.parametrize("pattern", ["*.ldb", "*.log", "MANIFEST-*"])
def test_damage_is_an_error_and_no_shorter_data_set(path, pattern):
    (file,) = path.glob(pattern)
    data = bytearray(file.read_bytes())
    data[len(data) // 3] ^= 0xFF
    file.write_bytes(data)
    with pytest.raises(brew.FileFormatError, match="damaged"):
        keys(LevelDB(path))
