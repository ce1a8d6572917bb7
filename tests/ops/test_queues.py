"""Blob queues and counters: state that threads share."""

import _thread
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest

import brew
from brew import core, workspace
from brew.runtime.current import current_workspace
from tests.support.common import assert_matches, feed, run


def once(op_type, inputs, outputs=(), **arguments):
    workspace.RunOperatorOnce(core.CreateOperator(op_type, inputs, outputs, **arguments))
    return workspace.FetchBlobs(outputs)


def enqueue(*values, stem="in"):
    """Whether it failed."""
    blobs = {f"{stem}{i}": value for i, value in enumerate(values)}
    feed(blobs)
    return once("SafeEnqueueBlobs", ["queue", *blobs], [*blobs, f"{stem}_failed"])[-1]


@pytest.fixture
def threads():
    with ThreadPoolExecutor(2) as pool:
        yield pool
        once("CloseBlobsQueue", "queue")


def test_loaders_feed_a_running_net(threads, interpret):
    once("CreateBlobsQueue", [], ["queue"], capacity=2, num_blobs=2)

    def load(stem, sizes):
        for size in sizes:
            enqueue(np.ones(size, np.float32), np.int32(size), stem=stem)

    loaders = [threads.submit(load, "odd", [1, 3, 5]), threads.submit(load, "even", [2, 4, 6])]
    net = core.Net("train")
    net.SumElements(net.DequeueBlobs("queue", ["data", "label"], timeout_secs=20)[0], "total")
    workspace.CreateNet(net, interpret=interpret)
    seen = []
    for _ in range(6):
        workspace.RunNet(net)
        seen.append([x.item() for x in workspace.FetchBlobs(["total", "label"])])
    assert sorted(seen) == [[size, size] for size in range(1, 7)]
    assert [loader.result() for loader in loaders] == [None, None]


def test_records_are_copies(interpret):
    once("CreateBlobsQueue", [], ["queue"], capacity=3)
    net = core.Net("producer")
    net.EnqueueBlobs(["queue", net.Add(["x", "step"], "x")], "x")
    run(net, {"x": np.float32([0]), "step": np.float32([1])}, interpret=interpret)
    workspace.RunNet(net, 2)
    assert once("SafeDequeueBlobs", "queue", ["y", "failed"], num_records=3)[0].tolist() == [
        1,
        2,
        3,
    ]


@pytest.mark.parametrize("value", [np.float16([1]), np.uint8([[2]]), np.array([b"a"], object)])
def test_types_are_kept(value):
    once("CreateBlobsQueue", [], ["queue"], num_blobs=2)
    enqueue(value, np.float64([1]))
    assert_matches(once("DequeueBlobs", "queue", ["y", "z"])[0], value)


def test_closing_wakes_a_reader(threads):
    once("CreateBlobsQueue", [], ["queue"])
    feed({"y": np.float32([7])})
    reader = threads.submit(once, "SafeDequeueBlobs", "queue", ["y", "failed"])
    assert not wait([reader], 0.05).done
    once("CloseBlobsQueue", "queue")
    assert [x.tolist() for x in reader.result(20)] == [[7], True]


def test_closing_wakes_a_writer_and_keeps_the_records(threads):
    once("CreateBlobsQueue", [], ["queue"])
    assert not enqueue(np.float32([1]))
    writer = threads.submit(enqueue, np.float32([2]))
    assert not wait([writer], 0.05).done
    once("CloseBlobsQueue", "queue")
    assert writer.result(20)
    with pytest.raises(brew.OperatorError, match="closed and full"):
        once("EnqueueBlobs", ["queue", "in0"], ["in0"])
    taken = once("SafeDequeueBlobs", "queue", ["y", "failed"], num_records=2)
    assert [x.tolist() for x in taken] == [[1], False]
    with pytest.raises(brew.OperatorError, match="closed and empty"):
        once("DequeueBlobs", "queue", ["y"])


def test_waiting_can_be_interrupted():
    once("CreateBlobsQueue", [], ["queue"])
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.1, _thread.interrupt_main).start()
        once("DequeueBlobs", "queue", ["y"], timeout_secs=20)
    enqueue(np.float32([1]))
    assert once("DequeueBlobs", "queue", ["y"])[0] == 1


def test_misuse_is_named_and_loses_no_record():
    with pytest.raises(brew.OperatorError, match="CreateBlobsQueue makes one"):
        once("DequeueBlobs", "queue", ["y"])
    once("CreateBlobsQueue", [], ["queue"], capacity=2)
    with pytest.raises(brew.OperatorError, match="stayed empty"):
        once("DequeueBlobs", "queue", ["y"], timeout_secs=0.01)
    enqueue(np.float32([1]))
    enqueue(np.float32([[2]]))
    with pytest.raises(brew.OperatorError, match="num_blobs=1"):
        once("DequeueBlobs", "queue", ["y", "z"])
    with pytest.raises(brew.OperatorError, match="rows like those of the first record"):
        once("SafeDequeueBlobs", "queue", ["y", "failed"], num_records=2)
    assert [once("DequeueBlobs", "queue", ["y"])[0].tolist() for _ in range(2)] == [[1], [[2]]]


def test_counter():
    once("CreateCounter", [], ["counter"], init_count=1)
    # As Caffe2 answers.
    for op_type, want in [
        ("CheckCounterDone", False),
        ("CountDown", False),
        ("CheckCounterDone", True),
        ("CountDown", True),
        ("CountUp", -1),
        ("CountUp", 0),
        ("ResetCounter", 1),
        ("RetrieveCount", 0),
    ]:
        assert_matches(once(op_type, "counter", ["out"])[0], np.array(want), op_type)
    with pytest.raises(brew.OperatorError, match="CreateCounter makes one"):
        once("CountUp", "out", ["out"])


def test_counters_and_the_old_iter_advance_on_every_run(interpret):
    once("CreateCounter", [], ["counter"])
    net = core.Net("counting")
    net.CountUp("counter", "unused")
    net.Iter([], "iteration")
    workspace.CreateNet(net, keep=[], interpret=interpret)
    workspace.RunNet(net, 3)
    assert once("RetrieveCount", "counter", ["count"])[0] == 3
    assert_matches(workspace.FetchBlob("iteration"), np.int64([3]))


def test_a_net_with_a_queue_before_each_layer_is_one_plan(interpret):
    init, net, loaders = core.Net("init"), core.Net("served"), []
    for name in "ab":
        queue = init.CreateBlobsQueue([], f"queue_{name}", capacity=2)
        loaders.append(core.Net("loader"))
        loaders[-1].EnqueueBlobs([queue, "fed"], "fed")
        ids = net.Cast(net.DequeueBlobs(queue, name), to=core.DataType.INT32)
        net.Gather(["table", ids], f"rows_{name}")
    # This one must wait its turn, since it overwrites what the first layer has read.
    net.DequeueBlobs("queue_b", "a")
    workspace.RunNetOnce(init)
    workspace.FeedBlob("table", np.float32([10, 11, 12, 13]))
    workspace.CreateNet(net, interpret=interpret)
    for turn in range(2):
        for at, loader in enumerate([*loaders, loaders[1]]):
            workspace.FeedBlob("fed", np.int64([turn + at]))
            workspace.RunNetOnce(loader.Proto())
        workspace.RunNet(net)
        got = workspace.FetchBlobs(["rows_a", "rows_b", "a"])
        assert np.concatenate(got).tolist() == [10 + turn, 11 + turn, 2 + turn]
    assert len(current_workspace().created_net(net)._stages) == (1 if interpret else 3)
