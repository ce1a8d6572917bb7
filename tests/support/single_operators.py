"""Nets of one operator, and their inputs."""

import numpy as np

from brew import core
from tests.support.common import randn


def ints(*values):
    return np.array(values, np.int32)


def one_operator(op_type, inputs, outputs=1, **arguments):
    net, blobs = core.Net("net"), {f"in{i}": array for i, array in enumerate(inputs)}
    getattr(net, op_type)(list(blobs), [f"out{i}" for i in range(outputs)], **arguments)
    return net, blobs


def doubles(*shape):
    return randn(*shape).astype(np.float64)
