"""Caffe2's ONNX modules."""
