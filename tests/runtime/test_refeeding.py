"""An array may be fed into the memory of the last one, but nobody must be able to tell."""

import threading
import weakref

import numpy as np
import pytest

from brew import core, workspace
from brew.runtime.current import current_workspace
from tests.support.common import assert_matches, feed, randn, run


@pytest.fixture
def net():
    # Large enough for the weights to be packed.
    net = core.Net("layer")
    net.FC(["x", "w", "b"], "y")
    run(net, {"x": randn(40, 64), "w": randn(32, 64), "b": randn(32)})
    return net


def test_results_follow_every_feed(net):
    first = weakref.ref(current_workspace().blobs["x"])
    for seed in range(3):
        x, w = randn(64, 40, seed=seed).T, randn(32, 64, seed=seed)
        feed({"x": x, "w": w})
        workspace.RunNet(net)
        assert_matches(workspace.FetchBlob("y"), x @ w.T + randn(32))
    assert first() is current_workspace().blobs["x"]
    for other in (randn(1, 64), randn(1, 64).astype(np.float64), np.int32([1])):
        workspace.FeedBlob("x", other)
        assert_matches(workspace.FetchBlob("x"), other)


@pytest.mark.parametrize(
    "hold", [lambda: workspace.FetchTensor("x", copy=False), lambda: current_workspace().blobs["x"]]
)
def test_a_tensor_that_somebody_holds_stays_as_it_is(net, hold):
    held = hold()
    workspace.FeedBlob("x", np.zeros((40, 64), np.float32))
    assert_matches(held.numpy(), randn(40, 64))


def test_another_thread_never_writes_where_a_net_may_be_reading(net):
    first = weakref.ref(current_workspace().blobs["x"])
    loader = threading.Thread(target=workspace.FeedBlob, args=["x", randn(40, 64)])
    loader.start()
    loader.join()
    assert first() is not current_workspace().blobs["x"]
