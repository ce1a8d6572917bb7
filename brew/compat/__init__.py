"""Caffe2's module names, over brewnet. This folder installs as `caffe2`."""
