"""Seeded damage to each kind of file gives a result or one of our errors, and nothing else."""

import itertools
import json
import os
import pickle
import random
import warnings
import zipfile
from pathlib import Path

import numpy as np
import pytest

import brew
from brew import core, proto, workspace
from brew.proto.stores import LMDB
from tests.support.common import REFERENCE, randn
from tests.support.files import FORMATS

# Set it higher for a longer search.
ROUNDS = int(os.environ.get("DAMAGE_ROUNDS", "120"))
FILES = REFERENCE / "files"
INIT, PREDICT = (FILES / "mobile_export" / name for name in ("init_net.pb", "predict_net.pb"))
EXTREMES = [
    b"\0",
    b"\xff",
    b"\x7f",
    b"\x80",
    b"\xff" * 9 + b"\1",
    b"\xff\xff\xff\x7f",
    b"-",
    b"9" * 12,
]


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(brew.limits, "tensor_bytes", 10**7)


def damaged(data, generator):
    data = bytearray(data)
    for _ in range(generator.choice([1, 1, 2, 5])):
        at, size = generator.randrange(len(data) or 1), generator.randint(1, 30)
        match generator.randrange(8):
            case 0:
                del data[at:]
            case 1:
                del data[at : at + size]
            case 2:
                data[at:at] = data[at : at + size]
            case 3 | 4:
                extreme = generator.choice(EXTREMES)
                data[at : at + len(extreme)] = extreme
            case _:
                data[at : at + 1] = [b ^ 1 << generator.randrange(8) for b in data[at : at + 1]]
    return bytes(data)


def outcomes(write, read):
    """What `read` gave in each round in which it was not refused."""
    results = []
    for seed in range(ROUNDS):
        write(random.Random(seed))
        workspace.ResetWorkspace()
        try:
            with warnings.catch_warnings(action="ignore"):
                results.append(read())
        except brew.BrewError as error:
            # The executor wraps whatever an operator raises, which does not make it ours.
            assert error.__cause__ is None, f"seed {seed}: {error}"
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
    assert len(results) < ROUNDS
    return results


def damaging(data):
    return lambda generator: Path("file").write_bytes(damaged(data, generator))


def read_batches():
    model = brew.ModelHelper()
    brew.db_input(model, ["data", "label"], 4, "file", "minidb")
    workspace.RunNetOnce(model.param_init_net)
    for _ in range(3):
        workspace.RunNetOnce(model.net)


def load_all():
    load = core.CreateOperator("Load", [], [], db="file", db_type="minidb", load_all=1)
    workspace.RunOperatorOnce(load)


WEIGHTS = {"w": randn(2, 2), "n": np.int64(3), "s": np.array([b"a"], object), "cfg": {(1, 2): "x"}}
READERS = {
    "init net": (INIT.read_bytes(), lambda: brew.load("file", PREDICT)),
    "predict net": (PREDICT.read_bytes(), lambda: brew.load(INIT, "file")),
    "text net": (str(proto.read_net(PREDICT)).encode(), lambda: brew.load(INIT, "file")),
    "predictor": (
        (FILES / "predictor_export/model.minidb").read_bytes(),
        lambda: brew.load("file"),
    ),
    "saved blobs": ((FILES / "checkpoint/checkpoint.minidb").read_bytes(), load_all),
    "data set": ((FILES / "dataset/dataset.minidb").read_bytes(), read_batches),
    **{
        f"pickle {protocol}": (pickle.dumps(WEIGHTS, protocol), lambda: brew.read_weights("file"))
        for protocol in (0, 2, 5)
    },
}


@pytest.mark.parametrize("kind", READERS)
def test_damaged_file(kind):
    data, read = READERS[kind]
    Path("file").write_bytes(data)
    read()
    outcomes(damaging(data), read)


def test_lmdb_whose_keys_lead_round_in_a_circle():
    store = LMDB("db")
    store.write(lambda: [(b"key%03d" % index, b"") for index in range(100)], keep_old=False)
    data = Path("db/data.mdb")
    data.write_bytes(data.read_bytes().replace(b"key099", b"key000"))
    with pytest.raises(brew.FileFormatError, match="out of order"):
        list(itertools.islice(store.records(), 1000))


def checkpoint_contents():
    model = brew.load_checkpoint("file")
    blobs = {name: np.asarray(workspace.FetchBlob(name)).tolist() for name in workspace.Blobs()}
    return model.Proto().op, model.params, blobs


CHECKPOINTS = sorted(FORMATS.glob("*/*.ckpt"))


@pytest.mark.parametrize("path", CHECKPOINTS, ids=lambda path: f"{path.parent.name} {path.stem}")
def test_damaged_checkpoint_never_loads_as_something_else(path):
    Path("file").write_bytes(path.read_bytes())
    want = checkpoint_contents()
    for got in outcomes(damaging(path.read_bytes()), checkpoint_contents):
        assert got == want


def with_one_value_changed(value, generator):
    if isinstance(value, dict | list) and value and generator.random() < 0.85:
        key = generator.choice(list(value) if isinstance(value, dict) else range(len(value)))
        value[key] = with_one_value_changed(value[key], generator)
        return value
    return generator.choice([None, -1, 10**30, 0.5, "", "meta", "reader", "queue", [], [[]], {}])


@pytest.mark.parametrize("name", ["run.ckpt", "stateful.ckpt"])
def test_bad_contents_under_good_checksums(name):
    with zipfile.ZipFile(FORMATS / "2" / name) as archive:
        members = {each: archive.read(each) for each in archive.namelist()}

    def write(generator):
        manifest = with_one_value_changed(json.loads(members["manifest.json"]), generator)
        member = generator.choice(list(members))
        change = (
            {"manifest.json": json.dumps(manifest)},
            {member: damaged(members[member], generator)},
        )
        with zipfile.ZipFile("file", "w") as archive:
            for each, data in (members | generator.choice(change)).items():
                archive.writestr(each, data)

    outcomes(write, lambda: brew.load_checkpoint("file"))
