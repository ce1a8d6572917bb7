"""Holding a layer's kernels to the interpreter, forward and backward."""

from brew import workspace
from tests.support.common import assert_plan_matches_interpreter, randn


def check_both_ways(net, blobs):
    """For a net that ends in `y`. Without a gradient its weights are packed once: another path."""
    assert_plan_matches_interpreter(net, blobs)
    dy = randn(*workspace.FetchBlob("y").shape, seed=2)
    net.AddGradientOperators({"y": "dy"})
    assert_plan_matches_interpreter(net, blobs | {"dy": dy})
