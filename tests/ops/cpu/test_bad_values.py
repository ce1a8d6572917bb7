"""Native kernels reach memory by address, so no bad shape, index or argument may get to them.

Each recorded call is spoilt at random. The plan must then refuse it if the plain interpreter does,
and otherwise give the same result.
"""

import numpy as np
import pytest

import brew
from brew import core, workspace
from brew.ops.base.operator import operator_class
from brew.ops.base.tuning import _TUNERS
from brew.proto import caffe2_pb2
from tests.support.common import assert_matches, cases, feed

ROUNDS = 6


def is_native(op):
    return ("cpu", operator_class(op.type)) in _TUNERS or op.type == "RecurrentNetwork"


CASES = [case for case in cases("ops/*", "graphs/*") if any(map(is_native, case.net().op))]


def spoilt_array(array, random):
    if array.dtype.kind == "i" and array.size and random.random() < 0.7:
        array = array.copy()
        array.flat[random.integers(array.size)] = random.choice([-1, -9, 50, 2**31 - 1])
        return array
    shape = list(array.shape)
    match random.integers(4) if shape else 0:
        case 0:
            shape.insert(random.integers(len(shape) + 1), int(random.integers(1, 3)))
        case 1:
            del shape[random.integers(len(shape))]
        case 2:
            shape[random.integers(len(shape))] = int(random.choice([0, 1, 2, 17]))
        case _:
            return array.astype(random.choice(["float64", "int32", "int64", "uint8"]))
    return np.resize(array, shape)


def spoil(net, blobs, random):
    arguments = [arg for op in net.op for arg in op.arg if arg.HasField("i") or arg.ints]
    if arguments and random.random() < 0.5:
        argument, value = (
            arguments[random.integers(len(arguments))],
            random.choice([-3, -1, 0, 1, 2, 5, 40]),
        )
        if argument.ints:
            argument.ints[random.integers(len(argument.ints))] = value
        else:
            argument.i = value
    elif blobs:
        name = random.choice(list(blobs))
        blobs[name] = spoilt_array(blobs[name], random)


def outcome(net, blobs, **options):
    workspace.ResetWorkspace()
    brew.seed(0)
    feed(blobs)
    try:
        workspace.CreateNet(net, **options)
        workspace.RunNet(net)
    except brew.BrewError:
        return None
    return {name: workspace.FetchBlob(name) for op in net.op for name in op.output}


@pytest.mark.filterwarnings("ignore::brew.errors.BrewWarning")
@pytest.mark.parametrize("case", CASES, ids=repr)
def test_spoilt_call_is_refused_or_right(case):
    whole = core.Net(case.net())
    seeds = {f"{name}_grad": grad for name, grad in case.group("gout").items()}
    if seeds:
        whole.AddGradientOperators({name: f"{name}_grad" for name in case.group("gout")})
    for seed in range(ROUNDS):
        net, blobs = caffe2_pb2.NetDef(), case.group("in") | seeds
        net.CopyFrom(whole.Proto())
        spoil(net, blobs, np.random.default_rng([seed, *case.name.encode()]))
        want, got = outcome(net, blobs, interpret=True), outcome(net, blobs)
        assert (got is None) == (want is None), seed
        for name, value in (want or {}).items():
            if isinstance(value, np.ndarray):
                assert_matches(got[name], value, f"{name}, round {seed}", rtol=1e-3, atol=1e-4)
