"""Comparing `to_onnx` and `to_torch` with a recorded case."""

import functools
import itertools
import re
import warnings

import numpy as np
import onnx
import onnxruntime
import torch

import brew
import brew.onnx
from brew import workspace
from tests.support.common import cases, run

RANDOM = {"GaussianFill", "UniformFill"}
# Larger than the factors that the export tries for itself.
GROWTH = 7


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
    """Returns whether the model takes a larger batch, which it must if the net does."""
    inputs, outputs = case.group("in"), case.group("out")
    with warnings.catch_warnings():
        # Many single operators have no batch axis.
        warnings.filterwarnings("ignore", "The ONNX model takes only the example's shapes")
        model = predictor_of(case).to_onnx(None, inputs)
    session = session_of(model)
    for name, got in zip(outputs, session.run(None, inputs), strict=True):
        case.check(got, outputs[name], name)

    dynamic = {
        each.name: [at for at, dim in enumerate(each.type.tensor_type.shape.dim) if dim.dim_param]
        for each in model.graph.input
    }
    if not any(dynamic.values()):
        names = batch_that_can_grow(case)
        assert not names, f"The model's shapes are fixed, but the net takes more rows of {names}."
        return False
    larger = enlarged(inputs, dynamic)
    run(case.net(), larger, interpret=True)
    for name, got in zip(outputs, session.run(None, larger), strict=True):
        case.check(got, workspace.FetchBlob(name), f"{name}, on a larger batch")
    return True


def enlarged(inputs, axes):
    larger = dict(inputs)
    for name in axes:
        for axis in axes[name]:
            larger[name] = larger[name].repeat(GROWTH, axis)
    return larger


def batch_that_can_grow(case):
    """The first input and those that must grow with it, if the interpreter lets it."""
    inputs = case.group("in")
    names = [name for name, array in inputs.items() if array.ndim]
    # The export says so if an example is empty.
    if not names or not all(array.size for array in inputs.values()):
        return None
    for count in range(len(names)):
        for others in itertools.combinations(names[1:], count):
            batch = [names[0], *others]
            try:
                run(case.net(), enlarged(inputs, dict.fromkeys(batch, (0,))), interpret=True)
            except brew.OperatorError:
                continue
            # More rows of a shape give another rank, and are no batch.
            outputs = case.group("out").items()
            if all(workspace.FetchBlob(name).ndim == want.ndim for name, want in outputs):
                return batch
    return None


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
