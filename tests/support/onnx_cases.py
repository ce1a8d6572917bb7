"""ONNX's own cases for each operator, which the package `onnx` makes."""

import functools
import warnings

import numpy as np
import onnx
import onnxruntime
from onnx.backend.test.case.node import collect_testcases

import brew
from caffe2.python.onnx import backend


def _array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def _is_plain(value):
    return (
        isinstance(value, np.ndarray | np.generic)
        and value.dtype.kind in "biuf"
        and value.dtype.isbuiltin == 1
    )


@functools.cache
def plain_cases():
    """Those on numeric tensors, as a name, a model, inputs by name and outputs."""
    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases()
    found = []
    for case in cases:
        inputs, outputs = (list(map(_array, side)) for side in case.data_sets[0])
        if all(map(_is_plain, inputs + outputs)):
            names = (each.name for each in case.model.graph.input)
            feeds = dict(zip(names, map(np.asarray, inputs), strict=False))
            found.append((case.name, case.model, feeds, outputs))
    return found


def difference(results, expected):
    """What is wrong, if anything."""
    try:
        for y, right in zip(results, expected, strict=True):
            assert (y.shape, y.dtype) == (right.shape, right.dtype), (
                f"{y.shape} {y.dtype}, not {right.shape} {right.dtype}"
            )
            half = right.dtype == np.float16
            np.testing.assert_allclose(
                y, right, rtol=4e-3 if half else 1e-3, atol=1e-3 if half else 1e-5
            )
    except (AssertionError, ValueError) as error:
        return " ".join(str(error).split())[:200]
    return None


def in_runtime(model, feeds):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def runtime_passes(model, feeds, expected):
    try:
        return not difference(in_runtime(model, feeds), expected)
    except Exception:
        return False


def outcome(model, feeds, expected):
    """`passed`, `refused`, `failed` or `wrong`, and the details."""
    try:
        results = backend.prepare(model).run(feeds)
    except brew.BrewError as error:
        is_named = "uses operators that do not exist" in str(error)
        return "refused" if is_named else "failed", " ".join(str(error).split())[:300]
    fault = difference(results, expected)
    return "wrong" if fault else "passed", fault
