"""minidb and LMDB: the database object, `Save` and `Load`, and reading batches."""

import shutil
import threading

import lmdb
import numpy as np
import pytest

import brew
from brew import core, workspace
from brew.helpers.inputs import db_input
from brew.proto import array_to_tensor_proto
from brew.proto.caffe2_pb2 import SerializationOptions
from brew.proto.db import Mode, create_db
from tests.support.common import Case, assert_matches, feed, randn, run
from tests.support.databases import example, write
from tests.support.files import DTYPES, FILES, extremes

DATASET = Case(FILES / "dataset" / "expected.npz")
LABELS = DATASET.group("blob")["label"].tolist()


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["minidb", "lmdb"])
def db_type(request):
    return request.param


def once(op_type, inputs=(), outputs=(), db_type="minidb", **arguments):
    operator = core.CreateOperator(op_type, inputs, outputs, db_type=db_type, **arguments)
    workspace.RunOperatorOnce(operator)


def records(db_type, path):
    cursor, found = create_db(db_type, path, Mode.read).new_cursor(), []
    while cursor.valid():
        found.append((cursor.key(), cursor.value()))
        cursor.next()
    return found


def reading(db_type, path=None, batch_size=4):
    model = brew.ModelHelper()
    path = path or FILES / "dataset" / f"dataset.{db_type}"
    db_input(model, ["data", "label"], batch_size, path, db_type)
    workspace.RunNetOnce(model.param_init_net)
    workspace.CreateNet(model.net)
    return model


def labels(net, runs):
    return [
        label
        for _ in range(runs)
        for label in workspace.RunNet(net) and workspace.FetchBlob("label").tolist()
    ]


def test_modes_and_a_transaction_that_is_never_committed(db_type):
    many = [(b"%03d" % i, bytes([i]) * 70_000) for i in range(200)]
    write(db_type, "db", many[:150], Mode.write)
    write(db_type, "db", many[150:], Mode.write)
    assert records(db_type, "db") == many
    write(db_type, "db", [("key", "text")])
    assert records(db_type, "db") == [(b"key", b"text")]
    with pytest.raises(brew.BrewError, match="open for reading"):
        create_db(db_type, "db", Mode.read).new_transaction()


def test_lmdb_that_its_writer_left_open():
    with lmdb.open("db") as environment:
        with environment.begin(write=True) as transaction:
            transaction.put(b"0", example(randn(2), np.int32(7)))
        assert labels(reading("lmdb", "db", 2).net, 3) == [7] * 6


@pytest.mark.parametrize(
    ("db_type", "path", "message"),
    [
        ("rocksdb", "db", "rocksdb databases are not supported"),
        ("lmbd", "db", "Did you mean 'lmdb'"),
        ("lmdb", "db", "no lmdb database"),
        ("minidb", FILES / "dataset" / "dataset.lmdb", "pass db_type='lmdb'"),
    ],
)
def test_database_that_cannot_be_opened(db_type, path, message):
    with pytest.raises(brew.OperatorError, match=f"(?s){message}.*test_databases.py"):
        reading(db_type, path)


def test_load_reads_what_caffe2_saved():
    once("Load", db=str(FILES / "checkpoint" / "checkpoint.minidb"), load_all=True)
    want = Case(FILES / "checkpoint" / "expected.npz").group("blob")
    assert workspace.Blobs() == sorted(want)
    for name, array in want.items():
        array = array.astype(object) if name == "strings" else array
        assert_matches(workspace.FetchBlob(name), array, name, 0, 0)


@pytest.mark.parametrize("chunk_size", [-1, 0, 2])
def test_every_type_round_trips(db_type, chunk_size):
    blobs = {dtype: extremes(dtype) for dtype in DTYPES} | {
        "scalar": np.array(2.5),
        "empty": np.zeros((0, 2), np.int32),
        "strings": np.array([[b"\xff", b"", b"a"]], object),
        "many/chunks": randn(5, 5),
    }
    feed(blobs | {"text": b"plain"})
    once("Save", workspace.Blobs(), db_type=db_type, db="deep/db", chunk_size=chunk_size)
    assert (b"many/chunks#%12" in dict(records(db_type, "deep/db"))) == (chunk_size == 2)
    workspace.ResetWorkspace()
    once("Load", db_type=db_type, db="deep/db", load_all=True)
    assert workspace.FetchBlob("text") == b"plain"
    for name, want in blobs.items():
        assert_matches(workspace.FetchBlob(name), want, name, 0, 0)


