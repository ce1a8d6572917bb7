"""Kill and freeze the workers of a `torchrun` job, and check that it ends and resumes exactly.

    python -m tests.long.killed_worker [--kills 5]

The job has two processes, dropout, batch norm and a shuffled `DataLoader`. Each kill hits a random
worker at a random step. In the end every run must have the bits of one that was left alone.
"""

import argparse
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

import brew
from brew import distributed
from tests.support.training import INPUTS, assert_same_bits, classifier, examples, parameters

STEPS, TIMEOUT = 300, 20


def worker(folder):
    """Each file `faults/STEP` strikes once: it holds a process's number and a signal."""
    distributed.init(timeout=600 if "patient" in folder.name else TIMEOUT)
    brew.seed(distributed.rank())
    model = classifier(dropout=True, batch_norm=True)
    distributed.parallelize(model, bucket_mb=0)
    dataset = TensorDataset(*map(torch.from_numpy, examples(200)))
    loader = DataLoader(dataset, 8, sampler=DistributedSampler(dataset))
    faults = {int(path.name): json.loads(path.read_text()) for path in folder.glob("faults/*")}

    def strike(history):
        rank, number = faults.get(history.step, (None, None))
        if rank == distributed.rank():
            (folder / "faults" / str(history.step)).unlink()
            (folder / "struck").touch()
            os.kill(os.getpid(), number)

    options = {"checkpoint": folder / "run.ckpt", "checkpoint_every": 7, "callback": strike}
    brew.fit(model, loader, inputs=INPUTS, steps=STEPS, progress=False, **options)
    np.savez(folder / f"{distributed.rank()}.npz", **parameters(model))


def torchrun(folder, faults=None, restarts=0):
    (folder / "faults").mkdir(parents=True, exist_ok=True)
    for step, fault in (faults or {}).items():
        (folder / "faults" / str(step)).write_text(json.dumps(fault))
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command += [f"--max-restarts={restarts}", "--module", __spec__.name, "--worker", folder]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def weights(folder, **options):
    done = torchrun(folder, **options)
    assert done.returncode == 0, done.stderr
    assert not list(folder.glob("faults/*"))
    first, second = (dict(np.load(folder / f"{rank}.npz")) for rank in range(2))
    assert_same_bits(second, first)
    return first


def main(root, kills):
    want, draw = weights(root / "patient"), random.Random(0)
    steps = draw.sample(range(1, STEPS), kills)
    faults = {step: (draw.randrange(2), signal.SIGKILL) for step in steps}
    assert_same_bits(weights(root / "restarted", faults=faults, restarts=kills), want)
    print(f"{kills} kills with --max-restarts: the same bits.", flush=True)
    for name, number in (("killed", signal.SIGKILL), ("frozen", signal.SIGSTOP)):
        done = torchrun(root / name, {100: (1, number)})
        seconds = time.time() - (root / name / "struck").stat().st_mtime
        assert done.returncode, "the job did not fail"
        assert_same_bits(weights(root / name), want)
        print(f"A {name} worker: an error after {seconds:.0f} s, then the same bits.", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=5)
    parser.add_argument("--worker", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.worker:
        worker(arguments.worker)
    else:
        with tempfile.TemporaryDirectory() as folder:
            main(Path(folder), arguments.kills)
