"""Questions about a `NetDef` that need no knowledge of its operators."""

from brew.proto.caffe2_pb2 import NetDef


def read_from_outside(net: NetDef) -> list[str]:
    """The blobs that the net reads before it writes them, whatever `external_input` says."""
    read: dict[str, None] = {}
    written: set[str] = set()
    for op in net.op:
        read |= dict.fromkeys(name for name in op.input if name not in written)
        written.update(op.output)
    return list(read)
