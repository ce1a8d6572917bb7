"""Whatever becomes of the kernel cache, it costs no more than a compilation."""

import os
import resource
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numba
import numpy as np
import pytest

from brew.ops.cpu.machine import cache, launch, team
from brew.ops.cpu.machine.vector import integers
from brew.ops.cpu.sparse.threads import kernel


class Job(NamedTuple):
    address: int


def triple_in_place(job: Job, first: int, last: int, thread: int) -> None:
    integers(job.address)[0] *= 3


def triple(x):
    return 3 * x


def run_dense():
    task, number = launch.task(triple_in_place), np.int64([7])
    job = np.int64([number.ctypes.data])
    command = np.int64([task.address, job.ctypes.data, 1, 1, 0])
    state = np.zeros(team.STATE_WORDS, np.int64)
    team.run_commands(command.ctypes.data, 1, state.ctypes.data, 1)
    assert number[0] == 21
    return task._code.cache_hits


def run_sparse():
    compiled = kernel(triple)
    assert compiled(7) == 21
    return compiled.stats.cache_hits.total()


@pytest.fixture(params=[run_dense, run_sparse])
def is_found(request, tmp_path, monkeypatch):
    """Makes a kernel anew and runs it, and tells whether it came from the cache."""
    run_dense()
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    return request.param


def with_machine_code_changed(stored):
    at = len(stored) // 8
    return stored[:at] + bytes([stored[at] ^ 1]) + stored[at + 1 :]


DAMAGES = {
    "empty": lambda stored: b"",
    "cut": lambda stored: stored[: len(stored) // 2],
    "zeroed": lambda stored: bytes(len(stored)),
    "changed": with_machine_code_changed,
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_file_is_made_again(is_found, damage, tmp_path):
    assert not is_found()
    assert is_found()
    (file,) = tmp_path.rglob("*.nbc")
    file.write_bytes(DAMAGES[damage](file.read_bytes()))
    assert not is_found()
    assert is_found()


def test_code_from_other_sources_is_not_used(is_found, monkeypatch):
    is_found()
    monkeypatch.setattr(cache, "_SOURCES", cache._SOURCES + b"edited")
    assert not is_found()


def test_each_signature_has_its_own_code(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    assert [kernel(triple)(x) for x in (1, 0.5, 1, 0.5)] == [3, 1.5, 3, 1.5]


def test_the_next_folder_stands_in_for_one_that_cannot_be_made(is_found, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setattr(cache, "_folders", lambda: [tmp_path / "file/first", tmp_path / "second"])
    assert not is_found()
    assert is_found()


def test_a_full_disk(is_found):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        found = [is_found(), is_found()]
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not any(found)


NET = """
import numpy as np
from brew import core, workspace
net = core.Net("uncached")
net.Relu("x", "y")
workspace.FeedBlob("x", np.float32([-1, 2]))
workspace.CreateNet(net)
workspace.RunNet(net)
assert workspace.FetchBlob("y").tolist() == [0, 2]
"""


def test_import_and_run_with_nowhere_to_write():
    environment = os.environ | {"NUMBA_CACHE_DIR": str(Path(__file__, "under a file"))}
    subprocess.run([sys.executable, "-c", NET], check=True, timeout=120, env=environment)
