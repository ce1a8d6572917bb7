"""Protobuf messages to bytes and back."""

from typing import TypeVar

from google.protobuf.message import Message

__all__ = ["deserialize_protobuf_struct", "serialize_protobuf_struct"]

_Struct = TypeVar("_Struct", bound=Message)


def serialize_protobuf_struct(protobuf_struct: Message) -> bytes:
    """The message in binary form."""
    return protobuf_struct.SerializeToString()


def deserialize_protobuf_struct(serialized_protobuf: bytes, struct_type: type[_Struct]) -> _Struct:
    """A message of the given class, from its binary form."""
    return struct_type.FromString(serialized_protobuf)