@pytest.mark.parametrize(
    ("outputs", "arguments", "want"),
    [
        (["s"], {}, {"s": 2}),
        ([], {"load_all": 1, "strip_prefix": "b/", "add_prefix": "p_"}, {"p_c": 1, "p_s": 2}),
        (["x", "y"], {"source_blob_names": ["ps", "ps"], "add_prefix": "p"}, {"x": 2, "y": 2}),
        (["x", "s"], {"allow_incomplete": 1, "keep_device": 1}, {"s": 2}),
        (["s", "other"], {"dbs": ["one", "two"]}, {"s": 2, "other": 1}),
    ],
)
def test_names_in_load(outputs, arguments, want):
    feed({"a/b/c": np.int32(1), "s": np.int32(2)})
    once("Save", ["a/b/c", "s"], db="one")
    once("Save", ["a/b/c"], db="two", blob_name_overrides=["other"])
    workspace.ResetWorkspace()
    once("Load", [], outputs, db="one", **arguments)
    assert {name: workspace.FetchBlob(name) for name in workspace.Blobs()} == want


def test_load_through_a_reader_inside_a_planned_net():
    feed({"gpu_0/w": randn(3)})
    once("Save", ["gpu_0/w"], db="db", strip_prefix="gpu_0/")
    net = core.Net("loading")
    net.Scale(net.Load(net.CreateDB([], "reader", db="db", db_type="minidb"), "w"), "y", scale=2.0)
    run(net, keep=["y"])
    assert_matches(workspace.FetchBlob("y"), 2 * randn(3))


def test_failed_load_changes_nothing(tmp_path):
    feed({"first": randn(2), "second": randn(6)})
    once("Save", ["first", "second"], db="db", chunk_size=2)
    whole = records("minidb", "db")
    write("minidb", "gap", whole[:2] + whole[3:])
    write("minidb", "short", whole[:-1])
    (tmp_path / "cut").write_bytes((tmp_path / "db").read_bytes()[:-3])
    (tmp_path / "page").write_text("<!DOCTYPE html><html>")
    workspace.ResetWorkspace()
    for path, message in {
        "db": r"\['secnd'\] cannot be found in db. Did you mean 'second'",
        "gap": "chunks of 'second' do not fit",
        "short": "short is cut short",
        "cut": "cut is cut short",
        "page": "an HTML",
        str(FILES / "dataset" / "dataset.minidb"): "not written by Save",
    }.items():
        with pytest.raises(brew.OperatorError, match=message):
            once("Load", [], ["first", "secnd"], db=path, load_all=True)
        assert not workspace.Blobs()


def test_failed_save_keeps_the_old_database(db_type, monkeypatch):
    feed({"a": randn(2), "b": randn(3)})
    once("Save", ["b"], db_type=db_type, db="db")
    old, encode = records(db_type, "db"), array_to_tensor_proto

    def fails_on_b(array, name):
        if name == "b":
            raise OSError("No space left on device")
        return encode(array, name)

    monkeypatch.setattr("brew.ops.data.blob_records.array_to_tensor_proto", fails_on_b)
    with pytest.raises(brew.OperatorError, match="No space"):
        once("Save", ["a", "b"], db_type=db_type, db="db")
    assert records(db_type, "db") == old


def test_checkpoint_operator(db_type, tmp_path, interpret):
    model = brew.ModelHelper()
    counter = brew.iter(model, "iter")
    doubled = model.net.Add([counter, counter], "doubled")
    model.net.Checkpoint([counter, doubled], [], db="at_%03d", db_type=db_type, every=2)
    workspace.RunNetOnce(model.param_init_net)
    workspace.CreateNet(model.net, keep=[], interpret=interpret)
    workspace.RunNet(model.net, 5)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["at_002", "at_004"]
    for name, exists in (("at_002", True), ("at_003", False)):
        once("DBExists", [], "exists", db_type, db_name=name)
        assert_matches(workspace.FetchBlob("exists"), np.array(exists))
    once("Load", [], ["iter", "doubled"], db_type, db="at_002")
    assert workspace.FetchBlobs(["iter", "doubled"]) == [2, 4]


def test_batches_match_caffe2(db_type):
    net, want = reading(db_type).net, DATASET.group("out")
    for step in range(4):
        workspace.RunNet(net)
        for name in ("data", "label"):
            assert_matches(workspace.FetchBlob(name), want[name][step], name, 0, 0)


