"""The small modules that Caffe2's training scripts lean on."""

import argparse
import pickle
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

import brew
from caffe2.python import core, experiment_util, muji, timeout_guard, utils, workspace
from caffe2.python.net_builder import NetBuilder, ops
from tests.support.common import feed


@pytest.mark.filterwarnings("ignore:CUDA was asked for")
@pytest.mark.parametrize("affix", ["", "_reduced"])
def test_allreduce_leaves_the_sum_everywhere(affix):
    feed({"a": np.float32([1]), "b": np.float32([10]), "c": np.float32([100])})
    net = core.Net("sum")
    results = muji.Allreduce(net, ["a", "b", "c"], affix, [0, 0, 0])
    workspace.RunNetOnce(net)
    assert results == [name + affix for name in "abc"]
    assert np.concatenate(workspace.FetchBlobs(results)).tolist() == [111] * 3


def test_trainer_log_has_a_header_and_rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    log = experiment_util.ModelTrainerLog("run", argparse.Namespace(rate=1))
    log.log(10, 1, {"top": 0.5, "loss": 2})
    log.log(30, 2, {"top": 0.75, "loss": 1})
    settings, header, _, last = Path(log.filename).read_text().splitlines()
    row = dict(zip(header.split(","), last.split(","), strict=True))
    assert settings == "# Namespace(rate=1)" and header.endswith(",loss,top")
    assert (row["input_count"], row["cumulative_input_count"], row["top"]) == ("20", "30", "0.75")


def test_external_loggers_are_told_the_settings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    logger = mock.Mock(experiment_util.ExternalLogger)
    log = experiment_util.ModelTrainerLog("run", argparse.Namespace(rate=1), [logger])
    settings = {"rate": 1, "experiment_id": log.experiment_id, "hostname": mock.ANY}
    logger.set_runtime_args.assert_called_once_with(settings)


def test_timeout_guard_ends_only_a_process_that_hangs():
    # By path, so that the child need not import torch.
    script = f"""
import runpy, threading
guard = runpy.run_path({timeout_guard.__file__!r})["CompleteInTimeOrDie"]
with guard(1000):
    pass
for timer in set(threading.enumerate()) - {{threading.main_thread()}}:
    timer.join()
print("cancelled", flush=True)
with guard(0):
    threading.Event().wait()
"""
    child = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=60)
    assert (child.returncode, child.stdout.strip()) == (1, b"cancelled")
    assert b"did not finish" in child.stderr


def test_a_process_that_outstays_its_time_is_ended():
    script = f"""
import runpy, threading
runpy.run_path({timeout_guard.__file__!r})["EuthanizeIfNecessary"](0)
threading.Event().wait()
"""
    child = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=60)
    assert child.returncode == 1 and b"did not finish" in child.stderr


@pytest.mark.parametrize(("num", "shape"), [(1, (1, 2, 3, 1)), (0, (3, 2))])
def test_a_caffe_blob_has_four_sizes_or_a_shape(num, shape):
    sizes = {"num": num, "channels": 2, "height": 3, "width": 1}
    blob = SimpleNamespace(**sizes, shape=SimpleNamespace(dim=[3, 2]), data=range(6))
    want = np.arange(6, dtype=np.float32).reshape(shape)
    np.testing.assert_array_equal(utils.CaffeBlobToNumpyArray(blob), want, strict=True)


def test_a_workspace_object_is_fed_apart_from_the_current_one():
    own = workspace.C.Workspace()
    assert own.feed_blob("x", np.float32([1, 2]))
    assert own.fetch_blob("x").tolist() == [1, 2] and not workspace.HasBlob("x")


def test_debug_passes_results_and_errors_on():
    assert utils.debug(divmod)(7, 2) == (3, 1)
    with pytest.raises(ZeroDivisionError):
        utils.debug(divmod)(7, 0)


@pytest.mark.parametrize(
    ("block", "message"),
    [
        (ops.loop, "never end"),
        (ops.Else, "straight after"),
        (ops.WhileNet, "needs an ops.Condition"),
        (ops.Condition, "directly inside"),
    ],
)
def test_misplaced_blocks_are_refused(block, message):
    with pytest.raises(brew.BrewError, match=message), NetBuilder(), block():
        ops.Const(1)
    with pytest.raises(brew.BrewError, match="with NetBuilder"):
        ops.Const(1)


def test_result_of_a_net_that_has_not_run_says_so():
    net = core.Net("later")
    net.Const(1, "x")
    workspace.CreateNet(net)
    with pytest.raises(brew.BlobError, match=r"until net 'later.*has run"):
        workspace.FetchBlob("x")
    # A script that goes through all blobs asks for none of them on purpose.
    fetched = {name: workspace.FetchBlob(str(name)) for name in workspace.Blobs()}
    assert b"has no value until net" in fetched["x"]
    assert [type(name) for name in pickle.loads(pickle.dumps(fetched))] == [str]
