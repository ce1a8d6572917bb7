"""Models from ONNX and from torch."""
