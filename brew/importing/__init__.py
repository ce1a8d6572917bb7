"""ONNX models and torch modules, translated into nets."""
