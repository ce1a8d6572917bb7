"""The translation of each of ONNX's operators, which the importer for torch builds on too."""

from brew.importing.nodes import arithmetic, control, layers, quantised, recurrent, tensors, windows
from brew.importing.nodes.table import Site, has_translation, node, translate

__all__ = [
    "Site",
    "arithmetic",
    "control",
    "has_translation",
    "layers",
    "node",
    "quantised",
    "recurrent",
    "tensors",
    "translate",
    "windows",
]
