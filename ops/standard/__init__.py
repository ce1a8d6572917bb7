"""ONNX and torch: what imported models need, where Caffe2 has no operator that means the same."""
