"""Comparing a net's gradients with finite differences in float64."""

import numpy as np

from brew import core
from tests.support.common import assert_matches, fetch_gradient, numeric_gradient, randn, run


def doubles(**shapes):
    return {
        name: randn(*shape, seed=i).astype(np.float64)
        for i, (name, shape) in enumerate(shapes.items())
    }


def check_derivatives(net, losses, blobs, interpret):
    total = net.Sum([net.SumSqrElements(loss) for loss in losses], "total")
    forward = core.Net(net.Proto())
    grads = net.AddGradientOperators([total])
    run(net, blobs, interpret=interpret)
    varied = [name for name, value in blobs.items() if value.dtype.kind == "f"]
    got = {name: fetch_gradient(grads[name], blobs[name]) for name in varied}
    for name in varied:
        assert_matches(got[name], numeric_gradient(forward, blobs, total, name), name, 1e-5, 1e-5)
