"""Kill a training process at random moments while it saves, and check what it leaves.

    python -m tests.long.kills [--kills 200] [KIND ...]

After each kill the file must load, and be no older than the last save that had returned. The next
process resumes from it. At the end, every state that was found must have the bits that one
uninterrupted run has at that step. The net has dropout, momentum and a database reader.
"""

import argparse
import contextlib
import hashlib
import multiprocessing
import random
import signal
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

import brew
from brew import core, optimizer, workspace
from brew.proto import array_to_tensor_proto, caffe2_pb2, db

WIDTH = 256
PARAMS = ["hidden_w", "hidden_b", "logits_w", "logits_b"]
STEP = "optimizer_iteration"


def write_data():
    generator = np.random.default_rng(0)
    transaction = db.create_db("minidb", "data", db.Mode.new).new_transaction()
    for index in range(37):
        arrays = generator.standard_normal(WIDTH, np.float32), np.int32(index % 4)
        record = caffe2_pb2.TensorProtos(protos=map(array_to_tensor_proto, arrays))
        transaction.put(f"{index:04}", record.SerializeToString())
    transaction.commit()


def new_model():
    workspace.ResetWorkspace()
    brew.seed(0)
    model = brew.ModelHelper(name="killed")
    x, label = brew.db_input(model, ["x", "label"], 5, "data", "minidb")
    x = brew.dropout(model, brew.fc(model, x, "hidden", WIDTH, WIDTH), "kept", is_test=False)
    logits = brew.fc(model, x, "logits", WIDTH, 4)
    model.AddGradientOperators([model.net.SoftmaxWithLoss([logits, label], ["prob", "loss"])[1]])
    optimizer.build_sgd(model, 0.01, momentum=0.9)
    workspace.RunNetOnce(model.param_init_net)
    return model


def state(blobs):
    digest = hashlib.sha256(b"".join(blobs[name].tobytes() for name in PARAMS))
    return int(blobs[STEP].item()), digest.hexdigest()


def present_state():
    return state({name: workspace.FetchBlob(name) for name in [STEP, *PARAMS]})


class Checkpoint:
    def save(self, model):
        brew.save_checkpoint(model, "saved/file")

    def load(self):
        workspace.ResetWorkspace()
        self.model = brew.load_checkpoint("saved/file")
        return present_state()

    def resumed(self):
        return self.model


class Weights:
    """These kinds do not hold enough to resume from, so each process starts afresh."""

    def resumed(self):
        return new_model()


class Database(Weights):
    def __init__(self, db_type):
        self.db_type = db_type

    def save(self, model):
        save = core.CreateOperator("Save", [STEP, *PARAMS], [], db="saved/db", db_type=self.db_type)
        workspace.RunOperatorOnce(save)

    def load(self):
        return state(brew.read_weights("saved/db"))


class Export(Weights):
    """The predict net differs at each step, so that files of two steps do not go together."""

    def save(self, model):
        copier = brew.ModelHelper()
        copier.params.extend([STEP, *PARAMS])
        step = present_state()[0]
        outputs = [copier.net.Copy(name, f"{step}/{name}") for name in [STEP, *PARAMS]]
        brew.export(copier, "saved", [], outputs)

    def load(self):
        outputs = brew.load("saved")()
        found = state({name.partition("/")[2]: array for name, array in outputs.items()})
        assert f"{found[0]}/{STEP}" in outputs, "the two nets are from different exports"
        return found


KINDS = {
    "checkpoint": Checkpoint(),
    "minidb": Database("minidb"),
    "lmdb": Database("lmdb"),
    "export": Export(),
}


def train(kind, head_start, saving, last_saved):
    model = kind.resumed()
    workspace.CreateNet(model.net, overwrite=True)
    # So that the first save differs from the file that it replaces.
    workspace.RunNet(model.net, head_start)
    while True:
        workspace.RunNet(model.net)
        saving.value = True
        kind.save(model)
        saving.value = False
        last_saved.value = present_state()[0]


def check(kind, kills, generator):
    """Returns how many kills it took to land `kills` inside a save, and the latest step."""
    context = multiprocessing.get_context("fork")
    model = new_model()
    workspace.CreateNet(model.net)
    workspace.RunNet(model.net)
    start = time.monotonic()
    kind.save(model)
    seconds = time.monotonic() - start
    states, hits, attempts = {kind.load()}, 0, 0
    while hits < kills:
        saving, last_saved = context.RawValue("b"), context.RawValue("q")
        process = context.Process(target=train, args=(kind, attempts % 5, saving, last_saved))
        process.start()
        while process.is_alive() and not (saving.value or last_saved.value):
            time.sleep(0.0005)
        time.sleep(generator.uniform(0, 3 * seconds))
        process.kill()
        process.join()
        assert process.exitcode == -signal.SIGKILL, "the training process failed by itself"
        hits, attempts = hits + saving.value, attempts + 1
        states.add(found := kind.load())
        assert found[0] >= last_saved.value, f"step {last_saved.value} was saved, and is lost"

    model, uninterrupted = new_model(), set()
    workspace.CreateNet(model.net)
    for _ in range(max(states)[0]):
        workspace.RunNet(model.net)
        uninterrupted.add(present_state())
    assert states <= uninterrupted, f"other bits at step {min(states - uninterrupted)[0]}"
    kind.save(model)
    assert not (left := list(Path("saved").rglob(".*"))), f"{left} were left behind"
    return attempts, max(states)[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("kinds", nargs="*", metavar="KIND", help=", ".join(KINDS))
    parser.add_argument("--kills", type=int, default=200, help="inside a save, for each kind")
    options = parser.parse_args()
    # A forked process runs on one thread, and bits repeat only at the same count.
    torch.set_num_threads(1)
    for name in options.kinds or KINDS:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            write_data()
            attempts, steps = check(KINDS[name], options.kills, random.Random(0))
        print(f"{name}: whole after {attempts} kills, {options.kills} in a save; {steps} steps")


if __name__ == "__main__":
    main()
