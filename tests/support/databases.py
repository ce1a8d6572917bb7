"""Writing a database of examples."""

from brew.proto import array_to_tensor_proto, caffe2_pb2
from brew.proto.db import Mode, create_db


def write(db_type, path, pairs, mode=Mode.new):
    transaction = create_db(db_type, path, mode).new_transaction()
    for key, value in pairs:
        transaction.put(key, value)


def example(*arrays):
    return caffe2_pb2.TensorProtos(protos=map(array_to_tensor_proto, arrays)).SerializeToString()
