"""Between packed pixels and a style-transfer net's planes."""

from typing import Any

import torch

from brew.onnx.graph import Graph
from brew.onnx.registry import form
from brew.onnx.value import Value


@form("PackedInt8BGRANHWCToNCHWCStylizerPreprocess")
def preprocess(graph: Graph, op: Any, x: Value, mean: Value) -> Value:
    planes = x.cut(3, 0, 3).to(mean.dtype).movedim(-1, 1) - mean.reshape([3, 1, 1])
    places = graph.arange(3 * x.size(1) * x.size(2)).op("Mod", op.noise_size)
    return planes + graph.constant(op.noise(), mean.dtype).take(places).reshape(planes.sizes[1:])


@form("BRGNCHWCToPackedInt8BGRAStylizerDeprocess")
def deprocess(graph: Graph, op: Any, x: Value, mean: Value) -> Value:
    colours = x.movedim(1, -1) + mean.flatten()
    colours = colours.where(colours > 0, 0).clamp(None, 255)
    return colours.op("Pad", [0, 0, 0, 0, 0, 0, 0, 1], 255).to(torch.uint8)
