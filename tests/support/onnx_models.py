"""Small ONNX models, written in ONNX's own text form or by torch's exporter."""

import io
import warnings

import numpy as np
import onnx
import onnx.parser
import torch


def parsed(text, opset=18, imports="", **weights):
    """`text` is a graph, and perhaps functions after it."""
    model = onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["" : {opset}{imports}]> {text}'
    )
    arrays = (
        np.asarray(x, np.float32 if np.asarray(x).dtype == float else None)
        for x in weights.values()
    )
    model.graph.initializer.extend(map(onnx.numpy_helper.from_array, arrays, weights))
    return model


def saved(model, folder, name="model.onnx", **options):
    onnx.save(model, folder / name, **options)
    return folder / name


def exported(module, example, axes, **options):
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module,
            (example,),
            file := io.BytesIO(),
            dynamo=False,
            input_names=["x"],
            dynamic_axes={"x": axes},
            **options,
        )
    return onnx.load_from_string(file.getvalue())
