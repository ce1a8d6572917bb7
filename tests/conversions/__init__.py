"""A model as ONNX, as a torch module and as a table."""
