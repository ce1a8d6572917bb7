"""Holding brewnet to what Caffe2 made of one call."""

import numpy as np

from brew import core, workspace
from tests.support.common import feed, fetch_gradient, run


def compare(case):
    """Both executors: forward, with our gradient operators, and with Caffe2's."""
    for interpret in (True, False):
        _run(case, case.net(), interpret)
        _check_outputs(case)
        if case.group("gout"):
            net = core.Net(case.net())
            ours = net.AddGradientOperators({name: f"{name}_grad" for name in case.group("gout")})
            _run(case, net, interpret)
            _check_gradients(case, ours)
            _run(case, case.net("differentiated"), interpret)
            _check_gradients(case, case.recorded_gradients())


def _run(case, net, interpret):
    workspace.ResetWorkspace()
    feed({f"{name}_grad": grad for name, grad in case.group("gout").items()})
    run(net, case.group("in"), interpret=interpret)


def _check_outputs(case):
    for name, want in case.group("out").items():
        got = workspace.FetchBlob(name)
        got = got.astype(bytes) if got.dtype == object else got
        if name in case.meta["shape_only"]:
            got, want = np.zeros_like(got), np.zeros_like(want)
        case.check(got, want, name)


def _check_gradients(case, grads):
    for name, want in case.group("gin").items():
        assert name in grads, f"{name} has no gradient"
        case.check(fetch_gradient(grads[name], want), want, f"gradient of {name}")
