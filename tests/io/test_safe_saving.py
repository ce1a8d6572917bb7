"""A save that is killed or fails leaves the old file, and a checkpoint holds all that it must."""

import errno
import json
import os
import resource
import shutil
import stat
import subprocess
import sys
import zipfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import brew
from brew import core, proto, workspace
from brew.io import pair
from brew.proto import db
from brew.proto.atomic import replacing
from caffe2.python.predictor import predictor_exporter
from tests.support.common import ROOT, assert_matches, feed, randn, run
from tests.support.files import BATCH, FORMATS, losses

X = randn(1, 4)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@contextmanager
def disk_with_room_for(size):
    """Python ignores SIGXFSZ, so a write past the size fails as one to a full disk does."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def layer(units, name="y"):
    model = brew.ModelHelper()
    brew.fc(model, "x", name, 4, units)
    workspace.RunNetOnce(model.param_init_net)
    run(model.net, {"x": X})
    return model


def saving_operator(db_type):
    def save(model):
        op = core.CreateOperator("Save", model.params, [], db="saved", db_type=db_type)
        workspace.RunOperatorOnce(op)

    return save


def save_predictor(model):
    meta = predictor_exporter.PredictorExportMeta(model.net, model.params, ["x"], ["y"])
    predictor_exporter.save_to_db("minidb", "saved", meta)


SAVES = {
    "checkpoint": lambda model: brew.save_checkpoint(model, "saved"),
    "export": lambda model: brew.export(model, "saved", "x", "y"),
    "minidb": saving_operator("minidb"),
    "lmdb": saving_operator("lmdb"),
    "predictor": save_predictor,
}


def test_kills_at_random_moments():
    command = [sys.executable, "-m", "tests.long.kills", "--kills=4"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("4 in a save") == 4


@pytest.mark.parametrize("kind", SAVES)
@pytest.mark.parametrize("room", [0, 100, 50_000])
def test_full_disk_keeps_the_old_file(kind, room, tmp_path):
    SAVES[kind](layer(2))
    want, files = workspace.FetchBlob("y_w"), sorted(tmp_path.rglob("*"))
    larger = layer(20_000)
    with pytest.raises((OSError, brew.BrewError), match="saved"), disk_with_room_for(room):
        SAVES[kind](larger)
    assert sorted(tmp_path.rglob("*")) == files
    got = brew.read_weights("saved/init_net.pb" if kind == "export" else "saved")["y_w"]
    assert_matches(got, want, rtol=0, atol=0)


def test_full_disk_keeps_its_error_number():
    model = layer(2)
    with pytest.raises(OSError, match="saved was not saved") as caught, disk_with_room_for(9):
        SAVES["checkpoint"](model)
    assert caught.value.errno == errno.EFBIG


def test_new_lmdb_does_not_exist_until_it_is_whole(tmp_path):
    model = layer(20_000)
    with pytest.raises(brew.BrewError), disk_with_room_for(50_000):
        SAVES["lmdb"](model)
    assert not list((tmp_path / "saved").iterdir())


@pytest.mark.parametrize("large", [(False, False), (False, True), (True, False), (True, True)])
def test_export_that_is_killed_at_each_rename(large, tmp_path, monkeypatch):
    def export(name, is_large, folder="saved"):
        monkeypatch.setattr(pair, "LARGEST_MESSAGE", 0 if is_large else 2**30)
        brew.export(layer(3, name), folder, "x", name)

    def copy_and_rename(path, target, rename=Path.replace):
        moments.append(shutil.copytree("saved", tmp_path / f"moment{len(moments)}"))
        return rename(path, target)

    export("old", large[0])
    moments = []
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", copy_and_rename)
        export("new", large[1])
    found = []
    for folder in [*moments, Path("saved")]:
        for paths in ([folder], [folder / "init_net.pb", folder / "predict_net.pb"]):
            ((name, got),) = brew.load(*paths)(x=X).items()
            assert_matches(got, workspace.FetchBlob(name))
            found.append(name)
        # What Caffe2 finds is a pair that belongs together, or none.
        if (folder / "predict_net.pb").exists():
            made = {name for op in proto.read_net(folder / "init_net.pb").op for name in op.output}
            assert made == set(proto.read_net(folder / "predict_net.pb").external_input[1:])
        export("later", False, folder)
        assert sorted(os.listdir(folder)) == ["init_net.pb", "predict_net.pb"]
        assert brew.load(folder).outputs == ["later"]
    assert found == sorted(found, reverse=True) and (found[0], found[-3]) == ("old", "new")


def test_save_removes_what_a_killed_one_left_but_not_a_live_one(tmp_path):
    (tmp_path / ".a[1].0123abcd.partial").write_text("abandoned")
    (tmp_path / ".b.0123abcd.partial").write_text("of another file")
    with replacing("a[1]") as slow:
        slow.write(b"slow")
        with replacing("a[1]") as quick:
            quick.write(b"quick")
    assert sorted(os.listdir()) == [".b.0123abcd.partial", "a[1]"]
    assert Path("a[1]").read_text() == "slow"


def test_save_keeps_permissions_links_and_pipes():
    net, private = layer(2).Proto(), Path("p" * 250)
    private.touch(0o600)
    Path("link").symlink_to(private)
    proto.write_net(net, "link")
    assert Path("link").is_symlink() and stat.S_IMODE(private.stat().st_mode) == 0o600
    assert proto.read_net(private) == net
    os.mkfifo("pipe")
    with open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        proto.write_net(net, "pipe")
        assert reader.read() == net.SerializeToString()


def test_weights_past_the_size_of_a_message_lie_beside_the_nets(monkeypatch):
    monkeypatch.setattr(pair, "LARGEST_MESSAGE", 10_000)
    brew.export(layer(500), "saved", "x", "y")
    want = workspace.FetchBlob("y")
    assert Path("saved/init_net.pb").stat().st_size < 200
    assert_matches(brew.load("saved")(x=X)["y"], want)
    assert set(brew.read_weights("saved/init_net.pb")) == {"y_w", "y_b"}
    # As a Caffe2 script runs it.
    workspace.ResetWorkspace()
    monkeypatch.chdir("saved")
    workspace.RunNetOnce(proto.read_net("init_net.pb"))
    run(proto.read_net("predict_net.pb"), {"x": X})
    assert_matches(workspace.FetchBlob("y"), want)

    init = proto.read_net("init_net.pb")
    init.op[0].arg[0].s = b"../other"
    proto.write_net(init, "edited.pb")
    with pytest.raises(brew.BrewError, match="trusted=True"):
        brew.load("edited.pb", "predict_net.pb")
    os.remove(pair.WEIGHTS_FILE)
    with pytest.raises(brew.FileFormatError, match=r"init_net\.weights\.minidb, which is missing"):
        brew.load(".")


def stateful():
    """Its net has a counter, a queue that is two steps behind, and state inside a branch."""
    model = brew.ModelHelper(name="stateful")
    init, net = model.param_init_net, model.net
    counter = init.CreateCounter([], "counter", init_count=5)
    queue = init.CreateBlobsQueue([], "queue", capacity=3)
    for value in (-1, -2):
        init.EnqueueBlobs([queue, init.ConstantFill([], "first", value=value)], "first")
    init.GivenTensorStringFill([], "words", shape=[2, 1], values=[b"", b"\xff\0"])
    net.EnqueueBlobs([queue, net.CountUp(counter, "count")], "count")
    branch = core.Net("branch")
    branch.Add(["total", net.DequeueBlobs(queue, "late")], "total")
    net.If(init.ConstantFill([], "yes", value=1, dtype=5), [], then_net=branch.Proto())
    workspace.RunNetOnce(init)
    run(net, {"total": np.int64(100)})
    return model


def totals(model):
    workspace.CreateNet(model.net, overwrite=True)
    return [workspace.RunNet(model.net) and int(workspace.FetchBlob("total")) for _ in range(3)]


@pytest.mark.parametrize("stored", [False, True], ids=["new", "format version 2"])
def test_checkpoint_holds_counters_queues_and_state_of_nested_nets(stored):
    path = FORMATS / "2" / "stateful.ckpt" if stored else "run.ckpt"
    if not stored:
        brew.save_checkpoint(stateful(), path)
        workspace.ResetWorkspace()
    assert totals(brew.load_checkpoint(path)) == [97, 102, 108]
    assert workspace.FetchBlob("words").tolist() == [[b""], [b"\xff\0"]]


def test_files_of_format_version_2_still_open():
    expected = json.loads((FORMATS / "2" / "expected.json").read_text())
    model = brew.load_checkpoint(FORMATS / "2" / "run.ckpt")
    assert losses(model) == pytest.approx(expected["next_losses"], rel=1e-3)
    logits = brew.load(FORMATS / "2")(data=BATCH["data"])["logits"]
    assert_matches(logits, np.float32(expected["logits"]))


def test_counter_is_saved_as_caffe2_saves_it():
    stateful()
    where = {"db": "saved", "db_type": "minidb"}
    workspace.RunOperatorOnce(core.CreateOperator("Save", "counter", [], **where))
    assert b"std::unique_ptr<Counter<int64_t>>" in Path("saved").read_bytes()
    net = core.Net("again")
    run(net.RetrieveCount(net.Load([], "c", source_blob_names=["counter"], **where), "n").Net())
    assert workspace.FetchBlob("n") == 6


def image_batches(model, source):
    where = {"db": "images", "db_type": "minidb"}
    sizes = {"batch_size": 2, "crop": 2, "minsize": 2, "mirror": 1}
    if source == "own db":
        return model.net.ImageInput([], ["x", "y"], **sizes, **where)
    opener = model.net if source == "CreateDB in the net" else model.param_init_net
    return model.net.ImageInput(opener.CreateDB([], "reader", **where), ["x", "y"], **sizes)


@pytest.mark.parametrize("source", ["CreateDB in the init net", "CreateDB in the net", "own db"])
@pytest.mark.parametrize("afterwards", ["reset", "create again", "run on"])
def test_resumed_net_reads_and_augments_the_same_images(source, afterwards, interpret):
    transaction = db.create_db("minidb", "images", db.Mode.new).new_transaction()
    for label in range(11):
        arrays = np.arange(75, dtype=np.uint8).reshape(5, 5, 3), np.int32(label)
        record = proto.caffe2_pb2.TensorProtos(protos=map(proto.array_to_tensor_proto, arrays))
        transaction.put(f"{label:02}", record.SerializeToString())
    transaction.commit()

    def batches(net):
        return [
            [workspace.FetchBlob(name).tolist() for name in "xy"]
            for _ in range(4)
            if workspace.RunNet(net)
        ]

    model = brew.ModelHelper()
    image_batches(model, source)
    workspace.RunNetOnce(model.param_init_net)
    workspace.CreateNet(model.net, interpret=interpret)
    batches(model.net)
    brew.save_checkpoint(model, "run.ckpt")
    want = batches(model.net)
    if afterwards == "reset":
        workspace.ResetWorkspace()
    model = brew.load_checkpoint("run.ckpt")
    if afterwards != "run on":
        workspace.CreateNet(model.net, interpret=interpret)
    assert batches(model.net) == want and want[0][1] == [8, 9]


NAMES = ["../up", "/tmp/absolute", "a/../../b", "..\\up", "manifest.json", "x#%y", "x#%1", "é\n"]


@pytest.mark.parametrize("kind", ["checkpoint", "export", "minidb", "lmdb"])
def test_names_of_blobs_never_become_paths(kind, tmp_path, monkeypatch):
    (tmp_path / "inner").mkdir()
    monkeypatch.chdir("inner")
    model, values = brew.ModelHelper(name="../net"), {name: randn(len(name)) for name in NAMES}
    feed(values)
    model.params.extend(NAMES)
    model.net.Concat(NAMES, ["y", "sizes"], axis=0)
    brew.export(model, "saved", [], "y") if kind == "export" else SAVES[kind](model)
    files = {path.name for path in tmp_path.rglob("*")}
    assert files <= {"inner", "saved", "init_net.pb", "predict_net.pb", "data.mdb"}
    if kind == "checkpoint":
        with zipfile.ZipFile("saved") as archive:
            assert all(name.split("/")[-1].isdigit() for name in archive.namelist()[:-3])
    for name, got in brew.read_weights("saved" + "/init_net.pb" * (kind == "export")).items():
        assert_matches(got, values.pop(name))
    assert not values
