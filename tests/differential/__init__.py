"""Random operator calls, run by real Caffe2 and by brewnet. See `__main__.py`."""
