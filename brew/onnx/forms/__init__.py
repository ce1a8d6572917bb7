"""The ONNX forms of the operators, one file per family."""
