"""The modules of `caffe2.proto`."""

from brew.proto import caffe2_legacy_pb2, caffe2_pb2, metanet_pb2
from caffe2._aliases import alias as _alias

__all__ = ["caffe2_legacy_pb2", "caffe2_pb2", "metanet_pb2"]

_alias(__name__, **{name: globals()[name] for name in __all__})
