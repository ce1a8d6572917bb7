"""Caffe2's wire format: the messages, and conversions to arrays, bytes and text."""

from brew.proto import caffe2_legacy_pb2, caffe2_pb2, metanet_pb2
from brew.proto.checksums import remove_checksums
from brew.proto.files import read_net, write_net
from brew.proto.old_names import add_old_names as _add_old_names
from brew.proto.tensors import array_to_tensor_proto, tensor_proto_to_array

__all__ = [
    "array_to_tensor_proto",
    "caffe2_legacy_pb2",
    "caffe2_pb2",
    "metanet_pb2",
    "read_net",
    "remove_checksums",
    "tensor_proto_to_array",
    "write_net",
]

_add_old_names()
