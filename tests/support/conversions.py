"""Comparing `to_onnx` and `to_torch` with a recorded case."""

import functools
import re
import warnings
from contextlib import suppress

import numpy as np
import onnx
import onnxruntime
import torch

import brew
import brew.onnx
from brew import workspace
from tests.support.common import cases, run

RANDOM = {"GaussianFill", "UniformFill"}


def session_of(model):
    """ONNX Runtime on a model or its file, once that has passed the checker."""
    onnx.checker.check_model(model, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return onnxruntime.InferenceSession(source, options)


def operators_of(case):
    return {op.type for net in brew.proto.nets.all_nets(case.net()) for op in net.op}


@functools.cache
def convertible_cases():
    """Those on numbers alone, with repeatable results, all of whose operators have a form."""
    exportable = set(brew.onnx.exportable_operators()) - RANDOM
    found = []
    for case in cases("ops/*", "graphs/*", "nested/*", "drawn/*"):
        arrays = [*case.group("in").values(), *case.group("out").values()]
        numeric = case.group("out") and all(array.dtype.kind in "biuf" for array in arrays)
        if numeric and operators_of(case) <= exportable:
            found.append(case)
    return found


@functools.cache
def few_cases():
    """Every net of several operators, every window of note, and one of each other kind."""
    chosen, seen = [], set()
    for case in convertible_cases():
        types = operators_of(case)
        windowed = re.search("(Conv|Pool).*_.*(pad|ceil|same|nhwc|adj|dilat)", case.name)
        if len(types) > 1 or windowed or not types <= seen:
            seen |= types
            chosen.append(case)
    return chosen


def predictor_of(case):
    inputs, outputs = list(case.group("in")), list(case.group("out"))
    return workspace.Predictor(b"", case.net(), inputs=inputs, outputs=outputs)


def check_onnx(case):
    inputs, outputs = case.group("in"), case.group("out")
    with warnings.catch_warnings():
        # Many single operators have no batch axis.
        warnings.filterwarnings("ignore", "The ONNX model takes only the example's shapes")
        model = predictor_of(case).to_onnx(None, inputs)
    session = session_of(model)
    for name, got in zip(outputs, session.run(None, inputs), strict=True):
        case.check(got, outputs[name], name)

    larger = {}
    for each in model.graph.input:
        dims = each.type.tensor_type.shape.dim
        larger[each.name] = np.tile(inputs[each.name], [5 if dim.dim_param else 1 for dim in dims])
    # An axis of size 1 can seem dynamic when it is broadcast against one of size 2.
    with suppress(brew.OperatorError):
        run(case.net(), larger, interpret=True)
        for name, got in zip(outputs, session.run(None, larger), strict=True):
            case.check(got, workspace.FetchBlob(name), f"{name}, on a larger batch")


def check_torch(case):
    """Gradients are compared where Caffe2's are derivatives, which at a tie they are not."""
    inputs, outputs = case.group("in"), case.group("out")
    tensors = {
        name: torch.tensor(array, requires_grad=array.dtype.kind == "f")
        for name, array in inputs.items()
    }
    results = predictor_of(case).to_torch()(*tensors.values())
    results = dict(zip(outputs, results if len(outputs) > 1 else [results], strict=True))
    for name, want in outputs.items():
        case.check(results[name].detach().numpy(), want, name)
    if case.group("gout") and case.meta.get("not_derivative") == []:
        grads = case.group("gout").items()
        sum((results[name] * torch.tensor(grad)).sum() for name, grad in grads).backward()
        for name, want in case.group("gin").items():
            got = tensors[name].grad
            case.check(np.zeros_like(want) if got is None else got.numpy(), want, name)
