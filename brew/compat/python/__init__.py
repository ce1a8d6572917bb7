"""The modules of `caffe2.python`."""
