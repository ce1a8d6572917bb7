"""A child that is forked from a warm parent runs its nets, and leaves the parent as it was."""

import os
import subprocess
import sys

import pytest

from tests.support.common import ROOT

PARENT = """
import os, signal, threading, time
import numpy as np, torch
from numba.core.compiler_lock import global_compiler_lock
from tests.support import sparse as sparse_support
from tests.support.common import assert_matches, randn, run
from brew import core, workspace
from brew.proto.forking import lock_freed_by_fork

torch.set_num_threads(2)
dense = core.Net("dense")
dense.Cos(dense.Tanh(dense.ConvTranspose(["x", "w"], "wider", kernel=3), "tanh"), "y")
sparse, blobs = sparse_support.all_list_operators(links=20_000)
blobs |= {"x": randn(2, 8, 99, 99), "w": randn(8, 8, 3, 3) / 8}

def results():
    for name, array in blobs.items():
        workspace.FeedBlob(name, array)
    workspace.RunNet(dense), workspace.RunNet(sparse)
    return workspace.FetchBlobs(["y", "list_conv"])

run(dense, blobs), run(sparse)
wanted, lock, held = results(), lock_freed_by_fork(), threading.Event()

def busy():
    lock.acquire()
    with global_compiler_lock:
        held.set()
        time.sleep(0.3)

threading.Thread(target=busy).start()
held.wait()
if not (child := os.fork()):
    signal.alarm(100)
    with lock, global_compiler_lock:
        for got, want in zip(results(), wanted, strict=True):
            assert_matches(got, want)
    os._exit(0)
assert os.waitpid(child, 0)[1] == 0
assert torch.get_num_threads() == 2 and lock.locked()
assert all(map(np.array_equal, results(), wanted))
"""


@pytest.mark.parametrize("layer", ["default", "workqueue"])
def test_tuned_plain_and_sparse_kernels_run_in_a_forked_child(layer):
    environment = os.environ | {"NUMBA_THREADING_LAYER": layer}
    command, folder = [sys.executable, "-c", PARENT], ROOT
    subprocess.run(command, check=True, timeout=240, env=environment, cwd=folder)
