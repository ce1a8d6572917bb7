"""Signals that arrive in the middle of a step."""

import signal
import threading

import numpy as np
import pytest

from brew import core, ops, workspace
from brew.ops.base import signals
from tests.support.common import feed

pytestmark = pytest.mark.usefixtures("raising_handlers")


@pytest.fixture
def raising_handlers():
    numbers = signal.SIGINT, signal.SIGTERM
    before = [signal.signal(number, signal.default_int_handler) for number in numbers]
    yield
    assert {signal.getsignal(number) for number in numbers} == {signal.default_int_handler}
    for number, handler in zip(numbers, before, strict=True):
        signal.signal(number, handler)


@ops.register("X:any -> Y")
class RaiseSignals(ops.Operator):
    numbers: tuple[int, ...]

    def run(self, x):
        for number in self.numbers:
            signal.raise_signal(number)
        return x


def interrupted_net(*numbers):
    net = core.Net("step")
    net.Add(["first", "one"], "first")
    net.Add(["second", net.RaiseSignals("one", "late", numbers=list(numbers))], "second")
    feed({name: np.float32([name == "one"]) for name in ("first", "second", "one")})
    return net


def counts():
    return [workspace.FetchBlob(name).item() for name in ("first", "second")]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_the_step_is_finished_and_no_other_begun(number, interpret):
    net = interrupted_net(int(number))
    workspace.CreateNet(net, interpret=interpret)
    with pytest.raises(KeyboardInterrupt):
        workspace.RunNet(net, 5)
    assert counts() == [1, 1]


def test_a_second_signal_does_not_wait():
    with pytest.raises(KeyboardInterrupt):
        workspace.RunNetOnce(interrupted_net(int(signal.SIGINT), int(signal.SIGINT)))
    assert counts() == [1, 0]


def test_a_handler_that_does_not_raise_is_called_once_between_steps():
    net, seen = interrupted_net(int(signal.SIGINT)), []
    signal.signal(signal.SIGINT, lambda *_: seen.append(counts()))
    workspace.CreateNet(net)
    workspace.RunNet(net, 2)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    assert seen == [[1, 1], [2, 2]]


@pytest.mark.parametrize("endless", ["queue", "loop"])
def test_a_step_that_never_ends_is_interrupted(endless, monkeypatch):
    monkeypatch.setattr(signals, "PATIENCE_SECONDS", 0.05)
    net, body = interrupted_net(int(signal.SIGINT)), core.Net("body")
    if endless == "queue":
        net.DequeueBlobs(net.CreateBlobsQueue([], "queue"), "batch")
    else:
        body.Copy("one", "spare")
        net.While([net.EQ(["one", "one"], "go")], [], loop_net=body.Proto())
    with pytest.raises(KeyboardInterrupt):
        workspace.RunNetOnce(net)


def test_other_threads_run_nets_with_state():
    net = core.Net("step")
    net.Add(["first", "second"], "first")
    feed({"first": np.float32([1]), "second": np.float32([2])})
    thread = threading.Thread(target=workspace.RunNetOnce, args=[net])
    thread.start()
    thread.join()
    assert counts() == [3, 2]
