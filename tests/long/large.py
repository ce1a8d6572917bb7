"""Save and load a model with one tensor past protobuf's 2 GiB, in every form that can hold it.

    python -m tests.long.large [--gib 2.2] [--folder FOLDER]

It needs a little over three times the tensor's size in memory, and that size on disk.
"""

import argparse
import contextlib
import tempfile
import zlib

import numpy as np

import brew
from brew import core, workspace
from caffe2.python.predictor import predictor_exporter

WIDTH = 1024


def checksum(table):
    return table.shape, zlib.crc32(table)


def through_checkpoint(model):
    brew.save_checkpoint(model, "file")
    workspace.ResetWorkspace()
    brew.load_checkpoint("file")


def through_database(db_type):
    def save_and_load(model):
        where = {"db": "db", "db_type": db_type}
        workspace.RunOperatorOnce(core.CreateOperator("Save", "table", [], **where))
        workspace.ResetWorkspace()
        workspace.RunOperatorOnce(core.CreateOperator("Load", [], "table", **where))

    return save_and_load


def reopened(path):
    workspace.ResetWorkspace()
    outputs = brew.load(path, outputs=["rows", "table"])(ids=np.int32([0]))
    assert (outputs["rows"] == outputs["table"][:1]).all()
    workspace.FeedBlob("table", outputs["table"])


def through_export(model):
    brew.export(model, "folder", ["ids"], ["rows"])
    reopened("folder")


def through_predictor_file(model):
    meta = predictor_exporter.PredictorExportMeta(model.net, ["table"], ["ids"], ["rows"])
    predictor_exporter.save_to_db("minidb", "file", meta)
    reopened("file")


WAYS = {
    "checkpoint": through_checkpoint,
    "Save to minidb": through_database("minidb"),
    "Save to LMDB": through_database("lmdb"),
    "export": through_export,
    "predictor file": through_predictor_file,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--gib", type=float, default=2.2)
    parser.add_argument("--folder", help="where to write; by default the temporary folder")
    options = parser.parse_args()
    model = brew.ModelHelper()
    model.params.append("table")
    model.net.Gather(["table", "ids"], "rows")
    shape = (int(options.gib * 2**30 / 4 / WIDTH), WIDTH)
    workspace.FeedBlob("table", np.random.default_rng(0).random(shape, np.float32))
    want = checksum(workspace.FetchBlob("table"))
    for name, way in WAYS.items():
        with tempfile.TemporaryDirectory(dir=options.folder) as folder, contextlib.chdir(folder):
            way(model)
        assert checksum(workspace.FetchBlob("table")) == want, name
        print(f"{name}: float32 {shape} came back the same", flush=True)


if __name__ == "__main__":
    main()
