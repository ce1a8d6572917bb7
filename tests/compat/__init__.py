"""The `caffe2` package."""
