"""A minidb grows in place. Whatever stops a commit, no record that was committed is lost."""

import errno
import resource
import shutil
import struct
import threading
from pathlib import Path

import pytest

import brew
from brew.errors import BrewWarning
from brew.proto import db
from brew.proto.stores import minidb

BEFORE, DURING, AFTER = (
    [(b"%s%d" % (name, n), name * 20) for n in range(3)] for name in (b"old", b"mid", b"new")
)
RECORD = 8 + 4 + 60


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def add(pairs, path="db", mode=db.Mode.write):
    transaction = db.create_db("minidb", path, mode).new_transaction()
    for pair in pairs:
        transaction.put(*pair)
    transaction.commit()


def read(path="db"):
    return [record[:2] for record in minidb.MiniDB(path).records()]


def killed_after(count, monkeypatch):
    """Leaves in `killed/` what a kill would, once `count` bytes of a commit are written."""

    def write_and_copy(file, pairs, write=minidb.write_pairs):
        write(file, pairs)
        file.flush()
        shutil.copytree("live", "killed", dirs_exist_ok=True)

    add(BEFORE, "live/db")
    with monkeypatch.context() as patch:
        patch.setattr(minidb, "write_pairs", write_and_copy)
        add(DURING, "live/db")
    path = Path("killed/db")
    path.write_bytes(path.read_bytes()[: 3 * RECORD + count])
    return path


@pytest.mark.parametrize("count", [0, 3, 8, 10, RECORD - 1, RECORD, RECORD + 20, 3 * RECORD])
def test_readers_and_the_next_writer_go_on_after_a_kill(count, monkeypatch):
    path, whole = killed_after(count, monkeypatch), BEFORE + DURING[: count // RECORD]
    assert read(path) == whole
    add(AFTER, path)
    assert read(path) == whole + AFTER
    assert list(path.parent.iterdir()) == [path]


def test_what_a_kill_leaves_does_not_excuse_another_file(monkeypatch):
    path = killed_after(20, monkeypatch)
    add(AFTER + DURING, "other")
    path.write_bytes(Path("other").read_bytes()[: 3 * RECORD + 20])
    with pytest.raises(brew.FileFormatError, match="cut short"):
        read(path)


@pytest.mark.parametrize("size", [20, 2 * RECORD + 3, 2 * RECORD + 30])
def test_a_record_that_was_cut_elsewhere_is_set_aside(size):
    add(BEFORE)
    data, whole = Path("db").read_bytes()[:size], size // RECORD
    Path("db").write_bytes(data)
    with pytest.warns(BrewWarning, match="part of a record"):
        add(AFTER)
    assert read() == BEFORE[:whole] + AFTER
    assert Path(f"db.torn-{whole * RECORD}").read_bytes() == data[whole * RECORD :]


@pytest.mark.parametrize("at", [0, 4, RECORD, RECORD + 4])
@pytest.mark.parametrize("length", [-1, 1, 5000, 2**30])
def test_damage_in_the_middle_is_refused_and_left(at, length):
    add(BEFORE)
    data = bytearray(Path("db").read_bytes())
    struct.pack_into("<i", data, at, length)
    Path("db").write_bytes(data)
    with pytest.raises(brew.FileFormatError):
        add(AFTER)
    assert Path("db").read_bytes() == data


@pytest.mark.parametrize(
    "data", [b"hi", b"a letter to keep\n", b"\x93NUMPY" + bytes(99), bytes(64)]
)
def test_another_kind_of_file_is_refused_and_left(data):
    Path("db").write_bytes(data)
    with pytest.raises(brew.FileFormatError, match="not a minidb"):
        add(AFTER)
    assert Path("db").read_bytes() == data


def test_a_commit_to_a_full_disk_adds_nothing_and_can_be_made_again():
    add(BEFORE)
    transaction = db.create_db("minidb", "db", db.Mode.write).new_transaction()
    for pair in AFTER:
        transaction.put(*pair)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4 * RECORD + 9, limits[1]))
    try:
        with pytest.raises(OSError, match="nothing was added") as caught:
            transaction.commit()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (caught.value.errno, read()) == (errno.EFBIG, BEFORE)
    transaction.commit()
    assert read() == BEFORE + AFTER


def test_a_writer_does_not_cut_the_record_that_another_is_writing(monkeypatch):
    def write_in_two_parts(file, pairs):
        monkeypatch.undo()
        data = b"".join(struct.pack("<ii", *map(len, pair)) + b"".join(pair) for pair in pairs)
        file.write(data[:20])
        file.flush()
        assert read(path) == BEFORE
        other.start()
        other.join(0.2)
        file.write(data[20:])

    add(BEFORE, path := Path("db").absolute())
    other = threading.Thread(target=add, args=(AFTER, path))
    monkeypatch.setattr(minidb, "write_pairs", write_in_two_parts)
    minidb.MiniDB(path).write(lambda: DURING, keep_old=True)
    other.join()
    assert read(path) == BEFORE + DURING + AFTER
