"""The cases of inference, exported to ONNX, in the runtimes that read it."""

import itertools
import sys
from collections.abc import Callable
from typing import Any

import torch
import with_brew
from cases import Case

from brew import workspace

Run = Callable[[dict[str, Any]], Any]


def onnx_runtime(model: bytes, threads: int) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model, options)
    return lambda batch: session.run(None, batch)[0]


def open_vino(model: bytes, threads: int) -> Run:
    # With this package in reach, importing OpenVINO reports to its makers.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    settings = {
        # Or it takes bfloat16 where it can, and one of two cores that share a physical one.
        "INFERENCE_PRECISION_HINT": "f32",
        "ENABLE_HYPER_THREADING": True,
        "INFERENCE_NUM_THREADS": threads,
        "PERFORMANCE_HINT": "LATENCY",
    }
    core = openvino.Core()
    request = core.compile_model(core.read_model(model), "CPU", settings).create_infer_request()
    return lambda batch: request.infer(batch, share_inputs=True)[0]


def stepper(runtime: Callable[[bytes, int], Run], case: Case) -> Callable[[], Any]:
    model, feeds, result = with_brew.build(case)
    predictor = workspace.Predictor(model.param_init_net, model.net, outputs=[result])
    varying = {"data": [case.shape.index(-1)]} if case.lengths else {}
    exported = predictor.to_onnx(None, feeds[-1], dynamic_axes=varying)
    run = runtime(exported.SerializeToString(), torch.get_num_threads())
    turns = itertools.cycle(feeds)
    return lambda: run(next(turns))
