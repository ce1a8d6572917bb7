"""Training in two processes. One pair, `parallel_job.py`, serves all the tests."""

import os
import pickle
import signal
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import brew
from brew import core, distributed, workspace
from tests.support import parallel_job
from tests.support.common import ROOT, run
from tests.support.training import assert_close, assert_same_bits, classifier, old_style

LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", parallel_job.__name__, folder, str(rank)],
            cwd=ROOT,
            env=os.environ | {"GLOO_SOCKET_IFNAME": LOOPBACK},
            stderr=subprocess.PIPE,
            text=True,
        )
        for rank in range(2)
    ]
    try:
        errors = [process.communicate(timeout=280)[1] for process in processes]
    finally:
        for process in processes:
            process.kill()
    files = [folder / f"{rank}.pickle" for rank in range(2)]
    assert all(file.exists() for file in files), "\n".join(errors)
    first, second = (pickle.loads(file.read_bytes()) for file in files)
    codes = [process.returncode for process in processes]
    return SimpleNamespace(folder=folder, first=first, second=second, errors=errors, codes=codes)


@pytest.mark.parametrize(
    "name", ["one_bucket", "many_buckets", "combined_batch_norm", "sparse_and_shared_weights"]
)
def test_two_processes_match_one_on_the_joined_batch(job, name):
    assert_same_bits(job.second[name], job.first[name])
    assert_close(job.first[name], getattr(parallel_job, name)(None))


@pytest.mark.parametrize("name", ["old_style_in_a_job", "old_style_with_a_rendezvous"])
def test_data_parallel_model_spans_processes(job, name):
    assert_same_bits(job.second[name], job.first[name])
    assert_close(job.first[name], old_style(1))


def test_computed_parameters_are_kept_in_step(job):
    assert_same_bits(job.second["separate_batch_norm"], job.first["separate_batch_norm"])
    assert np.abs(job.first["separate_batch_norm"]["normal_rm"]).min() > 0


def test_all_processes_skip_a_step_that_overflows_in_one(job):
    before, skipped, after = job.first["overflow_in_one_process"]
    assert_same_bits(skipped, before)
    assert_same_bits(job.second["overflow_in_one_process"][2], after)
    assert np.abs(after["logits_w"] - before["logits_w"]).min() > 0


def test_a_bucket_travels_while_the_backward_pass_goes_on(job):
    types = job.first["order_of_operators"]
    shown = [each for each in types if each in ("FCGradient", "Allreduce", "WaitAllreduce")]
    assert shown == ["FCGradient", "Allreduce"] * 2 + ["WaitAllreduce"] * 2
    assert job.first["running_on_during_a_transfer"] == [3]


def test_operators_across_processes(job):
    want = {"sum": [18, 22], "mean": [4.5, 5.5], "third": [11, 12]}
    want |= {f"{name}_again": value for name, value in want.items()}
    want |= {"first_flag": True, "all": [1, 2, 3, 4, 11, 12, 3, 4]}
    want |= {"all_indices": [0, 1], "all_rows": [[1], [1]]}
    assert job.first["operators"] == job.second["operators"] == want


def test_all_processes_end_with_the_first(job):
    assert job.first["uneven_epochs"] == job.second["uneven_epochs"] == (4, 2)


def test_different_models_are_refused_by_every_process(job):
    for results in (job.first, job.second):
        assert "process 1 has 'hidden_w' of shape (7, 4)" in results["different_models"]


def test_resuming_restores_each_process(job):
    assert_same_bits(job.first["resumed"], job.first["never_stopped"])
    assert_same_bits(job.second["resumed"], job.first["never_stopped"])


def test_each_process_resumes_in_its_own_shard(job):
    assert job.first["resumed_readers"] == [[number] * 2 for number in (0, 2, 4, 6, 0)]
    assert job.second["resumed_readers"] == [[number] * 2 for number in (1, 3, 5, 1, 3)]


def test_a_killed_worker_ends_the_job_and_leaves_a_checkpoint(job):
    assert job.codes == [1, -signal.SIGKILL]
    assert "Process 0 of 2 cannot reach the others" in job.errors[0]
    with pytest.warns(brew.BrewWarning, match="written by 2 processes, and there are now 1"):
        seen = []
        parallel_job.with_own_state(
            steps=6, checkpoint=job.folder / "killed.ckpt", callback=lambda h: seen.append(h.step)
        )
    assert seen == [5, 6]


def test_alone_nothing_is_added():
    model = classifier()
    before = model.Proto().SerializeToString()
    distributed.parallelize(model)
    assert model.Proto().SerializeToString() == before
    assert (distributed.rank(), distributed.world_size()) == (0, 1)


@pytest.mark.parametrize(
    ("op_type", "inputs", "outputs", "arguments", "message"),
    [
        ("Allreduce", ["a", "b"], ["a", "b"], {}, r"'b' is .* \(3,\), but expected shape \(2,\)"),
        ("Allreduce", ["a", "a"], ["y"], {}, "1 outputs, but expected 2"),
        ("Allreduce", ["text"], ["y"], {}, "expected a numeric tensor"),
        ("Allreduce", ["a"], ["y"], {"size": 2}, "built for 2 processes, but there are 1"),
        ("Broadcast", ["a"], ["y"], {"root": 1}, "root is 1, but expected 0 to 0"),
        ("WaitAllreduce", ["a", "a"], ["y"], {}, "the output of an Allreduce with bucket"),
        ("CreateCommonWorld", ["a"], ["y"], {"size": 1, "rank": 0}, "FileStoreHandlerCreate"),
    ],
)
def test_mistakes_are_named(op_type, inputs, outputs, arguments, message):
    net = core.Net("mistaken")
    getattr(net, op_type)(inputs, outputs, **arguments)
    workspace.FeedBlob("text", "words")
    with pytest.raises(brew.OperatorError, match=message):
        run(net, {"a": np.ones(2, np.float32), "b": np.ones(3, np.float32)})