@pytest.mark.parametrize(("count", "shard"), [(3, 0), (3, 2), (4, 3)])
def test_shards(db_type, count, shard):
    path = str(FILES / "dataset" / f"dataset.{db_type}")
    once("CreateDB", [], "reader", db_type, db=path, num_shards=count, shard_id=shard)
    net = core.Net("sharded")
    net.TensorProtosDBInput("reader", ["data", "label"], batch_size=3)
    workspace.CreateNet(net)
    assert labels(net, 3) == (LABELS[shard::count] * 9)[:9]


def test_reading_ahead_loses_no_record_and_leaves_no_thread(db_type):
    model = reading(db_type, batch_size=1)
    assert labels(model.net, 3) == LABELS[:3]
    workspace.RunNetOnce(model.net)
    assert labels(model.net, 2) == LABELS[4:6]
    workspace.RunNetOnce(model.param_init_net)
    assert labels(model.net, 2) == LABELS[:2]
    for thread in threading.enumerate():
        if thread.name == "brew-prefetch":
            thread.join(10)
            assert not thread.is_alive()


def test_checkpoint_remembers_the_place_in_the_data(db_type):
    model = reading(db_type, batch_size=1)
    labels(model.net, 3)
    brew.save_checkpoint(model, "run.ckpt")
    workspace.ResetWorkspace()
    net = brew.load_checkpoint("run.ckpt").net
    workspace.CreateNet(net)
    assert labels(net, 3) == LABELS[3:6]


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (b"\xff", "record 'bad' of db: it is not a serialized TensorProtos"),
        (example(randn(2)), "holds 1 tensors, but the operator has 2"),
        (example(randn(3), np.int32(0)), r"differ for output 'data'.*\(2,\).*\(3,\)"),
    ],
    ids=range(3),
)
def test_bad_record_is_reported_by_the_run_that_needs_it(bad, message):
    write("minidb", "db", [("good", example(randn(2), np.int32(1)))] * 5 + [("bad", bad)])
    net = reading("minidb", "db", 2).net
    assert labels(net, 2) == [1] * 4
    with pytest.raises(brew.OperatorError, match=message):
        workspace.RunNet(net)


def test_empty_and_truncated_databases(db_type, tmp_path):
    write(db_type, "empty", [])
    with pytest.raises(brew.OperatorError, match="empty has no records"):
        workspace.RunNet(reading(db_type, "empty").net)
    shutil.copytree(FILES / "dataset", "cut")
    file = tmp_path / "cut" / {"minidb": "dataset.minidb", "lmdb": "dataset.lmdb/data.mdb"}[db_type]
    file.write_bytes(file.read_bytes()[: file.stat().st_size * 2 // 3])
    with pytest.raises(brew.OperatorError, match="cut short"):
        labels(reading(db_type, f"cut/dataset.{db_type}").net, 3)


def test_net_that_opens_its_own_database_moves_through_it(interpret):
    write("minidb", "db", [(str(n), example(np.int32(n))) for n in range(5)])
    net = core.Net("reader")
    net.TensorProtosDBInput(net.CreateDB([], "r", db="db", db_type="minidb"), "n", batch_size=2)
    workspace.CreateNet(net, interpret=interpret)
    for batch in ([0, 1], [2, 3], [4, 0]):
        workspace.RunNet(net)
        assert workspace.FetchBlob("n").tolist() == batch
    workspace.RunNetOnce(net)
    assert workspace.FetchBlob("n").tolist() == [0, 1]


def test_options_of_save_go_by_the_first_pattern_that_fits():
    entries = [
        {"blob_name_regex": "x|n", "chunk_size": 2, "float_format": "FLOAT_BFLOAT16"},
        {"blob_name_regex": "x.", "chunk_size": -1},
    ]
    x, names = np.float32([1.00390625, 1.2345678, np.nan]), ["x", "x2", "y", "n"]
    feed({"x": x, "x2": x, "y": x, "n": np.int32([257])})
    once("Save", names, db="db", chunk_size=1, options=SerializationOptions(options=entries))
    assert (
        b" ".join(key for key, _ in records("minidb", "db"))
        == b"x#%0 x#%1 x2#%0 y#%0 y#%1 y#%2 n#%0"
    )
    once("Load", outputs=names, db="db")
    wanted = [np.float32([1.0078125, 1.234375, np.nan]), x, x, np.int32([257])]
    for got, want in zip(workspace.FetchBlobs(names), wanted, strict=True):
        assert_matches(got, want, rtol=0, atol=0)
    with pytest.raises(brew.OperatorError, match="no usable SerializationOptions"):
        once(
            "Save", names, db="db", options=SerializationOptions(options=[{"blob_name_regex": "("}])
        )
