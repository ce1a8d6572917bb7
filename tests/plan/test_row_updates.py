"""Sparse updates leave their tables where they are, whatever their ids and whoever runs them."""

import numpy as np
import pytest

from brew import core, optimizer, workspace
from brew.runtime.current import current_workspace
from tests.support.common import assert_plan_matches_interpreter, randn


def blobs_for(ids, dtype=np.float32):
    floats = {"table": randn(9, 4), "state": randn(9, 4) ** 2, "grad": randn(len(ids), 4)}
    floats["lr"] = np.float32([-0.1])
    return {name: value.astype(dtype) for name, value in floats.items()} | {"ids": np.int32(ids)}


def sparse_gradient(net, aggregator):
    grad = core.GradientSlice(*map(core.BlobReference, ["ids", "grad"]))
    return optimizer.Optimizer.dedup(net, aggregator, grad)


@pytest.mark.parametrize("momentum", [False, True])
@pytest.mark.parametrize(
    ("aggregator", "ids", "dtype"),
    [("sum", [2, 5, 2], np.float32), (None, [], np.float32), (None, [2, 5, 2], np.float64)],
)
def test_the_table_is_not_copied(aggregator, ids, dtype, momentum):
    net = core.Net("rows")
    indices, values = sparse_gradient(net, aggregator)
    if momentum:
        inputs = [values, "state", "lr", "table", indices]
        net.SparseMomentumSGDUpdate(inputs, ["step", "state", "table"], momentum=0.5)
    else:
        net.SparseAdagrad(["table", "state", indices, values, "lr"], ["table", "state"])
    assert_plan_matches_interpreter(net, blobs_for(ids, dtype))
    before = [current_workspace().read(name) for name in ("table", "state")]
    workspace.RunNet(net)
    for name, old in zip(("table", "state"), before, strict=True):
        assert current_workspace().read(name).data_ptr() == old.data_ptr()


def test_a_table_that_is_still_needed_is_left_as_it_was():
    net = core.Net("rows")
    net.SparseAdagrad(["table", "state", *sparse_gradient(net, "mean"), "lr"], ["new", "state"])
    assert_plan_matches_interpreter(net, blobs_for([2, 5, 2]))
